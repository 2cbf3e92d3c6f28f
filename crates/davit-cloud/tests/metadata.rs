//! The rows of `notices/expected.tsv` that come from a metadata service, and the answers that have no sample.

use davit_cloud::{
    metadata::{Machine, identity, read},
    read_message,
};
use davit_core::{
    jobs::notices::{Findings, Intent, Notice, Provider, Reading, Sighting, Topic},
    kernel::Cause,
};
use jiff::{SignedDuration, Timestamp};

/// 2026-03-10T12:00:00Z, when the samples were issued.
const NOW: Timestamp = Timestamp::constant(1_773_144_000, 0);

fn sample(file: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/notices/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn rows() -> Vec<Vec<String>> {
    let table = sample("expected.tsv");
    let rows = table.lines().skip(1).map(|line| line.split('\t').map(str::to_owned).collect::<Vec<_>>());
    rows.filter(|row| row[1] != "queue").collect()
}

fn topic_of(file: &str) -> Topic {
    match file.trim_end_matches(".json").split('-').collect::<Vec<_>>()[..] {
        ["imds", "spot"] => Topic::AwsSpot,
        ["imds", "rebalance"] => Topic::AwsRebalance,
        ["imds", "scheduled", _] => Topic::AwsMaintenance,
        ["gce", "upcoming", _] => Topic::GceUpcoming,
        ["azure", ..] => Topic::AzureEvents,
        _ => panic!("{file} has no topic"),
    }
}

fn findings(topic: Topic, body: &str) -> Findings {
    read(topic, Some(body), &Machine { name: "pool-a_3".into(), ..Machine::default() }, NOW)
}

fn only(topic: Topic, body: &str) -> Sighting {
    let [sighting] = findings(topic, body).sightings.try_into().unwrap();
    sighting
}

#[test]
fn every_metadata_sample_is_read_as_the_table_says() {
    let rows = rows();
    assert_eq!(rows.len(), 14);
    for row in rows {
        let [file, channel, kind, _, rule, deadline, action, ..] = &row[..] else { panic!("{row:?}") };
        let found = findings(topic_of(file), &sample(file));
        assert!(found.is_complete, "{file}: {found:?}");
        let (active, withdrawn): (Vec<_>, Vec<_>) =
            found.sightings.iter().partition(|sighting| sighting.notice.intent == Intent::Disrupt);
        if matches!(action.as_str(), "ignore" | "cancel") {
            assert_eq!((active.len(), withdrawn.len()), (0, usize::from(action == "cancel")), "{file}");
            continue;
        }
        let [Sighting { notice, is_approvable, .. }] = active[..] else { panic!("{file}: {found:?}") };
        assert!(withdrawn.iter().all(|other| other.notice.record_name() != notice.record_name()), "{file}");
        let cause = match kind.as_str() {
            "spot" => Cause::SpotInterruption,
            "rebalance" => Cause::Rebalance,
            "terminate" => Cause::ScaleIn,
            _ => Cause::ScheduledMaintenance,
        };
        let deadline = if rule == "now" { Some(NOW) } else { deadline.parse().ok() };
        let is_advice = cause == Cause::Rebalance || notice.origin.action.as_deref() == Some("advise");
        assert_eq!(
            (notice.cause, notice.deadline, is_advice, *is_approvable, notice.origin.channel.as_ref()),
            (cause, deadline, action == "advise", action == "drain+complete", Some(channel)),
            "{file}"
        );
    }
}

#[test]
fn a_cancellation_names_the_record_of_its_event() {
    let name = |file| only(Topic::AwsMaintenance, &sample(file)).notice.record_name();
    assert_eq!(name("imds-scheduled-canceled.json"), name("imds-scheduled-reboot.json"));
}

#[test]
fn a_notice_has_one_name_and_one_deadline_from_the_queue_and_from_metadata() {
    for (queued, topic, body) in [
        ("spot-terminate.json", Topic::AwsSpot, sample("imds-spot.json")),
        ("spot-hibernate.json", Topic::AwsSpot, format!(r#"{{"action": "hibernate", "time": "{NOW}"}}"#)),
        ("rebalance.json", Topic::AwsRebalance, sample("imds-rebalance.json")),
    ] {
        let Reading::Notices(queued) = read_message(&sample(queued), NOW) else { panic!("{queued}") };
        let polled = Notice { instance: queued[0].instance.clone(), ..only(topic, &body).notice };
        assert_eq!((polled.record_name(), polled.deadline), (queued[0].record_name(), queued[0].deadline));
    }
}

#[test]
fn bare_words_are_read_in_any_case_and_spacing() {
    let in_5_minutes = Some(NOW + SignedDuration::from_mins(5));
    let in_30_seconds = Some(NOW + SignedDuration::from_secs(30));
    for (topic, body, expected) in [
        (Topic::AwsLifecycle, "Terminated\r\n", Some((Cause::ScaleIn, None))),
        (Topic::AwsLifecycle, "InService", None),
        (Topic::AwsLifecycle, "warmed:stopped ", Some((Cause::ScaleIn, None))),
        (Topic::GcePreemption, "\u{feff}true\n", Some((Cause::SpotInterruption, in_30_seconds))),
        (Topic::GcePreemption, "FALSE", None),
        (
            Topic::GceMaintenance,
            "TERMINATE_ON_HOST_MAINTENANCE",
            Some((Cause::ScheduledMaintenance, in_5_minutes)),
        ),
        (Topic::GceMaintenance, "MIGRATE_ON_HOST_MAINTENANCE", None),
        (Topic::GceMaintenance, " NONE ", None),
        (Topic::GceUpcoming, "NONE", None),
        (Topic::GceUpcoming, r#"{"error": "no notifications have been received yet"}"#, None),
    ] {
        let found = findings(topic, body);
        let seen = found.sightings.first().map(|sighting| (sighting.notice.cause, sighting.notice.deadline));
        assert_eq!((seen, found.is_complete), (expected, true), "{body}");
    }
}

#[test]
fn a_bad_entry_hides_no_other_and_proves_nothing_absent() {
    let body =
        sample("imds-scheduled-mixed.json").replace("completed", "active").replace("06 Mar", "Someday");
    let found = findings(Topic::AwsMaintenance, &body);
    assert_eq!((found.sightings.len(), found.is_complete), (1, false));
    assert!(found.flaw.unwrap().contains("NotBefore"));
}

#[test]
fn an_error_page_or_a_404_is_no_notice_and_cancels_nothing() {
    for topic in Topic::ALL {
        let (page, missing) =
            (findings(topic, "<html>Bad gateway</html>"), read(topic, None, &Machine::default(), NOW));
        assert!(
            page.sightings.is_empty() && missing.sightings.is_empty() && !missing.is_complete,
            "{topic:?}"
        );
        assert_eq!(page.flaw.is_some(), topic != Topic::AwsLifecycle, "{topic:?}");
    }
}

#[test]
fn a_spot_notice_with_no_readable_time_counts_from_the_poll() {
    let sighting = only(Topic::AwsSpot, r#"{"action": "stop", "time": "soon"}"#);
    assert_eq!(
        (sighting.notice.deadline, sighting.is_undated),
        (Some(NOW + SignedDuration::from_secs(120)), true)
    );
}

#[test]
fn a_redeploy_that_no_other_machine_shares_may_be_approved() {
    assert!(
        only(Topic::AzureEvents, &sample("azure-redeploy-shared.json").replace("pool-a_1", "POOL-A_3"))
            .is_approvable
    );
}

#[test]
fn no_damage_to_a_metadata_sample_yields_an_invalid_record_or_an_unprintable_reason() {
    let mut rng = fastrand::Rng::with_seed(11);
    let samples: Vec<_> = rows().iter().map(|row| (topic_of(&row[0]), sample(&row[0]))).collect();
    for _ in 0..10_000 {
        let (topic, body) = rng.choice(&samples).unwrap();
        let mut bytes = body.clone().into_bytes();
        for _ in 0..rng.u8(1..4) {
            let index = rng.usize(..bytes.len());
            bytes[index] = rng.choice(*b"\"\\-9zZ/ \n\x1b\xff{").unwrap();
        }
        let found = findings(*topic, &String::from_utf8_lossy(&bytes));
        assert!(!found.flaw.unwrap_or_default().contains(char::is_control));
        for Sighting { notice, .. } in found.sightings {
            let name = notice.record_name();
            assert!(name.bytes().all(|byte| matches!(byte, b'-' | b'a'..=b'z' | b'0'..=b'9')), "{name}");
        }
    }
}

#[test]
fn each_cloud_says_who_the_machine_is() {
    let who = |provider, answers: &[&str]| {
        assert_eq!(answers.len(), identity::paths(provider).len());
        let answers: Vec<_> = answers.iter().map(|answer| Some(answer.to_string())).collect();
        let who = identity::read(provider, &answers);
        [who.account_id, who.instance_type, who.life_cycle, who.local_ip, who.availability_zone, who.region]
            .join(" ")
    };
    let document = r#"{"accountId": "1", "instanceType": "m7g.large", "privateIp": "192.0.2.1", "availabilityZone": "r-1a", "region": "r-1"}"#;
    assert_eq!(who(Provider::Aws, &[document, "spot\n", "", "", ""]), "1 m7g.large spot 192.0.2.1 r-1a r-1");
    let keys = [
        "p",
        "vm",
        "projects/1/machineTypes/e2-small",
        "FALSE",
        "vm.internal",
        "192.0.2.1",
        "",
        "projects/1/zones/r-1-a",
    ];
    assert_eq!(who(Provider::Gce, &keys), "p e2-small on-demand 192.0.2.1 r-1-a r-1");
    let instance = r#"{"compute": {"subscriptionId": "s", "vmSize": "D2", "priority": "Spot", "zone": "1", "location": "r"},
        "network": {"interface": [{"ipv4": {"ipAddress": [{"privateIpAddress": "192.0.2.1"}]}}]}}"#;
    assert_eq!(who(Provider::Azure, &[instance]), "s D2 spot 192.0.2.1 1 r");
}

fn azure_events(kinds: &[&str], not_before: &str) -> String {
    let event = |(kind, id): (&&str, u32)| serde_json::json!({"EventId": id.to_string(), "EventType": kind, "Resources": ["pool-a_3"], "NotBefore": not_before});
    serde_json::json!({"Events": kinds.iter().zip(0..).map(event).collect::<Vec<_>>()}).to_string()
}

#[test]
fn a_time_that_cannot_be_right_gives_way_to_the_clouds_usual_warning() {
    for time in ["1971-01-01T00:00:00Z", "2099-01-01T00:00:00Z", "9999-12-31T23:59:59Z"] {
        for (topic, body, warning) in [
            (Topic::AwsSpot, format!(r#"{{"action": "stop", "time": "{time}"}}"#), 120),
            (Topic::AzureEvents, azure_events(&["Preempt"], time), 30),
            (Topic::AzureEvents, azure_events(&["Terminate"], time), 300),
        ] {
            let Sighting { notice, is_undated, .. } = only(topic, &body);
            let deadline = Some(NOW + SignedDuration::from_secs(warning));
            assert_eq!((notice.origin.time, notice.deadline, is_undated), (NOW, deadline, true), "{body}");
        }
    }
}

#[test]
fn a_flood_of_events_keeps_the_urgent_one_and_cancels_nothing() {
    let kinds = [&["Freeze"; 1000][..], &["Preempt"]].concat();
    let found = findings(Topic::AzureEvents, &azure_events(&kinds, &NOW.to_string()));
    assert_eq!(
        (found.sightings.len(), found.sightings[0].notice.cause, found.is_complete),
        (32, Cause::SpotInterruption, false)
    );
}

#[test]
fn gce_gives_every_stop_a_deadline_that_suits_the_machine() {
    let seen = |topic, body: &str, machine: &Machine| {
        let [sighting] = read(topic, Some(body), machine, NOW).sightings.try_into().unwrap();
        (
            sighting.notice.deadline.unwrap().duration_since(NOW).as_secs(),
            sighting.notice.origin.action.unwrap_or_default(),
        )
    };
    let plain = Machine::default();
    let gpu = Machine {
        machine_type: "projects/1/machineTypes/a3-highgpu-8g".into(),
        on_host_maintenance: "TERMINATE\n".into(),
        preemption_notice: jiff::SignedDuration::from_secs(120),
        ..Machine::default()
    };
    let window = format!(r#"{{"window_start_time": "{}"}}"#, NOW + jiff::SignedDuration::from_secs(9000));
    for (topic, body, usual, with_gpu) in [
        (Topic::GceMaintenance, "TERMINATE_ON_HOST_MAINTENANCE", (300, "stop"), (3600, "stop")),
        (Topic::GceUpcoming, &window, (9000, "advise"), (9000, "stop")),
        (Topic::GcePreemption, "TRUE", (30, ""), (150, "")),
        (
            Topic::GceShutdown,
            r#"{"stopState": "PENDING_STOP", "targetState": "DELETED", "maxDuration": 600}"#,
            (600, "terminate"),
            (600, "terminate"),
        ),
    ] {
        assert_eq!(seen(topic, body, &plain), (usual.0, usual.1.into()), "{body}");
        assert_eq!(seen(topic, body, &gpu), (with_gpu.0, with_gpu.1.into()), "{body}");
    }
    assert!(findings(Topic::GceShutdown, r#"{"stopState": "NONE"}"#).sightings.is_empty());
}

#[test]
fn a_warm_pool_takes_a_node_out_of_service() {
    for (state, action) in
        [("Warmed:Stopped", "stop"), ("Warmed:Hibernated", "stop"), ("Warmed:Terminated", "terminate")]
    {
        assert_eq!(only(Topic::AwsLifecycle, state).notice.origin.action.unwrap(), action);
    }
    assert!(findings(Topic::AwsLifecycle, "InService").sightings.is_empty());
}

#[test]
fn an_azure_reboot_that_began_before_the_agent_is_over() {
    let body = r#"{"Events": [{"EventId": "e", "EventType": "Reboot", "EventStatus": "Started", "Resources": ["a"]}]}"#;
    let action = |past_events| {
        let machine = Machine { name: "a".into(), past_events, ..Machine::default() };
        read(Topic::AzureEvents, Some(body), &machine, NOW).sightings.remove(0).notice.origin.action.unwrap()
    };
    assert_eq!(
        [action(Vec::new()), action(davit_cloud::metadata::started_events(body))],
        ["reboot", "advise"]
    );
}

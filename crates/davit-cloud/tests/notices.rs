//! `notices/expected.tsv` has the right reading of each sample beside it.

use davit_cloud::read_message;
use davit_core::{
    jobs::notices::{Intent, Notice, Reading},
    kernel::Cause,
};
use jiff::Timestamp;

const SENT: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn sample(file: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/notices/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn queue_rows() -> Vec<Vec<String>> {
    let table = sample("expected.tsv");
    let rows = table.lines().map(|line| line.split('\t').map(str::to_owned).collect::<Vec<_>>());
    rows.filter(|row| row[1] == "queue").collect()
}

fn notices(body: &str) -> Vec<Notice> {
    match read_message(body, SENT) {
        Reading::Notices(notices) => notices,
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_sample_is_read_as_the_table_says() {
    let rows = queue_rows();
    assert_eq!(rows.len(), 36);
    for row in rows {
        let [file, _, kind, instances, rule, deadline, action, ..] = &row[..] else { panic!("{row:?}") };
        let (cause, intent) = match (kind.as_str(), action.as_str()) {
            ("spot" | "capacity-reservation", "drain") => (Cause::SpotInterruption, Intent::Disrupt),
            ("rebalance", "advise") => (Cause::Rebalance, Intent::Disrupt),
            ("state-change", "gone") => (Cause::InstanceStopped, Intent::Disrupt),
            ("asg-terminate", "drain+complete") => (Cause::ScaleIn, Intent::Disrupt),
            ("asg-launch", "await-ready+complete") => (Cause::ScaleIn, Intent::Launch),
            ("asg-launch", "complete") => (Cause::ScaleIn, Intent::LaunchToWarmPool),
            ("health-scheduled", "drain-before") => (Cause::ScheduledMaintenance, Intent::Disrupt),
            ("health-scheduled", "cancel") => (Cause::ScheduledMaintenance, Intent::Withdraw),
            (_, "ignore") => {
                let reading = read_message(&sample(file), SENT);
                assert!(matches!(reading, Reading::Ignored(_) | Reading::Foreign(_)), "{file}: {reading:?}");
                continue;
            }
            _ => panic!("{row:?}"),
        };
        let notices = notices(&sample(file));
        assert_eq!(
            notices.iter().map(|notice| &*notice.instance).collect::<Vec<_>>().join(","),
            *instances,
            "{file}"
        );
        for notice in notices {
            assert_eq!(
                (notice.cause, notice.intent, notice.deadline),
                (cause, intent, deadline.parse().ok()),
                "{file}"
            );
            assert_eq!(
                notice.hook.is_some_and(|hook| hook.token.is_some()),
                rule == "hook-timeout",
                "{file}"
            );
            assert!(notice.origin.time < SENT, "{file} has a time of its own");
        }
    }
}

#[test]
fn record_names_never_change_and_a_closed_event_finds_its_record() {
    let name = |file| notices(&sample(file))[0].record_name().to_string();
    assert_eq!(name("spot-terminate.json"), "spot-i-0da71000000000001-1773144000");
    assert_eq!(name("asg-terminate-direct.json"), "scale-in-i-0da7100000000000f-6e72b25041515f67");
    assert_eq!(name("health-closed.json"), name("health-retirement.json"));
}

#[test]
fn only_a_machine_that_cannot_return_is_marked_so() {
    let action = |file| notices(&sample(file))[0].origin.action.clone().unwrap();
    assert_eq!(
        [action("asg-terminate-direct.json"), action("asg-terminate-to-warm-pool.json")],
        ["terminate", "stop"]
    );
    let has_window = |file| notices(&sample(file))[0].window_end.is_some();
    assert_eq!(
        [has_window("health-mixed-entities.json"), has_window("health-retirement.json")],
        [true, false]
    );
}

#[test]
fn a_notice_reads_the_same_however_it_was_saved_or_typed() {
    let clean = sample("spot-terminate.json");
    for variant in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean
            .to_uppercase()
            .replace("AAD6B379-D511-5981-A4F8-43604E07446C", "aad6b379-d511-5981-a4f8-43604e07446c"),
        clean.replace("\": \"", "\": \" "),
        clean.replace("2026-03-10T12:00:00Z", "2026-03-10 13:00:00+01:00"),
        clean.replace("2026-03-10T12:00:00Z", "Tue, 10 Mar 2026 12:00:00 GMT"),
    ] {
        assert_eq!(read_message(&variant, SENT), read_message(&clean, SENT), "{variant}");
    }
}

#[test]
fn a_notice_with_no_readable_time_counts_from_when_it_was_sent() {
    let body = sample("spot-terminate.json").replace("2026-03-10T12:00:00Z", "noon");
    assert_eq!(notices(&body)[0].deadline, Some(Timestamp::constant(1_800_000_120, 0)));
}

#[test]
fn a_bad_message_is_malformed_for_a_stated_reason() {
    let spot = sample("spot-terminate.json");
    for (body, reason) in [
        (String::new(), "not JSON"),
        ("[".repeat(100_000), "not JSON"),
        (" ".repeat((1 << 20) + 1), "over the limit"),
        (spot.replace("i-0da71000000000001", "i-../nodes"), "not an EC2 instance id"),
        (spot.replace("instance-id", "other").replace("resources", "more"), "not an EC2 instance id"),
    ] {
        assert!(
            matches!(read_message(&body, SENT), Reading::Malformed(why) if why.contains(reason)),
            "{reason}"
        );
    }
}

#[test]
fn no_damage_to_a_sample_yields_an_invalid_record_name_or_an_unprintable_reason() {
    let mut rng = fastrand::Rng::with_seed(7);
    let samples: Vec<_> = queue_rows().iter().map(|row| sample(&row[0])).collect();
    for _ in 0..10_000 {
        let mut bytes = rng.choice(&samples).unwrap().clone().into_bytes();
        for _ in 0..rng.u8(1..4) {
            let index = rng.usize(..bytes.len());
            bytes[index] = rng.choice(*b"\"\\-9zZ/ \n\x1b\xff{").unwrap();
        }
        match read_message(&String::from_utf8_lossy(&bytes), SENT) {
            Reading::Notices(notices) => {
                let name = notices[0].record_name();
                assert!(
                    name.bytes()
                        .all(|byte| byte == b'-' || byte.is_ascii_lowercase() || byte.is_ascii_digit()),
                    "{name}"
                );
            }
            Reading::Ignored(why) | Reading::Foreign(why) | Reading::Malformed(why) => {
                assert!(!why.contains(char::is_control), "{why:?}")
            }
        }
    }
}

#[test]
fn nothing_in_a_field_that_is_not_read_hides_a_notice() {
    let clean = sample("spot-terminate.json");
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    for odd in [r#""\ud800""#, "1e999", &deep, &format!("[{}0]", r#"{"a":0},"#.repeat(50_000))] {
        let body = clean.replacen('{', &format!(r#"{{"extra": {odd},"#), 2);
        assert_eq!(notices(&body), notices(&clean), "{odd:.20}");
    }
}

#[test]
fn a_long_field_is_not_copied_whole_for_each_instance() {
    let body = sample("health-several-instances.json").replace("arn:aws:health", &"a".repeat(100_000));
    assert!(notices(&body).iter().all(|notice| notice.identity.as_ref().unwrap().len() < 1000));
}

#[test]
fn a_health_event_names_its_instance_in_any_documented_way_and_needs_no_date() {
    let (id, arn) =
        ("i-0da71000000000017", "arn:aws:ec2:eu-west-1:123456789012:instance/i-0da71000000000017");
    let read = |resource: &str, entity: &str, absent: &str| {
        let body = sample("health-retirement.json").replacen(id, "RESOURCE", 1).replace(id, entity);
        let [notice] =
            notices(&body.replace("RESOURCE", resource).replace(absent, "other")).try_into().unwrap();
        assert_eq!(&*notice.instance, id);
        (notice.deadline.is_some(), notice.origin.action.as_deref() == Some("advise"))
    };
    for (resource, entity) in [(arn, arn), ("vol-1", arn), (arn, "a name"), (id, arn)] {
        assert_eq!(read(resource, entity, "endTime"), (true, false), "{resource} {entity}");
    }
    assert_eq!(read(id, id, "startTime"), (false, true));
}

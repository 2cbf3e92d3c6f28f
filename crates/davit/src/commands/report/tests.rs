//! What `davit report` says of a night's disruptions, in each of its forms.

use davit_core::disruption::{Phase, Record, WorkloadImpact};
use serde_json::json;

use super::{account::Account, moment::Moment, page, stretch, table};
use crate::commands::{
    fixtures::{NOW, at, hurt, record},
    output::Style,
};

fn ended(node: &str, from: i64, workloads: Vec<WorkloadImpact>) -> Record {
    let mut record = record(node, Phase::Finished);
    record.meta.created = at(from);
    record.status.fenced_at = Some(at(from));
    record.status.ended_at = Some(at(from + 30));
    record.status.workloads = workloads;
    record.status.workloads_observed_at = Some(NOW);
    record
}

/// `web` lost pods to two nodes at once, `db` was down, and `queue` has never recovered.
fn night() -> Vec<Record> {
    let db = WorkloadImpact {
        pdb_overridden: true,
        ..hurt("db", (-7200, Some(-7100)), Some((-7190, Some(-7150))))
    };
    vec![
        ended("node-a", -7200, vec![hurt("web", (-7200, Some(-7180)), None), db]),
        ended("node-b", -7190, vec![hurt("web", (-7190, Some(-7170)), None)]),
        ended("node-c", -600, vec![hurt("queue", (-600, None), None)]),
    ]
}

fn account(records: &[Record], from: i64, to: i64) -> Account<'_> {
    Account::of(records, at(from)..at(to), false, NOW)
}

#[test]
fn the_table_has_the_worst_first_and_counts_no_second_twice() {
    let wanted = "\
1 app went down, and 2 more fell short of pods. 1 has not recovered.
3 disruptions on 3 nodes, from 2027-01-14T08:00:00Z to 2027-01-15T08:00:00Z.

KIND        NAME        DOWN  DEGRADED  FROM (UTC)       NOTES           BECAUSE OF
Deployment  shop/db     40s   1m40s     Jan 15 06:00:10  PDB overridden  SpotInterruption of node-a
Deployment  shop/queue  -     10m       Jan 15 07:50:00  still short     SpotInterruption of node-c
Deployment  shop/web    -     30s       Jan 15 06:00:00  -               SpotInterruption of node-a, node-b
";
    assert_eq!(table::render(&account(&night(), -86_400, 0), Style::default()), wanted);
}

#[test]
fn the_json_keeps_its_promised_shape_and_counts_only_what_is_within_the_span() {
    let data = json!(account(&night(), -7160, -3600).data());
    let wanted = json!([{
        "kind": "Deployment", "name": "shop/db", "downSeconds": 10, "degradedSeconds": 60,
        "pdbOverridden": true, "graceCut": false, "stillDown": false, "stillShort": false, "goneForGood": false,
        "down": [{"start": "2027-01-15T06:00:40Z", "end": "2027-01-15T06:00:50Z"}],
        "degraded": [{"start": "2027-01-15T06:00:40Z", "end": "2027-01-15T06:01:40Z"}],
        "disruptions": [{"name": "node-a-record", "node": "node-a", "cause": "SpotInterruption"}],
    }]);
    assert_eq!(data["workloads"], wanted);
    assert_eq!(data["disruptions"].as_array().unwrap().len(), 2);
}

#[test]
fn a_report_says_what_it_may_be_missing() {
    let mut records = night();
    let caveats = |account: Account<'_>| account.caveats.join(" ");
    assert!(
        caveats(account(&records, -3600, 0)).contains("2 earlier disruptions, back to 2027-01-15T06:00:00Z")
    );
    assert!(caveats(account(&records, -172_800, 0)).contains("24h after it ends"));
    assert!(caveats(Account::of(&records, at(-9000)..NOW, true, NOW)).contains("no leader"));
    assert_eq!(caveats(account(&records, -9000, 0)), "");
    records[1].status.workloads_observed_at = None;
    assert!(caveats(account(&records, -9000, 0)).starts_with("1 disruption took pods and kept no account"));
    records[0].status.workloads_omitted = Some(3);
    assert!(caveats(account(&records, -9000, 0)).contains("kept only the worst"));
}

#[test]
fn a_long_table_is_cut_but_hides_no_app_that_is_still_short() {
    let mut workloads: Vec<_> =
        (0..60).map(|it| hurt(&format!("app-{it}"), (-900, Some(-100)), None)).collect();
    workloads.push(hurt("late", (-5, None), None));
    let records = [ended("node", -900, workloads)];
    let text = table::render(&account(&records, -3600, 0), Style::default());
    assert!(text.contains("shop/late") && text.contains("And 10 more"), "{text}");
}

#[test]
fn a_span_is_the_last_day_by_default_and_never_runs_backwards() {
    let read = |since: &str, until: &str| {
        let [since, until] = [since, until].map(|text| Moment::parse(text).ok());
        match stretch(since.as_ref(), until.as_ref(), NOW) {
            Ok(span) => format!("{} {}", span.start.strftime("%dT%H"), span.end.strftime("%dT%H")),
            Err(error) => error.to_string(),
        }
    };
    assert_eq!(read("", ""), "14T08 15T08");
    assert_eq!(read("", "2d"), "12T08 13T08");
    assert_eq!(read("2027-01-13", "2027-01-13"), "13T00 14T00");
    assert_eq!(read("today", "today"), "15T00 15T08");
    assert_eq!(read("7:00", "22:00"), "14T07 14T22");
    assert!(read("1h", "2h").starts_with("--since must come before --until"));
    assert!(read("today 9:00", "").starts_with("--since must be in the past"));
}

#[test]
fn the_page_opens_with_the_apps_worst_first_and_then_has_the_drains() {
    let page = page::render(&account(&night(), -86_400, 0));
    let marks = ["1 app went down", ">shop/db<", ">node-a <", ">shop/queue<", ">shop/web<", "<td>node-a<"];
    let places = marks.map(|mark| page.find(mark).expect(mark));
    assert!(places.is_sorted() && page.contains(">+1h48m<"), "{page}");
}

#[test]
fn a_drain_that_was_tried_twice_is_drawn_from_its_first_harm() {
    let mut record = ended("node-a", -3600, vec![hurt("web", (-3000, Some(-2990)), None)]);
    (record.status.fenced_at, record.status.ended_at) = (Some(at(-600)), Some(at(-540)));
    let page = page::render(&account(&[record], -86_400, 0));
    assert!(page.contains("node-a-record: 2027-01-15T07:10:00Z to 2027-01-15T07:51:00Z"), "{page}");
}

#[test]
fn the_names_of_apps_and_disruptions_stay_text() {
    let forged = "\"><script>\x1b[2J";
    let impact = WorkloadImpact { kind: forged.into(), ..hurt(forged, (-60, None), Some((-60, None))) };
    let records = [ended(forged, -60, vec![impact])];
    let account = account(&records, -3600, 0);
    assert!(!page::render(&account).contains("<script") && page::render(&account).contains("&lt;script"));
    assert!(!table::render(&account, Style::default()).contains('\x1b'));
}

#[test]
fn a_page_of_thousands_of_apps_stays_small_and_says_what_it_left_out() {
    let apps = |node: i64| {
        (0..100).map(move |it| hurt(&format!("app-{}", node / 50 * 100 + it), (-60, Some(-30)), None))
    };
    let records: Vec<_> =
        (0..500).map(|node| ended(&format!("node-{node}"), -60, apps(node).collect())).collect();
    let page = page::render(&account(&records, -3600, 0));
    assert!(
        page.len() < 4 << 20 && page.contains("And 500 more") && page.contains("and 25 more"),
        "{}",
        page.len()
    );
}

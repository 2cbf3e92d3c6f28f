//! What `davit status` shows, and when it asks for attention.

use davit_core::disruption::BlockerReason;
use serde_json::json;

use super::*;
use crate::commands::fixtures::{NOW, alive, at, blocked, hurt, record};

fn storm() -> Status {
    let mut done = record("node-a", Phase::Drained);
    done.status.pods_left = Some(0);
    let mut held = blocked(record("node-b", Phase::Draining), BlockerReason::DisruptionBudget, "held");
    held.spec.deadline = Some(at(95));
    Status::new(alive(), vec![done, record("node-c", Phase::Finished), held], NOW)
}

#[test]
fn live_disruptions_are_listed_with_the_held_ones_first() {
    let wanted = "\
Controller: alive. davit-0 holds the Lease davit/davit.
Disruptions: 1 Draining, 1 Drained.
Held up: 1. For the reason, run `davit explain node-b`.

NODE    CAUSE             PHASE     PODS GONE       TIME LEFT  BLOCKER
node-b  SpotInterruption  Draining  #######... 3/4  1m35s      shop/db-0: PDB shop/db
node-a  SpotInterruption  Drained   ########## 4/4  -          -
";
    assert_eq!(storm().render(Style::default()), wanted);
    assert!(storm().needs_attention());
}

#[test]
fn the_json_keeps_its_promised_shape() {
    let data = json!(storm().data());
    assert_eq!(data["controllers"], json!([{"lease": "davit/davit", "holder": "davit-0", "state": "Alive"}]));
    let wanted = json!({
        "name": "node-b-record", "node": "node-b", "cause": "SpotInterruption", "phase": "Draining",
        "deadline": "2027-01-15T08:01:35Z", "podsLeft": 1, "podsBlocked": 1, "message": null,
    });
    assert_eq!(data["disruptions"][0], wanted);
}

#[test]
fn no_phase_needs_attention_by_itself_but_a_missing_leader_does() {
    let records = || Phase::ALL.iter().map(|phase| record("node", *phase)).collect();
    assert!(!Status::new(alive(), records(), NOW).needs_attention());
    assert!(Status::new(Controllers(Some(Vec::new())), records(), NOW).needs_attention());
}

#[test]
fn an_app_needs_attention_while_it_is_down_or_once_it_has_been_short_for_minutes() {
    let status = |impact| {
        let mut gone = record("node-a", Phase::Finished);
        gone.status.workloads = vec![impact];
        Status::new(alive(), vec![gone], NOW)
    };
    let down = status(hurt("db", (-9, None), Some((-5, None))));
    let line = "Down: Deployment shop/db has had no Ready pod for 5s, after SpotInterruption of node-a.\n";
    assert!(down.render(Style::default()).contains(line) && down.needs_attention());
    let wanted = json!([{
        "kind": "Deployment", "name": "shop/db", "wanted": 3,
        "shortSince": "2027-01-15T07:59:51Z", "downSince": "2027-01-15T07:59:55Z",
        "disruptions": [{"name": "node-a-record", "node": "node-a", "cause": "SpotInterruption"}],
    }]);
    assert_eq!(json!(down.data())["shortWorkloads"], wanted);

    let starting = status(hurt("web", (-20, None), None));
    assert!(starting.render(Style::default()).contains("Short: Deployment shop/web has had fewer than 3"));
    assert!(!starting.needs_attention() && status(hurt("web", (-300, None), None)).needs_attention());
    assert!(status(hurt("web", (-900, Some(-1)), None)).shortages.is_empty());
}

#[test]
fn a_drain_that_waits_for_a_list_needs_attention_and_names_the_kind() {
    let mut held = record("node", Phase::Draining);
    let unknown = davit_core::kernel::Unknown { kind: "PodDisruptionBudgets", reason: "403".into() };
    held.status.message = Some(format!("Waiting for {unknown}."));
    let status = Status::new(alive(), vec![held], NOW);
    assert!(status.needs_attention());
    assert!(status.render(Style::default()).contains("davit cannot list PodDisruptionBudgets\n"));
}

#[test]
fn only_davit_writes_escape_codes_and_only_in_colour() {
    let mut status = storm();
    status.live[0].status.message = Some("\x1b[2J\nforged".into());
    let wide = Style { is_wide: true, is_terminal: true, has_colour: false };
    assert!(!status.render(wide).contains('\x1b') && status.render(wide).contains("[2J forged"));
    let coloured = status.render(Style { has_colour: true, ..wide });
    assert!(coloured.contains("\x1b[31mDraining\x1b[0m") && !coloured.contains("\x1b[2J"));
}

#[test]
fn a_watch_fits_the_screen_and_counts_what_it_hides() {
    assert!(screen("1\n2\n3\n4\n5\n", 4).contains("1\n2\n... and 3 more lines\n"));
}

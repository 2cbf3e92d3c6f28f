//! Tests of the stored formats and the policies that the shared steps read.

use davit_core::{
    cluster::Deployment,
    disruption::{DisruptionAction, Ledger, Policy},
    kernel::Meta,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::wire::Kind;

fn decode<T: Kind>(mut object: Value) -> T {
    object["metadata"]["resourceVersion"] = "1".into();
    object["metadata"]["creationTimestamp"] = "2027-01-01T00:00:00Z".into();
    T::decode(&object.to_string()).unwrap()
}

#[test]
fn the_stored_note_and_ledger_open_and_a_note_that_a_rollback_revived_does_not() {
    let note = r#"{"original":1,"surged":2,"ready":1,"pods":[{"uid":"u","node":"n","fence":"2027-01-01T00:00:00Z","version":7}]}"#;
    let read = |labels: Value| {
        let metadata = json!({"labels": labels, "annotations": {"davit.dev/surge-state": note}});
        decode::<Deployment>(json!({"metadata": metadata})).scale.note
    };
    assert_eq!(json!(read(json!({"davit.dev/surged": "true"}))), note.parse::<Value>().unwrap());
    assert_eq!(read(json!({})), None);

    let slots = r#"[{"node":"n","record":"u","version":7,"since":"2027-01-01T00:00:00Z","endedAt":"2027-01-01T00:01:00Z",
        "nodeVersion":5,"pools":["web"],"settleSeconds":300,"workloads":[[12,3]]}]"#;
    // These two only timed a wait, which now ends on evidence.
    let mut kept: Value = slots.parse().unwrap();
    kept[0].as_object_mut().unwrap().retain(|key, _| key != "nodeVersion" && key != "settleSeconds");
    assert_eq!(json!(decode::<Ledger>(json!({"data": {"slots": slots}})).slots), kept);
}

#[test]
fn a_length_of_time_in_a_policy_reads_the_same_however_it_was_saved() {
    let policy = decode::<Policy>(json!({"spec": {"settleTimeout": "\u{feff} 5M\r\n"}}));
    assert_eq!(policy.error, None);
    assert_eq!(policy.spec.settle_timeout.unwrap().get().unwrap().as_secs(), 300);
}

#[test]
fn a_record_is_deleted_only_in_the_version_that_was_planned_from() {
    let record = Meta { uid: "u".into(), version: 7, ..Meta::default() };
    let request =
        crate::request::of_action(&DisruptionAction::DeleteRecord { record }.into(), Timestamp::UNIX_EPOCH)
            .unwrap();
    assert_eq!(request.body.unwrap().1["preconditions"], json!({"uid": "u", "resourceVersion": "7"}));
}

use davit_api::{
    reply::failure,
    wire::{self, Kind},
};
use davit_core::{
    cluster::{ConditionType, Node, Pod},
    disruption::Record,
    kernel::Refusal,
};
use serde_json::json;

#[test]
fn each_error_is_read_for_what_it_says_about_the_write() {
    let status = |message: &str| json!({"kind": "Status", "message": message}).to_string();
    let caused = |message: &str, reason: &str| {
        json!({"message": message, "details": {"causes": [{"reason": reason}]}}).to_string()
    };
    for (code, body, expected) in [
        (429, caused("Cannot evict pod", "DisruptionBudget"), Some(Refusal::Pdb)),
        (429, "Too many requests, please try again later.".into(), Some(Refusal::Throttled)),
        (429, status("admission webhook \"w\" denied the request: later"), Some(Refusal::Denied)),
        (500, status("This pod has more than one PodDisruptionBudget"), Some(Refusal::Pdb)),
        (
            403,
            status("nodes \"n\" is forbidden: User \"u\" cannot patch resource \"nodes\""),
            Some(Refusal::Forbidden),
        ),
        (
            403,
            status("nodes \"n\" is forbidden: ValidatingAdmissionPolicy 'p' denied request"),
            Some(Refusal::Denied),
        ),
        (401, status("ValidatingAdmissionPolicy 'p' with binding 'b' denied request"), Some(Refusal::Denied)),
        (
            429,
            caused("admission webhook \"w\" denied the request", "DisruptionBudget"),
            Some(Refusal::Denied),
        ),
        (403, status("\"db\" is forbidden: pdb disruptions allowed is negative"), Some(Refusal::Pdb)),
        (403, caused("unable to create new content", "NamespaceTerminating"), None),
        (500, status("Internal error occurred: failed calling webhook \"w\""), None),
        (409, status("the object has been modified"), Some(Refusal::Outdated)),
        (500, status("etcdserver: request timed out"), None),
        (504, "<html>\n</html>".into(), None),
    ] {
        assert_eq!(failure(code, body.as_bytes()).refusal(), expected, "{body}");
    }
}

#[test]
fn one_unreadable_object_does_not_spoil_its_list() {
    let record = |name, version| json!({"metadata": {"name": name, "resourceVersion": version}, "spec": {"nodeName": "n", "cause": "Manual"}});
    let list =
        json!({"metadata": {"resourceVersion": "9"}, "items": [record("bad", "three"), record("good", "3")]});
    let page = wire::decode_page::<Record>(list.to_string().as_bytes()).unwrap();
    assert!(
        matches!(&page.items[..], [Err(bad), Ok(good)] if bad.source.to_string().contains("three") && &*good.meta.key.name == "good")
    );
}

#[test]
fn a_pod_listens_only_if_a_volume_can_show_davits_annotations() {
    let downward = |path| json!({"downwardAPI": {"items": [{"fieldRef": {"fieldPath": path}}]}});
    let projected = |path| json!({"projected": {"sources": [{"serviceAccountToken": {}}, downward(path)]}});
    for (volume, listens) in [
        (downward("metadata.annotations"), true),
        (projected("metadata.annotations['davit.dev/cause']"), true),
        (downward("metadata.annotations['team']"), false),
        (projected("metadata.namespace"), false),
    ] {
        let pod = json!({"metadata": {"resourceVersion": "1"}, "spec": {"volumes": [volume]}});
        assert_eq!(Pod::decode(&pod.to_string()).unwrap().reads_annotations, listens, "{volume}");
    }
}

#[test]
fn a_lifecycle_condition_that_someone_else_wrote_is_not_davits() {
    let condition =
        |kind, message| json!({"type": kind, "status": "True", "reason": "Manual", "message": message});
    let conditions = [
        condition("Drained", "davit: NodeDisruption x"),
        condition("MaintenancePlanned", "by the night shift"),
    ];
    let node = Node::decode(
        &json!({"metadata": {"resourceVersion": "1"}, "status": {"conditions": conditions}}).to_string(),
    )
    .unwrap();
    assert_eq!(
        node.lifecycle_conditions.iter().map(|condition| condition.kind).collect::<Vec<_>>(),
        [ConditionType::Drained]
    );
    assert_eq!(node.foreign_conditions, [ConditionType::MaintenancePlanned]);
}

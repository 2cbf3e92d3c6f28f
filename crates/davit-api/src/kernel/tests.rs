//! Tests of how replies and lists are read.

use davit_core::{disruption::Record, kernel::Refusal};
use serde_json::json;

use crate::{reply::failure, wire};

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
fn a_node_that_is_too_small_is_told_from_a_quota() {
    let body = json!({"message": "pods \"a\" is forbidden: no room", "details": {"causes": [{"reason": "NodeCapacity"}]}});
    assert!(failure(403, body.to_string().as_bytes()).error().unwrap().starts_with("NodeCapacity: "));
}

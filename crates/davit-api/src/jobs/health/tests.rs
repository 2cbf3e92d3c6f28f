//! Tests of what people and tools tell `--node-health` on a Node.

use davit_core::cluster::Node;
use serde_json::json;

use crate::wire::Kind;

#[test]
fn the_proof_that_a_machine_is_off_reads_the_same_however_it_was_saved() {
    let object = json!({"metadata": {"annotations": {"davit.dev/powered-off": "\u{feff} UID-n0/B\r\n"}}});
    assert_eq!(Node::decode(&object.to_string()).unwrap().powered_off.as_deref(), Some("UID-n0/B"));
}

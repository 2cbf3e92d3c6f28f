//! A replacement is what its owner would make now.

use davit_api::wire::{decode_owner, decode_page};
use davit_core::{
    cluster::OwnerSnapshot,
    jobs::{Fact, Observation},
};

use super::*;

impl Cluster {
    /// Reads the owner of `db-0`, whose template has this spec.
    fn read_template(&mut self, template: Value, more: Value) -> &mut Self {
        let owner = Placer::template_owner(self.named("db-0")).unwrap();
        let object =
            merged(json!({"metadata": {"resourceVersion": "1"}, "spec": {"template": template}}), more);
        let look = OwnerSnapshot::Found(decode_owner(&owner, object.to_string().as_bytes()).unwrap()).into();
        self.view.observe(Observation::Cloud(Fact::Owner { owner, look }, NOW));
        self
    }
}

fn stateful() -> Value {
    let owners = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "controller": true}]);
    json!({"metadata": {"ownerReferences": owners, "labels": {"controller-revision-hash": "old"}}})
}

fn revision(name: &str) -> Value {
    json!({"status": {"updateRevision": name}})
}

#[test]
fn a_stateful_sets_pod_gets_the_new_template_unless_it_is_below_the_partition() {
    let mut cluster = Cluster::of("a0 a1");
    assert_eq!(cluster.pod("db-0", "a0", [stateful(), cpu(1)]).verdicts(), "y");
    let by_limit = spec(json!({"containers": [{"name": "main", "resources": {"limits": {"cpu": 5}}}]}));
    for template in [cpu(5), by_limit, spec(json!({"nodeSelector": {ZONE: "b"}})), near(term("absent", HOST))]
    {
        assert_eq!(cluster.read_template(template.clone(), revision("new")).verdicts(), "n", "{template}");
        assert_eq!(cluster.read_template(template.clone(), revision("old")).verdicts(), "y", "{template}");
        let partitioned = spec(json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}}));
        assert_eq!(cluster.read_template(template, merged(revision("new"), partitioned)).verdicts(), "y");
    }
}

#[test]
fn what_admission_added_is_kept() {
    let container = |name| json!({"name": name, "resources": {"requests": {"cpu": 1}}});
    let admitted = json!({"containers": [container("main"), container("proxy")], "tolerations": [{"operator": "Exists"}]});
    let mut cluster = Cluster::of("a0");
    cluster.node("a1", spec(json!({"taints": [{"key": "team", "effect": "NoSchedule"}]})));
    cluster.pod("db-0", "a0", [stateful(), spec(admitted)]);
    assert_eq!(cluster.read_template(cpu(3), revision("new")).verdicts(), "y");
    assert_eq!(cluster.read_template(cpu(4), revision("new")).refusal(), "1 Insufficient cpu");
    let renamed = spec(json!({"containers": [{"name": "server", "resources": {"requests": {"cpu": 3}}}]}));
    assert_eq!(cluster.read_template(renamed, revision("new")).verdicts(), "y");
}

#[test]
fn a_pod_that_was_resized_in_place_goes_back_to_its_template_unless_a_vpa_sizes_it() {
    let mut cluster = Cluster::of("a0 a1");
    assert_eq!(Placer::template_owner(cluster.pod("db-0", "a0", [cpu(5)]).named("db-0")), None);
    let resized = json!({"metadata": {"generation": 2}});
    assert_eq!(cluster.pod("db-0", "a0", [cpu(5), resized.clone()]).verdicts(), "n");
    assert_eq!(cluster.read_template(cpu(1), json!({})).verdicts(), "y");
    let by_vpa = json!({"metadata": {"annotations": {"vpaObservedContainers": "main"}}});
    assert_eq!(cluster.pod("db-0", "a0", [cpu(5), resized, by_vpa]).verdicts(), "n");
}

#[test]
fn a_template_that_names_the_drained_node_lets_its_pod_go_nowhere_else() {
    let managed = |manager| {
        let entry = format!(r#"{{"manager":"{manager}","fieldsV1":{{"f:spec":{{"f:nodeName":{{}}}}}}}}"#);
        let owners = r#"[{"kind":"ReplicaSet","name":"db","controller":true}]"#;
        let metadata = format!(
            r#""namespace":"shop","name":"db-0","ownerReferences":{owners},"managedFields":[{entry}]"#
        );
        let pod =
            format!(r#"{{"metadata":{{"resourceVersion":"1",{metadata}}},"spec":{{"nodeName":"a0"}}}}"#);
        let page = format!(r#"{{"metadata":{{"resourceVersion":"1"}},"items":[{pod}]}}"#);
        decode_page::<Pod>(page.as_bytes()).unwrap().items.remove(0).unwrap()
    };
    assert_eq!(Placer::template_owner(&managed("kubectl")), None);
    let mut cluster = Cluster::of("a0 a1");
    cluster.view.observe(Observation::Pod(Update::Changed(managed("kube-controller-manager"))));
    cluster.read_template(spec(json!({"nodeName": "a0"})), json!({}));
    assert_eq!(cluster.verdicts(), "?", "its replacement passes the fence");
    cluster.is_lost = true;
    assert_eq!(cluster.verdicts(), "n");
    assert!(cluster.drain()[0].reason.contains("nodeName to a0"));
}

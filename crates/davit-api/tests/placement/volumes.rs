//! Where a pod's volumes let it go.

use davit_core::cluster::{CsiNode, Volume, VolumeClaim};

use super::*;

impl Cluster {
    /// Adds a claim with a CSI volume, and returns the part of a pod that mounts it.
    pub fn claim(&mut self, name: &str, mode: &str, volume: Value) -> Value {
        let csi =
            json!({"metadata": {"name": name}, "spec": {"csi": {"driver": "disks", "volumeHandle": name}}});
        self.put::<Volume>(merged(csi, volume));
        let claim = json!({"accessModes": [mode], "volumeName": name});
        self.put::<VolumeClaim>(json!({"metadata": {"namespace": "shop", "name": name}, "spec": claim}));
        spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}))
    }

    fn limit_attachments(&mut self, node: &str, count: u32) -> &mut Self {
        let drivers = json!([{"name": "disks", "allocatable": {"count": count}}]);
        self.put::<CsiNode>(json!({"metadata": {"name": node}, "spec": {"drivers": drivers}}))
    }
}

pub fn reached_from(key: &str, value: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    spec(json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}))
}

#[test]
fn a_volume_keeps_its_pod_where_it_can_be_reached() {
    let labelled = |key: &str| json!({"metadata": {"labels": {key: "a__c"}}});
    for (volume, words) in [
        (reached_from(ZONE, "a"), "didn't match PersistentVolume's node affinity"),
        (labelled(ZONE), "had no available volume zone"),
        (labelled("failure-domain.beta.kubernetes.io/zone"), "had no available volume zone"),
    ] {
        let mut cluster = Cluster::of("a0 b0");
        let mount = cluster.claim("data", "ReadWriteOnce", volume);
        assert_eq!(cluster.pod("db-0", "a0", [mount]).refusal(), format!("1 node(s) {words}"));
        assert_eq!(cluster.node("a1", json!({})).verdicts(), "y");
    }
}

#[test]
fn a_node_attaches_only_so_many_volumes_and_counts_a_shared_one_once() {
    let mut cluster = Cluster::of("a0 a1");
    for (pod, node, claim) in
        [("db-0", "a0", "0"), ("db-1", "a0", "1"), ("web-0", "a1", "files"), ("web-1", "a1", "files")]
    {
        let mount = cluster.claim(claim, "ReadWriteMany", json!({}));
        cluster.pod(pod, node, [mount]);
    }
    assert_eq!(cluster.limit_attachments("a1", 3).verdicts(), "yy");
    assert_eq!(cluster.limit_attachments("a1", 2).verdicts(), "yn");
    assert_eq!(cluster.refusal(), "1 node(s) exceed max volume count");
    let attached = cluster.claim("files", "ReadWriteMany", json!({}));
    assert!(!cluster.pod("db-1", "a0", [attached]).drain().iter().any(Placement::lacks_room));
}

#[test]
fn a_claim_for_one_pod_rules_out_a_surge() {
    let mut cluster = Cluster::of("a0 a1");
    let mount = cluster.claim("data", "ReadWriteOncePod", json!({}));
    assert_eq!(cluster.pod("db-0", "a0", [mount]).verdicts(), "y");
    cluster.is_surged = true;
    assert!(cluster.refusal().contains("ReadWriteOncePod"));
}

#[test]
fn a_volume_that_has_yet_to_be_made_is_unknown_unless_any_node_can_have_one() {
    let mut cluster = Cluster::of("a0 b0");
    let unbound = spec(json!({"volumes": [{"persistentVolumeClaim": {"claimName": "new"}}]}));
    assert!(cluster.pod("db-0", "a0", [unbound.clone()]).doubt().contains("new has no volume"));
    assert_eq!(cluster.pod("db-0", "a0", [unbound, cpu(5)]).verdicts(), "n");

    cluster.pod("db-0", "a0", [spec(json!({"volumes": [{"name": "scratch", "ephemeral": {}}]}))]);
    for (volume, verdict) in [(reached_from(ZONE, "a"), "y"), (reached_from(HOST, "a0"), "?")] {
        cluster.claim("db-0-scratch", "ReadWriteOnce", volume);
        assert_eq!(cluster.verdicts(), verdict);
    }
}

#[test]
fn an_unknown_kind_matters_only_to_the_pods_that_need_it() {
    type Fail = fn(&mut Cluster) -> &mut Cluster;
    let kinds: [(Fail, _); 3] = [
        (Cluster::fail::<VolumeClaim>, "PersistentVolumeClaims"),
        (Cluster::fail::<Volume>, "PersistentVolumes"),
        (Cluster::fail::<CsiNode>, "CSINodes"),
    ];
    for (fail, kind) in kinds {
        let mut cluster = Cluster::of("a0 a1");
        let mount = cluster.claim("data", "ReadWriteOnce", json!({}));
        fail(cluster.pod("api-0", "a0", []).pod("db-0", "a0", [mount]));
        assert_eq!((cluster.verdicts(), cluster.missing()), ("y?".into(), Some(kind)));
    }
}

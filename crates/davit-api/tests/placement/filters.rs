//! What one node's resources, ports, taints and labels allow.

use super::*;

fn alone(pod: Value) -> Cluster {
    let mut cluster = Cluster::of("a0 a1");
    cluster.pod("web-0", "a0", [pod]);
    cluster
}

#[test]
fn a_pod_that_fits_nowhere_is_told_why_in_the_schedulers_words() {
    let mut cluster = Cluster::of("a0 a1 a2 a3 a4");
    cluster.pod("web-0", "a0", [cpu(5)]);
    assert_eq!(
        cluster.drain()[0].reason,
        "0/5 nodes are available: 1 node(s) were unschedulable, 4 Insufficient cpu."
    );
    cluster.is_lost = true;
    assert_eq!(cluster.drain()[0].reason, "0/4 nodes are available: 4 Insufficient cpu.");
}

#[test]
fn init_containers_sidecars_overhead_and_pod_level_requests_all_count() {
    let container = |name, cores, policy| json!({"name": name, "restartPolicy": policy, "resources": {"requests": {"cpu": cores}}});
    let (sidecar, init) = (container("sidecar", 1, "Always"), container("init", 4, ""));
    for (more, verdict) in [
        (json!({"initContainers": [init]}), "y"),
        (json!({"initContainers": [init, sidecar]}), "y"),
        (json!({"initContainers": [sidecar, init]}), "n"),
        (json!({"initContainers": [sidecar], "overhead": {"cpu": "1m"}}), "n"),
        (json!({"resources": {"requests": {"cpu": 4}}}), "y"),
        (json!({"resources": {"requests": {"cpu": "4001m"}}}), "n"),
    ] {
        assert_eq!(alone(merged(cpu(3), spec(more.clone()))).verdicts(), verdict, "{more}");
    }
}

#[test]
fn every_resource_and_the_count_of_pods_is_limited() {
    for resource in ["nvidia.com/gpu", "ephemeral-storage", "hugepages-2Mi"] {
        let mut cluster = alone(asking(json!({resource: 2})));
        assert_eq!(cluster.refusal(), format!("1 Insufficient {resource}"));
        cluster.node("a1", json!({"status": {"allocatable": {resource: 2, "pods": 2}}}));
        assert_eq!(cluster.pod("db-0", "a1", []).verdicts(), "y");
        cluster.pod("db-1", "a1", [asking(json!({resource: 1}))]);
        assert_eq!(cluster.refusal(), format!("1 Insufficient {resource}, 1 Too many pods"));
    }
}

#[test]
fn a_pod_in_mid_resize_holds_its_larger_size_unless_that_is_infeasible() {
    for (asked, allocated, reason, verdict) in
        [(3, 1, "Deferred", "n"), (3, 1, "Infeasible", "y"), (1, 3, "Deferred", "n")]
    {
        let status = json!({"status": {
            "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
            "containerStatuses": [{"name": "main", "allocatedResources": {"cpu": allocated}}],
        }});
        assert_eq!(
            alone(cpu(2)).pod("db-0", "a1", [cpu(asked), status]).verdicts(),
            verdict,
            "{asked} {reason}"
        );
    }
}

#[test]
fn terminating_finished_and_placeholder_pods_take_no_room() {
    for (more, verdict) in [
        (json!({}), "n"),
        (json!({"metadata": {"deletionTimestamp": NOW}}), "y"),
        (json!({"status": {"phase": "Succeeded"}}), "y"),
        (json!({"metadata": {"labels": {"davit.dev/placeholder": "uid"}}}), "y"),
    ] {
        let in_the_way = [cpu(4), far(term("web", HOST)), more];
        assert_eq!(
            alone(merged(cpu(1), far(term("db", HOST)))).pod("db-0", "a1", in_the_way).verdicts(),
            verdict
        );
    }
}

#[test]
fn host_ports_conflict_by_protocol_and_address() {
    let ports = |port: Value| {
        spec(json!({"containers": [{"name": "main", "ports": [merged(json!({"containerPort": 80}), port)]}]}))
    };
    for (taken, verdict) in [
        (ports(json!({"hostPort": 80})), "n"),
        (ports(json!({"hostPort": 80, "hostIP": "10.0.0.1"})), "n"),
        (merged(ports(json!({})), spec(json!({"hostNetwork": true}))), "n"),
        (ports(json!({"hostPort": 80, "hostIP": "10.0.0.2"})), "y"),
        (ports(json!({"hostPort": 80, "protocol": "UDP"})), "y"),
        (ports(json!({})), "y"),
    ] {
        let mut cluster = alone(ports(json!({"hostPort": 80, "hostIP": "10.0.0.1"})));
        assert_eq!(cluster.pod("db-0", "a1", [taken.clone()]).verdicts(), verdict, "{taken}");
    }
    let port = ports(json!({"hostPort": 80}));
    assert_eq!(alone(port.clone()).pod("web-1", "a0", [port.clone()]).verdicts(), "yn");
    assert_eq!(alone(port.clone()).pod("db-0", "a0", [port]).verdicts(), "cc");
}

#[test]
fn taints_cordons_and_unreadiness_keep_pods_off() {
    let taint = |effect| spec(json!({"taints": [{"key": "gpu", "value": "yes", "effect": effect}]}));
    let tolerant = spec(json!({"tolerations": [{"operator": "Exists"}]}));
    for effect in ["NoSchedule", "NoExecute"] {
        assert_eq!(
            alone(cpu(1)).node("a1", taint(effect)).refusal(),
            "1 node(s) had untolerated taint {gpu: yes}"
        );
        let toleration = spec(json!({"tolerations": [{"key": "gpu", "value": "yes", "effect": effect}]}));
        assert_eq!(alone(toleration).node("a1", taint(effect)).verdicts(), "y");
    }
    assert_eq!(alone(cpu(1)).node("a1", taint("PreferNoSchedule")).verdicts(), "y");
    let cordon = spec(json!({"unschedulable": true}));
    assert_eq!(alone(cpu(1)).node("a1", cordon.clone()).refusal(), "2 node(s) were unschedulable");
    assert_eq!(alone(tolerant.clone()).node("a1", cordon).verdicts(), "y");
    assert_eq!(alone(tolerant).node("a1", json!({"status": {"conditions": []}})).verdicts(), "n");
}

#[test]
fn a_selector_that_is_not_understood_never_proves_a_lack_of_room() {
    let affinity = |terms: Vec<Value>| {
        spec(json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}))
    };
    let zone =
        |operator, zone| json!({"matchExpressions": [{"key": ZONE, "operator": operator, "values": [zone]}]});
    assert_eq!(alone(affinity(vec![zone("In", "b"), zone("In", "a")])).verdicts(), "y");
    assert_eq!(
        alone(affinity(vec![zone("In", "b")])).refusal(),
        "1 node(s) didn't match Pod's node affinity/selector"
    );
    assert_eq!(alone(affinity(vec![zone("Near", "b")])).verdicts(), "?");
    assert_eq!(alone(affinity(vec![zone("In", "b"); 5000])).verdicts(), "?");
    let odd = spec(json!({"tolerations": [{"key": "gpu", "operator": "Like"}]}));
    assert_eq!(
        alone(odd).node("a1", spec(json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]}))).verdicts(),
        "?"
    );
}

#[test]
fn what_is_not_modelled_is_unknown_unless_no_node_is_selected() {
    for (more, word, unselected) in [
        (json!({"resourceClaims": [{"name": "gpu"}]}), "devices", "n"),
        (json!({"schedulingGates": [{"name": "queue"}]}), "gates", "n"),
        (json!({"schedulerName": "volcano"}), "volcano", "?"),
    ] {
        for cores in [1, 5] {
            let cluster = alone(merged(cpu(cores), spec(more.clone())));
            assert!(cluster.doubt().contains(word));
            assert_eq!(cluster.drain()[0].is_likely, cores == 1);
        }
        assert_eq!(alone(spec(merged(more, json!({"nodeSelector": {ZONE: "b"}})))).verdicts(), unselected);
    }
}

#[test]
fn no_pod_is_judged_without_all_nodes_and_pods() {
    assert_eq!(alone(cpu(5)).fail::<Node>().missing(), Some("nodes"));
    assert_eq!(alone(cpu(1)).fail::<Pod>().missing(), Some("pods"));
}

//! Pod affinity, anti-affinity and topology spread.

use davit_core::cluster::Namespace;

use super::*;

const SKEWED: &str = "node(s) didn't match pod topology spread constraints";

#[test]
fn anti_affinity_holds_in_both_directions() {
    let mut cluster = Cluster::of("a0 a1 a2");
    cluster.pod("web-0", "a0", [far(term("db", ZONE))]).pod("db-0", "a1", []);
    assert_eq!(cluster.refusal(), "2 node(s) didn't match pod anti-affinity rules");
    cluster.pod("web-0", "a0", []).pod("db-0", "a1", [far(term("web", ZONE))]);
    assert_eq!(cluster.refusal(), "2 node(s) didn't satisfy existing pods anti-affinity rules");
    assert_eq!(cluster.node("b0", json!({})).verdicts(), "y");
}

#[test]
fn a_topology_key_that_no_node_has_repels_nobody() {
    let mut cluster = Cluster::of("a0 a1");
    for (name, node) in [("web-0", "a0"), ("web-1", "a0"), ("web-2", "a1")] {
        cluster.pod(name, node, [far(term("web", "rack"))]);
    }
    assert_eq!(cluster.verdicts(), "yy");
}

#[test]
fn a_surged_pod_must_keep_away_from_the_one_that_it_replaces() {
    let mut cluster = Cluster::of("a0 a1");
    assert_eq!(cluster.pod("web-0", "a0", [far(term("web", ZONE))]).verdicts(), "y");
    cluster.is_surged = true;
    assert_eq!(cluster.verdicts(), "n");
}

#[test]
fn affinity_needs_company_unless_the_pod_is_the_first_of_its_kind() {
    let mut cluster = Cluster::of("a0 a1 a2");
    cluster.pod("web-0", "a0", [cpu(3), near(term("agent", HOST))]);
    assert_eq!(cluster.refusal(), "2 node(s) didn't match pod affinity rules");
    let daemon = json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "name": "agent", "controller": true}]}});
    assert_eq!(cluster.pod("agent-0", "a0", [daemon.clone()]).pod("agent-1", "a1", [daemon]).verdicts(), "y");

    let together = [cpu(3), near(term("web", HOST))];
    assert_eq!(cluster.pod("web-0", "a0", together.clone()).verdicts(), "y");
    assert_eq!(cluster.pod("web-1", "a0", together).verdicts(), "yn");
}

#[test]
fn a_pod_follows_one_that_moves_with_it() {
    let mut cluster = Cluster::of("a0 a1 a2");
    cluster.pod("cache-0", "a0", [near(term("web", HOST))]).pod("web-0", "a0", [cpu(1)]);
    assert_eq!(cluster.verdicts(), "yy");
    assert_eq!(cluster.pod("web-0", "a0", [cpu(5)]).verdicts(), "nn");
}

#[test]
fn terms_reach_the_namespaces_that_they_name_or_select() {
    let elsewhere = json!({"metadata": {"namespace": "bank"}});
    let selecting = |team| json!({"namespaceSelector": {"matchLabels": {"team": team}}});
    for (scope, verdict, missing) in [
        (json!({}), "y", None),
        (json!({"namespaces": ["bank"]}), "n", None),
        (json!({"namespaceSelector": {}}), "n", None),
        (selecting("red"), "n", Some("namespaces")),
        (selecting("blue"), "y", Some("namespaces")),
    ] {
        for is_own in [true, false] {
            let mut cluster = Cluster::of("a0 a1");
            for name in ["bank", "shop"] {
                cluster.put::<Namespace>(json!({"metadata": {"name": name, "labels": {"team": "red"}}}));
            }
            let averse = far(merged(term("web", HOST), scope.clone()));
            match is_own {
                true => cluster.pod("web-0", "a0", [averse]).pod("web-1", "a1", [elsewhere.clone()]),
                false => cluster.pod("web-0", "a0", [elsewhere.clone()]).pod("db-0", "a1", [averse]),
            };
            assert_eq!(cluster.verdicts(), verdict, "{scope} {is_own}");
            assert_eq!(cluster.fail::<Namespace>().missing(), missing, "{scope} {is_own}");
        }
    }
}

#[test]
fn label_keys_narrow_a_term_to_the_pods_own_values() {
    let revision = |hash| json!({"metadata": {"labels": {"hash": hash}}});
    for (field, other, verdict) in [
        ("matchLabelKeys", "1", "n"),
        ("matchLabelKeys", "2", "y"),
        ("mismatchLabelKeys", "1", "y"),
        ("mismatchLabelKeys", "2", "n"),
    ] {
        let mut cluster = Cluster::of("a0 a1");
        cluster.pod("web-0", "a0", [revision("1"), far(merged(term("web", HOST), json!({field: ["hash"]})))]);
        assert_eq!(cluster.pod("web-1", "a1", [revision(other)]).verdicts(), verdict, "{field} {other}");
    }
}

#[test]
fn replicas_that_a_term_tells_apart_are_not_alike() {
    const INDEX: &str = "apps.kubernetes.io/pod-index";
    let mut cluster = Cluster::of("a0 a1");
    for index in ["0", "1"] {
        cluster.pod(&format!("db-{index}"), "a0", [cpu(3), json!({"metadata": {"labels": {INDEX: index}}})]);
    }
    assert_eq!(cluster.verdicts(), "yn");
    cluster.pod(
        "web-0",
        "a1",
        [far(json!({"labelSelector": {"matchLabels": {INDEX: "0"}}, "topologyKey": HOST}))],
    );
    assert_eq!(cluster.verdicts(), "ny");
}

fn one_in_each_zone(more: Value) -> Cluster {
    let mut cluster = Cluster::of("a0 b0 c0");
    for node in ["a0", "b0", "c0"] {
        cluster.pod(&format!("web-{node}"), node, [spread("web", ZONE, more.clone())]);
    }
    cluster
}

#[test]
fn a_fenced_node_is_still_a_domain_unless_taints_are_honoured_or_it_is_lost() {
    let mut cluster = one_in_each_zone(json!({}));
    assert_eq!(cluster.refusal(), format!("2 {SKEWED}"));
    cluster.is_surged = true;
    assert_eq!(cluster.verdicts(), "y", "the old pod keeps its zone level with the others");
    (cluster.is_surged, cluster.is_lost) = (false, true);
    assert_eq!(cluster.verdicts(), "y");
    assert_eq!(one_in_each_zone(json!({"nodeTaintsPolicy": "Honor"})).verdicts(), "y");
    assert_eq!(one_in_each_zone(json!({"nodeTaintsPolicy": "Honor", "minDomains": 3})).verdicts(), "n");
}

#[test]
fn a_spread_counts_only_what_it_selects_and_only_if_it_is_required() {
    for more in [
        json!({"whenUnsatisfiable": "ScheduleAnyway"}),
        json!({"maxSkew": 2}),
        json!({"labelSelector": {"matchLabels": null}}),
    ] {
        assert_eq!(one_in_each_zone(more.clone()).verdicts(), "y", "{more}");
    }
    let newer = json!({"metadata": {"labels": {"hash": "2"}}});
    let by_revision = spread("web", ZONE, json!({"matchLabelKeys": ["hash"]}));
    assert_eq!(one_in_each_zone(json!({})).pod("web-a0", "a0", [newer, by_revision]).verdicts(), "y");
    let by_rack = one_in_each_zone(json!({"topologyKey": "rack"}));
    assert_eq!(by_rack.refusal(), format!("2 {SKEWED} (missing required label)"));
}

#[test]
fn nodes_that_the_pod_does_not_select_are_domains_only_if_the_policy_says_so() {
    for (policy, verdict) in [("Honor", "y"), ("Ignore", "n")] {
        let mut cluster = Cluster::of("a0 b0");
        let pod = [
            spread("web", ZONE, json!({"nodeAffinityPolicy": policy})),
            spec(json!({"nodeSelector": {ZONE: "b"}})),
        ];
        assert_eq!(cluster.pod("web-0", "a0", pod.clone()).pod("web-1", "b0", pod).verdicts(), verdict);
    }
}

#[test]
fn a_pod_that_has_yet_to_leave_may_let_an_earlier_one_through() {
    let mut cluster = one_in_each_zone(json!({}));
    assert_eq!(cluster.pod("web-a1", "a0", [spread("web", ZONE, json!({}))]).verdicts(), "?n");
}

//! Pods that compete for room, preemption, and quota.

use davit_core::cluster::{Amounts, ResourceQuota, Size};

use super::*;

#[test]
fn replicas_are_interchangeable() {
    let mut cluster = Cluster::of("a0 a1");
    for name in ["web-0", "web-1", "web-2"] {
        cluster.pod(name, "a0", [cpu(2)]);
    }
    assert_eq!((cluster.verdicts(), cluster.refusal()), ("yyn".into(), "1 Insufficient cpu".into()));
}

#[test]
fn unlike_pods_that_cannot_all_be_placed_name_each_other() {
    let mut cluster = Cluster::of("a0 a1");
    cluster.pod("db-0", "a0", [cpu(3)]).pod("tiny-0", "a0", []).pod("web-0", "a0", [cpu(3)]);
    assert_eq!(cluster.verdicts(), "cyc");
    assert_eq!(cluster.doubt(), "It competes with shop/db-0 for cpu, and there is not room for them all.");
    assert_eq!(cluster.node("a2", json!({})).verdicts(), "yyy");
    assert_eq!(
        cluster.pod("api-0", "a0", [cpu(2)]).verdicts(),
        "ccyc",
        "eight cores are free, in two places"
    );
}

#[test]
fn one_place_too_few_is_seen_however_many_pods_share_the_risk() {
    for count in [10, 20, 25, 40, 100] {
        let mut cluster = Cluster::of("a0");
        cluster.node("a1", json!({"status": {"allocatable": {"pods": count - 1}}}));
        for number in 0..count {
            cluster.pod(&format!("app{number}-0"), "a0", []);
        }
        assert!(cluster.verdicts().contains('c'), "{count} pods: {}", cluster.verdicts());
    }
}

#[test]
fn a_replica_is_expected_in_the_zone_that_lacks_one_though_its_node_is_the_fuller() {
    let mut cluster = Cluster::of("a0 b0 c0");
    let in_zone = |zone| spec(json!({"nodeSelector": {ZONE: zone}}));
    cluster.node("b0", json!({"status": {"allocatable": {"cpu": 64, "memory": "256Gi"}}}));
    cluster.pod("db-0", "a0", [cpu(2), in_zone("c")]).pod("web-0", "a0", [cpu(1)]);
    cluster.pod("old-0", "c0", [asking(json!({"cpu": 2, "memory": "7Gi"}))]);
    for name in ["web-1", "web-2", "web-3"] {
        cluster.pod(name, "b0", [cpu(1)]);
    }
    assert_eq!(cluster.verdicts(), "?y");
}

#[test]
fn a_place_that_hangs_on_the_schedulers_choice_is_unknown() {
    let mut cluster = Cluster::of("a0 a1 a2");
    cluster.pod("big-0", "a0", [cpu(4)]).pod("web-0", "a0", [cpu(1)]).pod("web-1", "a0", [cpu(1)]);
    assert_eq!(cluster.verdicts(), "?yy");
}

#[test]
fn pending_nominated_and_other_drains_pods_compete_where_they_could_fit() {
    let mut cluster = Cluster::of("a0 a1");
    cluster.pod("web-0", "a0", [cpu(3)]);
    assert_eq!(cluster.pod("job-0", "", [cpu(3)]).verdicts(), "c");
    assert_eq!(
        cluster.pod("job-0", "", [cpu(3), json!({"status": {"nominatedNodeName": "a1"}})]).verdicts(),
        "c"
    );
    assert_eq!(cluster.pod("job-0", "", [cpu(3), spec(json!({"schedulingGates": [{}]}))]).verdicts(), "y");
    assert_eq!(cluster.pod("job-0", "", [cpu(5)]).verdicts(), "y");

    cluster.node("b0", json!({})).pod("db-0", "b0", [cpu(3)]);
    let mut departure = cluster.departure();
    departure.closed.insert("b0".into());
    assert_eq!(letters(&Placer::new(&cluster.view).place(&departure)), "y");
    departure.others.push(Move::of(cluster.named("db-0")));
    assert_eq!(letters(&Placer::new(&cluster.view).place(&departure)), "c");
}

#[test]
fn a_pod_that_would_have_to_preempt_is_unknown() {
    let mut cluster = Cluster::of("a0 a1");
    cluster.pod("batch-0", "a1", [cpu(3)]);
    assert!(cluster.pod("web-0", "a0", [cpu(2), spec(json!({"priority": 1}))]).doubt().contains("preempted"));
    assert_eq!(
        cluster.pod("api-0", "a0", [cpu(2)]).verdicts(),
        "??",
        "the other's preemption frees enough for both"
    );
    assert_eq!(
        cluster
            .pod("web-0", "a0", [cpu(2), spec(json!({"priority": 1, "preemptionPolicy": "Never"}))])
            .verdicts(),
        "nn"
    );
    assert_eq!(cluster.pod("web-0", "a0", [cpu(5), spec(json!({"priority": 1}))]).verdicts(), "nn");
}

#[test]
fn a_pod_that_is_stuck_anyway_holds_up_none_that_could_preempt() {
    let mut cluster = Cluster::of("a0 a1");
    cluster.pod("batch-0", "a1", [cpu(3)]).pod("batch-1", "a0", [cpu(3)]).pod("batch-2", "", [cpu(3)]);
    assert_eq!(cluster.pod("web-0", "a0", [cpu(2), spec(json!({"priority": 1}))]).verdicts(), "n?");
}

#[test]
fn a_pod_that_would_fit_is_contended_if_another_could_preempt_its_way_into_the_room() {
    let mut cluster = Cluster::of("a0 a1");
    cluster.pod("old-0", "a1", [cpu(2), spec(json!({"priority": -1}))]).pod("batch-0", "a0", [cpu(2)]);
    assert_eq!(cluster.pod("web-0", "a0", [cpu(3), spec(json!({"priority": 1}))]).verdicts(), "cc");
}

#[test]
fn a_resized_pod_may_use_the_room_that_it_leaves() {
    let mut cluster = Cluster::of("a0");
    cluster.pod("web-0", "a0", [cpu(3)]);
    let mut placer = Placer::new(&cluster.view);
    for (cores, is_surged, verdict) in
        [("4", false, "y"), ("5", false, "n"), ("2", true, "n"), ("1", true, "y")]
    {
        let requests = Amounts { cpu: cores.parse().unwrap(), ..Amounts::default() };
        let moved = Move {
            pod: cluster.named("web-0"),
            is_surged,
            sizes: Some(vec![Size { requests, ..Size::default() }]),
        };
        assert_eq!(
            letters(&placer.place(&Departure { moves: vec![moved], ..Departure::default() })),
            verdict
        );
    }
}

#[test]
fn only_a_surge_needs_quota() {
    let mut cluster = Cluster::of("a0 a1");
    cluster.pod("web-0", "a0", [cpu(1)]).pod("web-1", "a0", [cpu(1)]);
    for (used, verdicts) in [(2, "yy"), (3, "y?"), (4, "nn")] {
        let status = json!({"hard": {"requests.cpu": 4}, "used": {"requests.cpu": used}});
        cluster.put::<ResourceQuota>(
            json!({"metadata": {"namespace": "shop", "name": "team"}, "status": status}),
        );
        cluster.is_surged = false;
        assert_eq!(cluster.verdicts(), "yy");
        cluster.is_surged = true;
        assert_eq!(cluster.verdicts(), verdicts);
    }
    assert_eq!(cluster.drain()[0].reason, "ResourceQuota team has no room for one more pod in requests.cpu.");
    assert_eq!(cluster.fail::<ResourceQuota>().missing(), Some("ResourceQuotas"));
    cluster.is_surged = false;
    assert_eq!(cluster.verdicts(), "yy");
}

#[test]
fn either_of_two_workloads_may_lose_the_race_for_the_last_of_a_quota() {
    let mut cluster = Cluster::of("a0 a1");
    cluster.pod("api-0", "a0", [cpu(1)]).pod("web-0", "a0", [cpu(1)]);
    let status = json!({"hard": {"requests.cpu": 4}, "used": {"requests.cpu": 3}});
    cluster
        .put::<ResourceQuota>(json!({"metadata": {"namespace": "shop", "name": "team"}, "status": status}));
    cluster.is_surged = true;
    assert_eq!(cluster.verdicts(), "??");
}

#[test]
fn a_surge_may_get_the_quota_of_a_pod_that_is_preempted() {
    let mut cluster = Cluster::of("a0 a1");
    let status = json!({"hard": {"requests.cpu": 4}, "used": {"requests.cpu": 4}});
    cluster
        .put::<ResourceQuota>(json!({"metadata": {"namespace": "shop", "name": "team"}, "status": status}));
    cluster.pod("batch-0", "a1", [cpu(3)]).pod("web-0", "a0", [cpu(1)]).is_surged = true;
    let urgent = json!({"metadata": {"namespace": "other"}, "spec": {"priority": 1}});
    assert_eq!(cluster.pod("urgent-0", "a0", [cpu(1), urgent.clone()]).verdicts(), "yn");
    assert!(cluster.pod("urgent-0", "a0", [cpu(2), urgent]).doubt().contains("namespace were preempted"));
}

#[test]
fn a_question_that_takes_too_much_work_is_unknown() {
    let mut cluster = Cluster::of("a0");
    for number in 0..400 {
        cluster.node(&format!("b{number}"), json!({}));
    }
    // Each requirement is charged for, though the first one settles the matter.
    let mut expressions = vec![json!({"key": "absent", "operator": "Exists"})];
    expressions.push(json!({"key": ZONE, "operator": "In", "values": vec![""; 40_000]}));
    for number in 0..60 {
        expressions[0]["key"] = format!("absent-{number}").into();
        let terms = json!({"nodeSelectorTerms": [{"matchExpressions": expressions}]});
        cluster.pod(
            &format!("app{number}-0"),
            "a0",
            [spec(json!({"affinity": {"nodeAffinity": {REQUIRED: terms}}}))],
        );
    }
    assert!(cluster.doubt().contains("limit on work"));
}

//! Apps that go down or fall short, and which nodes a what-if takes.

use std::collections::BTreeSet;

use super::*;
use crate::{
    cluster::{PLACEHOLDER_LABEL, PodPhase},
    jobs::Observation,
    kernel::{Reference, Update},
};

#[test]
fn a_healthy_cluster_has_no_finding() {
    let mut world = cluster();
    run(&mut world, "web", &[0, 1, 2]);
    world.put_pdb(at_most("web", "1"));
    run(&mut world, "api", &[2, 3]);
    world.put_pdb(at_least("api", "1"));
    let checkup = each_node(&world);
    assert_eq!(found(&checkup), NO_FINDING);
    assert_eq!((checkup.survives, checkup.nodes, checkup.apps, checkup.what_ifs.len()), (true, 4, 2, 4));
}

#[test]
fn an_app_that_goes_down_is_named_once_and_by_its_cause() {
    let mut world = cluster();
    run(&mut world, "single", &[0]);
    run(&mut world, "packed", &[2, 2, 2]);
    run_as(&mut world, "bare", &[0], |pod| Pod { owner: None, ..pod });
    run(&mut world, "ailing", &[0]);
    world.put_pod(Pod { ready: false, ..pod_of("ailing", 1, 1) });
    for checkup in [each_node(&world), lose(&world, Loss::Zone("a".into())), lose(&world, Loss::EachZone)] {
        let ids = [
            "Critical bare-pod:pod/app/bare-0",
            "Critical one-node:deployment/app/packed",
            "Critical down:deployment/app/ailing",
            "Critical single-replica:deployment/app/single",
        ];
        assert_eq!(found(&checkup), ids);
        assert!(!checkup.survives && said(&checkup, FindingKind::OneNode).contains("node n2"));
    }
}

#[test]
fn pods_that_serve_nobody_are_not_apps_that_go_down() {
    let mut world = cluster();
    run_as(&mut world, "job", &[0], |pod| owned_by("Job", pod));
    run_as(&mut world, "daemon", &[0], |pod| owned_by("DaemonSet", pod));
    run_as(&mut world, "mirror", &[0], |pod| Pod { owner: None, belongs_to_node: true, ..pod });
    run_as(&mut world, "done", &[0], |pod| Pod { phase: PodPhase::Finished, ..pod });
    run_as(&mut world, "leaving", &[0], |pod| Pod { grace_ends: Some(at(5)), ..pod });
    run_as(&mut world, "spare", &[0], |pod| Pod { owner: None, is_safe_to_evict: true, ..pod });
    run_as(&mut world, "room", &[0], |pod| Pod {
        labels: [(PLACEHOLDER_LABEL, "x")].into_iter().collect(),
        ..pod
    });
    run_as(&mut world, "broken", &[0], |pod| Pod { ready: false, ..pod });
    let checkup = each_node(&world);
    assert_eq!(found(&checkup), NO_FINDING);
    assert_eq!(checkup.already_down, ["Deployment app/broken"]);
}

#[test]
fn a_single_replica_keeps_its_id_through_a_rolling_update() {
    let mut world = cluster();
    run(&mut world, "web", &[0]);
    world.put_pod(Pod { ready: false, ..pod_of("web", 1, 1) });
    let workload = Reference::new(&"app".into(), "apps/v1", "Deployment", "web");
    let workloads = vec![Declared { workload, replicas: 1, accepts: None }];
    let checkup = answer(&world, &Question { workloads, ..Question::default() }).unwrap();
    assert_eq!(found(&checkup), ["Critical single-replica:deployment/app/web"]);
}

#[test]
fn a_surge_does_not_save_an_app_from_a_lost_node() {
    let mut world = cluster();
    run(&mut world, "web", &[0]);
    surge(&mut world, "web");
    let checkup = each_node(&world);
    assert!(!checkup.survives && said(&checkup, FindingKind::SingleReplica).contains("without notice"));
}

#[test]
fn a_what_if_that_was_asked_for_shows_who_falls_short_and_nothing_of_other_nodes() {
    let mut world = cluster();
    run(&mut world, "web", &[0, 1, 3]);
    run(&mut world, "elsewhere", &[1]);
    world.put_pdb(at_least("elsewhere", "1"));
    let checkup = lose(&world, Loss::Zone("A".into()));
    assert_eq!(found(&checkup), ["Info short:deployment/app/web"]);
    assert!(
        checkup.survives && said(&checkup, FindingKind::Short).contains("zone a went, it would have 2 of 3")
    );
    assert_eq!(checkup.what_ifs[0].nodes, ["n0".into(), "n2".into()]);
}

#[test]
fn spot_nodes_are_known_by_each_platforms_label() {
    for (key, value) in [
        ("eks.amazonaws.com/capacityType", "SPOT"),
        ("karpenter.sh/capacity-type", "spot"),
        ("cloud.google.com/gke-spot", "true"),
        ("kubernetes.azure.com/scalesetpriority", "spot"),
        ("node-role.kubernetes.io/spot-worker", "true"),
        ("cluster.x-k8s.io/interruptible", ""),
    ] {
        let mut world = cluster();
        label(&mut world, 0, key, value);
        label(&mut world, 1, key, value);
        label(&mut world, 2, key, "on-demand");
        run(&mut world, "cheap", &[0, 1]);
        run(&mut world, "mixed", &[1, 2]);
        let ids = ["Critical down:deployment/app/cheap", "Info short:deployment/app/mixed"];
        assert_eq!(found(&lose(&world, Loss::Spot)), ids, "{key}");
    }
}

#[test]
fn a_what_if_that_takes_no_node_is_an_error_that_says_what_there_is() {
    let error =
        |world: &World, losses| answer(world, &Question { losses, ..Question::default() }).unwrap_err();
    assert!(error(&cluster(), vec![Loss::Zone("c".into())]).ends_with("the cluster has a, b."));
    assert!(error(&cluster(), vec![Loss::EachZone, Loss::Spot]).contains("spot label"));
    assert!(error(&World::pool(2), vec![Loss::EachZone]).contains("topology.kubernetes.io/zone"));
    assert!(error(&World::pool(0), Vec::new()).contains("no nodes"));
}

#[test]
fn a_kind_that_could_not_be_listed_is_never_a_clean_bill_of_health() {
    let mut world = cluster();
    world.view.observe(Observation::Pdb(Update::Failed("you may not list them".into())));
    let checkup = each_node(&world);
    assert_eq!(found(&checkup), ["Critical unlisted:poddisruptionbudgets"]);
    assert!(!checkup.survives);
}

#[test]
fn in_any_cluster_the_apps_that_go_down_are_those_with_every_ready_pod_on_the_lost_nodes() {
    let mut rng = fastrand::Rng::with_seed(17);
    for _ in 0..300 {
        let mut world = cluster();
        let lost: BTreeSet<_> = (0..rng.usize(1..4)).map(|_| rng.usize(0..4)).collect();
        let mut down = BTreeSet::new();
        for app in ["a", "b", "c", "d"] {
            let pods: Vec<_> = (0..rng.usize(0..5)).map(|_| (rng.usize(0..4), rng.u8(0..4) > 0)).collect();
            for (number, (node, ready)) in pods.iter().enumerate() {
                world.put_pod(Pod { ready: *ready, ..pod_of(app, number, *node) });
            }
            world.put_pdb(at_most(app, &rng.u8(1..3).to_string()));
            let serving: BTreeSet<_> =
                pods.iter().filter(|(_, ready)| *ready).map(|(node, _)| *node).collect();
            if !serving.is_empty() && serving.is_subset(&lost) {
                down.insert(format!("app/{app}"));
            }
        }
        let checkup = lose(&world, Loss::Nodes(lost.iter().map(|node| format!("n{node}").into()).collect()));
        let critical = checkup.findings.iter().filter(|finding| finding.severity == Severity::Critical);
        let mut named: Vec<_> = critical.map(|finding| finding.workload.clone().unwrap().name).collect();
        named.sort();
        assert_eq!(named, Vec::from_iter(down.clone()));
        assert_eq!(checkup.survives, down.is_empty());
        assert!(checkup.findings.is_sorted_by_key(|finding| finding.severity));
        let ids: BTreeSet<_> = checkup.findings.iter().map(|finding| &finding.id).collect();
        assert_eq!(ids.len(), checkup.findings.len());
    }
}

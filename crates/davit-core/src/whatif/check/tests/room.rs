//! Pods that would have no room, and volumes that tie pods to nodes.

use std::sync::Arc;

use super::*;
use crate::{
    cluster::{Constraints, Container, NodeTerm, Sizing, Volume, VolumeClaim, VolumeTopology},
    jobs::Observation,
    kernel::Update,
};

const NO_ROOM: &str = "Critical no-room:deployment/app/big";

/// Nodes with four cores each.
fn small_cluster() -> World {
    let mut world = cluster();
    for number in 0..4 {
        world.change(number, |node| node.allocatable.cpu = "4".parse().unwrap());
    }
    world
}

fn asking(cores: &str, pod: Pod) -> Pod {
    let mut container = Container::default();
    container.spec.requests.cpu = cores.parse().unwrap();
    Pod { sizing: Arc::new(Sizing { containers: [container].into(), ..Sizing::default() }), ..pod }
}

#[test]
fn an_app_with_no_room_is_one_finding_however_many_nodes_show_it() {
    let mut world = small_cluster();
    run_as(&mut world, "big", &[0, 1, 2], |pod| asking("3", pod));
    assert_eq!(found(&each_node(&world)), NO_FINDING);
    assert_eq!(found(&lose(&world, Loss::Zone("a".into()))), [NO_ROOM]);

    run_as(&mut world, "big", &[0, 1, 2, 3], |pod| asking("3", pod));
    let checkup = each_node(&world);
    assert_eq!(found(&checkup), [NO_ROOM]);
    let text = said(&checkup, FindingKind::NoRoom);
    assert!(
        text.contains("Insufficient cpu") && text.contains("3 other what-ifs") && !text.contains("Karpenter")
    );
    assert!(checkup.what_ifs.iter().all(|outcome| outcome.pods_without_room.len() == 1));

    label(&mut world, 0, "karpenter.sh/nodepool", "default");
    assert!(said(&each_node(&world), FindingKind::NoRoom).contains("Karpenter may add a node"));
}

#[test]
fn pods_that_compete_for_too_little_room_fail_and_a_jobs_only_warns() {
    let mut world = small_cluster();
    run_as(&mut world, "big", &[0, 1], |pod| asking("2", pod));
    run_as(&mut world, "job", &[0], |pod| owned_by("Job", asking("1500m", pod)));
    run_as(&mut world, "full", &[2, 3], |pod| asking("4", pod));
    let checkup = lose(&world, Loss::Nodes(vec!["n0".into()]));
    assert_eq!(found(&checkup), [NO_ROOM, "Warning no-room:job/app/job"]);
    assert!(said(&checkup, FindingKind::NoRoom).contains("compete"));
}

#[test]
fn a_pod_that_the_model_cannot_judge_is_named_and_does_not_fail() {
    let mut world = cluster();
    let constraints = Constraints { scheduler: Some("other".into()), ..Constraints::default() };
    let sizing = Arc::new(Sizing { constraints: Some(constraints.into()), ..Sizing::default() });
    run_as(&mut world, "web", &[0, 1], |pod| Pod { sizing: sizing.clone(), ..pod });
    let checkup = each_node(&world);
    assert_eq!(found(&checkup), ["Info room-unknown:deployment/app/web"]);
    assert!(checkup.survives);
}

/// Runs `db` on two nodes. Its first pod has a volume with this node affinity, or else a `hostPath` one.
fn with_volume(affinity: Option<&str>) -> World {
    let mut world = cluster();
    run(&mut world, "db", &[0, 1]);
    world.put_pod(with(pod_of("db", 0, 0), |template| template.claims = vec!["data".into()]));
    world.put("app", "data", |meta| VolumeClaim {
        meta,
        volume: Some("disk".into()),
        ..VolumeClaim::default()
    });
    let term = |text: &str| NodeTerm { labels: text.parse().unwrap(), ..NodeTerm::default() };
    let topology =
        VolumeTopology { node_terms: affinity.map(term).into_iter().collect(), ..Default::default() };
    let is_host_path = affinity.is_none();
    world.put("", "disk", |meta| Volume {
        meta,
        topology: topology.into(),
        is_host_path,
        ..Volume::default()
    });
    world
}

#[test]
fn a_local_volume_is_named_in_place_of_the_room_that_it_takes_away() {
    let checkup = each_node(&with_volume(Some("kubernetes.io/hostname=n0")));
    assert_eq!(found(&checkup), ["Critical local-volume:deployment/app/db"]);
    assert_eq!(checkup.what_ifs[0].pods_without_room.len(), 1);
    assert_eq!(found(&each_node(&with_volume(None))), ["Warning local-volume:deployment/app/db"]);
}

#[test]
fn a_zonal_volume_survives_its_node_and_not_its_zone() {
    let world = with_volume(Some("topology.kubernetes.io/zone=a"));
    assert_eq!(found(&each_node(&world)), NO_FINDING);
    assert_eq!(found(&lose(&world, Loss::Zone("a".into()))), ["Critical no-room:deployment/app/db"]);
}

#[test]
fn volumes_that_could_not_be_listed_matter_only_to_pods_with_claims() {
    let mut world = with_volume(Some("kubernetes.io/hostname=n0"));
    world.view.observe(Observation::Volume(Update::Failed("you may not list them".into())));
    assert!(found(&each_node(&world)).contains(&"Critical unlisted:persistentvolumes".into()));
    run(&mut world, "db", &[0]);
    assert_eq!(found(&each_node(&world)), NO_FINDING);
}

#[test]
fn an_app_that_is_down_for_want_of_room_fails_the_check() {
    let mut world = cluster();
    let unschedulable = Some("0/4 nodes are available".into());
    world.put_pod(Pod { node: None, ready: false, unschedulable, ..pod_of("gpu", 0, 0) });
    let checkup = each_node(&world);
    assert_eq!(found(&checkup), ["Critical down:deployment/app/gpu"]);
    assert_eq!(checkup.already_down, ["Deployment app/gpu"]);
}

#[test]
fn a_spread_that_counts_a_lost_zone_is_a_warning_unless_it_honors_taints() {
    use crate::cluster::{Constraints, PodTerm, Spread};
    for (honors_taints, expected) in [(false, true), (true, false)] {
        let mut world = cluster();
        let term = PodTerm {
            selector: "app=web".parse().unwrap(),
            namespaces: vec!["app".into()],
            namespace_selector: None,
            topology_key: "topology.kubernetes.io/zone".into(),
        };
        let spread = vec![Spread { term, max_skew: 1, min_domains: 1, honors_taints, ..Spread::default() }];
        run_as(&mut world, "web", &[0, 1], |mut pod| {
            let constraints = Constraints { spread: spread.clone(), ..Constraints::default() };
            std::sync::Arc::make_mut(&mut pod.sizing).constraints = Some(constraints.into());
            pod
        });
        let findings = found(&lose(&world, Loss::Zone("a".into())));
        assert_eq!(
            findings.contains(&"Warning strict-spread:deployment/app/web".into()),
            expected,
            "{findings:?}"
        );
    }
}

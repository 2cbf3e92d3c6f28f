//! One zone, long grace, and pinned nodes.

use crate::{cluster::Deferral, kernel::WeeklyWindow};
use serde_json::json;

use super::*;
use crate::{
    cluster::{KARPENTER_MARKER, Marker},
    kernel::time::seconds,
};

#[test]
fn one_zone_is_a_warning_until_that_zone_is_asked_about() {
    let mut world = cluster();
    run(&mut world, "web", &[0, 2]);
    assert_eq!(found(&each_node(&world)), ["Warning one-zone:deployment/app/web"]);
    assert_eq!(found(&lose(&world, Loss::EachZone)), ["Critical one-zone:deployment/app/web"]);
}

#[test]
fn a_cluster_with_one_zone_or_none_is_not_told_that_its_apps_are_in_one() {
    for zone in ["a", ""] {
        let mut world = cluster();
        for number in 0..3 {
            label(&mut world, number, "topology.kubernetes.io/zone", zone);
        }
        label(&mut world, 3, "node-role.kubernetes.io/control-plane", "");
        run(&mut world, "web", &[0, 2]);
        assert_eq!(found(&each_node(&world)), NO_FINDING);
    }
}

#[test]
fn grace_is_too_long_by_the_notice_of_the_spot_nodes_own_cloud() {
    for (cloud, capacity, grace, by_flag, is_long) in [
        ("aws", "spot", 120, None, false),
        ("aws", "spot", 121, None, true),
        ("aws", "on-demand", 600, None, false),
        ("azure", "spot", 30, None, false),
        ("gce", "spot", 60, None, true),
        ("aws", "spot", 600, Some(60), false),
        ("aws", "spot", 30, Some(600), true),
    ] {
        let mut world = cluster();
        world.settings.disruption.drain.pod_grace = by_flag.map(seconds);
        label(&mut world, 0, "karpenter.sh/capacity-type", capacity);
        world.change(0, |node| node.provider_id = Some(format!("{cloud}:///machine")));
        run_as(&mut world, "web", &[0, 1], |pod| with(pod, |template| template.grace = seconds(grace)));
        let expected = Vec::from_iter(is_long.then_some("Warning long-grace:deployment/app/web"));
        assert_eq!(found(&each_node(&world)), expected, "{cloud} {capacity} {grace} {by_flag:?}");
    }
}

#[test]
fn a_marker_pins_a_node_unless_it_ends_by_itself() {
    let marked = |until| {
        move |pod| with(pod, |it| it.marker = Some(Marker::DoNotDisrupt { key: KARPENTER_MARKER, until }))
    };
    let mut world = cluster();
    run_as(&mut world, "timed", &[0, 1], marked(Some(at(60))));
    run_as(&mut world, "job", &[0], |pod| owned_by("Job", marked(None)(pod)));
    assert_eq!(found(&each_node(&world)), NO_FINDING);

    run_as(&mut world, "web", &[0, 1], marked(None));
    for number in [2, 3] {
        world.change(number, |node| node.do_not_disrupt = Some(KARPENTER_MARKER));
    }
    let ids = ["Warning pinned-node:deployment/app/web", "Warning pinned-node:karpenter.sh/do-not-disrupt"];
    assert_eq!(found(&each_node(&world)), ids);
}

#[test]
fn an_empty_dir_matters_only_where_a_setting_makes_it_pin_the_node() {
    let pinned = ["Warning pinned-node:deployment/app/web"];
    let mut world = cluster();
    run_as(&mut world, "web", &[0, 1], |pod| Pod { has_local_data: true, ..pod });
    assert_eq!(found(&each_node(&world)), NO_FINDING);
    world.settings.disruption.drain.deletes_local_data = false;
    assert_eq!(found(&each_node(&world)), pinned);
    world.settings.disruption.drain.deletes_local_data = true;
    world.put_policy("all", json!({"drain": {"emptyDir": "Wait"}}));
    assert_eq!(found(&each_node(&world)), pinned);
    world.settings.disruption.node_selector = "pool=other".parse().unwrap();
    assert_eq!(found(&each_node(&world)), NO_FINDING);
}

#[test]
fn a_node_is_reported_when_its_windows_never_overlap_and_an_app_when_its_window_cannot_be_read() {
    let within = |text: &'static str| {
        let deferral = move || Deferral { windows: WeeklyWindow::parse_all(text), not_now: None };
        move |pod| with(pod, |template| template.deferral = Some(deferral().into()))
    };
    let mut world = cluster();
    run_as(&mut world, "nights", &[0, 1], within("Mon-Fri 22:00-06:00"));
    run_as(&mut world, "weekends", &[0, 3], within("Sat,Sun"));
    assert_eq!(found(&each_node(&world)), NO_FINDING, "Friday's night runs into Saturday");
    run_as(&mut world, "noon", &[1, 2], within("12:00-13:00"));
    run_as(&mut world, "typo", &[2, 3], within("Mnday"));
    let mut ids = found(&each_node(&world));
    ids.sort();
    assert_eq!(ids, ["Warning unreadable-window:deployment/app/typo", "Warning windows-never-overlap:n1"]);
}

//! PDBs that never open, overlap, are used up, or would be broken.

use super::*;
use crate::kernel::{Requirement, Selector};

const NEVER: &str = "Critical pdb-never-allows:pdb/app/web";

#[test]
fn whether_a_pdb_can_ever_allow_an_eviction_is_judged_by_its_spec() {
    for (pdb, never) in [
        (at_least("web", "3"), true),
        (at_least("web", "4"), true),
        (at_least("web", "100%"), true),
        (at_least("web", "67%"), true),
        (at_most("web", "0"), true),
        (at_most("web", "0%"), true),
        (pdb("web", 0), true),
        // A status from before an edit says that it has room.
        (Pdb { allowed: 1, required: 2, expected: 9, ..at_least("web", "100%") }, true),
        (at_least("web", "2"), false),
        (at_least("web", "66%"), false),
        (at_most("web", "1"), false),
        (at_most("web", "1%"), false),
        (at_most("nothing", "0"), false),
    ] {
        let mut world = cluster();
        run(&mut world, "web", &[0, 1, 2]);
        world.put_pdb(pdb.clone());
        assert_eq!(found(&each_node(&world)), Vec::from_iter(never.then_some(NEVER)), "{pdb:?}");
    }
}

#[test]
fn a_pdb_that_kubernetes_cannot_count_for_never_allows() {
    let mut world = cluster();
    run(&mut world, "web", &[0, 1]);
    world.put_pdb(Pdb { outdated: false, sync_error: Some("no scale".into()), ..at_most("web", "1") });
    let checkup = each_node(&world);
    assert_eq!(found(&checkup), [NEVER]);
    assert!(said(&checkup, FindingKind::PdbNeverAllows).contains("(no scale). It pins nodes n0, n1."));

    run_as(&mut world, "web", &[0, 1], |pod| Pod { owner: None, ..pod });
    world.put_pdb(at_most("web", "1"));
    assert!(said(&each_node(&world), FindingKind::PdbNeverAllows).contains("no controller"));
}

#[test]
fn a_closed_pdb_is_only_a_warning_where_something_opens_it() {
    let warning = NEVER.replace("Critical", "Warning");
    let mut world = cluster();
    run(&mut world, "web", &[0, 1]);
    world.put_pdb(at_least("web", "2"));
    surge(&mut world, "web");
    assert_eq!(found(&each_node(&world)), [&*warning]);
    world.settings.disruption.node_selector = "pool=other".parse().unwrap();
    assert_eq!(found(&each_node(&world)), [NEVER]);

    let mut world = cluster();
    run(&mut world, "web", &[0]);
    world.put_pod(Pod { labels: [("app", "standby")].into_iter().collect(), ..pod_of("web", 1, 1) });
    world.put_pdb(at_least("web", "1"));
    assert_eq!(found(&each_node(&world)), [&*warning]);

    run_as(&mut world, "web", &[0, 1], |pod| owned_by("Job", pod));
    world.put_pdb(at_most("web", "0"));
    assert_eq!(found(&each_node(&world)), [&*warning]);

    run_as(&mut world, "web", &[0, 1], |pod| owned_by("DaemonSet", pod));
    assert_eq!(found(&each_node(&world)), NO_FINDING);
}

#[test]
fn two_pdbs_on_a_pod_are_one_finding_and_another_namespaces_is_none() {
    let mut world = cluster();
    run(&mut world, "web", &[0, 1, 2]);
    let twice = Selector(vec![Requirement::In("app".into(), vec!["web".into(), "web".into()])]);
    world.put_pdb(Pdb { selector: Some(twice), ..at_most("web", "1") });
    let all = Pdb { selector: Some(Selector::default()), ..at_most("all", "1") };
    world.put_pdb(Pdb { meta: meta("other", "wide"), ..all.clone() });
    assert_eq!(found(&each_node(&world)), NO_FINDING);
    world.put_pdb(all);
    let checkup = each_node(&world);
    assert_eq!(found(&checkup), ["Critical two-pdbs:deployment/app/web"]);
    assert_eq!(checkup.findings[0].pod_disruption_budgets, ["app/all", "app/web"]);
}

#[test]
fn a_pdb_that_is_used_up_pins_the_nodes_of_the_pods_that_it_would_refuse() {
    let mut world = cluster();
    run(&mut world, "web", &[0, 1]);
    world.put_pod(Pod { ready: false, ..pod_of("web", 2, 2) });
    world.put_pdb(at_most("web", "1"));
    let checkup = each_node(&world);
    assert_eq!(found(&checkup), ["Warning pdb-exhausted:pdb/app/web"]);
    assert_eq!(checkup.findings[0].nodes, ["n0".into(), "n1".into()]);

    run_as(&mut world, "web", &[0, 1], |pod| Pod { ready: false, ..pod });
    assert!(said(&each_node(&world), FindingKind::PdbExhausted).contains("AlwaysAllow"));
    world.put_pdb(Pdb { always_allows_unready: true, ..at_most("web", "1") });
    assert_eq!(found(&each_node(&world)), NO_FINDING);
}

#[test]
fn a_deadline_breaks_a_pdb_that_loses_more_than_it_allows() {
    let mut world = cluster();
    run(&mut world, "web", &[0, 1, 2]);
    world.put_pdb(at_most("web", "1"));
    let checkup = lose(&world, Loss::EachZone);
    assert_eq!(found(&checkup), ["Warning pdb-broken:pdb/app/web"]);
    assert!(checkup.survives && said(&checkup, FindingKind::PdbBroken).contains("davit would delete"));
    assert_eq!(checkup.what_ifs.iter().map(|it| it.broken_budgets.len()).collect::<Vec<_>>(), [1, 0]);

    world.settings.disruption.drain.overrides_pdbs = false;
    assert!(said(&lose(&world, Loss::EachZone), FindingKind::PdbBroken).contains("no graceful stop"));
}

#[test]
fn more_replicas_than_nodes_is_no_warning_if_they_are_spread_evenly_and_not_on_spot() {
    let mut world = cluster();
    run(&mut world, "web", &[0, 0, 1, 1, 2, 2, 3, 3]);
    world.put_pdb(at_most("web", "1"));
    let checkup = each_node(&world);
    assert_eq!(found(&checkup), ["Info pdb-broken:pdb/app/web"]);
    assert_eq!(checkup.findings[0].what_ifs.len(), 4);

    label(&mut world, 3, "karpenter.sh/capacity-type", "spot");
    assert_eq!(found(&each_node(&world)), ["Warning pdb-broken:pdb/app/web"]);
    label(&mut world, 3, "karpenter.sh/capacity-type", "on-demand");
    run(&mut world, "web", &[0, 0, 0]);
    assert_eq!(found(&each_node(&world)), ["Warning pdb-broken:pdb/app/web"]);
}

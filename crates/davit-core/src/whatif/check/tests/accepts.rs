//! Accepting a finding, by a flag or an annotation.

use super::*;
use crate::kernel::{Reference, Selector};

fn accepting(world: &World, accepts: &[&str]) -> Checkup {
    let accepts = accepts.iter().map(ToString::to_string).collect();
    answer(world, &Question { accepts, ..Question::default() }).unwrap()
}

#[test]
fn a_flag_accepts_by_id_or_by_kind_and_the_finding_stays_listed() {
    let mut world = cluster();
    run(&mut world, "api", &[0]);
    run(&mut world, "web", &[1]);
    let checkup = accepting(&world, &["single-replica:Deployment/app/api"]);
    assert_eq!(found(&checkup), ["Critical single-replica:deployment/app/web"]);
    assert_eq!(checkup.findings.last().unwrap().accepted_by.as_deref(), Some("--accept"));
    assert!(!checkup.survives && accepting(&world, &["single-replica"]).survives);
}

#[test]
fn an_annotation_accepts_only_for_its_own_app() {
    let mut world = cluster();
    let list = || Some("\u{feff}Single-Replica ,\r\n pdb-never-allows".into());
    for app in ["by-pod", "by-pdb", "by-workload", "other"] {
        run(&mut world, app, &[0]);
        world.put_pdb(at_least(app, "1"));
    }
    run_as(&mut world, "by-pod", &[0], |pod| with(pod, |template| template.accepts = list()));
    world.put_pdb(Pdb { accepts: list(), ..at_least("by-pdb", "1") });
    let workload = Reference::new(&"app".into(), "apps/v1", "Deployment", "by-workload");
    let workloads = vec![Declared { workload, replicas: 1, accepts: list() }];
    let checkup = answer(&world, &Question { workloads, ..Question::default() }).unwrap();
    let ids = ["Critical single-replica:deployment/app/other", "Critical pdb-never-allows:pdb/app/other"];
    assert_eq!(found(&checkup), ids);
    assert_eq!(checkup.unused_accepts, []);
}

#[test]
fn one_app_cannot_accept_for_a_pdb_that_it_shares() {
    let mut world = cluster();
    run_as(&mut world, "api", &[0, 1], |pod| with(pod, |it| it.accepts = Some("pdb-never-allows".into())));
    run(&mut world, "web", &[0, 1]);
    world.put_pdb(Pdb { selector: Some(Selector::default()), ..at_most("all", "0") });
    assert_eq!(found(&each_node(&world)), ["Critical pdb-never-allows:pdb/app/all"]);
}

#[test]
fn an_accept_that_matches_nothing_is_named_with_its_source() {
    let mut world = cluster();
    run_as(&mut world, "web", &[0], |pod| with(pod, |it| it.accepts = Some("single-replicas".into())));
    let checkup = accepting(&world, &["two-pdbs:deployment/app/web"]);
    let unused = checkup.unused_accepts.iter().map(|it| (&*it.source, it.is_flag(), it.is_misspelt()));
    assert_eq!(unused.collect::<Vec<_>>(), [("--accept", true, false), ("Deployment app/web", false, true)]);
    assert!(!checkup.survives);
}

//! What `davit check` prints.

use davit_core::{
    cluster::{Owner, Readiness},
    jobs::Settings,
    whatif::check::Checkup,
};
use serde_json::json;

use super::*;
use crate::commands::{
    fixtures::{NOW, meta},
    output::Style,
};

/// Checks two nodes with one Ready pod for each of these apps and nodes.
fn checkup(pods: &[(&str, &str)], losses: Vec<Loss>, accepts: &[&str]) -> Checkup {
    let node = |name| Node { meta: meta("", name), readiness: Readiness::Ready, ..Node::default() };
    let pod = |(app, node): &(&str, &str)| Pod {
        meta: meta("shop", &format!("{app}-{node}")),
        node: Some((*node).into()),
        owner: Some(Owner::new("shop", "Deployment", app).into()),
        ready: true,
        ..Pod::default()
    };
    let pods: Vec<_> = pods.iter().map(pod).collect();
    let mut view = view_of(vec![node("a"), node("b")], Vec::new(), pods, Vec::new());
    view.assume_current(NOW);
    let accepts = accepts.iter().map(ToString::to_string).collect();
    let (history, settings) = (History::new(NOW), Settings::default());
    check(
        Situation::new(&view, &history, &settings, NOW),
        &Question { losses, accepts, workloads: Vec::new() },
    )
    .unwrap()
}

fn text(checkup: &Checkup) -> String {
    table::render(checkup, false, Style::default())
}

fn wide(checkup: &Checkup) -> String {
    table::render(checkup, false, Style { is_wide: true, ..Style::default() })
}

#[test]
fn a_healthy_cluster_is_one_line() {
    let checkup = checkup(&[("web", "a"), ("web", "b")], Vec::new(), &[]);
    assert_eq!(text(&checkup), "Healthy: 1 app on 2 nodes would survive the loss of any one node.\n");
}

#[test]
fn a_finding_has_its_workload_its_severity_and_its_fix() {
    let checkup =
        checkup(&[("db", "a"), ("web", "a"), ("web", "b")], vec![Loss::Nodes(vec!["a".into()])], &[]);
    let expected = "\
SEVERITY  FINDING         WORKLOAD             WHAT WOULD HAPPEN
Critical  single-replica  Deployment shop/db   It would be down if node a went, which has its only replica.
                                               Fix: Run 2 replicas or more, on different nodes.
Info      short           Deployment shop/web  If node a went, it would have 1 of 2 Ready until its pods are replaced.
                                               Fix: Add replicas, if 1 cannot carry its load.

1 critical finding and 0 warnings, for 2 apps on 1 node and the loss of node a.
To accept a finding, pass its kind or its id, as in --accept single-replica:deployment/shop/db
";
    assert_eq!(table::render(&checkup, true, Style::default()), expected);
    let json = json!(checkup);
    assert_eq!(json["findings"][0]["workload"], json!({"kind": "Deployment", "name": "shop/db"}));
    let loss = json!({"kind": "Deployment", "name": "shop/web", "ready": 2, "leaving": 1});
    assert_eq!(json["whatIfs"][0]["workloads"][1], loss);
}

#[test]
fn an_accepted_finding_is_counted_and_shown_only_by_wide() {
    let checkup = checkup(&[("db", "a")], Vec::new(), &["single-replica", "no-rooom"]);
    let text = text(&checkup);
    assert!(text.lines().count() == 1 && text.contains("leaves out 1 accepted finding"), "{text}");
    assert!(wide(&checkup).contains("Accepted  single-replica  Deployment shop/db"));
    let warnings = table::unused_accepts(&checkup);
    assert_eq!(warnings[0], "warning: --accept no-rooom matches no finding.");
    assert!(warnings[1].contains("no-room, "));
}

#[test]
fn a_long_table_is_cut_and_a_terminals_rows_are_folded() {
    let apps: Vec<_> = (0..45).map(|number| format!("an-app-with-a-long-name-{number}")).collect();
    let checkup = checkup(&Vec::from_iter(apps.iter().map(|app| (&**app, "a"))), Vec::new(), &[]);
    let text = table::render(&checkup, false, Style { is_terminal: true, ..Style::default() });
    assert!(text.matches("Critical").count() == 40 && text.contains("And 5 more"), "{text}");
    assert!(text.lines().all(|line| line.len() <= 120), "{text}");
    assert_eq!(wide(&checkup).matches("Critical").count(), 45);
}

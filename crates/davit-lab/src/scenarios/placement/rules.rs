//! Made-up rules about where an app's pods may run: tolerations, selectors, affinity and spread.

use serde_json::{Value, json};

use super::{
    app::{App, NAMESPACES},
    constraint::Constraint,
    layout::{Dice, HOSTNAME, Layout, ZONE},
};
use crate::object::items;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// Gives the app each kind of rule by chance, so that many have several and some have none.
pub fn add(app: &mut App, layout: &Layout, dice: &mut Dice) {
    add_tolerations(app, layout, dice);
    if dice.percent(10) {
        let key = dice.pick(&["disk", "disk", ZONE]);
        app.set(Constraint::NodeSelector, "nodeSelector", json!({key: layout.any_label(key, dice)}));
    }
    if dice.percent(22) {
        let terms: Vec<_> = (0..dice.pick(&[1, 1, 2])).map(|_| node_term(app, layout, dice)).collect();
        app.spec["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": terms});
    }
    let others: Vec<_> = layout.apps.iter().cloned().chain(layout.agent()).collect();
    if dice.percent(10) {
        let target = if others.is_empty() || dice.percent(25) { app.clone() } else { dice.pick(&others) };
        let term = pod_term(app, &target, dice.pick(&[ZONE, ZONE, HOSTNAME]), dice);
        app.constraints.insert(Constraint::PodAffinity);
        app.spec["affinity"]["podAffinity"][REQUIRED] = json!([term]);
    }
    if dice.percent(25) {
        let is_own = layout.apps.is_empty() || dice.percent(65);
        let target = if is_own { app.clone() } else { dice.pick(&layout.apps) };
        let term = pod_term(app, &target, dice.pick(&[HOSTNAME, HOSTNAME, HOSTNAME, ZONE, "rack"]), dice);
        app.constraints.insert(Constraint::AntiAffinity);
        app.spec["affinity"]["podAntiAffinity"][REQUIRED] = json!([term]);
        app.repels = Some(target.label);
    } else if dice.percent(15) {
        // A preference rules out no node, but it changes which one the scheduler chooses.
        let term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app.label}}});
        app.spec["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
            json!([{"weight": 100, "podAffinityTerm": term}]);
    }
    if dice.percent(28) {
        let keys =
            dice.pick::<&[&str]>(&[&[ZONE], &[ZONE], &[ZONE], &[HOSTNAME], &["rack"], &[ZONE, HOSTNAME]]);
        app.spec["topologySpreadConstraints"] = keys.iter().map(|key| spread(app, key, dice)).collect();
    }
    if app.is_stateful && dice.percent(30) {
        app.change_template(dice);
    }
}

fn add_tolerations(app: &mut App, layout: &Layout, dice: &mut Dice) {
    let is_hard = |taint: &Value| taint["effect"] != "PreferNoSchedule";
    if layout.nodes.iter().any(|node| items(&node["spec"]["taints"]).iter().any(is_hard)) {
        app.constraints.insert(Constraint::Taint);
    }
    if !(layout.features.dedicated_nodes && dice.percent(35)) {
        return;
    }
    let toleration = dice.pick(&[
        json!({"key": "dedicated", "operator": "Exists"}),
        json!({"key": "dedicated", "value": "batch"}),
        json!({"key": "dedicated", "value": "batch", "effect": "NoSchedule"}),
        json!({"key": "dedicated", "value": "web"}),
    ]);
    app.spec["tolerations"] = items(&app.spec["tolerations"]).iter().cloned().chain([toleration]).collect();
    if dice.percent(40) {
        app.set(Constraint::NodeSelector, "nodeSelector", json!({"dedicated": "batch"}));
    }
}

fn node_term(app: &mut App, layout: &Layout, dice: &mut Dice) -> Value {
    let among = dice.pick(&["In", "NotIn"]);
    let (constraint, rule) = match dice.between(1, 8) {
        1 | 2 => {
            let node = layout.any_label(HOSTNAME, dice);
            app.constraints.insert(Constraint::MatchFields);
            return json!({"matchFields": [{"key": "metadata.name", "operator": among, "values": [node]}]});
        }
        3..=5 => {
            let (operator, bound) = (dice.pick(&["Gt", "Lt"]), dice.between(8, 11).to_string());
            (Constraint::Comparison, json!({"key": "generation", "operator": operator, "values": [bound]}))
        }
        6 => {
            let operator = dice.pick(&["Exists", "Exists", "DoesNotExist"]);
            (Constraint::NodeAffinity, json!({"key": "rack", "operator": operator}))
        }
        _ => {
            let (key, values) = dice.pick(&[(ZONE, ["a", "c"]), ("rack", ["r1", "r2"])]);
            (Constraint::NodeAffinity, json!({"key": key, "operator": among, "values": values}))
        }
    };
    app.constraints.insert(constraint);
    json!({"matchExpressions": [rule]})
}

fn pod_term(app: &mut App, target: &App, key: &str, dice: &mut Dice) -> Value {
    let selector = dice.pick(&[
        json!({"matchLabels": {"app": target.label}}),
        json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [target.label]}]}),
    ]);
    let mut term = json!({"topologyKey": key, "labelSelector": selector});
    if target.namespace != app.namespace {
        app.constraints.insert(Constraint::AcrossNamespaces);
        let team = NAMESPACES.iter().find(|(name, _)| *name == target.namespace).map(|(_, team)| team);
        match dice.between(1, 7) {
            1..=3 => term["namespaces"] = json!([target.namespace]),
            4 | 5 => term["namespaceSelector"] = json!({"matchLabels": {"team": team}}),
            6 => term["namespaceSelector"] = json!({}),
            // The term looks in the app's own namespace, and selects nothing.
            _ => {}
        }
    }
    term
}

fn spread(app: &mut App, key: &str, dice: &mut Dice) -> Value {
    let mut rule = json!({
        "topologyKey": key,
        "maxSkew": dice.pick(&[1, 1, 2]),
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": app.label}},
    });
    if dice.percent(15) {
        return rule;
    }
    let options = [
        (100, Constraint::Spread, "whenUnsatisfiable", json!("DoNotSchedule")),
        (25, Constraint::MinDomains, "minDomains", json!(dice.between(2, 4))),
        (25, Constraint::MatchLabelKeys, "matchLabelKeys", json!(["pod-template-hash"])),
        (25, Constraint::NodeAffinityPolicy, "nodeAffinityPolicy", json!("Ignore")),
        (35, Constraint::NodeTaintsPolicy, "nodeTaintsPolicy", json!("Honor")),
    ];
    for (chance, constraint, field, value) in options {
        if dice.percent(chance) {
            app.constraints.insert(constraint);
            rule[field] = value;
        }
    }
    rule
}

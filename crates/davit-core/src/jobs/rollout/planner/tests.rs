//! The planner: its rounding, its counting, and Cluster API's own scenarios replayed through it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Goal, Order, Set, plan_sizes, sum};
use crate::kernel::Amount;

fn set(size: u32, live: u32, available: u32) -> Set {
    Set { size, most: live, live, available, named: 0 }
}

fn goal(replicas: u32, surge: u32, unavailable: u32) -> Goal {
    Goal { replicas, surge, unavailable, is_on_delete: false }
}

/// The last set is the new one.
fn sizes(goal: Goal, sets: &[Set]) -> Vec<u32> {
    plan_sizes(goal, sets, sets.len() - 1).iter().map(|order| order.size).collect()
}

#[test]
fn surge_rounds_up_and_unavailable_down_and_one_of_them_moves() {
    let limits = |replicas, surge: Value, unavailable: Value| {
        let [surge, unavailable] =
            [surge, unavailable].map(|it| serde_json::from_value::<Option<Amount>>(it).unwrap());
        Goal::rolling(replicas, surge.as_ref(), unavailable.as_ref())
            .map(|goal| (goal.surge, goal.unavailable))
    };
    assert_eq!(limits(10, Value::Null, Value::Null), Some((1, 0)));
    assert_eq!(limits(10, json!("25%"), json!(" 25 % ")), Some((3, 2)));
    assert_eq!(limits(3, json!("0%"), json!("10%")), Some((0, 1)));
    assert_eq!(limits(2, json!("200%"), json!("7")), Some((4, 2)));
    assert_eq!(limits(0, json!(0), json!(0)), Some((0, 0)));
    for bad in [json!(-1), json!("-5%"), json!("half")] {
        assert_eq!((limits(3, bad.clone(), json!(0)), limits(3, json!(1), bad)), (None, None));
    }
}

#[test]
fn a_removal_that_is_ordered_counts_once_on_any_set() {
    assert_eq!(sizes(goal(6, 3, 1), &[set(5, 6, 6), set(3, 0, 0)]), [5, 3]);
    assert_eq!(sizes(goal(6, 3, 1), &[set(5, 6, 6), set(3, 3, 3)]), [2, 3]);
    assert_eq!(sizes(goal(2, 2, 1), &[set(1, 2, 1), set(2, 2, 1), set(0, 0, 0)]), [0, 2, 0]);
    let draining = Set { most: 3, ..set(2, 2, 2) };
    assert_eq!(sizes(goal(3, 2, 0), &[draining, set(2, 2, 2)]), [1, 2]);
}

#[test]
fn a_broken_old_machine_is_named_and_then_removed_but_only_once_new_ones_come_up() {
    let (old, goal) = (set(3, 3, 2), goal(3, 1, 0));
    assert_eq!(plan_sizes(goal, &[old, set(1, 1, 0)], 1)[0], Order { size: 3, to_name: 0 });
    assert_eq!(plan_sizes(goal, &[old, set(1, 1, 1)], 1)[0], Order { size: 3, to_name: 1 });
    assert_eq!(sizes(goal, &[Set { named: 1, ..old }, set(1, 1, 1)]), [2, 1]);
}

#[test]
fn planning_again_changes_nothing_whatever_the_counts() {
    for seed in 0..20_000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let top = [4, 12, u32::MAX][rng.usize(..3)];
        let rolling = goal(rng.u32(..=top), rng.u32(..=top), rng.u32(..=top));
        let goal = if rng.u8(..4) == 0 { Goal::on_delete(rolling.replicas) } else { rolling };
        let draw = |_| {
            let (size, most) = (rng.u32(..=top / 4 + 3), rng.u32(..=top / 4 + 3));
            let live = rng.u32(..=most);
            let available = rng.u32(..=live);
            let most = if goal.is_on_delete { most } else { most.max(size) };
            Set { size, most, live, available, named: rng.u32(..=live - available) }
        };
        let sets: Vec<_> = (0..3).map(draw).collect();
        let first = sizes(goal, &sets);
        let ordered = sets.iter().zip(&first).map(|(set, size)| Set { size: *size, ..*set });
        assert_eq!(sizes(goal, &ordered.collect::<Vec<_>>()), first, "{goal:?} {sets:?}");
    }
}

/// Cluster API's scenarios where a copy lies beside the checkout, and otherwise a small one in their form.
fn scenarios() -> Value {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/rollouts/sequences.json");
    std::fs::read_to_string(path).map(|text| text.parse().unwrap()).unwrap_or_else(|_| {
        eprintln!("Cluster API's rollout scenarios are not at hand, so a small one stands in for them.");
        let scenario = json!({
            "id": "two", "replicas": 2, "max_surge": 1, "max_unavailable": 0, "target_template": "v2",
            "initial_sets": [{"name": "ms1", "template": "v1", "spec": 2, "machines": ["m1", "m2"]}],
            "next_machine_number": 3, "tolerated_breaches": [], "expected_final": {"set": "ms2", "machines": ["m3", "m4"]},
            "runs": [{"schedule": vec![["plan", "sync:ms1", "sync:ms2"]; 5]}],
        });
        json!({"scenarios": [scenario], "states": []})
    })
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn number(value: &Value) -> u32 {
    value.as_u64().unwrap() as u32
}

fn goal_of(case: &Value) -> Goal {
    if case["strategy"] == "OnDelete" {
        Goal::on_delete(number(&case["replicas"]))
    } else {
        goal(number(&case["replicas"]), number(&case["max_surge"]), number(&case["max_unavailable"]))
    }
}

fn machines(names: &Value) -> BTreeSet<u32> {
    list(names).iter().map(|name| name.as_str().unwrap()[1..].parse().unwrap()).collect()
}

/// Follows upstream's own schedule, which ends with the iteration in which upstream finished.
fn replay(scenario: &Value, schedule: &[Value]) {
    let (goal, id, name) =
        (goal_of(scenario), &scenario["id"], |value: &Value| value.as_str().unwrap().to_owned());
    let initial = |it: &Value| {
        let count = list(&it["machines"]).len() as u32;
        (name(&it["name"]), (set(number(&it["spec"]), count, count), machines(&it["machines"])))
    };
    let mut sets: BTreeMap<_, _> = list(&scenario["initial_sets"]).iter().map(initial).collect();
    let (new, mut next) =
        (name(&scenario["expected_final"]["set"]), number(&scenario["next_machine_number"]));
    sets.entry(new.clone()).or_default();
    let mut has_planned = false;
    for step in schedule.iter().flat_map(list).map(name) {
        match step.split_once(':') {
            None => {
                let seen: Vec<_> = sets.values().map(|(set, _)| *set).collect();
                for ((set, _), size) in sets.values_mut().zip(sizes(goal, &seen)) {
                    set.most = if goal.is_on_delete { set.most } else { set.most.max(size) };
                    set.size = size;
                }
                has_planned = true;
                let tolerates = |limit| {
                    goal.is_on_delete || list(&scenario["tolerated_breaches"]).contains(&json!(limit))
                };
                let total = |count: fn(Set) -> u32| sum(sets.values().map(|(set, _)| count(*set)));
                assert!(tolerates("max_unavailable") || total(Set::kept) >= goal.floor(), "{id}");
                assert!(tolerates("max_surge") || total(Set::room_taken) <= goal.ceiling(), "{id}");
            }
            Some(("sync", which)) => {
                let (counts, machines) = sets.get_mut(which).unwrap();
                let may_create = which == new || !(goal.is_on_delete && has_planned);
                while may_create && (machines.len() as u32) < counts.size {
                    machines.insert(next);
                    next += 1;
                }
                while machines.len() as u32 > counts.size {
                    machines.pop_first();
                }
                *counts = set(counts.size, machines.len() as u32, machines.len() as u32);
            }
            Some(("gone", machine)) => {
                for (_, machines) in sets.values_mut() {
                    machines.remove(&machine[1..].parse().unwrap());
                }
            }
            Some(_) => {}
        }
    }
    assert_eq!(sets.remove(&new).unwrap().1, machines(&scenario["expected_final"]["machines"]), "{id}");
    assert!(sets.values().all(|(set, machines)| set.size == 0 && machines.is_empty()), "{id}");
}

#[test]
fn cluster_apis_scenarios_end_alike_and_no_later() {
    let data = scenarios();
    for scenario in list(&data["scenarios"]) {
        for run in list(&scenario["runs"]) {
            replay(scenario, list(&run["schedule"]));
        }
    }
    for state in list(&data["states"]) {
        let seen = ["ms1", "ms2"].map(|name| &state["seen"][name]);
        let sizes =
            sizes(goal_of(state), &seen.map(|it| set(number(&it[0]), number(&it[1]), number(&it[2]))));
        for (name, size) in ["ms1", "ms2"].into_iter().zip(sizes) {
            let safe = &state["safe_spec_range"][name];
            assert!((number(&safe[0])..=number(&safe[1])).contains(&size), "{}", state["id"]);
            assert!(size <= number(&state["spec_after"][name]), "{}", state["id"]);
        }
    }
}

//! The exhaustive check of the rollout planner at a small size, and three known faults that it must find.

use davit_core::jobs::rollout::{Goal, Order, Set, plan_sizes};
use davit_sim::interleavings::{Planner, cases, explore};

fn first_fault(planner: Planner) -> String {
    cases(3).into_iter().find_map(|case| explore(case, planner).err()).unwrap_or_default()
}

fn ignoring_removals(set: Set) -> Set {
    Set { live: set.live.min(set.size), ..set }
}

#[test]
fn the_planner_keeps_both_limits_and_can_always_finish() {
    assert_eq!(first_fault(plan_sizes), "");
}

#[test]
fn it_finds_a_plan_that_takes_a_removal_back() {
    // The first fault of kubernetes-sigs/cluster-api#12812: a size worked out from the machines that exist.
    let fault = first_fault(|goal, sets, new| {
        let kept: u32 = sets.iter().map(|set| set.kept()).sum();
        let resize = |(order, set): (Order, &Set)| {
            let least = set.live.saturating_sub(kept.saturating_sub(goal.floor()));
            Order { size: if set.live > set.size { order.size.max(least) } else { order.size }, ..order }
        };
        plan_sizes(goal, sets, new).into_iter().zip(sets).map(resize).collect()
    });
    assert!(fault.starts_with("an old set grows"), "{fault}");
}

#[test]
fn it_finds_a_plan_that_orders_a_removal_twice() {
    // The second: machines that are about to go are counted as available.
    let fault = first_fault(|goal, sets, new| {
        let blind = |(index, set): (usize, &Set)| if index == new { *set } else { ignoring_removals(*set) };
        plan_sizes(goal, &sets.iter().enumerate().map(blind).collect::<Vec<_>>(), new)
    });
    assert!(fault.starts_with("availability falls below the floor"), "{fault}");
}

#[test]
fn it_finds_a_plan_that_forgets_the_other_old_sets_removals() {
    fn each_alone(goal: Goal, sets: &[Set], new: usize) -> Vec<Order> {
        let order_for = |own: usize| {
            let blind = |(index, set): (usize, &Set)| {
                if index == own || index == new { *set } else { ignoring_removals(*set) }
            };
            plan_sizes(goal, &sets.iter().enumerate().map(blind).collect::<Vec<_>>(), new)[own]
        };
        (0..sets.len()).map(order_for).collect()
    }
    let fault = first_fault(each_alone);
    assert!(fault.starts_with("availability falls below the floor"), "{fault}");
}

//! The method External.

use super::*;

#[test]
fn another_tool_ends_its_work_with_a_new_boot_id() {
    let mut fleet = Fleet::asked(1, json!({"inPlace": {"method": "External"}}));
    fleet.world.change(0, |node| node.maintenance.agent = AgentReport::default());
    fleet.pass(20);
    assert_eq!(
        (fleet.message(), fleet.fenced()),
        ("Node n0: Waiting for another tool to reboot it.", vec![0])
    );
    fleet.boot(0);
    fleet.pass(10);
    fleet.assert_no_trace();
}

fn handed_over(size: usize, mut spec: Value) -> Fleet {
    spec["inPlace"] = json!({"method": "External"});
    let mut fleet = Fleet::asked(size, spec);
    fleet.pass(3);
    assert_eq!(drained(&fleet), [0]);
    fleet
}

/// The nodes that another tool would act on.
fn drained(fleet: &Fleet) -> Vec<usize> {
    fleet.numbers(|node| {
        node.lifecycle_conditions.iter().any(|it| it.kind == ConditionType::Drained && it.holds)
    })
}

#[test]
fn another_tool_is_not_shown_a_node_that_it_has_rebooted_and_that_is_not_yet_well() {
    let mut fleet = handed_over(1, json!({"requiredConditions": ["GPUReady"]}));
    fleet.boot(0);
    fleet.pass(1);
    assert_eq!((fleet.fenced(), drained(&fleet)), (vec![0], vec![]));
}

#[test]
fn a_node_is_not_handed_over_again_while_the_other_tool_may_be_acting_on_the_first_time() {
    for is_rebooted in [true, false] {
        let mut fleet = handed_over(1, json!({"nodeTimeout": "2m"}));
        let record = fleet.world.view.records().iter().next().unwrap().meta.key.name.clone();
        fleet.world.edit_record(&record, |spec| spec.cancelled = true);
        fleet.pass(1);
        assert_eq!(fleet.fenced(), NONE);
        fleet.world.delete::<Record>("", &record);
        fleet.pass(15);
        assert_eq!((fleet.fenced(), drained(&fleet)), (vec![0], vec![]));
        assert!(fleet.message().contains("handed over for earlier, until"), "{}", fleet.message());
        if !is_rebooted {
            fleet.pass(10);
            assert_eq!(drained(&fleet), [0]);
        }
        fleet.boot(0);
        fleet.pass(10);
        fleet.assert_no_trace();
    }
}

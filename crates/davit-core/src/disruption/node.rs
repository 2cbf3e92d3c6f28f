//! One node's plan: the five steps, in order.

use super::{
    completion, drain, fence,
    inputs::NodeInputs,
    node_records::NodeRecords,
    record::Disruption,
    report::DrainReport,
    situation::{Plan, Situation},
};
use crate::kernel::NodeName;

/// Takes one node through every step, in order.
pub(crate) fn plan_node(situation: Situation<'_>, name: &NodeName, inputs: &NodeInputs, plan: &mut Plan) {
    let node = situation.view.nodes().named(name);

    // 1. Record: which of the node's records are live, and which of those are due.
    let mut records = NodeRecords::review(situation, name, node, &mut plan.timer);

    // 2. Budget: a record that is due stays Queued until it has a slot, or needs none.
    records.apply_budgets(&mut plan.timer);
    let draining = records.draining();
    let (Some(node), Some(disruption)) = (node, &Disruption::under(situation, &draining)) else {
        records.plan_without_drain(plan);
        return;
    };

    // 3. Fence: close the node to new pods.
    let fence_trouble = fence::plan_fence(situation, node, disruption, &draining, &inputs.marks, plan);

    // 4. Drain: take its pods off.
    let progress = drain::plan_drain(situation, node, disruption, inputs, plan);

    // 5. Completion: release or replace its machine.
    let is_drained = progress.as_ref().is_some_and(|progress| progress.is_drained);
    completion::plan_completion(situation, node, disruption, &draining, is_drained, inputs, plan);

    if let Some(progress) = &progress {
        let pod_rules = &inputs.pod_rules;
        DrainReport { situation, node, disruption, progress, pod_rules, fence_trouble }.plan(&draining, plan);
    }
    records.plan_statuses(plan);
}

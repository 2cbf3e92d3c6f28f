//! The jobs, a folder each. The files beside this one are the closed lists that name them all.
//!
//! A job holds its own model, index, settings, plans and tests. It may use the shared folders, and no other job.
//!
//! Start with [`plan`], which sends each subject to its planner. `situation.rs` has what a planner is given and what
//! it answers with, and `action.rs` lists the actions. `view.rs` puts the jobs' indexes together, `kinds.rs` lists
//! the kinds that the view holds, and `changes.rs` tells each job of the changes that it depends on.

mod action;
mod changes;
pub mod guard;
pub mod health;
pub mod karpenter;
mod kinds;
pub mod notices;
pub mod notify;
mod published;
pub mod reboot;
pub mod rollout;
mod situation;
#[cfg(test)]
mod tests;
mod view;
pub mod vpa;

pub use action::Action;
pub use changes::Fact;
pub use kinds::{Observation, Observed};
pub use situation::{HaltNotice, Plan, Settings, Situation, SituationOf, Summary};
pub use view::View;

use self::{
    guard::plan_evictions,
    health::{plan_health, plan_repairs, plan_zones},
    notices::plan_message,
    rollout::{plan_rollout, pod_rules},
    vpa::{plan_labelled, plan_resizes, plan_vpa},
};
use crate::{
    cluster::Node,
    disruption::{
        self, FenceMarks, NodeInputs, Record, apply_event_settings, collect_placeholders, count_queue,
        grant_slots, plan_impact, plan_instance, plan_node, plan_restore, plan_shortages,
    },
    kernel::{NodeName, Subject},
    nth::{fence_marks, translate_events},
};

/// The plan for one subject. It is a pure function of the situation.
pub fn plan(situation: Situation<'_>, subject: &Subject) -> Plan {
    let (settings, shared) = (situation.settings, situation.shared());
    let mut plan = Plan::new(situation.now);
    if settings.vpa.is_sizing_only {
        if !matches!(subject, Subject::Vpa(_) | Subject::Labelled(_)) {
            return plan;
        }
    } else if situation.view.trusted_until().is_none() || shared.awaits_policies(&mut plan.timer) {
        plan.timer.awaits_view = true;
        return plan;
    }
    match subject {
        Subject::Node(name) => plan.with_shared(|plan| plan_node_with_jobs(situation, name, plan)),
        Subject::Instance(instance) => {
            plan.with_shared(|plan| plan_instance(shared, subject, instance, plan))
        }
        Subject::Evictions(name) => plan.with_shared(|plan| plan_evictions(shared, name, plan)),
        Subject::Queue => plan.summary.halted_repairs = plan.with_shared(|plan| plan_queue(situation, plan)),
        Subject::Surge(deployment) => plan.with_shared(|plan| plan_restore(shared, deployment, plan)),
        Subject::Impact(name) => plan.with_shared(|plan| plan_impact(shared, name, plan)),
        Subject::Shortages => plan.with_shared(|plan| plan_shortages(shared, plan)),
        Subject::Message(id) => plan_message(situation.for_job(&settings.notices), id, &mut plan),
        Subject::Health(name) => plan_health(situation.for_job(&settings.health), name, &mut plan),
        Subject::Zones => plan_zones(situation.for_job(&settings.health), &mut plan),
        Subject::Rollout(key) => plan_rollout(situation.for_job(&settings.rollout), key, &mut plan),
        Subject::Resize(workload) => {
            plan_resizes(situation.for_job(&settings.vpa), workload, &mut plan);
        }
        Subject::Vpa(key) => plan_vpa(situation.for_job(&settings.vpa), key, &mut plan),
        Subject::Labelled(workload) => plan_labelled(situation.for_job(&settings.vpa), workload, &mut plan),
    }
    apply_event_settings(&settings.disruption.events, &mut plan.events);
    plan
}

/// What the jobs say about the node's drain.
pub(crate) fn node_inputs(situation: Situation<'_>, node: &Node, records: &[&Record]) -> NodeInputs {
    let settings = situation.settings;
    NodeInputs {
        marks: if settings.nth_names { fence_marks(records.iter().copied()) } else { FenceMarks::default() },
        pod_rules: pod_rules(situation.for_job(&settings.rollout), node),
        evictor: karpenter::evictor(settings.karpenter, situation.view, node),
    }
}

/// Takes one node through the shared steps, with what the jobs hand to them.
fn plan_node_with_jobs(situation: Situation<'_>, name: &NodeName, plan: &mut disruption::Plan) {
    let node = situation.view.nodes().named(name);
    if node.is_some_and(|node| !situation.disruption.selects(node)) {
        return;
    }
    let records: Vec<_> = situation.view.records_of(&Subject::Node(name.clone())).collect();
    // Most nodes have no record, and the jobs then need not go through their pods.
    let inputs = match node {
        Some(node) if !records.is_empty() => node_inputs(situation, node, &records),
        _ => NodeInputs::default(),
    };
    plan_node(situation.shared(), name, &inputs, plan);
    if let Some(node) = node
        && situation.settings.nth_names
    {
        translate_events(situation.shared(), node, &records, plan);
    }
}

/// Plans repairs with the queue, since both need the same current view. Returns in how many policies repair has
/// halted.
fn plan_queue(situation: Situation<'_>, plan: &mut disruption::Plan) -> usize {
    let shared = situation.shared();
    let Some(count) = count_queue(shared, plan) else {
        collect_placeholders(shared, plan);
        return 0;
    };
    let halted_repairs = plan_repairs(shared, plan);
    let rollouts = situation.for_job(&situation.settings.rollout);
    let skipped = count.nodes().flat_map(|node| pod_rules(rollouts, node).into_skipped()).collect();
    grant_slots(shared, count, &skipped, plan);
    halted_repairs
}

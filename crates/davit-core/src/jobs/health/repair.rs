//! Which nodes get an `Unhealthy` record by a policy's repair rules.

use jiff::SignedDuration;

use crate::{
    cluster::Node,
    disruption::{
        DisruptionAction, Plan, Record, RecordSpec, RepairOrigin, RepairRule, Rules, Situation,
        matching_since, node_event, repair_halt, rules_in, storm_hold,
    },
    kernel::{
        Cause, EventReason, Name, Subject, Timer, digest,
        time::{after, is_future, seconds},
    },
};

/// How long davit follows a node before it repairs it. The Node may be from a backup, or from before an outage of the
/// API server, and a live kubelet puts it right in this time. With a lower value, davit could drain a healthy node.
const LISTENING_TIME: SignedDuration = seconds(30);

/// The `spec.source` of a repair's record.
const SOURCE: &str = "repair";

/// Creates a record for each node whose repair is due. Returns in how many policies repair has halted.
pub(crate) fn plan_repairs(situation: Situation<'_>, plan: &mut Plan) -> usize {
    let Situation { view, settings, .. } = situation;
    if !situation.jobs.repairs_nodes
        || view.policies().last_seen().iter().all(|policy| policy.spec.repair.is_none())
    {
        return 0;
    }
    let halted = view
        .policies()
        .last_seen()
        .iter()
        .filter_map(|policy| Some((policy, repair_halt(situation, policy, &mut plan.timer)?)));
    let halted: Vec<_> = halted.collect();

    for node in view.nodes().iter().filter(|node| settings.selects(node)) {
        let Some((rule, name)) = due_rule(situation, node, &mut plan.timer) else { continue };
        if is_in_other_hands(situation, node) || view.records().named(&name).is_some() {
            continue;
        }
        let halt = halted.iter().find(|(policy, _)| policy.selector.matches(&node.labels));
        let (why, dedup_key) = if let Some((_, why)) = halt {
            (format!("repair has halted: {why}"), digest(&name))
        } else if let Some(what) = Rules::of(situation, Some(node))
            .policies
            .iter()
            .find_map(|policy| storm_hold(situation, policy, node, &mut plan.timer))
        {
            (format!("it waits for {what}"), digest(&format!("{name}/storm")))
        } else {
            plan.actions.push(create(node, rule, name));
            continue;
        };
        let (message, cause) =
            (format!("Not repairing node {}, as {why}.", node.name()), Some(Cause::Unhealthy));
        plan.events.push(node_event(situation, node, EventReason::RepairHalted, cause, message, dedup_key));
    }
    halted.len()
}

/// The first rule that is due, with the name of its record. The name is the same for as long as the condition lasts,
/// so a repair that was cancelled stays cancelled.
fn due_rule<'a>(
    situation: Situation<'a>,
    node: &'a Node,
    timer: &mut Timer,
) -> Option<(&'a RepairRule, Name)> {
    let mut rules = Rules::of(situation, Some(node)).policies.into_iter().flat_map(rules_in);
    rules.find_map(|rule| {
        let since = matching_since(node, &rule.condition, rule.status)?;
        let (wait, listening_since) = (rule.after.get()?, situation.view.heartbeats().listening_since(node));
        let start = since.filter(|time| !is_future(*time, situation.now));
        let start = start.unwrap_or(situation.history.began.max(listening_since));
        let due = after(start, wait).max(after(listening_since, wait.min(LISTENING_TIME)));
        let episode =
            || format!("{}/{}/{}/{}", node.meta.uid, rule.condition, rule.status, since.unwrap_or_default());
        timer.set(due).is_due().then(|| (rule, node.record_name("repair", &episode())))
    })
}

/// Whether someone is rebooting or removing the node on purpose, or it is being repaired already.
fn is_in_other_hands(situation: Situation<'_>, node: &Node) -> bool {
    let holds = |record: &Record| match record.spec.cause {
        Cause::Unhealthy => !record.has_ended(),
        Cause::Manual | Cause::ScheduledMaintenance => record.has_started(),
        _ => false,
    };
    node.is_rebooting
        || node.is_drained_by_others()
        || node.is_deleting
        || node.has_taint("ToBeDeletedByClusterAutoscaler")
        || situation.view.records_of(&Subject::Node(node.name())).any(holds)
}

fn create(node: &Node, rule: &RepairRule, name: Name) -> DisruptionAction {
    let spec = RecordSpec {
        node_name: Some(node.name()),
        node_uid: Some(node.meta.uid.clone()),
        cause: Cause::Unhealthy,
        source: Some(SOURCE.into()),
        repair: Some(Box::new(RepairOrigin { condition: rule.condition.clone(), status: rule.status })),
        ..RecordSpec::default()
    };
    DisruptionAction::CreateRecord { requester: name.clone().into(), name, spec: Box::new(spec) }
}

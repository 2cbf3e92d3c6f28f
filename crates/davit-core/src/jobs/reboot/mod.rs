//! The agent's side of a reboot: it reports the sentinel, and carries out an order at most once.
//!
//! The agent first claims the order with a conditional write, and runs the command only when it then reads its own
//! claim. So a lost reply is settled by the next read, and a restarted agent, whose name is new, leaves the order alone.
//! A crash between the claim and the command loses the order, and the rollout halts and names the node.

#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};

use super::Action;
use crate::{
    cluster::{AgentReport, Maintenance, Node, Pod, Work, WorkOrder},
    disruption::{Record, machine_release, work_order},
    kernel::{Name, time::after},
};

/// What one agent process is set to do, and remembers.
#[derive(Clone, Debug, Default)]
pub struct RebootAgent {
    /// Tells this process from every other, an earlier one on the same node included.
    pub id: String,
    /// It takes orders. Otherwise it only reports the sentinel.
    pub reboots: bool,
    /// How long after an order it waits.
    pub delay: SignedDuration,
    /// Whether the sentinel is there, once that is known.
    pub has_sentinel: Option<bool>,
    /// The last order that it ran the command for.
    pub last_run: Option<Run>,
}

/// One run of the reboot command.
#[derive(Clone, Debug)]
pub struct Run {
    /// The order's record and attempt.
    pub order: (Name, u32),
    /// Why the command failed, if it did.
    pub error: Option<String>,
}

/// What the agent does next.
#[derive(Debug, PartialEq)]
pub enum RebootStep {
    /// Nothing, until the Node or the sentinel changes.
    Idle,
    /// Look again soon. The words follow "Waiting for".
    Wait(String),
    /// Write to the Node.
    Write(Box<Action>),
    /// Run the reboot command for this order.
    Reboot((Name, u32)),
}

/// The order that the agent may yet have to carry out. Its record and the node's pods must be read to tell.
pub fn open_order<'a>(agent: &RebootAgent, node: &'a Node, now: Timestamp) -> Option<&'a WorkOrder> {
    node.maintenance.order.as_deref().filter(|order| {
        agent.reboots
            && order.work == Work::Reboot
            && node.boot_id.as_ref() == Some(&order.boot_id)
            && order.claimed_by.as_ref().is_none_or(|id| *id == agent.id)
            && agent.last_run.as_ref().is_none_or(|run| run.order != name_of(order))
            && now < order.expires_at
    })
}

/// The agent's next step. `record` is that of the open order, and `pods` are the node's. All are from live reads.
pub fn plan_reboot(
    agent: &RebootAgent,
    node: &Node,
    record: Option<&Record>,
    pods: &[Pod],
    now: Timestamp,
) -> RebootStep {
    let stored = &node.maintenance;
    let mut wanted = Maintenance { agent: report(agent, node), ..stored.clone() };
    let mut otherwise = RebootStep::Idle;
    if let Some(order) = open_order(agent, node, now) {
        let obstacle = obstacle(agent, node, order, record, pods, now);
        if obstacle.is_none() && order.claimed_by.is_some() {
            return RebootStep::Reboot(name_of(order));
        }
        // A claim that can no longer be acted on is given up, so that the fence may be lifted.
        let claimed_by = obstacle.is_none().then(|| agent.id.clone());
        wanted = wanted.with_order(Some(WorkOrder { claimed_by, ..order.clone() }));
        otherwise = obstacle.map_or(otherwise, RebootStep::Wait);
    } else if let (Some(order), Some(run)) = (&mut wanted.order, &agent.last_run)
        && order.work == Work::Reboot
        && run.order == name_of(order)
    {
        // The claim is written again in case a restore of etcd has lost it.
        order.claimed_by = Some(agent.id.clone());
        order.error.clone_from(&run.error);
    }
    if wanted == *stored {
        return otherwise;
    }
    let what = if wanted.order == stored.order {
        "report the reboot sentinel"
    } else {
        "answer the order to reboot"
    };
    RebootStep::Write(Box::new(
        work_order::write(node, wanted, format!("{what} on node {}", node.name())).into(),
    ))
}

fn name_of(order: &WorkOrder) -> (Name, u32) {
    (order.record.clone(), order.attempt)
}

/// A sentinel keeps the boot in which it appeared until it is seen to be gone, so one that stays asks only once.
fn report(agent: &RebootAgent, node: &Node) -> AgentReport {
    let stored = node.maintenance.agent.sentinel.clone();
    let sentinel = match agent.has_sentinel {
        None => stored,
        Some(true) => stored.or_else(|| node.boot_id.clone()),
        Some(false) => None,
    };
    AgentReport { reboots: agent.reboots, sentinel }
}

/// Checks the fence and the drain again, since the controller's order may be old.
fn obstacle(
    agent: &RebootAgent,
    node: &Node,
    order: &WorkOrder,
    record: Option<&Record>,
    pods: &[Pod],
    now: Timestamp,
) -> Option<String> {
    if record.is_none_or(|record| machine_release::check_for_agent(node, record).is_err()) {
        return Some(format!("the node to be fenced and drained for NodeDisruption {}", order.record));
    }
    if let Some(pod) = pods.iter().find(|pod| pod.is_drainable() && !order.spared.contains(&pod.meta.uid)) {
        return Some(format!("pod {} to leave", pod.meta.key));
    }
    (!agent.delay.is_zero() && now < after(order.since, agent.delay)).then(|| "--reboot-delay".into())
}

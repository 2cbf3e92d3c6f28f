//! What a person can do about a drain that is Queued.

use davit_core::{
    cluster::Node,
    disruption::{HolderReason, QueueReason, Queueing, Record},
};
use serde::Serialize;

use crate::commands::summary::target;

/// The wait of a Queued record, as `-o json` shows it. These fields are public, and never change.
#[derive(Serialize)]
pub struct Wait {
    /// The NodeDisruption's name.
    disruption: String,
    reason: QueueReason,
    /// What a person can do about it.
    pub remedy: String,
}

impl Wait {
    /// What the record waits for, if it is Queued and still wanted.
    pub fn of(record: &Record, node: Option<&Node>) -> Option<Self> {
        if record.spec.cancelled {
            return None;
        }
        let queue = record.status.queue.as_deref()?;
        Some(Self {
            disruption: record.meta.key.to_string(),
            reason: queue.reason,
            remedy: remedy(queue, record, node),
        })
    }
}

/// The controller's own message, which is shown with this, names the particulars.
fn remedy(queue: &Queueing, record: &Record, node: Option<&Node>) -> String {
    let name = target(record);
    match queue.reason {
        QueueReason::Budget => {
            let mut holders = queue.holders.iter().flatten();
            let relax = "allow more nodes in a DisruptionPolicy";
            match holders.find(|holder| holder.reason == HolderReason::Disrupted) {
                _ if queue.allowed == Some(0) => {
                    format!("The budget allows no node now. Wait until its schedule ends, if it has one, or {relax}.")
                }
                Some(_) => format!(
                    "A disrupted node keeps its slot until it is replaced or given back. `davit undrain` gives back one that the cloud is not taking. Or {relax}."
                ),
                None => format!("Bring back or replace a node that is down, or {relax}."),
            }
        }
        QueueReason::Pace => {
            "Nothing: it starts when an earlier drain ends. To go faster, set a budget in a DisruptionPolicy.".into()
        }
        QueueReason::Settling => {
            "Nothing, if what it waits for comes back soon. If pods stay Pending, add room for them.".into()
        }
        QueueReason::Halted => {
            "Bring back what is missing, which `davit status` lists. Or go on without it: `davit resume`.".into()
        }
        QueueReason::Window if record.spec.eviction.is_some() => "Add a window to that DisruptionPolicy. To have it wait for the next one instead, raise evictions.maxHold there.".into(),
        QueueReason::Window => "Nothing: it starts in the next window. To start sooner, add a window to that DisruptionPolicy.".into(),
        QueueReason::Gate => "Nothing, if the series or the alert will pass: it starts when the gate opens. If the query fails, correct it or --prometheus-url. To ignore an alert that always fires, add it to --alert-filter-regexp.".into(),
        QueueReason::Deferred => format!(
            "Nothing: it starts when its pods' windows allow. To overrule them, run `davit drain {name} --ignore-do-not-disrupt`."
        ),
        QueueReason::Paused => "Set spec.paused to false in that DisruptionPolicy, or delete it.".into(),
        QueueReason::InvalidPolicy => "Correct that DisruptionPolicy with `kubectl edit`, or delete it.".into(),
        QueueReason::DoNotDisrupt if record.spec.eviction.is_some() => {
            format!("Remove the marker with `kubectl annotate node {name} davit.dev/do-not-disrupt-`.")
        }
        QueueReason::DoNotDisrupt => {
            let marker = node.and_then(|node| node.do_not_disrupt).unwrap_or("davit.dev/do-not-disrupt");
            format!(
                "Remove the marker with `kubectl annotate node {name} {marker}-`, or overrule it for this drain with `davit drain {name} --ignore-do-not-disrupt`."
            )
        }
        QueueReason::Ledger => {
            "Give davit the permission, or correct the object, that the message names. Its log and /readyz say more.".into()
        }
        QueueReason::RepairHalted => {
            "Find what the unhealthy nodes have in common, and mend that. Or raise repair.maxUnhealthy in the DisruptionPolicy. After a storm, repair.stormCooldown and repair.stormInterval set the wait.".into()
        }
        QueueReason::NoRoom => format!(
            "Add a node that the pod can run on, or free room on one, and the drain starts by itself. To leave the pod Pending instead, run `davit drain {name} --ignore-room`."
        ),
        QueueReason::Retrying => {
            let blocker = record.status.retry.as_ref().and_then(|retry| retry.blocker.as_ref());
            let held = blocker.map(|it| format!(" Last time that was {}: {}", it.pod, it.message));
            format!(
                "The node was given back so that others could go, and davit tries again by itself. Before then, put right what held the drain up.{}",
                held.unwrap_or_default()
            )
        }
    }
}

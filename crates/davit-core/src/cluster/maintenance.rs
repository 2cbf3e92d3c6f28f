//! What the controller and a node's agent tell each other about maintenance in place, in annotations on the Node.
//!
//! An order shares the Node's resourceVersion with the fence. So it is given, claimed and withdrawn only by a writer
//! that has seen the fence as it is, and of two writers only one succeeds.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::kernel::{Name, Timer, Uid, named_variants, time::is_future};

const ORDER_ANNOTATION: &str = "davit.dev/maintenance";
const RECEIPTS_ANNOTATION: &str = "davit.dev/maintained";
const AGENT_ANNOTATION: &str = "davit.dev/reboot-agent";

/// A Node's three annotations about maintenance.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Maintenance {
    /// The work that is to be done on the drained node now.
    pub order: Option<Box<WorkOrder>>,
    /// The work that has been done, with one entry for each NodeRollout.
    pub receipts: Vec<Receipt>,
    /// What the node's agent has reported.
    pub agent: AgentReport,
}

impl Maintenance {
    /// Each annotation's key and value. A value of `None` removes the annotation.
    pub fn annotations(&self) -> [(&'static str, Option<String>); 3] {
        [
            (ORDER_ANNOTATION, self.order.as_ref().map(|order| json!(order).to_string())),
            (RECEIPTS_ANNOTATION, (!self.receipts.is_empty()).then(|| json!(self.receipts).to_string())),
            (AGENT_ANNOTATION, (self.agent != AgentReport::default()).then(|| json!(self.agent).to_string())),
        ]
    }

    /// The same, with this order or none.
    pub fn with_order(&self, order: Option<WorkOrder>) -> Self {
        Self { order: order.map(Box::new), ..self.clone() }
    }

    /// The same, with this receipt in place of its rollout's last one.
    pub(crate) fn with_receipt(&self, receipt: Receipt) -> Self {
        let mut next = self.clone();
        next.receipts.retain(|old| old.rollout != receipt.rollout);
        next.receipts.push(receipt);
        next
    }

    /// What is left once the fence is lifted, if that differs. No order outlives the fence.
    pub(crate) fn after_lift(&self, boot_id: Option<&str>) -> Option<Self> {
        let (order, rest) = (self.order.as_deref()?, self.with_order(None));
        Some(match &order.receipt {
            Some(receipt) if order.is_past(boot_id) => rest.with_receipt(receipt.clone()),
            // The reboot may still be on its way.
            Some(receipt) if order.claimed_by.is_some() || order.work == Work::External => {
                rest.with_receipt(Receipt { awaits_end_of: Some(order.boot_id.clone()), ..receipt.clone() })
            }
            _ => rest,
        })
    }

    /// The order, if it was given for this record.
    pub(crate) fn order_for(&self, record: &Name) -> Option<&WorkOrder> {
        self.order.as_deref().filter(|order| order.record == *record)
    }

    /// Whether the work that this record drained the node for is done.
    pub(crate) fn is_done_for(&self, record: &Name) -> bool {
        self.receipts.iter().any(|receipt| receipt.record == *record && receipt.awaits_end_of.is_none())
    }
}

named_variants!(
    /// What is done to a drained node: its agent reboots it, a Job runs on it, or another tool acts.
    Work {
        #[default]
        Reboot,
        Job,
        External
    }
);

/// One piece of work on a drained node. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkOrder {
    /// The NodeDisruption that the node is drained for.
    pub record: Name,
    /// Tells one try for that record from the next.
    pub attempt: u32,
    /// What is to be done.
    pub work: Work,
    /// The boot that the order is for. No later boot is rebooted for it.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// When the order was given.
    pub since: Timestamp,
    /// When the work is overdue. No agent begins it after that.
    pub expires_at: Timestamp,
    /// The UIDs of the pods that the drain has let stay. Any other pod stops a reboot.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spared: Vec<Uid>,
    /// The process that has taken the work on. It writes this before it acts, and no other acts after that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claimed_by: Option<String>,
    /// Why the work has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What to note if the fence is lifted after the reboot, so that a cancelled drain leads to no second one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
}

impl WorkOrder {
    /// Whether a node with this boot ID has booted since the order.
    pub fn is_past(&self, boot_id: Option<&str>) -> bool {
        boot_id.is_some_and(|id| id != self.boot_id)
    }

    /// Whether the order has outlasted its time-out. One from the future comes from a backup, and is not waited for.
    pub(crate) fn is_overdue(&self, now: Timestamp, timer: &mut Timer) -> bool {
        is_future(self.since, now) || timer.set(self.expires_at).is_due()
    }
}

/// The proof that a NodeRollout is done with a node. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Receipt {
    /// The NodeRollout's name.
    pub rollout: Name,
    /// The NodeDisruption that the node was drained for, which ends on seeing this.
    pub record: Name,
    /// The `spec.after` that the work has answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Timestamp>,
    /// When the work was done.
    pub at: Timestamp,
    /// How many times in a row the sentinel has asked for it.
    pub streak: u32,
    /// The fence was lifted before the reboot was seen, so this counts only once the node has left this boot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaits_end_of: Option<String>,
}

impl Receipt {
    /// Whether a node with this boot ID has yet to have the reboot that the receipt was written for.
    pub(crate) fn awaits_reboot(&self, boot_id: Option<&str>) -> bool {
        self.awaits_end_of.as_deref().is_some_and(|id| Some(id) == boot_id)
    }
}

/// What a node's agent says of it. This is a stored format: only add to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentReport {
    /// The agent takes orders to reboot.
    pub reboots: bool,
    /// While the reboot sentinel is there, the boot in which it appeared. One from an earlier boot asks for nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sentinel: Option<String>,
}

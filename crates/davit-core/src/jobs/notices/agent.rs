//! The agent's plan: from what a machine's metadata shows to its node's records.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::{
    intake::store_notice,
    message::{Intent, Notice},
    sighting::{Findings, Sighting, Topic},
};
use crate::{
    cluster::Node,
    disruption::{Phase, Record, machine_release},
    jobs::Action,
    kernel::{InstanceId, time::seconds},
};

/// How often a standing notice is checked against its record, which someone may have deleted.
const RECHECK: SignedDuration = seconds(60);
/// How often a record is checked while an event waits for the drain, so that the machine approves it soon after.
const RECHECK_FOR_APPROVAL: SignedDuration = seconds(2);

/// What the agent does about its findings.
#[derive(Debug, Default)]
pub struct AgentPlan {
    /// The records to create or revise.
    pub writes: Vec<Action>,
    /// The ids of the events that the machine is ready for.
    pub approvals: Vec<String>,
    /// When to plan again, or `None` if only new findings could change the plan.
    pub recheck_in: Option<SignedDuration>,
}

/// Makes the node's records say what the metadata service does. `records` are the node's, from a live list.
pub fn plan_agent(findings: &BTreeMap<Topic, Findings>, node: &Node, records: &[Record]) -> AgentPlan {
    let mut plan = AgentPlan::default();
    // The instance only names the record, and a Node need not have a providerID.
    let instance = node.instance().unwrap_or_else(|| InstanceId::from(&*node.meta.uid));
    let live = || {
        let is_live = |record: &&Record| !record.has_ended() && !record.spec.cancelled;
        records.iter().filter(is_live).filter(|record| record.node_uid() == Some(&node.meta.uid))
    };
    for (topic, findings) in findings {
        let mut shown = Vec::new();
        for sighting in &findings.sightings {
            let notice = Notice { instance: instance.clone(), ..sighting.notice.clone() };
            let find = |name| records.iter().find(|record| record.meta.key.name == name);
            let named = notice.record_names().into_iter().rev().find_map(find);
            let record = named.or_else(|| live().find(|record| is_earlier_sighting(sighting, record)));
            shown.extend(record.map(|record| &record.meta.uid));
            plan.attend(sighting, &notice, node, record);
        }
        for record in live().filter(|record| findings.is_complete && !shown.contains(&&record.meta.uid)) {
            let Some(origin) = record.spec.notice.as_ref().filter(|origin| topic.withdraws(origin)) else {
                continue;
            };
            let notice = Notice { intent: Intent::Withdraw, origin: origin.clone(), ..Notice::default() };
            plan.writes.extend(store_notice(&node.meta.uid.clone().into(), &notice, node, Some(record)));
        }
    }
    plan
}

/// A notice with neither a time nor an identity is named from the poll, so a restarted agent knows it only by its topic.
fn is_earlier_sighting(sighting: &Sighting, record: &Record) -> bool {
    let Notice { identity, origin, .. } = &sighting.notice;
    let stored = record.spec.notice.as_ref();
    sighting.is_undated
        && identity.is_none()
        && stored.is_some_and(|stored| (&stored.channel, &stored.id) == (&origin.channel, &origin.id))
}

impl AgentPlan {
    /// Stores the notice, and approves its event once the node is drained.
    fn attend(&mut self, sighting: &Sighting, notice: &Notice, node: &Node, record: Option<&Record>) {
        let requester = node.meta.uid.clone().into();
        if notice.intent == Intent::Withdraw {
            if record.is_some() {
                self.writes.extend(store_notice(&requester, notice, node, record));
            }
            return;
        }
        self.recheck_in.get_or_insert(RECHECK);
        let would_postpone =
            sighting.is_undated && record.is_some_and(|record| record.spec.deadline <= notice.deadline);
        let write = if would_postpone { None } else { store_notice(&requester, notice, node, record) };
        let is_stored = write.is_none();
        self.writes.extend(write);
        if !sighting.is_approvable || record.is_some_and(|record| record.has_ended() || record.spec.cancelled)
        {
            return;
        }
        let phase = record.and_then(|record| record.status.phase);
        if is_stored && record.is_some_and(|record| machine_release::check_for_agent(node, record).is_ok()) {
            self.approvals.extend(notice.origin.id.clone());
        } else if phase != Some(Phase::Scheduled) {
            self.recheck_in = Some(RECHECK_FOR_APPROVAL);
        }
    }
}

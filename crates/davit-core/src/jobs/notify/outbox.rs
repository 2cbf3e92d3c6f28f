//! Decides which notifications are due.
//!
//! The outbox runs after a node's plan, and adds nothing to it but the drain's account on each status and a time to
//! wake. So no drain ever waits for a webhook.

use std::collections::{BTreeMap, BTreeSet};

use super::notification::{Notification, Stages};
use crate::{
    cluster::{EXCLUSION_LABEL, EXCLUSION_VALUE, Node, Pod},
    disruption::{
        Disruption, DisruptionAction, DrainAccount, DrainEnd, DrainOutcome, LISTED_PODS_MAX, Phase, Record,
        RecordStatus, ShortWorkload, Shortage, Situation, Stage, disruption_of, fence, has_sought_pods,
        short_after,
    },
    jobs::{Action, Plan},
    kernel::{
        Attempt, NodeName, Step, Subject,
        time::{after, whole_millis},
    },
};

/// These keep a drain's account, which is stored in a status, to a few kB.
const SHORT_WORKLOADS_MAX: usize = 50;
const CULPRITS_MAX: usize = 5;

/// The drains that this leader follows. Records hold a copy for its successor, but can be deleted at any time.
#[derive(Debug)]
pub struct Outbox {
    stages: Stages,
    drains: BTreeMap<NodeName, Vec<Followed>>,
    /// The ids of the halts that have been handed out, and are not yet settled.
    halts: BTreeSet<String>,
}

/// One drain, from its start until its end has been told.
#[derive(Debug)]
struct Followed {
    account: DrainAccount,
    lead: Record,
    /// Until the fence is lifted or the node is gone, any record that drains the node joins this drain.
    is_current: bool,
    /// The stage whose notification has been handed out, and is not yet settled.
    sending: Option<Stage>,
}

impl Outbox {
    /// An outbox that follows no drain yet, and will tell of these stages.
    pub fn new(stages: Stages) -> Self {
        Self { stages, drains: BTreeMap::new(), halts: BTreeSet::new() }
    }

    /// Follows the subject's plan, and returns what has become due. Each notification is returned once, and a drain's
    /// end only after its start is settled.
    pub fn follow(
        &mut self,
        situation: Situation<'_>,
        subject: &Subject,
        plan: &mut Plan,
    ) -> Vec<Notification> {
        let Subject::Node(name) = subject else {
            let halt = plan.summary.halt.take().filter(|halt| self.halts.insert(halt.id.clone()));
            return halt.map(Notification::of_halt).into_iter().collect();
        };
        let view = situation.view;
        let node = view.nodes().named(name);
        if view.trusted_until().is_none() || node.is_some_and(|node| !situation.settings.selects(node)) {
            return Vec::new();
        }
        let records: Vec<_> = view.records_of(subject).collect();
        let mut draining: Vec<_> = records
            .iter()
            .copied()
            .filter(|record| matches!(planned(plan, record).phase, Some(Phase::Draining | Phase::Drained)))
            .collect();

        let mut drains = self.drains.remove(name).unwrap_or_default();
        recover(situation, &records, &draining, &mut drains);
        // A fence that left the pods alone has been told of, so the drain that follows it gets notifications of its
        // own.
        let evicts = |record: &Record| situation.evicts_for(record);
        if draining.iter().copied().any(evicts) {
            draining.retain(|record| evicts(record));
            for drain in &mut drains {
                if drain.account.end.is_some() && !evicts(&drain.lead) {
                    drain.is_current = false;
                }
            }
        }
        if let Some(node) = node
            && !drains.iter().any(|drain| drain.is_current && drain.is_of(node))
        {
            drains.extend(Followed::begin(situation, node, &draining));
        }
        for drain in drains.iter_mut().filter(|drain| drain.is_current) {
            drain.advance(situation, node, &draining, plan);
        }
        let due = drains.iter_mut().filter_map(|drain| drain.take_due(self.stages)).collect();

        for record in &records {
            let is_draining = draining.iter().any(|other| other.meta.uid == record.meta.uid);
            // A leader that missed the lifting of a fence follows two drains, and must not put the older one back.
            let joined = (drains.iter())
                .filter(|drain| is_draining && drain.is_current && drain.shares_node(record))
                .max_by_key(|drain| (drain.account.started_at, &drain.account.id));
            let owed = || drains.iter().find(|drain| drain.is_kept_by(record) && !drain.is_over());
            store(record, joined.or_else(owed).map(|drain| &drain.account), plan);
        }
        // While a record still shows it, forgetting a drain would only recover it.
        drains.retain(|drain| !drain.is_over() || records.iter().any(|record| drain.is_kept_by(record)));
        if !drains.is_empty() {
            self.drains.insert(name.clone(), drains);
        }
        due
    }

    /// Notes that the notification was delivered or given up on. The caller must then have its node planned again.
    pub fn settle(&mut self, notification: &Notification) {
        self.halts.remove(&notification.drain.id);
        let mut drains = self.drains.get_mut(&NodeName::from(notification.node())).into_iter().flatten();
        if let Some(drain) = drains.find(|drain| {
            drain.account.id == notification.drain.id && drain.sending == Some(notification.stage)
        }) {
            drain.account.settled = drain.account.settled.max(drain.sending.take());
        }
    }
}

/// Takes over the drains that an earlier leader left on the records.
fn recover(situation: Situation<'_>, records: &[&Record], draining: &[&Record], drains: &mut Vec<Followed>) {
    for record in records {
        let Some(stored) = record.status.notification.as_deref() else { continue };
        if let Some(known) = drains.iter_mut().find(|drain| drain.account.id == stored.id) {
            // What is stored wins, or two leaders would each keep writing what they saw.
            let settled = known.account.settled.max(stored.settled);
            let end = stored.end.clone().or(known.account.end.take());
            known.account = DrainAccount { settled, end, ..stored.clone() };
            continue;
        }
        let shows_it =
            |record: &&Record| record.status.notification.as_ref().is_some_and(|own| own.id == stored.id);
        let lead = Disruption::of(records.iter().copied().filter(shows_it), situation.now);
        drains.push(Followed {
            account: stored.clone(),
            lead: without_account(lead.map_or(record, |disruption| disruption.lead)),
            is_current: stored
                .end
                .as_ref()
                .is_none_or(|end| end.outcome != DrainOutcome::Cancelled && draining.iter().any(shows_it)),
            sending: None,
        });
    }
}

impl Followed {
    fn begin(situation: Situation<'_>, node: &Node, draining: &[&Record]) -> Option<Self> {
        let own = draining.iter().copied().filter(|record| record.node_uid() == Some(&node.meta.uid));
        // A drain that was over before the webhook was set is not told of.
        if !has_sought_pods(situation, node) || own.clone().any(|record| record.status.drained_at.is_some()) {
            return None;
        }
        let lead = Disruption::of(own, situation.now)?.lead;
        let (leaving, others): (Vec<_>, Vec<_>) =
            situation.view.pods_on(&node.name()).partition(|pod| must_leave(pod, node));
        let account = DrainAccount {
            id: match &node.note {
                Some(note) if situation.evicts_for(lead) => {
                    format!("{}-{}", node.meta.uid, note.since.as_millisecond())
                }
                // A record's drain can end and another begin, after a wait in the queue or an edit.
                _ if let Some(queue) = &lead.status.queue => {
                    format!("{}-{}", lead.meta.uid, queue.since.as_millisecond())
                }
                _ if lead.generation > 1 => format!("{}-{}", lead.meta.uid, lead.generation),
                _ => lead.meta.uid.to_string(),
            },
            started_at: node.note.as_ref().map_or(whole_millis(situation.now), |note| note.since),
            provider_id: node.provider_id.clone().unwrap_or_default(),
            node_labels: labels_before_fence(node),
            pod_count: count(&leaving),
            pods: names(&leaving),
            other_pods: names(&others),
            end: None,
            settled: None,
        };
        Some(Self { account, lead: without_account(lead), is_current: true, sending: None })
    }

    /// Gives the drain its end, once it has one.
    fn advance(
        &mut self,
        situation: Situation<'_>,
        node: Option<&Node>,
        draining: &[&Record],
        plan: &mut Plan,
    ) {
        let node = node.filter(|node| self.is_of(node));
        let own: Vec<_> = draining.iter().copied().filter(|record| self.shares_node(record)).collect();
        let left: Vec<_> = node.map_or_else(Vec::new, |node| {
            situation.view.pods_on(&node.name()).filter(|pod| must_leave(pod, node)).collect()
        });
        let (outcome, left) = match (node, Disruption::of(own.iter().copied(), situation.now)) {
            // The records end once a live read agrees that the node is gone.
            (None, Some(_)) => return,
            (None, None) => {
                self.is_current = false;
                (DrainOutcome::NodeGone, left)
            }
            (Some(node), _) if !has_sought_pods(situation, node) => {
                plan.timer.awaits_view = true;
                return;
            }
            (Some(node), None) => {
                let is_stuck =
                    situation.history.last(Step::Unfence, &node.meta.uid).is_some_and(Attempt::was_rejected);
                // Another record may yet take the fence over, and a live one has no status until its fence is up.
                if (node.note.is_some() && !is_stuck) || disruption_of(situation, &node.name()).is_some() {
                    return;
                }
                self.is_current = false;
                (DrainOutcome::Cancelled, left)
            }
            (Some(_), Some(_)) if self.account.end.is_some() => return,
            (Some(_), Some(disruption)) => {
                self.lead = without_account(disruption.lead);
                let allowed =
                    situation.settings.drain.node_grace.map(|grace| after(self.account.started_at, grace));
                let limit = disruption.deadline().into_iter().chain(allowed).min();
                if !situation.evicts_for(disruption.lead) {
                    (DrainOutcome::Cordoned, left)
                } else if own.iter().all(|record| planned(plan, record).phase == Some(Phase::Drained)) {
                    (DrainOutcome::Drained, Vec::new())
                } else if !left.is_empty() && limit.is_some_and(|at| plan.timer.set(at).is_due()) {
                    (DrainOutcome::DeadlinePassed, left)
                } else {
                    return;
                }
            }
        };
        if self.account.end.is_none() {
            let short = self.lead.node_name().map(|name| short_after(situation, name)).unwrap_or_default();
            self.account.end = Some(DrainEnd {
                outcome,
                at: whole_millis(situation.now),
                pods_left_count: count(&left),
                pods_left: names(&left),
                short_workload_count: count(&short),
                short_workloads: short.iter().take(SHORT_WORKLOADS_MAX).map(describe).collect(),
            });
        }
    }

    fn take_due(&mut self, stages: Stages) -> Option<Notification> {
        while self.sending.is_none() {
            let stage = match self.account.settled {
                None => Stage::Start,
                Some(Stage::Start) if self.account.end.is_some() => Stage::End,
                Some(_) => return None,
            };
            if stages.include(stage) {
                self.sending = Some(stage);
                let end = if stage == Stage::End { self.account.end.clone() } else { None };
                let drain = DrainAccount { end, ..self.account.clone() };
                return Some(Notification { stage, record: self.lead.clone(), drain, halt: None });
            }
            self.account.settled = Some(stage);
        }
        None
    }

    fn is_over(&self) -> bool {
        !self.is_current && self.account.settled == Some(Stage::End)
    }

    fn is_of(&self, node: &Node) -> bool {
        self.lead.node_uid() == Some(&node.meta.uid)
    }

    fn shares_node(&self, record: &Record) -> bool {
        self.lead.node_uid() == record.node_uid()
    }

    fn is_kept_by(&self, record: &Record) -> bool {
        record.status.notification.as_ref().is_some_and(|stored| stored.id == self.account.id)
    }
}

/// The status that the record will have once the plan is carried out.
fn planned<'a>(plan: &'a Plan, record: &'a Record) -> &'a RecordStatus {
    let write = plan.actions.iter().filter_map(Action::as_shared).find_map(|action| match action {
        DisruptionAction::SetStatus { record: meta, status, .. } if meta.uid == record.meta.uid => {
            Some(&**status)
        }
        _ => None,
    });
    write.unwrap_or(&record.status)
}

/// Stores the account on the record's status, in the write that is planned anyway if there is one.
fn store(record: &Record, account: Option<&DrainAccount>, plan: &mut Plan) {
    let notification = || account.cloned().map(Box::new);
    for action in &mut plan.actions {
        if let Action::Disruption(DisruptionAction::SetStatus { record: meta, status, .. }) = action
            && meta.uid == record.meta.uid
        {
            status.notification = notification();
            return;
        }
    }
    if record.status.notification.as_deref() != account {
        let status = Box::new(RecordStatus { notification: notification(), ..record.status.clone() });
        let write = DisruptionAction::SetStatus { record: record.meta.clone(), status, is_urgent: false };
        plan.actions.push(write.into());
    }
}

fn without_account(record: &Record) -> Record {
    let mut record = record.clone();
    record.status.notification = None;
    record.status.workloads = Vec::new();
    record
}

fn labels_before_fence(node: &Node) -> Vec<String> {
    let is_noted = |key: &str| node.note.as_ref().is_some_and(|note| note.labels.contains_key(key));
    let theirs =
        node.labels.iter().filter(|label| *label != (EXCLUSION_LABEL, EXCLUSION_VALUE) && !is_noted(label.0));
    theirs.map(|(key, value)| format!("{key}={value}")).collect()
}

fn must_leave(pod: &Pod, node: &Node) -> bool {
    pod.is_drainable() && !fence::was_let_through(pod, node)
}

fn describe((shortage, ready): &(Shortage, u32)) -> ShortWorkload {
    let Shortage { workload, wanted, culprits, .. } = shortage;
    ShortWorkload {
        kind: workload.kind.to_string(),
        name: format!("{}/{}", workload.namespace, workload.name),
        ready: *ready,
        wanted: *wanted,
        because: culprits.iter().take(CULPRITS_MAX).map(ToString::to_string).collect(),
    }
}

fn count<T>(items: &[T]) -> u32 {
    u32::try_from(items.len()).unwrap_or(u32::MAX)
}

fn names(pods: &[&Pod]) -> Vec<String> {
    pods.iter().take(LISTED_PODS_MAX).map(|pod| pod.meta.key.to_string()).collect()
}

//! Keeps the accounts in memory in step with those in the records, and forgets the ones that are stored and over.

use jiff::SignedDuration;

use super::{
    blame::{EVICTION_FLIGHT, id_of, is_about, middle, takes_machine},
    tracker::Account,
    write::WORKLOADS_MAX,
};
use crate::{
    cluster::Readiness,
    disruption::{DisruptionView, record::Record},
    kernel::{
        NodeName, Subject, WorkloadId,
        time::{after, before, seconds},
    },
};

/// How long an account that is over waits to be stored. A repair's record is made only when its node has been down for
/// the rule's toleration, which is usually minutes.
const UNSAVED_LIFETIME: SignedDuration = seconds(3600);
/// A node's pods may be seen to fail this long before the node is.
const NODE_LAG: SignedDuration = seconds(60);
const SWEEP_INTERVAL: SignedDuration = seconds(5);

impl DisruptionView {
    /// Takes in a change to a record, whoever made it.
    pub(in crate::disruption) fn track_record(&mut self, old: Option<&Record>, new: Option<&Record>) {
        self.outdated.insert(Subject::Shortages);
        if !self.impact.is_following {
            return;
        }
        let earlier = old.filter(|old| new.is_some_and(|new| new.meta.uid == old.meta.uid));
        if let Some((old, node)) = old.zip(old.and_then(Record::node_name))
            && earlier.is_none()
        {
            self.impact.unsaved.remove(&old.meta.uid);
            self.outdated.insert(Subject::Impact(node.clone()));
            for id in self.workloads_on(node) {
                self.retain_accounts(id, node, |account| account.record.as_ref() != Some(&old.meta.uid));
            }
        }
        let Some((record, node)) = new.zip(new.and_then(Record::node_name)) else { return };
        let written_at = |record: &Record| record.status.workloads_observed_at;
        if earlier.and_then(written_at) != written_at(record) {
            self.follow_stored(record, node);
        }
        self.claim(record, node);
        // A write that is waiting names the record's old version.
        if self.impact.unsaved.contains_key(&record.meta.uid) {
            self.outdated.insert(Subject::Impact(node.clone()));
        }
    }

    /// Compares the record's accounts with those in memory, and takes over the ones that are not over.
    pub(super) fn follow_stored(&mut self, record: &Record, node: &NodeName) {
        let (uid, stored) = (&record.meta.uid, &record.status.workloads);
        self.impact.unsaved.remove(uid);
        self.outdated.insert(Subject::Impact(node.clone()));
        let own = self.accounts_on(node).filter(|account| account.record.as_ref() == Some(uid));
        let is_new =
            |key| self.accounts_on(node).all(|it| (it.record.as_ref(), it.impact.key()) != (Some(uid), key));
        let new: Vec<_> = stored.iter().filter(|it| it.is_short() && is_new(it.key())).cloned().collect();
        let mut is_unsaved = false;
        for id in own.map(|account| id_of(&account.impact.workload())).collect::<Vec<_>>() {
            let is_starting = self.impact.workloads.get(&id).is_some_and(|it| it.starting > 0);
            self.retain_accounts(id, node, |Account { record: owner, impact, touched_at, .. }| {
                if owner.as_ref() != Some(uid) {
                    return true;
                }
                let is_older = Some(*touched_at) < record.status.workloads_observed_at;
                let is_saved = match stored.iter().find(|it| it.key() == impact.key()) {
                    None => is_older && stored.len() >= WORKLOADS_MAX,
                    Some(theirs) => {
                        let marks = (impact.pdb_overridden, impact.grace_cut);
                        // Two replicas see a change at different times, and only a leader learns of a scale-down.
                        let is_same_news =
                            theirs.is_short() == impact.is_short() || (impact.is_short() && !is_starting);
                        let is_stale = theirs.down_since().is_some() != impact.down_since().is_some();
                        if is_older && is_same_news && !(theirs.is_short() && is_stale) {
                            impact.clone_from(theirs);
                        }
                        impact.pdb_overridden = marks.0 || theirs.pdb_overridden;
                        impact.grace_cut = marks.1 || theirs.grace_cut;
                        impact.agrees_with(theirs)
                    }
                };
                is_unsaved |= !is_saved;
                impact.is_short() || !is_saved
            });
        }
        for theirs in new {
            let (id, now, mut impact) = (id_of(&theirs.workload()), self.now(), theirs.clone());
            let serving = self.pods_of(id).filter(|pod| pod.is_serving());
            let mut times: Vec<_> = serving.map(|pod| middle(pod.ready_since).min(now)).collect();
            times.sort_unstable();
            impact.recover(&times);
            impact.count(now, self.serving_count(id));
            if let Some(size) = self.watched_size(&impact.workload()) {
                impact.shrink(now, self.serving_count(id), size);
            }
            is_unsaved |= !impact.agrees_with(&theirs);
            self.add_account(Account {
                node: node.clone(),
                record: Some(uid.clone()),
                is_eviction: false,
                impact,
                touched_at: now,
            });
        }
        if is_unsaved {
            self.note_unsaved(node.clone(), Some(uid.clone()));
        }
    }

    /// Gives a record what a machine's death, or another tool's evictions, did before the record was made.
    fn claim(&mut self, record: &Record, name: &NodeName) {
        let node = self.nodes.named(name);
        let is_eviction = record.spec.eviction.is_some();
        let is_death = takes_machine(record) && node.is_none_or(|node| node.readiness != Readiness::Ready);
        if !(is_death || (is_eviction && !record.has_ended())) || !is_about(record, node) {
            return;
        }
        let died_at = node.map(|node| before(self.heartbeats().readiness_since(node), NODE_LAG));
        let (uid, now) = (Some(record.meta.uid.clone()), self.now());
        let is_owed = |it: &&Account| {
            it.record.is_none()
                && if is_eviction { it.is_eviction } else { Some(it.impact.taken_at) >= died_at }
        };
        let owed = self.accounts_on(name).filter(is_owed).map(|it| id_of(&it.impact.workload()));
        for id in owed.collect::<Vec<_>>() {
            let is_stored = record.status.workloads.iter().any(|it| id_of(&it.workload()) == id);
            if is_stored || self.accounts_of(id).iter().any(|account| account.record == uid) {
                continue;
            }
            self.retain_accounts(id, name, |account| {
                if account.record.is_none() {
                    account.record.clone_from(&uid);
                    account.touched_at = now;
                }
                true
            });
            self.note_unsaved(name.clone(), uid.clone());
        }
    }

    /// Does what only the passing of time calls for.
    pub(crate) fn sweep_accounts(&mut self) {
        let now = self.now();
        if (self.impact.swept_at..after(self.impact.swept_at, SWEEP_INTERVAL)).contains(&now) {
            return;
        }
        self.impact.swept_at = now;
        self.give_up_on_sizes();
        let is_expired = |it: &Account| {
            let is_unclaimed = it.is_eviction && it.record.is_none();
            (is_unclaimed && after(it.impact.taken_at, EVICTION_FLIGHT) < now)
                || (!it.impact.is_short() && after(it.touched_at, UNSAVED_LIFETIME) < now)
        };
        let mut expired = Vec::new();
        for (id, followed) in &self.impact.workloads {
            let accounts = followed.accounts.iter().filter(|account| is_expired(account));
            expired.extend(accounts.map(|account| (*id, account.node.clone())));
        }
        for (id, node) in expired {
            self.retain_accounts(id, &node, |account| !is_expired(account));
            self.outdated.insert(Subject::Impact(node));
        }
    }

    /// Whether the record says what it did to a workload, or is about to.
    pub(crate) fn has_impact(&self, record: &Record) -> bool {
        !record.status.workloads.is_empty() || self.impact.unsaved.contains_key(&record.meta.uid)
    }

    /// Outdates the plan of every node that has an account.
    pub(in crate::disruption) fn outdate_accounts(&mut self) {
        self.outdated.extend(self.impact.by_node.keys().cloned().map(Subject::Impact));
    }

    fn workloads_on(&self, node: &NodeName) -> Vec<WorkloadId> {
        self.impact.by_node.get(node).copied().collect()
    }
}

//! Follows each workload that a disruption has hurt, as the view changes. It keeps exact times until a record has them.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::blame::{Loss, Step, id_of, is_app, middle};
use crate::{
    cluster::Pod,
    disruption::{DisruptionView, record::WorkloadImpact},
    kernel::{
        Index, NodeName, Subject, Uid, WorkloadId,
        time::{after, seconds},
    },
};

/// Disruptions that take a workload's pods within this time, which is one spot notice, share the blame until it has
/// all of them back. To a later one, the workload was short already.
const TOGETHER: SignedDuration = seconds(120);

/// What the view keeps about the apps. A standby keeps it too, so a change of leader loses no time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tracker {
    pub(super) workloads: BTreeMap<WorkloadId, Followed>,
    /// The workloads that have an account under each node.
    pub(super) by_node: Index<NodeName, WorkloadId>,
    /// The records that lack something, and since when.
    pub(super) unsaved: BTreeMap<Uid, Timestamp>,
    /// The steps of one observation. Those of a list come in the order of names, and are put in the order of time.
    pub(super) steps: Vec<Step>,
    /// Nodes, records and pods are listed, and what happened before that has been worked out.
    pub(super) is_following: bool,
    /// davit has no permission to read how many pods an owner wants.
    pub(super) is_blind_to_owners: bool,
    /// The guard is on, so a record may follow any eviction.
    pub(super) awaits_evictions: bool,
    pub(super) last_answer_at: Timestamp,
    pub(super) swept_at: Timestamp,
}

/// A workload that is short, or whose recovery has yet to be stored.
#[derive(Clone, Debug, Default)]
pub(super) struct Followed {
    pub accounts: Vec<Account>,
    /// How many of its pods are on their way to being Ready.
    pub starting: u32,
    /// When that count, or the count of its Ready pods, last changed.
    pub changed_at: Timestamp,
    /// Its owner has been asked how many pods it wants, and does not say.
    pub has_no_size: bool,
    /// When its owner was last asked.
    pub asked_at: Timestamp,
}

/// What one disruption has done to one workload.
#[derive(Clone, Debug)]
pub(super) struct Account {
    pub node: NodeName,
    /// `None` while the node has died with no record, or the guard has yet to store one.
    pub record: Option<Uid>,
    /// It began with an eviction, and is dropped unless the guard's record follows.
    pub is_eviction: bool,
    pub impact: WorkloadImpact,
    /// When this process last changed it.
    pub touched_at: Timestamp,
}

impl DisruptionView {
    /// Keeps what any eviction does to an app for a moment, in case the guard stores a record of it.
    pub(crate) fn await_evictions(&mut self) {
        self.impact.awaits_evictions = true;
    }

    /// Takes in a change to a pod. [`Self::finish_observation`] then acts on it.
    pub(in crate::disruption) fn track_pod(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        if !self.impact.is_following {
            return;
        }
        let is_same = old
            .zip(new)
            .is_some_and(|(old, new)| old.meta.uid == new.meta.uid && old.workload_id() == new.workload_id());
        let down = old.and_then(|old| self.step_down(old, if is_same { new } else { None }));
        let had_served = is_same && old.is_some_and(Pod::is_serving);
        let up = new.filter(|pod| pod.is_serving() && !had_served && is_app(pod)).and_then(|pod| {
            let at = Some(self.time_of(pod.ready_since));
            Some(Step { workload: pod.workload_id()?, at, by: 1, loss: None })
        });
        self.impact.steps.extend(down.into_iter().chain(up));

        let (was, is, now) = (old.and_then(starting), new.and_then(starting), self.now());
        for (id, by) in [(was, -1), (is, 1)] {
            if was != is
                && let Some(followed) = id.and_then(|id| self.impact.workloads.get_mut(&id))
            {
                followed.starting = followed.starting.saturating_add_signed(by);
                followed.changed_at = now;
                self.outdated.insert(Subject::Shortages);
            }
        }
        if old.into_iter().chain(new).any(Pod::is_placeholder) {
            self.outdated.insert(Subject::Shortages);
        }
    }

    /// Brings the accounts up to date, once all the changes of one observation are in the indexes.
    pub(crate) fn finish_observation(&mut self, is_list: bool) {
        self.catch_up_once_listed();
        if self.impact.steps.is_empty() {
            return;
        }
        let unseen_since = if is_list { self.pods.current_as_of() } else { None };
        let mut steps = std::mem::take(&mut self.impact.steps);
        steps.sort_by_key(|step| step.workload);
        for steps in steps.chunk_by_mut(|one, other| one.workload == other.workload) {
            let id = steps[0].workload;
            if self.impact.workloads.contains_key(&id) || steps.iter().any(|step| step.loss.is_some()) {
                let mut guesses = unseen_since.map(|since| self.creations(id, since)).into_iter().flatten();
                for step in steps.iter_mut().filter(|step| step.at.is_none()) {
                    step.at = guesses.next();
                }
                self.replay(id, steps);
            }
        }
    }

    /// When each pod was created that the workload has had since this time, earliest first. A ReplicaSet replaces a
    /// pod at once, so that is when a pod that left no trace went.
    pub(super) fn creations(&self, id: WorkloadId, since: Timestamp) -> Vec<Timestamp> {
        let new = self.pods_of(id).map(|pod| pod.meta.created).filter(|at| since < after(*at, seconds(1)));
        let mut times: Vec<_> = new.map(|at| middle(at).max(since).min(self.now())).collect();
        times.sort_unstable();
        times
    }

    /// Takes the workload through the steps that have led to its present count of Ready pods.
    pub(super) fn replay(&mut self, id: WorkloadId, steps: &mut [Step]) {
        let now = self.now();
        steps.sort_by_key(|step| step.at.unwrap_or(now));
        let net: i32 = steps.iter().map(|step| step.by).sum();
        let mut ready = self.serving_count(id).saturating_add_signed(-net);
        for step in steps {
            let (before, at) = (ready, step.at.unwrap_or(now).min(now));
            ready = ready.saturating_add_signed(step.by);
            if let Some(loss) = step.loss.take() {
                self.take_loss(loss, at, before, ready);
            }
            if step.by != 0
                && let Some(followed) = self.impact.workloads.get_mut(&id)
            {
                followed.changed_at = at;
                // A watch that is late may give one step an earlier time than the step before it.
                self.edit_accounts(id, |impact| impact.count(at.max(impact.taken_at), ready));
            }
        }
    }

    fn take_loss(&mut self, loss: Loss, at: Timestamp, before: u32, ready: u32) {
        let Loss { workload, node, record, is_eviction, pdb_overridden, grace_cut } = loss;
        let (id, size, now) = (id_of(&workload), self.watched_size(&workload), self.now());
        let is_own = |account: &Account| account.node == node && account.record == record;
        if !self.accounts_of(id).iter().any(is_own) {
            let blank = WorkloadImpact::of(workload);
            let own = self.records_on(&node).filter(|it| Some(&it.meta.uid) == record.as_ref());
            let stored = own.flat_map(|it| &it.status.workloads).find(|it| it.key() == blank.key());
            let impact = stored.cloned().unwrap_or(blank);
            self.add_account(Account {
                node: node.clone(),
                record: record.clone(),
                is_eviction,
                impact,
                touched_at: now,
            });
        }
        let Some(followed) = self.impact.workloads.get_mut(&id) else { return };
        let recent = followed.accounts.iter().map(|account| &account.impact);
        let recent = recent.filter(|it| it.is_short() && at < after(it.taken_at, TOGETHER));
        let wanted = recent.map(|it| it.wanted).fold(before, u32::max).min(size.unwrap_or(u32::MAX));
        let Some(account) = followed.accounts.iter_mut().find(|account| is_own(account)) else { return };
        account.is_eviction &= is_eviction;
        let impact = &mut account.impact;
        impact.pdb_overridden |= pdb_overridden;
        impact.grace_cut |= grace_cut;
        if ready < before {
            impact.lose(at, ready, wanted);
        } else if impact.degraded.is_empty() {
            impact.taken_at = at;
        }
        account.touched_at = now;
        self.outdated.insert(Subject::Shortages);
        self.note_unsaved(node, record);
    }

    /// Begins to follow an account.
    pub(super) fn add_account(&mut self, account: Account) {
        let id = id_of(&account.impact.workload());
        if !self.impact.workloads.contains_key(&id) {
            let starting = self.pods_of(id).filter_map(starting).count().try_into().unwrap_or(u32::MAX);
            let followed = Followed { starting, changed_at: self.now(), ..Followed::default() };
            self.impact.workloads.insert(id, followed);
        }
        self.impact.by_node.shift(&id, None, Some(account.node.clone()));
        let accounts = &mut self.impact.workloads.entry(id).or_default().accounts;
        accounts.reserve_exact(1);
        accounts.push(account);
        self.outdated.insert(Subject::Shortages);
    }

    /// Edits each of the workload's accounts. `edit` returns whether it has changed anything.
    pub(super) fn edit_accounts(&mut self, id: WorkloadId, edit: impl Fn(&mut WorkloadImpact) -> bool) {
        let now = self.now();
        let Some(followed) = self.impact.workloads.get_mut(&id) else { return };
        let mut changed = Vec::new();
        for account in &mut followed.accounts {
            if edit(&mut account.impact) {
                account.touched_at = now;
                changed.push((account.node.clone(), account.record.clone()));
            }
        }
        self.outdated.insert(Subject::Shortages);
        for (node, record) in changed {
            self.note_unsaved(node, record);
        }
    }

    /// Keeps the node's accounts of this workload for which `keep` is true.
    pub(super) fn retain_accounts(
        &mut self,
        id: WorkloadId,
        node: &NodeName,
        mut keep: impl FnMut(&mut Account) -> bool,
    ) {
        let Some(Followed { accounts, .. }) = self.impact.workloads.get_mut(&id) else { return };
        accounts.retain_mut(|account| account.node != *node || keep(account));
        if accounts.iter().all(|account| account.node != *node) {
            self.impact.by_node.shift(&id, Some(node), None);
        }
        if accounts.is_empty() {
            self.impact.workloads.remove(&id);
        }
    }

    pub(super) fn note_unsaved(&mut self, node: NodeName, record: Option<Uid>) {
        let now = self.now();
        if let Some(record) = record {
            self.impact.unsaved.entry(record).or_insert(now);
            self.outdated.insert(Subject::Impact(node));
        }
    }

    pub(super) fn accounts_of(&self, id: WorkloadId) -> &[Account] {
        self.impact.workloads.get(&id).map_or(&[], |followed| &followed.accounts)
    }

    pub(super) fn accounts_on<'a>(&'a self, node: &'a NodeName) -> impl Iterator<Item = &'a Account> {
        let all = self.impact.by_node.get(node).flat_map(|id| self.accounts_of(*id));
        all.filter(move |account| account.node == *node)
    }

    /// How many workloads are followed, which is what a plan for the shortages looks at.
    pub(crate) fn followed_count(&self) -> usize {
        self.impact.workloads.len()
    }
}

/// The pod's workload, if the pod is on its way to being Ready.
fn starting(pod: &Pod) -> Option<WorkloadId> {
    if pod.is_active() && !pod.ready { pod.workload_id() } else { None }
}

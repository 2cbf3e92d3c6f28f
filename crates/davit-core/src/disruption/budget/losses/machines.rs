//! Which machines are owed, and when another has taken the place of one or its owner has done without.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{
    Review, is_cordon_only,
    model::{Losses, LostMachine, PoolSnapshot},
    unseen::Uncounted,
};
use crate::{
    cluster::{Node, Readiness},
    disruption::{
        Plan, Situation,
        action::DisruptionAction,
        record::{Phase, Record},
    },
    kernel::{
        Cause, InstanceId, Key, Meta, NodeName, Subject, Timer,
        time::{after, is_future, seconds, whole_millis, whole_seconds},
    },
};

/// A drain that begins this soon after a node has joined may take it for a later one, as creation times are rounded.
const JUST_JOINED: SignedDuration = seconds(2);
/// How long the ledger remembers that a node has replaced a machine, while an older fence could count it too.
/// Without a limit, a node that stays fenced for weeks would keep every replacement in the ledger.
const STAND_IN_MEMORY: SignedDuration = seconds(3600);

impl<'a> Review<'a> {
    /// Brings the list up to date with the Nodes. Returns those whose pods have newly come to be at stake.
    pub(super) fn add_machines(&self, all: &mut Vec<LostMachine>) -> Vec<&'a Node> {
        let Situation { view, settings, now, .. } = self.situation;
        let mut known: BTreeMap<_, _> = all.drain(..).map(|lost| (lost.uid.clone(), lost)).collect();
        let fenced = view.nodes().iter().filter(|node| node.note.is_some()).map(|node| (node, None));
        let vanished = view.vanished_nodes().filter(|(_, time)| self.is_recent(*time));
        let mut added = Vec::new();
        for (node, gone_at) in fenced.chain(vanished.map(|(node, time)| (node, Some(time)))) {
            let stored = known.remove(&node.meta.uid);
            if settings.selects(node) {
                let mut lost = self.describe(node, gone_at);
                // A Node that has gone no longer leads to its Machine, and only its deployment can say whether it is wanted.
                lost.deployment = lost.deployment.or_else(|| stored.as_ref()?.deployment.clone());
                // Someone may delete the records with the Node, and another leader may have seen more of them.
                lost.owed |= stored.as_ref().is_some_and(|it| it.owed && it.since == lost.since)
                    && !is_given_up(node, &self.records_of(&lost))
                    && self.records_of(&lost).iter().all(|record| record.spec.cause != Cause::ScaleIn);
                let stored = stored.filter(|stored| stored.since == lost.since);
                let was_cordon_only = stored.as_ref().is_some_and(|stored| stored.cordon_only);
                lost.cordon_only = is_cordon_only(self.situation, node).unwrap_or(was_cordon_only);
                if stored.is_none() || (was_cordon_only && !lost.cordon_only) {
                    added.push(node);
                }
                all.push(lost);
            }
        }
        for mut lost in known.into_values() {
            if let Some(node) = view.nodes().named(&lost.node).filter(|node| node.meta.uid == lost.uid) {
                // It has been given back, and stays listed until its records say so. If the ledger's last write came
                // before their end, the next leader would take the fence for one that nobody had reviewed.
                let is_open = |it: &Record| !it.has_ended() && it.status.fenced_at == Some(lost.since);
                if !(settings.selects(node) && view.records_of(&Subject::Node(node.name())).any(is_open)) {
                    continue;
                }
                lost.owed = false;
            } else if lost.gone_at.is_none() {
                lost.gone_at = Some(whole_millis(now));
                lost.owed |= self.records_of(&lost).into_iter().any(Record::is_replaced_by_davit);
            }
            all.push(lost);
        }
        all.sort_by(|one, other| (one.since, &one.uid).cmp(&(other.since, &other.uid)));
        added
    }

    /// Returns the nodes of those records that the list lacks, and adds the ones that are gone to it.
    pub(super) fn add_orphans(&self, all: &mut Vec<LostMachine>, records: &[&Record]) -> Vec<Uncounted> {
        let mut known: BTreeSet<_> = all.iter().map(|lost| lost.uid.clone()).collect();
        let mut added = Vec::new();
        // A notice may have waited in its queue until the machine had gone and another had come.
        let since = |record: &Record| match record.status.fenced_at {
            None if !record.spec.cause.may_be_voluntary() => record.noticed_at().min(record.meta.created),
            fenced_at => fenced_at.unwrap_or(record.meta.created),
        };
        // A node's first record says since when its pods have been leaving.
        let mut records = records.to_vec();
        records.sort_by_key(|record| since(record));
        for record in records {
            let Some((name, uid)) = record.node_name().zip(record.node_uid()) else { continue };
            // Other tools' records say nothing of the machine, and a node may have several.
            let is_eviction = record.spec.eviction.is_some();
            if !is_eviction && !known.insert(uid.clone()) {
                continue;
            }
            let since = since(record);
            let ended_at = record.status.ended_at.unwrap_or(whole_millis(self.situation.now));
            if let Some(node) = self.situation.view.nodes().named(name).filter(|node| node.meta.uid == *uid) {
                added.push(Uncounted::given_back(name, self.pools_of(&node.labels), since, ended_at));
                continue;
            }
            let meta = Meta { key: Key::cluster(name.clone()), uid: uid.clone(), ..Meta::default() };
            let node = Node { meta, provider_id: record.spec.provider_id.clone(), ..Node::default() };
            let pools = vec![Losses::ANY_POOL.into()];
            if !is_eviction {
                let lost = self.describe(&node, Some(ended_at));
                all.push(LostMachine { since, pools: pools.clone(), labels: BTreeMap::new(), ..lost });
            }
            added.push(Uncounted::gone(name, pools, since, ended_at));
        }
        all.sort_by(|one, other| (one.since, &one.uid).cmp(&(other.since, &other.uid)));
        added
    }

    /// What the ledger must keep of a node, in case it goes.
    fn describe(&self, node: &Node, gone_at: Option<Timestamp>) -> LostMachine {
        let view = self.situation.view;
        let policies =
            view.policies().last_seen().iter().filter(|policy| policy.selector.matches(&node.labels));
        let keys = policies.flat_map(|policy| &policy.budgets).filter_map(|budget| budget.per.as_deref());
        let labels = keys
            .chain(Node::CONTROL_PLANE_LABELS)
            .filter_map(|key| Some((key.into(), node.labels.get(key)?.into())));
        let mut lost = LostMachine {
            node: node.name(),
            uid: node.meta.uid.clone(),
            since: node.note.as_ref().map(|note| note.since).or(gone_at).unwrap_or_default(),
            pools: self.pools_of(&node.labels),
            labels: labels.collect(),
            instance: if node.is_on_aws() { node.instance() } else { None },
            deployment: view.machine_of(node).and_then(|machine| Some(machine.deployment()?.to_string())),
            gone_at,
            ..LostMachine::default()
        };
        lost.owed = is_owed(node, &self.records_of(&lost));
        lost
    }

    /// The machine's records that were live at some time since its disruption began, and were not undone.
    fn records_of(&self, lost: &LostMachine) -> Vec<&'a Record> {
        let all = self.situation.view.records_of(&Subject::Node(lost.node.clone()));
        all.filter(|record| {
            record.node_uid() == Some(&lost.uid)
                && !record.spec.cancelled
                && record.status.phase != Some(Phase::Cancelled)
                && record.status.ended_at.is_none_or(|time| time >= lost.since)
        })
        .collect()
    }

    /// Matches new nodes to missing machines, and drops the machines for which nothing is owed any more.
    pub(super) fn settle_machines(&mut self, all: &mut Vec<LostMachine>, plan: &mut Plan) {
        let Situation { view, settings, .. } = self.situation;
        let taken: BTreeSet<_> = all.iter().filter_map(|lost| lost.replaced_by.clone()).collect();
        let earliest =
            all.iter().filter(|lost| lost.is_missing()).map(|lost| whole_seconds(lost.since)).min();
        let is_new = |node: &&Node| {
            earliest.is_some_and(|time| node.meta.created >= time)
                && node.readiness == Readiness::Ready
                && settings.selects(node)
                && !taken.contains(&node.name())
        };
        let mut new: Vec<_> = view.nodes().iter().filter(is_new).collect();
        new.sort_by_key(|node| node.meta.created);
        let mut missing: Vec<_> = all.iter_mut().filter(|lost| lost.is_missing()).collect();
        // A node that has taken the name of a lost one replaces that one, or a node that exists would be called gone.
        missing.sort_by_key(|lost| view.nodes().named(&lost.node).is_none());
        for lost in missing {
            self.clamp_to_now(&mut lost.since);
            let stands_in = |node: &&Node| self.stands_in(node, lost);
            let namesake = new.iter().position(|node| node.name() == lost.node && stands_in(node));
            if let Some(place) = namesake.or_else(|| new.iter().position(stands_in)) {
                lost.replaced_by = Some(new.remove(place).name().clone());
            }
            lost.owed = lost.replaced_by.is_none() && self.is_still_wanted(lost, plan);
            lost.halted &= lost.owed;
        }
        let earliest = all.iter().filter(|lost| lost.owed).map(|lost| whole_seconds(lost.since)).min();
        let unrecorded: BTreeSet<_> = view.vanished_nodes().map(|(node, _)| &node.meta.uid).collect();
        let lost_names: BTreeSet<_> =
            all.iter().filter(|lost| lost.owed).map(|lost| lost.node.clone()).collect();
        let first_fence =
            all.iter().filter(|lost| lost.gone_at.is_none()).map(|lost| whole_seconds(lost.since)).min();
        all.retain(|lost| {
            let may_count_later = lost
                .replaced_by
                .as_ref()
                .is_some_and(|name| self.may_stand_in_again(name, first_fence, &mut plan.timer));
            // Another leader may have seen a node that this one has yet to.
            let could_count_twice = lost.replaced_by.as_ref().zip(earliest).is_some_and(|(name, time)| {
                view.nodes().named(name).map_or(!lost_names.contains(name), |node| node.meta.created >= time)
            });
            lost.gone_at.is_none()
                || lost.owed
                || could_count_twice
                || may_count_later
                || unrecorded.contains(&lost.uid)
        });
    }

    /// Whether a node that has replaced one machine could be taken for the replacement of one that is still there.
    fn may_stand_in_again(&self, name: &NodeName, first_fence: Option<Timestamp>, timer: &mut Timer) -> bool {
        let Situation { view, now, .. } = self.situation;
        let Some(node) = view.nodes().named(name) else {
            // Another leader may have seen the node already, so the entry stays until this watch has caught up.
            let may_be_unseen = view.nodes().current_as_of()
                < view.ledger().and_then(|it| it.losses.reviewed_at).filter(|time| *time <= now);
            timer.awaits_view |= may_be_unseen;
            return may_be_unseen;
        };
        let created = node.meta.created;
        let span =
            if first_fence.is_some_and(|time| time <= created) { STAND_IN_MEMORY } else { JUST_JOINED };
        !(is_future(created, now) || timer.set(after(created, span)).is_due())
    }

    /// Whether the node can be the lost machine's replacement: it came later, and belongs to the same pools.
    fn stands_in(&self, node: &Node, lost: &LostMachine) -> bool {
        let policies = self.situation.view.policies().last_seen();
        let mut pools = lost.pools.iter().filter_map(|name| policies.named(name));
        // Creation times are rounded down, so one from the same second counts only if it was seen to come later.
        let came_later = node.meta.created == whole_seconds(lost.since)
            && self.situation.history.began <= lost.since
            && self.situation.view.heartbeats().listening_since(node) > lost.since;
        (node.meta.created >= lost.since || came_later)
            && node.is_control_plane() == lost.is_control_plane()
            && pools.all(|policy| policy.selector.matches(&node.labels))
    }

    /// Whether a missing machine is still wanted. It is, unless its owner is seen to have all the machines that it
    /// wants.
    fn is_still_wanted(&mut self, lost: &mut LostMachine, plan: &mut Plan) -> bool {
        let Situation { view, now, .. } = self.situation;
        let gone_at = lost.gone_at.get_or_insert(now);
        self.clamp_to_now(gone_at);
        let gone_at = *gone_at;
        if lost
            .deployment
            .as_deref()
            .is_some_and(|key| self.is_deployment_whole(&Key::parse(key), &mut plan.timer))
        {
            return false;
        }
        let answer = lost.instance.as_ref().and_then(|instance| view.described_pool(instance, now));
        let answer = answer.filter(|(_, asked_at)| *asked_at >= gone_at);
        match &answer {
            Some((PoolSnapshot::NoGroup, _)) if lost.deployment.is_none() => return false,
            Some((PoolSnapshot::Group { name, desired, in_service }, _)) => {
                let has_joined =
                    |instance: &&InstanceId| view.node_of(instance).is_some_and(|node| node.was_ever_ready);
                if in_service.iter().filter(has_joined).count() >= *desired as usize {
                    return false;
                }
                lost.group = Some(name.clone());
            }
            _ => {}
        }
        // With no instance there is nobody to ask, and so no answer to wait for.
        let answered_at =
            if lost.instance.is_some() { answer.map(|(_, asked_at)| asked_at) } else { Some(now) };
        // davit may have learned only much later that the Node has gone.
        let ended_at = |record: &Record| {
            let terminated_at = if record.is_terminal() { record.spec.deadline } else { None };
            record.status.replaced_at.or(terminated_at)
        };
        let since = self.records_of(lost).into_iter().filter_map(ended_at).fold(gone_at, Timestamp::min);
        let next = self.follow_up(&lost.pools, since, answered_at, &mut plan.timer);
        lost.halted |= next.halts;
        if next.asks
            && let Some(instance) = lost.instance.clone()
        {
            plan.actions.push(DisruptionAction::ReadPool {
                requester: lost.uid.clone().into(),
                instance,
                group: lost.group.clone(),
            });
        }
        true
    }

    fn is_deployment_whole(&self, key: &Key, timer: &mut Timer) -> bool {
        let situation = self.situation;
        let view = situation.view;
        // A change to a MachineDeployment outdates no plan of the queue.
        timer.awaits_view = true;
        let sizes = &view.inputs.pool_sizes;
        if sizes.availability.unknown.is_some() || view.machines().known().is_err() {
            return false;
        }
        let wanted = sizes.items.get(key).copied().unwrap_or(0);
        let joined =
            view.machines_of(key).filter(|it| !it.is_deleting).filter_map(|it| view.node_of_machine(it));
        joined.filter(|node| node.was_ever_ready).count() as u64 >= wanted
    }
}

/// Whether nobody will launch a machine for this one in particular. An autoscaler has scaled it down, or it is
/// Karpenter's, which launches machines for pods and keeps no count of them, or a rollout's, which keeps its own.
fn is_given_up(node: &Node, records: &[&Record]) -> bool {
    // A reclaimed machine stays owed though a rollout takes it too. Otherwise its replacement would stand in for
    // another lost machine.
    let is_reclaimed = records.iter().any(|record| record.spec.cause == Cause::SpotInterruption);
    let is_rolled = |record: &&Record| {
        let is_counted_there = record.spec.rollout.as_ref().is_some_and(|it| it.scale_down || !is_reclaimed);
        is_counted_there && record.status.fenced_at.is_some()
    };
    node.is_scaled_down()
        || node.labels.get("karpenter.sh/nodepool").is_some()
        || records.iter().any(is_rolled)
}

/// Whether another machine is expected if this one goes. It is not when its owner chose to do without it.
fn is_owed(node: &Node, records: &[&Record]) -> bool {
    let is_taken = |record: &&Record| match record.spec.cause {
        // A scale set launches nothing in place of a spot machine that Azure has evicted.
        Cause::SpotInterruption => !node.provider_id.as_deref().is_some_and(|id| id.starts_with("azure://")),
        Cause::InstanceStopped => {
            records.iter().all(|other| !matches!(other.spec.cause, Cause::ScaleIn | Cause::Manual))
        }
        Cause::ScheduledMaintenance | Cause::Unhealthy => record.status.fenced_at.is_some(),
        Cause::Manual | Cause::Rebalance | Cause::ScaleIn | Cause::Rollout | Cause::Eviction => false,
    };
    records.iter().copied().any(Record::is_replaced_by_davit)
        || (!is_given_up(node, records) && records.iter().any(is_taken))
}

//! The writes that put what a replica was asked into the node's record. Any replica makes them, so each is conditional.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};

use super::{
    index::{Asks, USERS_MAX},
    model::GuardSettings,
};
use crate::{
    cluster::Node,
    disruption::{
        DisruptionAction, DisruptionView, EvictionOrigin, HeldPod, LISTED_PODS_MAX, Patience, Record,
        RecordSpec, Revision, Rules,
    },
    jobs::{Action, situation::SituationOf},
    kernel::{
        Cause, Key, Name, NodeName, VIEW_AGE_MAX,
        time::{after, is_future, seconds},
    },
};

/// A caller that only asks again is stored this seldom.
const HEARTBEAT: SignedDuration = seconds(10);

/// The record that asks about the node go into. Two replicas may each have made one, and both then keep to the first.
pub(super) fn live_record<'a>(view: &'a DisruptionView, node: &Node) -> Option<&'a Record> {
    let is_live =
        |it: &&Record| !it.has_ended() && !it.spec.cancelled && it.node_uid() == Some(&node.meta.uid);
    view.evictions_on(&node.name()).filter(is_live).min_by_key(|record| record.meta.created)
}

/// The write for each node whose record lacks something that this replica remembers.
pub fn unstored(situation: SituationOf<'_, GuardSettings>) -> Vec<(NodeName, Action)> {
    let nodes = situation.view.guard.nodes.keys();
    nodes.filter_map(|name| Some((name.clone(), write(situation, name)?.into()))).collect()
}

/// Whether [`unstored`] has a write for this node.
pub fn has_unstored(situation: SituationOf<'_, GuardSettings>, name: &NodeName) -> bool {
    write(situation, name).is_some()
}

fn write(situation: SituationOf<'_, GuardSettings>, name: &NodeName) -> Option<DisruptionAction> {
    let view = situation.view;
    let asks = view.guard.nodes.get(name)?;
    let node = view.nodes().named(name).filter(|node| node.meta.uid == asks.node_uid)?;
    let requester = node.meta.uid.clone().into();
    if let Some(record) = live_record(view, node) {
        let stored = record.spec.eviction.as_deref()?;
        let origin = merged(situation, node, stored, asks);
        let is_admission = origin.admitted_at != stored.admitted_at && !record.has_started();
        return (is_admission || is_news(stored, &origin)).then(|| DisruptionAction::ReviseRecord {
            requester,
            record: record.meta.clone(),
            revision: Revision::Asked(origin.into()),
        });
    }
    let mut ends = view.evictions_on(name).filter_map(|record| record.status.ended_at);
    if ends.any(|time| time >= asks.asked_at && !is_future(time, situation.now)) {
        return None;
    }
    let spec = RecordSpec {
        node_name: Some(name.clone()),
        node_uid: Some(node.meta.uid.clone()),
        cause: Cause::Eviction,
        source: Some("davit guard".into()),
        eviction: Some(merged(situation, node, &EvictionOrigin::default(), asks).into()),
        ..RecordSpec::default()
    };
    Some(DisruptionAction::CreateRecord { requester, name: next_name(view, node)?, spec: spec.into() })
}

/// A name that follows from the record before, so that two replicas choose the same one.
fn next_name(view: &DisruptionView, node: &Node) -> Option<Name> {
    let mut earlier: Vec<_> = view.evictions_on(&node.name()).map(|record| &record.meta).collect();
    earlier.sort_by_key(|meta| Reverse(meta.created));
    let uids = earlier.into_iter().map(|meta| &meta.uid).chain([&node.meta.uid]);
    uids.map(|uid| node.record_name("eviction", uid)).find(|name| view.records().named(name).is_none())
}

/// What is stored, with what this replica remembers, less the pods that have gone or are no longer asked for.
fn merged(
    situation: SituationOf<'_, GuardSettings>,
    node: &Node,
    stored: &EvictionOrigin,
    asks: &Asks,
) -> EvictionOrigin {
    let (view, now) = (situation.view, situation.now);
    // A time from a backup or a wrong clock must not outrank every true one.
    let later =
        |stored: Timestamp, own: Timestamp| if is_future(stored, now) { own } else { stored.max(own) };
    let mut origin = EvictionOrigin { asked_at: later(stored.asked_at, asks.asked_at), ..stored.clone() };
    origin.admitted_at =
        asks.admitted_at.map(|own| later(stored.admitted_at.unwrap_or(own), own)).or(stored.admitted_at);
    origin.users.extend(asks.users.iter().filter(|user| !stored.users.contains(user)).cloned());
    origin.users.truncate(USERS_MAX);
    if origin.asked_at != stored.asked_at {
        (origin.tool, origin.reason) = (asks.tool, asks.reason);
    }
    for (uid, asked) in &asks.pods {
        match (origin.pods.iter_mut().find(|held| held.uid == *uid), asked.held_since) {
            (Some(held), _) => held.asked_at = later(held.asked_at, asked.asked_at),
            (None, Some(since)) => {
                let pod = asked.key.to_string();
                origin.pods.push(HeldPod { pod, uid: uid.clone(), since, asked_at: asked.asked_at });
            }
            (None, None) => {}
        }
    }
    let rules = Rules::of(situation.shared(), Some(node));
    let Patience { undo_after, .. } = Patience::of(&rules, node, origin.tool, origin.reason);
    origin.pods.retain(|held| {
        let pod = view.pods().last_seen().get(&Key::parse(&held.pod)).filter(|pod| pod.meta.uid == held.uid);
        // Another replica may have seen a pod that this one has yet to.
        let lifetime = if pod.is_some_and(|pod| pod.is_active()) { undo_after } else { VIEW_AGE_MAX };
        now < after(held.asked_at, lifetime)
    });
    origin.pods.truncate(LISTED_PODS_MAX);
    origin
}

/// Whether the difference is worth a write.
fn is_news(stored: &EvictionOrigin, new: &EvictionOrigin) -> bool {
    let has_moved = |old: Timestamp, new: Timestamp| old.duration_until(new).abs() >= HEARTBEAT;
    let is_pod_news = |held: &HeldPod| {
        stored
            .pods
            .iter()
            .find(|it| it.uid == held.uid)
            .is_none_or(|old| has_moved(old.asked_at, held.asked_at))
    };
    (&stored.users, stored.tool, stored.reason) != (&new.users, new.tool, new.reason)
        || has_moved(stored.asked_at, new.asked_at)
        || new.pods.iter().any(is_pod_news)
}

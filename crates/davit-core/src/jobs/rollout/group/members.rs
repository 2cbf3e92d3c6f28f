//! The instances of a group, each with its node and with whether it is available, outdated and free to go.

use super::{
    Roller,
    model::{Group, Instance, InstanceState},
};
use crate::{
    cluster::{Node, Readiness},
    disruption::Rules,
    jobs::rollout::{Situation, is_serving, model::GroupState, node_rollout::wants_group, planner::Set},
    kernel::{InstanceId, Name, Timer, time::after},
};

/// An instance that counts towards the group's size.
pub(super) struct Member<'a> {
    pub id: InstanceId,
    pub zone: Name,
    pub node: Option<&'a Node>,
    pub is_available: bool,
    pub is_outdated: bool,
    /// davit has chosen it to be drained and terminated.
    pub is_leaving: bool,
    /// Why davit may not take it away, in words that follow its id.
    pub obstacle: Option<String>,
}

impl Member<'_> {
    /// Whether it is in the planner's old set. An instance that davit must leave alone counts as a new one.
    pub fn is_old(&self) -> bool {
        self.is_outdated && self.obstacle.is_none()
    }

    pub fn is_ready(&self) -> bool {
        self.node.is_some_and(|node| node.readiness == Readiness::Ready)
    }
}

impl<'a> Roller<'a> {
    /// The group's instances that are not terminating.
    pub(super) fn members(&self, group: &Group, state: &GroupState, timer: &mut Timer) -> Vec<Member<'a>> {
        let (Situation { view, disruption, .. }, spec) = (self.situation, &self.rollout.spec);
        let cutoff = spec.after.filter(|time| timer.set(*time).is_due());
        let max_age = spec.max_age.as_ref().and_then(|age| age.get());
        let is_named = wants_group(self.rollout, &self.name);
        let member = |instance: &Instance| {
            let node = view.node_of(&instance.id);
            let is_aged = node.is_some_and(|node| {
                Some(node.meta.created) < cutoff
                    || max_age.is_some_and(|age| timer.set(after(node.meta.created, age)).is_due())
            });
            let is_leaving = state.leaving.iter().any(|leaver| leaver.instance == instance.id);
            let obstacle = match node {
                None => Some("has no Node in this cluster".into()),
                Some(node) if !disruption.selects(node) => Some("is outside --node-selector".into()),
                Some(_) if instance.is_protected => Some("is protected from scale-in".into()),
                Some(node) if node.note.is_some() && !is_leaving => {
                    Some("is fenced for another cause".into())
                }
                Some(node) => Rules::of(self.situation.shared(), Some(node))
                    .hold()
                    .map(|(_, what)| format!("waits for {what}")),
            };
            Member {
                id: instance.id.clone(),
                zone: instance.zone.clone(),
                node,
                is_available: instance.state == InstanceState::Serving && node.is_some_and(is_serving),
                is_outdated: is_named
                    && (instance.has_drifted || is_aged || state.unbalanced.contains(&instance.id)),
                is_leaving,
                obstacle,
            }
        };
        group
            .instances
            .iter()
            .filter(|instance| instance.state != InstanceState::Terminating)
            .map(member)
            .collect()
    }
}

/// How many instances the group is about to terminate by itself.
pub(super) fn excess(group: &Group, members: &[Member<'_>]) -> u32 {
    (members.len() as u32).saturating_sub(group.desired)
}

/// The old set and the new. davit picks the victims, so every unavailable one that it may take is as good as named.
pub(super) fn count(group: &Group, members: &[Member<'_>]) -> [Set; 2] {
    let mut sets = [Set::default(); 2];
    for member in members.iter().filter(|member| !member.is_leaving) {
        let set = &mut sets[usize::from(!member.is_old())];
        set.live += 1;
        set.available += u32::from(member.is_available);
        set.named += u32::from(!member.is_available && member.obstacle.is_none());
    }
    let leaving = members.iter().filter(|member| member.is_leaving).count() as u32;
    let [old, new] = sets;
    let size = group.desired.saturating_sub(old.live + leaving).max(new.live);
    [
        Set { size: old.live, most: group.instances.len() as u32 - new.live, ..old },
        Set { size, most: size, ..new },
    ]
}

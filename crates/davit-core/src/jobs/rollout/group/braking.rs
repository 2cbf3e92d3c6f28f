//! The brake on an Auto Scaling group. Each group has its own, as each has its own template.

use serde_json::json;

use super::{Member, Roller, model::Group};
use crate::{
    jobs::{
        Plan,
        rollout::{
            brake::{self, Pool, Signal},
            model::{GroupState, RolloutPhase},
            node_rollout::wants_group,
        },
    },
    kernel::{digest, time::whole_seconds},
};

impl<'a> Roller<'a> {
    /// Brings the group's brake up to date, and says what it allows. `others` are the rollout's other groups.
    pub(super) fn review_brake(
        &self,
        group: &Group,
        members: &[Member<'a>],
        state: &mut GroupState,
        others: [&[GroupState]; 2],
        plan: &mut Plan,
    ) -> Signal {
        if !wants_group(self.rollout, &self.name) {
            state.brake = None;
            return Signal::default();
        }
        let revision = digest(&json!([group.revision, self.rollout.spec.after]).to_string());
        // Where nodes are only too old, those that stay are no different, and only the new ones are on trial.
        let has_drift = group.instances.iter().any(|instance| instance.has_drifted);
        let since = state
            .brake
            .as_ref()
            .filter(|it| it.revision == revision)
            .map_or(self.situation.now, |it| it.since);
        let is_new = |it: &Member<'_>| {
            it.node.is_some_and(|node| has_drift || node.meta.created >= whole_seconds(since))
        };
        let nodes = |is_meant: &dyn Fn(&Member<'a>) -> bool| {
            members.iter().filter(|it| is_meant(it)).filter_map(|it| it.node).collect()
        };
        let is_undrained = |it: &Member<'_>| {
            let leaver = state.leaving.iter().find(|leaver| leaver.instance == it.id);
            leaver.is_some_and(|leaver| {
                self.record_of(leaver).is_none_or(|record| record.status.emptied_at.is_none())
            })
        };
        let pool = Pool {
            rollout: &self.rollout.meta.key,
            revision,
            updated: nodes(&|it| !it.is_outdated && !it.is_leaving && is_new(it)),
            outdated: nodes(&|it| it.is_outdated),
            leaving: nodes(&|it| it.is_outdated && is_undrained(it)),
            size: state.progress.replicas as usize,
            has_work: members.iter().any(|it| it.is_old() || (it.is_outdated && it.is_leaving)),
            failures: Vec::new(),
        };
        let signal = brake::review(self.situation, &pool, &self.rollout.spec.brake, &mut state.brake, plan);
        if signal.hold.is_some() || !pool.has_work {
            return signal;
        }
        let [earlier, later] = others;
        let is_halted = |other: &&GroupState| other.brake.as_ref().is_some_and(|it| it.halt.is_some());
        if let Some(other) = earlier.iter().chain(later).find(is_halted) {
            return Signal::held(RolloutPhase::Paused, format!("Group {} has halted.", other.name));
        }
        // Groups mostly share an image, so their canaries go in turn. A group that is stuck gives its turn up.
        let is_on_trial = |other: &&GroupState| {
            other.progress.phase == RolloutPhase::Rolling
                && other.brake.as_ref().is_some_and(|it| it.is_canary())
        };
        let ahead = earlier.iter().chain(later.iter().filter(|other| other.is_under_way())).find(is_on_trial);
        match ahead.filter(|_| signal.limit.is_some() && !state.is_under_way()) {
            Some(other) => Signal::held(
                RolloutPhase::Rolling,
                format!("Waiting for the canary of group {}.", other.name),
            ),
            None => signal,
        }
    }
}

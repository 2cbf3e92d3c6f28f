//! The plan for one VerticalPodAutoscaler: whether it can be used and, with `--recommend`, its checkpoints and its
//! status.
//!
//! Upstream:
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/recommender/routines/recommender.go>

mod lacking;
#[cfg(test)]
mod tests;

use jiff::SignedDuration;

use super::{
    Situation,
    action::ResizeAction,
    model::{UpdateMode, Vpa, VpaCondition},
    recommend::{RecommendSettings, recommend},
    resize::{TargetStanding, event, read_jobs, target_standing},
    usage::VpaUsage,
};
use crate::{
    cluster::Resource,
    jobs::Plan,
    kernel::{
        CallId, Key, Meta, ResizeReason, ResizeStep, Step, digest,
        time::{after, is_future, seconds, whole_seconds},
    },
};

/// A checkpoint whose memory has not changed is written after this many passes.
const PASSES_PER_SAVE: i32 = 10;
/// How long a checkpoint outlives its VPA. A VPA that is deleted and created again within this time keeps its
/// history.
const ORPHAN_TIME: SignedDuration = seconds(3600);
/// The longest name that an object can have.
const NAME_MAX: usize = 253;

/// What one VPA adds to the recommender's gauges.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RecommendationSummary {
    /// The VPA's `updateMode`.
    pub mode: UpdateMode,
    /// Whether any container has a recommendation.
    pub has_recommendation: bool,
    /// Whether any running pod matches its target's selector.
    pub matches_pods: bool,
    /// Whether its target cannot have pods.
    pub is_unsupported: bool,
    /// How many containers have a history.
    pub containers: usize,
    /// How many of its checkpoints davit cannot read.
    pub unreadable_checkpoints: usize,
    /// Whether a history has yet to come from Prometheus.
    pub awaits_history: bool,
}

/// The plan for the VPA with this key, which may have been deleted.
pub(crate) fn plan_vpa(situation: Situation<'_>, key: &Key, plan: &mut Plan) {
    let Situation { view, settings, .. } = situation;
    if !settings.scope.covers(&key.namespace) {
        return;
    }
    let Some(vpa) = view.vpas().last_seen().get(key) else {
        collect_orphans(situation, key, plan);
        return;
    };
    if let Some(error) = &vpa.error {
        emit(situation, vpa, ResizeReason::InvalidVPA, format!("is ignored. {error}."), plan);
        return;
    }
    if let Some(flaw) = &vpa.flaw {
        emit(situation, vpa, ResizeReason::InvalidVPA, format!("is used in part: {flaw}."), plan);
    }
    let recommender = settings.recommend.as_ref().filter(|it| it.serves(vpa));
    if recommender.is_none() && !vpa.sizes_pods() {
        return;
    }
    let standing = target_standing(situation, vpa, plan);
    if recommender.is_some() && &*vpa.target.kind == "CronJob" {
        read_jobs(situation, vpa, plan);
    }
    match &standing {
        Some(TargetStanding::Outranked(_)) if !vpa.sizes_pods() => {}
        Some(TargetStanding::Untargeted(why) | TargetStanding::Outranked(why)) => {
            emit(situation, vpa, ResizeReason::UnusableTarget, format!("sizes no pod. {why}"), plan)
        }
        _ => {}
    }
    if let (Some(settings), Some(usage), Some(standing)) = (recommender, view.usage().of(key), standing) {
        Recommender { situation, settings, vpa, usage }.plan(standing, plan);
    }
}

/// Emits an Event about the VPA. `what` follows the VPA's name in the message.
fn emit(situation: Situation<'_>, vpa: &Vpa, reason: ResizeReason, what: String, plan: &mut Plan) {
    let dedup_key = digest(&format!("{}{what}", vpa.spec_digest));
    let message = format!("VerticalPodAutoscaler {} {what}", vpa.meta.key);
    plan.events.push(event(situation, reason, &vpa.meta, dedup_key, message));
}

/// Deletes the checkpoints of a VPA that has gone. No history goes while VPAs are unknown, or while their CRD is
/// away.
fn collect_orphans(situation: Situation<'_>, key: &Key, plan: &mut Plan) {
    if situation.settings.recommend.is_none() {
        return;
    }
    let view = situation.view;
    for checkpoint in view.checkpoints_of(key) {
        let Ok(snapshot) = &checkpoint.state else { continue };
        let times = [snapshot.updated_at, checkpoint.meta.created, view.usage().deleted_at(key)];
        let past = times.into_iter().filter(|time| !is_future(*time, situation.now));
        let since = past.fold(situation.history.began, Ord::max);
        if plan.timer.set(after(since, ORPHAN_TIME)).is_due()
            && plan.timer.require_current(view.vpas()).is_ok_and(|vpas| vpas.has_seen(1))
        {
            plan.actions.push(ResizeAction::DeleteCheckpoint { checkpoint: checkpoint.meta.clone() }.into());
        }
    }
}

struct Recommender<'a> {
    situation: Situation<'a>,
    settings: &'a RecommendSettings,
    vpa: &'a Vpa,
    usage: &'a VpaUsage,
}

impl Recommender<'_> {
    fn plan(&self, standing: TargetStanding, plan: &mut Plan) {
        let Self { vpa, usage, .. } = *self;
        let (is_saved, unreadable_checkpoints) = self.save(plan);
        self.warn_of_autoscalers(plan);
        let mut containers = recommend(self.settings, vpa, &usage.aggregates);
        // What another recommender left is better than nothing.
        if usage.aggregates.values().all(|it| it.is_empty()) {
            containers.clone_from(&vpa.recommendations);
        }
        let (awaits_history, fetching_history) =
            (usage.needs_history(self.settings), self.fetching_history());
        if awaits_history {
            self.lower_nothing(&mut containers);
        }
        let low_confidence = self.low_confidence(&containers);
        if low_confidence.is_some() && vpa.is_own() && vpa.mode != UpdateMode::Off {
            self.keep_requests(&mut containers);
        }
        let unsupported =
            if let TargetStanding::Untargeted(why) = &standing { Some(why.as_str()) } else { None };
        let no_pods = "No running pod matches its target's selector.";
        let conditions = [
            unsupported.map(|why| self.condition("ConfigUnsupported", true, "UnusableTarget", why)),
            (!usage.has_pods).then(|| self.condition("NoPodsMatched", true, "NoPodsMatched", no_pods)),
            Some(self.condition("RecommendationProvided", !containers.is_empty(), "", "")),
            self.staleness(),
            low_confidence,
            fetching_history.clone(),
        ];
        let conditions: Vec<_> = conditions.into_iter().flatten().collect();
        plan.summary.recommendation = Some(RecommendationSummary {
            mode: vpa.mode,
            has_recommendation: !containers.is_empty(),
            matches_pods: usage.has_pods,
            is_unsupported: unsupported.is_some(),
            containers: usage.aggregates.len(),
            unreadable_checkpoints,
            awaits_history,
        });
        // Prometheus usually answers in seconds, and a status for that time would only mislead.
        if is_saved
            && (!awaits_history || fetching_history.is_some())
            && !(containers == vpa.recommendations && conditions == vpa.conditions && self.is_current())
        {
            let write = ResizeAction::SetRecommendation {
                vpa: vpa.meta.clone(),
                generation: vpa.generation,
                containers,
                conditions,
            };
            plan.actions.push(write.into());
        }
    }

    fn staleness(&self) -> Option<VpaCondition> {
        let usage = self.situation.view.usage();
        let (reason, cause) = match usage.lasting_unknown() {
            Some(unknown) => ("KindUnknown", format!("davit is waiting for {unknown}")),
            None if usage.is_stale() => ("MetricsUnavailable", "The metrics API does not answer".into()),
            None => return None,
        };
        let message = format!("{cause}, so this is the last recommendation that davit could make.");
        Some(self.condition("RecommendationStale", true, reason, &message))
    }

    /// Whether the status was made for this spec. Older CRDs have no field for the generation, which then reads as 0.
    fn is_current(&self) -> bool {
        [0, self.vpa.generation].contains(&self.vpa.observed_generation)
    }

    fn condition(&self, kind: &str, holds: bool, reason: &str, message: &str) -> VpaCondition {
        let status = if holds { "True" } else { "False" };
        let old = self.vpa.conditions.iter().find(|it| it.r#type == kind && it.status == status);
        let since = old.map_or(Some(whole_seconds(self.situation.now)), |old| old.last_transition_time);
        VpaCondition {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            last_transition_time: since,
        }
    }

    /// Stores the histories that have changed. Returns whether the status may be written, and how many checkpoints
    /// are unreadable.
    ///
    /// A memory target is shown only once it is stored, so that a successor would find it too.
    fn save(&self, plan: &mut Plan) -> (bool, usize) {
        let Self { situation, vpa, usage, .. } = *self;
        let (view, key) = (situation.view, &vpa.meta.key);
        let mut is_saved = true;
        let mut unreadable = 0;
        for checkpoint in view.checkpoints_of(key) {
            if let Err(why) = &checkpoint.state {
                let what = format!(
                    "does without its checkpoint {}, which davit will not overwrite: {why}.",
                    checkpoint.meta.key.name
                );
                emit(situation, vpa, ResizeReason::UnreadableCheckpoint, what, plan);
                unreadable += 1;
            } else if usage.expired.contains(&checkpoint.container) {
                plan.actions
                    .push(ResizeAction::DeleteCheckpoint { checkpoint: checkpoint.meta.clone() }.into());
            }
        }
        for (container, aggregate) in usage.aggregates.iter().filter(|(_, it)| !it.is_empty()) {
            if usage.awaits_history(self.settings, container) {
                continue;
            }
            let stored = view.checkpoints_of(key).find(|it| it.container == *container);
            let Ok(old) = stored.map(|it| it.state.as_ref()).transpose() else { continue };
            // A time that no change to this history could have given it would put off every write.
            let is_credible = |time: &_| *time <= aggregate.changed_at || !is_future(*time, situation.now);
            let saved_at = old.map(|old| old.updated_at).filter(is_credible);
            let is_urgent = saved_at < Some(aggregate.memory_changed_at);
            if !is_urgent
                && saved_at.is_some_and(|time| {
                    aggregate.changed_at < after(time, self.settings.interval.saturating_mul(PASSES_PER_SAVE))
                })
            {
                continue;
            }
            let requester: CallId = format!("{}/{container}", vpa.meta.uid).into();
            let attempt = situation.history.last(Step::Resize(ResizeStep::SaveCheckpoint), &requester);
            // Only a refusal that stands, such as that of a missing CRD, lets the status go first.
            is_saved &=
                !is_urgent || attempt.is_some_and(|it| it.outcome.refusal().is_some() && it.repeats >= 8);
            let save = ResizeAction::SaveCheckpoint {
                requester,
                checkpoint: stored.map_or_else(|| self.new_checkpoint(container), |it| it.meta.clone()),
                vpa: key.name.clone(),
                container: container.clone(),
                old: Box::new(old.cloned().unwrap_or_default()),
                new: Box::new(aggregate.save()),
            };
            plan.actions.push(save.into());
        }
        (is_saved, unreadable)
    }

    /// A new checkpoint gets upstream's name, unless that is too long or taken. The VPA `a-b` with the container `c`
    /// shares one with `a` and `b-c`.
    fn new_checkpoint(&self, container: &str) -> Meta {
        let Key { namespace, name } = &self.vpa.meta.key;
        let mut key = Key::new(namespace.clone(), format!("{name}-{container}"));
        if key.name.len() > NAME_MAX || self.situation.view.checkpoints().last_seen().get(&key).is_some() {
            key.name = format!("{container}-{}", digest(&format!("{name}/{container}"))).into();
        }
        Meta { key, ..Meta::default() }
    }

    fn warn_of_autoscalers(&self, plan: &mut Plan) {
        let Self { situation, vpa, usage, .. } = *self;
        if vpa.mode == UpdateMode::Off {
            return;
        }
        for autoscaler in situation.view.autoscalers_of(&vpa.target) {
            let is_shared = |it: &Resource| {
                autoscaler.measures[*it] && usage.aggregates.keys().any(|name| vpa.policy(name).controls[*it])
            };
            for resource in Resource::ALL.iter().filter(|it| is_shared(it)).map(|it| it.as_str()) {
                let other = &autoscaler.meta.key.name;
                let what = format!(
                    "and HorizontalPodAutoscaler {other} both act on {resource}, and will fight. Leave it out of controlledResources."
                );
                emit(situation, vpa, ResizeReason::ConflictingHPA, what, plan);
            }
        }
    }
}

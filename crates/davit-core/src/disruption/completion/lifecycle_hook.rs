//! Holds a machine at its terminate lifecycle hook while its node drains, and releases it after.

use jiff::SignedDuration;

use super::{machine_release, machine_release::Hold};
use crate::{
    disruption::{
        Plan, PodRules, Situation,
        action::{DisruptionAction, Revision},
        record::LifecycleHook,
    },
    kernel::{
        HookCall, Timer,
        time::{after, seconds},
    },
};

/// The time between heartbeats for a hook whose time-out cannot be looked up. It must stay below 30 s, the shortest
/// time-out that AWS allows, or such a hook could run out in mid-drain.
const BLIND_HEARTBEAT_INTERVAL: SignedDuration = seconds(20);
/// The longest pause before a call that AWS has rejected is tried again.
const REJECTED_PAUSE_MAX: SignedDuration = seconds(60);
/// However many heartbeats it gets, a hook ends after this many time-outs, or after [`HOLD_MAX`]. Both are AWS's:
/// <https://docs.aws.amazon.com/autoscaling/ec2/userguide/lifecycle-hooks.html>
const TIMEOUTS_MAX: i32 = 100;
const HOLD_MAX: SignedDuration = seconds(48 * 3600);

impl LifecycleHook<'_> {
    /// Completes the hook if the node is drained, and otherwise keeps it from running out.
    pub fn plan(&self, is_drained: bool, pod_rules: &PodRules, plan: &mut Plan) {
        if self.released_at().is_some() {
            return;
        }
        let is_ours = if is_drained && self.may_complete(pod_rules, &mut plan.timer) {
            self.is_ours(plan)
        } else {
            None
        };
        // Another tool's hook gets no more heartbeats, since that tool decides how much longer it holds the
        // machine.
        if is_ours == Some(false) {
            return;
        }
        if is_ours == Some(true) {
            plan.actions.push(self.call(HookCall::Complete));
            // A completion that keeps failing must not let the hook run out.
            if self.last(HookCall::Complete).is_none() {
                return;
            }
        }
        let timeout = self.timeout(plan);
        if self.record.spec.deadline.is_none()
            && let Some(timeout) = timeout
            && let Some(hold) = self.hold(timeout, &mut plan.timer)
        {
            let noticed_at = self.record.noticed_at();
            let revision = Revision::Move {
                deadline: Some(after(noticed_at, hold)),
                window_end: None,
                as_of: noticed_at,
            };
            plan.actions.push(DisruptionAction::ReviseRecord {
                requester: self.record.meta.uid.clone().into(),
                record: self.record.meta.clone(),
                revision,
            });
        }
        self.keep_alive(timeout, plan);
    }

    /// Completes the hook of a record whose Node has been deleted, if it may. Returns whether the record must stay
    /// live for that.
    pub(crate) fn plan_without_node(&self, plan: &mut Plan) -> bool {
        let release = if self.situation.settings.hooks.completes_without_node {
            Ok(())
        } else {
            machine_release::check_without_node(self.situation, self.record, &mut plan.timer)
        };
        let is_owed = matches!(release, Ok(()) | Err(Hold::Evidence(_)))
            && self.released_at().is_none()
            && !self
                .last(HookCall::Complete)
                .is_some_and(|attempt| attempt.was_rejected() && attempt.repeats >= 3);
        let is_ours = if is_owed && release.is_ok() { self.is_ours(plan) } else { None };
        if is_ours == Some(true) {
            plan.actions.push(self.call(HookCall::Complete));
        }
        is_owed && is_ours != Some(false)
    }

    /// Whether the machine may be released and the completion delay is over. The delay counts from the stored time,
    /// so that it survives a restart.
    fn may_complete(&self, pod_rules: &PodRules, timer: &mut Timer) -> bool {
        let Situation { view, settings, .. } = self.situation;
        let Some(drained_at) = self.record.status.drained_at else { return false };
        let node = self.record.node_name().and_then(|name| view.nodes().named(name));
        node.is_some_and(|node| {
            machine_release::check(self.situation, node, self.record, pod_rules, timer).is_ok()
        }) && timer.set(after(drained_at, settings.hooks.completion_delay)).is_due()
    }

    /// The hook's time-out. If that is needed and not known, it is looked up.
    fn timeout(&self, plan: &mut Plan) -> Option<SignedDuration> {
        let Situation { view, settings, now, .. } = self.situation;
        let hooks = &settings.hooks;
        let timeout = view.described_hook(self.hook, now).map(|described| described.timeout);
        let (is_needed, call) =
            (hooks.timeout_is_deadline || self.is_beating(), self.call(HookCall::Describe));
        if timeout.is_none()
            && is_needed
            && self.is_due(HookCall::Describe, REJECTED_PAUSE_MAX, &mut plan.timer)
            && !plan.actions.contains(&call)
        {
            plan.actions.push(call);
        }
        timeout
    }

    /// How long after the notice the machine goes, once that is to be the drain's deadline. Few drains last for half of
    /// the time that AWS allows, so the others need never have one.
    fn hold(&self, timeout: SignedDuration, timer: &mut Timer) -> Option<SignedDuration> {
        if self.situation.settings.hooks.timeout_is_deadline {
            return Some(timeout);
        }
        let longest = timeout.saturating_mul(TIMEOUTS_MAX).min(HOLD_MAX);
        timer.set(after(self.record.noticed_at(), longest / 2)).is_due().then_some(longest)
    }

    fn keep_alive(&self, timeout: Option<SignedDuration>, plan: &mut Plan) {
        if !self.is_beating() {
            return;
        }
        let Situation { settings, .. } = self.situation;
        let interval = settings
            .hooks
            .heartbeat_interval
            .or(timeout.map(|timeout| timeout / 2))
            .unwrap_or(BLIND_HEARTBEAT_INTERVAL);
        // A successor does not know when the last beat was, and counting from the notice makes its first one early.
        let is_due = match self.last(HookCall::Heartbeat) {
            Some(attempt) if attempt.was_applied() => plan.timer.set(after(attempt.at, interval)).is_due(),
            Some(_) => self.is_due(
                HookCall::Heartbeat,
                (interval / 3).clamp(seconds(5), REJECTED_PAUSE_MAX),
                &mut plan.timer,
            ),
            None => plan.timer.set(after(self.record.noticed_at(), interval)).is_due(),
        };
        if is_due {
            plan.actions.push(self.heartbeat());
        }
    }

    /// A call that AWS rejects is tried again after `pause`: the cause may be a credential that is being renewed.
    fn is_due(&self, call: HookCall, pause: SignedDuration, timer: &mut Timer) -> bool {
        let rejection = self.last(call).filter(|attempt| attempt.was_rejected());
        rejection.is_none_or(|attempt| timer.set(after(attempt.at, pause)).is_due())
    }
}

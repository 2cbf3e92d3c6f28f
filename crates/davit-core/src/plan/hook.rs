//! A terminate lifecycle hook: hold the machine while its node drains, and release it after.

use jiff::{SignedDuration, Timestamp};

use super::{
    Plan, Situation,
    machine_release::{self, Hold},
};
use crate::{
    action::{Action, HookCall, Revision, Step},
    history::{Attempt, Refusal},
    model::{Hook, Name, Record, RecordStatus},
    time::{after, seconds, whole_millis},
};

/// For a hook whose time-out cannot be looked up: the shortest that AWS allows is 30 s.
const BLIND_HEARTBEAT_INTERVAL: SignedDuration = seconds(20);

const REJECTED_PAUSE_MAX: SignedDuration = seconds(60);

#[derive(Clone, Debug)]
pub struct HookSettings {
    /// `None` beats at half of the hook's own time-out.
    pub heartbeat_interval: Option<SignedDuration>,
    /// From the notice. Zero sends no heartbeat.
    pub heartbeat_until: SignedDuration,
    pub completion_delay: SignedDuration,
    pub timeout_is_deadline: bool,
}

impl Default for HookSettings {
    fn default() -> Self {
        Self {
            heartbeat_interval: None,
            heartbeat_until: seconds(48 * 3600),
            completion_delay: SignedDuration::ZERO,
            timeout_is_deadline: false,
        }
    }
}

/// A record's hook that is not yet known to be over.
pub(super) struct Held<'a> {
    situation: Situation<'a>,
    record: &'a Record,
    hook: &'a Hook,
    instance: Name,
}

impl<'a> Held<'a> {
    pub fn by(situation: Situation<'a>, record: &'a Record) -> Option<Self> {
        // An agent has no way to Auto Scaling.
        if situation.view.is_partial() {
            return None;
        }
        let hook = record.spec.hook.as_ref().filter(|_| record.status.released_at.is_none())?;
        Some(Self { situation, record, hook, instance: record.instance()? })
    }

    fn last(&self, call: HookCall) -> Option<&'a Attempt> {
        self.situation.history.last(Step::Hook(call), &self.record.meta.uid)
    }

    fn call(&self, call: HookCall) -> Action {
        Action::Hook {
            requester: self.record.meta.uid.clone(),
            call,
            instance: self.instance.clone(),
            hook: self.hook.clone(),
        }
    }

    fn released_at(&self) -> Option<Timestamp> {
        let completion = self.last(HookCall::Complete).filter(|attempt| attempt.was_applied());
        let expiry = self.last(HookCall::Heartbeat).filter(|attempt| attempt.was_refused(Refusal::Outdated));
        completion.or(expiry).map(|attempt| whole_millis(attempt.at))
    }

    /// Whether the hook still holds the machine, once a heartbeat has shown that. If none may be sent, it counts as over.
    pub fn is_open(&self) -> Option<bool> {
        match self.last(HookCall::Heartbeat) {
            _ if !self.is_beating() => Some(false),
            Some(attempt) if attempt.was_applied() => Some(true),
            Some(attempt) if attempt.was_rejected() || attempt.was_refused(Refusal::Outdated) => Some(false),
            _ => None,
        }
    }

    pub fn heartbeat(&self) -> Action {
        self.call(HookCall::Heartbeat)
    }

    pub fn plan(&self, is_drained: bool, plan: &mut Plan) {
        if self.released_at().is_some() {
            return;
        }
        if is_drained && self.may_complete(plan) {
            plan.actions.push(self.call(HookCall::Complete));
            // A completion that keeps failing must not let the hook run out.
            if self.last(HookCall::Complete).is_none() {
                return;
            }
        }
        let timeout = self.timeout(plan);
        if let Some(timeout) = timeout.filter(|_| {
            self.situation.settings.hooks.timeout_is_deadline && self.record.spec.deadline.is_none()
        }) {
            let noticed_at = self.record.noticed_at();
            let revision = Revision::Move {
                deadline: Some(after(noticed_at, timeout)),
                window_end: None,
                as_of: noticed_at,
            };
            plan.actions.push(Action::ReviseRecord {
                requester: self.record.meta.uid.clone(),
                record: self.record.meta.clone(),
                revision,
            });
        }
        self.keep_alive(timeout, plan);
    }

    /// The delay counts from the stored time, so that it survives a restart.
    fn may_complete(&self, plan: &mut Plan) -> bool {
        let Situation { view, settings, now, .. } = self.situation;
        let Some(drained_at) = self.record.status.drained_at else { return false };
        let node = self.record.node_name().and_then(|name| view.nodes().named(name));
        node.is_some_and(|node| machine_release::check(self.situation, node, self.record, plan).is_ok())
            && plan.has_reached(after(drained_at, settings.hooks.completion_delay), now)
    }

    fn timeout(&self, plan: &mut Plan) -> Option<SignedDuration> {
        let Situation { view, settings, now, .. } = self.situation;
        let hooks = &settings.hooks;
        let timeout = view.facts().hook_timeout(self.hook, now);
        let is_needed =
            hooks.timeout_is_deadline || (hooks.heartbeat_interval.is_none() && self.is_beating());
        if timeout.is_none() && is_needed && self.is_due(HookCall::Describe, REJECTED_PAUSE_MAX, plan) {
            plan.actions.push(self.call(HookCall::Describe));
        }
        timeout
    }

    fn is_beating(&self) -> bool {
        let Situation { settings, now, .. } = self.situation;
        let until = settings.hooks.heartbeat_until;
        until.is_positive() && now < after(self.record.noticed_at(), until)
    }

    /// A call that AWS rejects is tried again after `pause`: the cause may be a credential that is being renewed.
    fn is_due(&self, call: HookCall, pause: SignedDuration, plan: &mut Plan) -> bool {
        let rejection = self.last(call).filter(|attempt| attempt.was_rejected());
        rejection.is_none_or(|attempt| plan.has_reached(after(attempt.at, pause), self.situation.now))
    }

    fn keep_alive(&self, timeout: Option<SignedDuration>, plan: &mut Plan) {
        if !self.is_beating() {
            return;
        }
        let Situation { settings, now, .. } = self.situation;
        let interval = settings
            .hooks
            .heartbeat_interval
            .or(timeout.map(|timeout| timeout / 2))
            .unwrap_or(BLIND_HEARTBEAT_INTERVAL);
        // A successor does not know when the last beat was, and counting from the notice makes its first one early.
        let is_due = match self.last(HookCall::Heartbeat) {
            Some(attempt) if attempt.was_applied() => plan.has_reached(after(attempt.at, interval), now),
            Some(_) => {
                self.is_due(HookCall::Heartbeat, (interval / 3).clamp(seconds(5), REJECTED_PAUSE_MAX), plan)
            }
            None => plan.has_reached(after(self.record.noticed_at(), interval), now),
        };
        if is_due {
            plan.actions.push(self.heartbeat());
        }
    }

    /// For a record whose Node has been deleted. Returns whether the record must stay live for it.
    pub(crate) fn plan_without_node(&self, plan: &mut Plan) -> bool {
        let release = match self.situation.settings.completes_hooks_without_node {
            true => Ok(()),
            false => machine_release::check_without_node(self.situation, self.record, plan),
        };
        let is_owed = matches!(release, Ok(()) | Err(Hold::Evidence(_)))
            && self.released_at().is_none()
            && !self
                .last(HookCall::Complete)
                .is_some_and(|attempt| attempt.was_rejected() && attempt.repeats >= 3);
        if is_owed && release.is_ok() {
            plan.actions.push(self.call(HookCall::Complete));
        }
        is_owed
    }

    pub fn report(&self, status: &mut RecordStatus) {
        status.released_at = self.released_at();
        if let (Some(error), Some(message)) =
            (self.last(HookCall::Complete).and_then(Attempt::lasting_error), &mut status.message)
        {
            message.push_str(&format!(" Could not complete the lifecycle hook: {error}"));
        }
    }
}

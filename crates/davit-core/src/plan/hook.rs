//! A terminate lifecycle hook: hold the machine while its node drains, and release it after.

use crate::timer::Timer;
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
/// However many heartbeats it gets, a hook ends after this many time-outs, or after this long.
const TIMEOUTS_MAX: i32 = 100;
const HOLD_MAX: SignedDuration = seconds(48 * 3600);
/// Words by which a hook's name says that it is there for a drain.
const DRAIN_WORDS: [&str; 4] = ["davit", "drain", "nodeterm", "terminationhandler"];

#[derive(Clone, Debug)]
pub struct HookSettings {
    /// `None` beats at half of the hook's own time-out.
    pub heartbeat_interval: Option<SignedDuration>,
    /// From the notice. Zero sends no heartbeat.
    pub heartbeat_until: SignedDuration,
    pub completion_delay: SignedDuration,
    pub timeout_is_deadline: bool,
    /// The hooks that are davit's to complete. With none it works that out, and `*` is any.
    pub names: Vec<String>,
}

impl Default for HookSettings {
    fn default() -> Self {
        Self {
            heartbeat_interval: None,
            heartbeat_until: seconds(48 * 3600),
            completion_delay: SignedDuration::ZERO,
            timeout_is_deadline: false,
            names: Vec::new(),
        }
    }
}

/// Whether the hook is davit's to complete. Every hook of a group sends its notice, and each is there for some tool to
/// finish its work. `None` while the group is being asked; `call` is that question.
pub(super) fn is_ours(situation: Situation<'_>, hook: &Hook, call: Action, plan: &mut Plan) -> Option<bool> {
    let Situation { view, history, settings, now } = situation;
    if !settings.hooks.names.is_empty() {
        return Some(settings.hooks.names.iter().any(|name| name == "*" || *name == hook.name));
    }
    let name = hook.name.to_ascii_lowercase();
    let words = || name.split(|letter: char| !letter.is_ascii_alphanumeric());
    let joined: String = words().collect();
    if DRAIN_WORDS.iter().any(|word| joined.contains(word)) || words().any(|word| word == "nth") {
        return Some(true);
    }
    if let Some(look) = view.facts().hook(hook, now) {
        return Some(!look.has_siblings);
    }
    let key = call.key();
    // Most groups have one hook, and not every role may ask.
    if history
        .last(key.step, &key.object)
        .is_some_and(|it| it.lasting_error().is_some() && !it.was_refused(Refusal::Throttled))
    {
        return Some(true);
    }
    plan.actions.extend((!plan.actions.contains(&call)).then_some(call));
    None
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
        let is_ours =
            if is_drained && self.may_complete(&mut plan.timer) { self.is_ours(plan) } else { None };
        // Its own tool decides how much longer it holds the machine.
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
        let hold = timeout
            .filter(|_| self.record.spec.deadline.is_none())
            .and_then(|timeout| self.hold(timeout, &mut plan.timer));
        if let Some(hold) = hold {
            let noticed_at = self.record.noticed_at();
            let revision = Revision::Move {
                deadline: Some(after(noticed_at, hold)),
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

    fn is_ours(&self, plan: &mut Plan) -> Option<bool> {
        is_ours(self.situation, self.hook, self.call(HookCall::Describe), plan)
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

    /// The delay counts from the stored time, so that it survives a restart.
    fn may_complete(&self, timer: &mut Timer) -> bool {
        let Situation { view, settings, .. } = self.situation;
        let Some(drained_at) = self.record.status.drained_at else { return false };
        let node = self.record.node_name().and_then(|name| view.nodes().named(name));
        node.is_some_and(|node| machine_release::check(self.situation, node, self.record, timer).is_ok())
            && timer.set(after(drained_at, settings.hooks.completion_delay)).is_due()
    }

    fn timeout(&self, plan: &mut Plan) -> Option<SignedDuration> {
        let Situation { view, settings, now, .. } = self.situation;
        let hooks = &settings.hooks;
        let timeout = view.facts().hook(self.hook, now).map(|look| look.timeout);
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

    fn is_beating(&self) -> bool {
        let Situation { settings, now, .. } = self.situation;
        let until = settings.hooks.heartbeat_until;
        until.is_positive() && now < after(self.record.noticed_at(), until)
    }

    /// A call that AWS rejects is tried again after `pause`: the cause may be a credential that is being renewed.
    fn is_due(&self, call: HookCall, pause: SignedDuration, timer: &mut Timer) -> bool {
        let rejection = self.last(call).filter(|attempt| attempt.was_rejected());
        rejection.is_none_or(|attempt| timer.set(after(attempt.at, pause)).is_due())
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

    /// For a record whose Node has been deleted. Returns whether the record must stay live for it.
    pub(crate) fn plan_without_node(&self, plan: &mut Plan) -> bool {
        let release = match self.situation.settings.completes_hooks_without_node {
            true => Ok(()),
            false => machine_release::check_without_node(self.situation, self.record, &mut plan.timer),
        };
        let is_owed = matches!(release, Ok(()) | Err(Hold::Evidence(_)))
            && self.released_at().is_none()
            && !self
                .last(HookCall::Complete)
                .is_some_and(|attempt| attempt.was_rejected() && attempt.repeats >= 3);
        let is_ours = if is_owed && release.is_ok() { self.is_ours(plan) } else { None };
        plan.actions.extend((is_ours == Some(true)).then(|| self.call(HookCall::Complete)));
        is_owed && is_ours != Some(false)
    }

    pub fn report(&self, status: &mut RecordStatus) {
        status.released_at = self.released_at();
        if let Some(message) = status
            .message
            .as_mut()
            .filter(|_| self.is_ours(&mut Plan::new(self.situation.now)) == Some(false))
        {
            let name = &self.hook.name;
            *message += &format!(
                " The hook {name} is left to its own tool. If it is davit's, name it in --lifecycle-hook-names."
            );
        }
        if let (Some(error), Some(message)) =
            (self.last(HookCall::Complete).and_then(Attempt::lasting_error), &mut status.message)
        {
            message.push_str(&format!(" Could not complete the lifecycle hook: {error}"));
        }
    }
}

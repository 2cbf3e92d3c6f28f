//! The lifecycle hook that a record names: whether it is davit's, and whether it still holds the machine.

use jiff::{SignedDuration, Timestamp};

use super::{model::Record, spec::Hook, status::RecordStatus};
use crate::{
    disruption::{Plan, Situation, action::DisruptionAction},
    kernel::{
        Attempt, CallId, HookCall, InstanceId, Refusal, Step,
        time::{after, seconds, whole_millis},
    },
};

/// Words by which a hook's name says that it is there for a drain.
const DRAIN_WORDS: [&str; 4] = ["davit", "drain", "nodeterm", "terminationhandler"];

/// A record's hook that is not yet known to be over.
pub(crate) struct LifecycleHook<'a> {
    pub situation: Situation<'a>,
    pub record: &'a Record,
    pub hook: &'a Hook,
    instance: InstanceId,
}

impl<'a> LifecycleHook<'a> {
    pub fn of(situation: Situation<'a>, record: &'a Record) -> Option<Self> {
        // An agent has no way to Auto Scaling.
        if situation.view.is_partial() {
            return None;
        }
        if record.status.released_at.is_some() {
            return None;
        }
        let hook = record.spec.hook.as_ref()?;
        Some(Self { situation, record, hook, instance: record.instance()? })
    }

    pub fn last(&self, call: HookCall) -> Option<&'a Attempt> {
        self.situation.history.last(Step::Hook(call), &self.record.meta.uid)
    }

    pub fn call(&self, call: HookCall) -> DisruptionAction {
        DisruptionAction::Hook {
            requester: self.record.meta.uid.clone().into(),
            call,
            instance: self.instance.clone(),
            hook: self.hook.clone(),
        }
    }

    /// When this leader completed the hook, or found it to be over.
    pub fn released_at(&self) -> Option<Timestamp> {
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

    pub fn heartbeat(&self) -> DisruptionAction {
        self.call(HookCall::Heartbeat)
    }

    /// Whether the hook is davit's to complete. If that cannot be told yet, it has the hook described.
    pub fn is_ours(&self, plan: &mut Plan) -> Option<bool> {
        let is_ours = is_ours(self.situation, self.hook, &self.record.meta.uid.clone().into());
        let describe = self.call(HookCall::Describe);
        if is_ours.is_none() && !plan.actions.contains(&describe) {
            plan.actions.push(describe);
        }
        is_ours
    }

    /// Whether the settings still allow heartbeats for this hook.
    pub fn is_beating(&self) -> bool {
        let Situation { settings, now, .. } = self.situation;
        let until = settings.hooks.heartbeat_until;
        until.is_positive() && now < after(self.record.noticed_at(), until)
    }

    /// Adds the hook's state to its record's status.
    pub fn report(&self, status: &mut RecordStatus) {
        status.released_at = self.released_at();
        let Some(message) = &mut status.message else { return };
        if is_ours(self.situation, self.hook, &self.record.meta.uid.clone().into()) == Some(false) {
            let name = &self.hook.name;
            *message += &format!(
                " The hook {name} is left to its own tool. If it is davit's, name it in --lifecycle-hook-names."
            );
        }
        if let Some(error) = self.last(HookCall::Complete).and_then(Attempt::lasting_error) {
            message.push_str(&format!(" Could not complete the lifecycle hook: {error}"));
        }
    }
}

/// Whether the hook is davit's to complete. Every hook of a group sends its notice, and each is there for some tool to
/// finish its work. `None` if `requester` must first have the hook described.
pub(crate) fn is_ours(situation: Situation<'_>, hook: &Hook, requester: &CallId) -> Option<bool> {
    let Situation { view, history, settings, now, .. } = situation;
    if !settings.hooks.names.is_empty() {
        return Some(settings.hooks.names.iter().any(|name| name == "*" || *name == hook.name));
    }
    let name = hook.name.to_ascii_lowercase();
    let words = || name.split(|letter: char| !letter.is_ascii_alphanumeric());
    let joined: String = words().collect();
    if DRAIN_WORDS.iter().any(|word| joined.contains(word)) || words().any(|word| word == "nth") {
        return Some(true);
    }
    if let Some(described) = view.described_hook(hook, now) {
        return Some(!described.has_siblings);
    }

    // A hook that cannot be described is taken for davit's, since most groups have one hook and not every role may
    // ask.
    if history
        .last(Step::Hook(HookCall::Describe), requester)
        .is_some_and(|it| it.lasting_error().is_some() && !it.was_refused(Refusal::Throttled))
    {
        return Some(true);
    }

    None
}

/// How lifecycle hooks are held and completed.
#[derive(Clone, Debug)]
pub struct HookSettings {
    /// The time between heartbeats. With `None`, it is half of the hook's own time-out.
    pub heartbeat_interval: Option<SignedDuration>,
    /// For how long after the notice heartbeats are sent. Zero sends none.
    pub heartbeat_until: SignedDuration,
    /// How long after the node is Drained its hook is completed.
    pub completion_delay: SignedDuration,
    /// Take the end of the hook's first time-out for the drain's deadline.
    pub timeout_is_deadline: bool,
    /// The hooks that are davit's to complete. With none davit works that out, and `*` is any.
    pub names: Vec<String>,
    /// Complete the hook of a machine that has no Node. It is only ever done for one that is known to be this cluster's.
    pub completes_without_node: bool,
}

impl Default for HookSettings {
    fn default() -> Self {
        Self {
            heartbeat_interval: None,
            heartbeat_until: seconds(48 * 3600),
            completion_delay: SignedDuration::ZERO,
            timeout_is_deadline: false,
            names: Vec::new(),
            completes_without_node: false,
        }
    }
}

/// A lifecycle hook, as its group describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HookDescription {
    /// How long it holds a machine after each heartbeat.
    pub timeout: SignedDuration,
    /// The group has other hooks for the same transition.
    pub has_siblings: bool,
}

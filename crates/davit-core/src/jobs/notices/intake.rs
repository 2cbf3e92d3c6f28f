//! The plan for one message. Its records are stored first and it is deleted after, so that no notice is lost.

use jiff::{SignedDuration, Timestamp};

use super::{
    Situation,
    action::NoticeAction,
    message::{Intent, Message, Notice},
};
use crate::{
    cluster::{Node, Readiness},
    disruption::{DisruptionAction, Hook, Phase, Record, RecordSpec, Response, Revision, Rules, hook},
    jobs::{Action, Plan},
    kernel::{
        CallId, Cause, HookCall, MessageId, Name, Step, Subject,
        time::{after, seconds},
    },
};

/// How long a notice that matches no node stays on the queue, in case its node is still joining. It is below the
/// usual 300 s of retention. With a lower value, a node that joins slowly would miss its notice.
pub const JOIN_WAIT: SignedDuration = seconds(180);
/// How long a terminating machine is given to turn out to have a Node, before its hook may be completed without one.
const HOOK_JOIN_WAIT: SignedDuration = seconds(30);
/// How long a launch hook is followed, which is the longest time-out that a hook can have.
const LAUNCH_WAIT: SignedDuration = seconds(7200);
/// A message that has not come round again for this long has expired, or someone else has deleted it.
const REDELIVERY_WAIT: SignedDuration = seconds(120);
/// A record that claims to know of a notice from further in the future than this is wrong about that.
const REVISION_SKEW_MAX: SignedDuration = seconds(300);
/// After this many failures to read an instance's tags, a notice that cannot wait is acted on without them. Each
/// further try would come out of its deadline.
const TAG_FAILURES_MAX: u32 = 2;

/// Where one of a message's notices stands. The greatest of them decides for the message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Handling {
    /// The notice's record is stored, or it needs none.
    Done,
    /// The notice is about no machine that davit may act for.
    Unmatched,
    /// The notice's node may still be joining.
    Waiting,
    /// A call is needed first. The queue may drop the message at any time, so davit keeps its copy until then.
    UnderWay,
}

/// Handles each of the message's notices, and deletes the message once all are done.
pub(crate) fn plan_message(situation: Situation<'_>, id: &MessageId, plan: &mut Plan) {
    let Some(message) = situation.view.message(id) else { return };
    if situation.history.was_applied(Step::DeleteMessage, id) {
        plan.forgets_subject = true;
        return;
    }
    let handle = |notice: &Notice| {
        let requester = format!("{id}/{}", notice.instance).into();
        Intake { situation, message, notice, requester }.handle(plan)
    };
    let handling = message.notices().iter().map(handle).max().unwrap_or(Handling::Done);
    if handling == Handling::UnderWay {
        return;
    }
    let is_lost = plan.timer.set(after(message.received_at, REDELIVERY_WAIT)).is_due();
    match &message.receipt {
        None => plan.forgets_subject = true,
        // A redrive policy may have moved a lost message away, and davit's copy is then the only one.
        Some(_) if handling == Handling::Waiting => plan.timer.awaits_view |= is_lost,
        Some(_) if is_lost => plan.forgets_subject = true,
        Some(receipt) => {
            let is_unmatched = handling == Handling::Unmatched;
            let delete =
                NoticeAction::DeleteMessage { message: id.clone(), receipt: receipt.clone(), is_unmatched };
            plan.actions.push(delete.into());
        }
    }
}

/// The write, if any, for a notice that a poll has just shown, and that is therefore the cloud's latest word.
pub(crate) fn store_notice(
    requester: &CallId,
    notice: &Notice,
    node: &Node,
    stored: Option<&Record>,
) -> Option<Action> {
    write_for(requester, notice, node, stored, notice.record_name(), notice.origin.time).map(Action::from)
}

/// Whether the notice is later than all that the record knows of. A stored time that has yet to come outranks nothing.
fn is_newer(notice: &Notice, record: &Record, now: Timestamp) -> bool {
    let horizon = after(now.max(notice.origin.time), REVISION_SKEW_MAX);
    let mut stored = record.spec.revised_at.into_iter().chain([record.noticed_at()]);
    Some(notice.origin.time) > stored.find(|time| *time <= horizon)
}

/// The write, if any, that makes the notice's record say what the notice does. `requester` keys its attempts, and
/// `name` is for a new record.
fn write_for(
    requester: &CallId,
    notice: &Notice,
    node: &Node,
    stored: Option<&Record>,
    name: Name,
    now: Timestamp,
) -> Option<DisruptionAction> {
    let is_withdrawn = notice.intent == Intent::Withdraw;
    let Some(record) = stored else {
        // A withdrawal can overtake its notice, which must then find the record cancelled already.
        let spec = RecordSpec {
            node_name: Some(node.name()),
            node_uid: Some(node.meta.uid.clone()),
            provider_id: node.provider_id.clone(),
            cause: notice.cause,
            deadline: notice.deadline,
            window_end: notice.window_end,
            hook: notice.hook.clone(),
            cancelled: is_withdrawn,
            notice: Some(notice.origin.clone()),
            ..RecordSpec::default()
        };
        return Some(DisruptionAction::CreateRecord {
            requester: requester.clone(),
            name,
            spec: Box::new(spec),
        });
    };
    let spec = &record.spec;
    let has_moved = (notice.deadline, notice.window_end) != (spec.deadline, spec.window_end);
    // A poll repeats itself in order. A queue keeps no order, so even a notice that moves nothing must outdate older
    // ones.
    let is_revision =
        is_newer(notice, record, now) && (has_moved || notice.origin.channel.as_deref() == Some("queue"));
    // Each copy of a misdated notice counts from its own sending, and must not put the deadline off.
    let is_misdated_copy =
        notice.stated_time.is_some() && notice.identity.is_none() && spec.deadline <= notice.deadline;
    let revision = if spec.cancelled || record.has_ended() || notice.hook.is_some() || is_misdated_copy {
        return None;
    } else if is_withdrawn {
        Revision::Cancel
    } else if is_revision {
        Revision::Move { deadline: notice.deadline, window_end: notice.window_end, as_of: notice.origin.time }
    } else {
        return None;
    };
    Some(DisruptionAction::ReviseRecord {
        requester: requester.clone(),
        record: record.meta.clone(),
        revision,
    })
}

/// Whether maintenance whose record has finished is still to come, because it was postponed or its machine has a new
/// Node.
fn is_superseded(record: &Record, notice: &Notice, node: &Node, now: Timestamp) -> bool {
    let is_postponed = notice.deadline > record.spec.deadline && is_newer(notice, record, now);
    record.status.phase == Some(Phase::Finished)
        && notice.cause == Cause::ScheduledMaintenance
        && notice.deadline > Some(notice.origin.time)
        && (is_postponed || record.node_uid() != Some(&node.meta.uid))
}

/// The handling of one notice of one message.
struct Intake<'a> {
    situation: Situation<'a>,
    message: &'a Message,
    notice: &'a Notice,
    requester: CallId,
}

impl Intake<'_> {
    fn handle(&self, plan: &mut Plan) -> Handling {
        let Situation { view, disruption, settings, now, .. } = self.situation;
        let notice = self.notice;
        let mut names = notice.record_names();
        let newest = names.iter().rposition(|name| view.records().named(name).is_some());
        let stored = newest.and_then(|newest| view.records().named(&names[newest]));
        let node = match view.node_of(&notice.instance) {
            Some(node) if disruption.selects(node) => node,
            _ if stored.is_some() => return Handling::Done,
            Some(_) => return self.wait_for_node(),
            None => return self.without_node(plan),
        };
        let next = newest.map_or(0, |newest| newest + 1);
        let stored = match stored.filter(|record| is_superseded(record, notice, node, now)) {
            Some(_) if next < names.len() => None,
            Some(record) => {
                plan.actions.push(DisruptionAction::DeleteRecord { record: record.meta.clone() }.into());
                return Handling::UnderWay;
            }
            None => stored,
        };
        // A poll shows events that ended long ago, and no notice is on its way behind it.
        if stored.is_none() && notice.intent == Intent::Withdraw && self.message.receipt.is_none() {
            return Handling::Done;
        }
        if stored.is_none() && settings.checks_tag {
            // Without EC2, the cluster's word that the machine is its own has to do for whatever cannot wait.
            let can_wait = matches!(notice.cause, Cause::Rebalance | Cause::ScheduledMaintenance);
            match self.is_tagged(!can_wait, plan) {
                None => return Handling::UnderWay,
                Some(false) => return Handling::Unmatched,
                Some(true) => {}
            }
        }
        if matches!(notice.intent, Intent::Launch | Intent::LaunchToWarmPool) {
            return self.launch(node, plan);
        }
        let response =
            Rules::of(self.situation.shared(), Some(node)).for_cause(notice.cause, |rule| rule.action);
        if stored.is_none() && response == Some(Response::Ignore) {
            return Handling::Done;
        }
        let name = names.swap_remove(next.min(names.len() - 1));
        let action = write_for(&self.requester, notice, node, stored, name, now);
        let handling = if action.is_some() { Handling::UnderWay } else { Handling::Done };
        plan.actions.extend(action.map(Action::from));
        handling
    }

    /// Whether the message was sent this long ago. That is judged by the watch's time and not the clock's, so that a
    /// stalled watch loses no notice.
    fn has_waited(&self, wait: SignedDuration) -> bool {
        self.situation.view.nodes().current_as_of() >= Some(after(self.message.sent_at, wait))
    }

    fn wait_for_node(&self) -> Handling {
        let (wait, until_then) = match self.notice.intent {
            Intent::Launch => (LAUNCH_WAIT, Handling::UnderWay),
            _ => (JOIN_WAIT, Handling::Waiting),
        };
        if self.has_waited(wait) { Handling::Unmatched } else { until_then }
    }

    /// Handles a notice whose machine has no Node. Its hook may be completed, if the machine has the managed tag.
    fn without_node(&self, plan: &mut Plan) -> Handling {
        let may_complete = self.situation.disruption.hooks.completes_without_node
            && match self.notice.intent {
                Intent::LaunchToWarmPool => true,
                Intent::Disrupt => self.has_waited(HOOK_JOIN_WAIT),
                Intent::Launch | Intent::Withdraw => false,
            };
        // A launch may outlast its message, and then no redelivery brings this round again.
        plan.timer.awaits_view |= self.notice.hook.is_some();
        let hook = match &self.notice.hook {
            Some(hook) if may_complete => hook,
            _ => return self.wait_for_node(),
        };
        match self.is_tagged(false, plan) {
            Some(true) => self.complete(hook, plan),
            Some(false) => self.wait_for_node(),
            None if self.has_waited(LAUNCH_WAIT) => Handling::Unmatched,
            None => Handling::UnderWay,
        }
    }

    /// Whether the instance has the managed tag, or `None` while EC2 is being asked. With `presumes`, an EC2 that
    /// fails to answer counts as a yes.
    fn is_tagged(&self, presumes: bool, plan: &mut Plan) -> Option<bool> {
        let Situation { view, history, settings, now, .. } = self.situation;
        let instance = &self.notice.instance;
        let has_failed = history
            .last(Step::ReadTags, &self.requester)
            .is_some_and(|attempt| attempt.failures >= TAG_FAILURES_MAX);
        let answer = view.notices.tags.get(instance, now).or((presumes && has_failed).then_some(true));
        if answer.is_none() {
            let read = NoticeAction::ReadTags {
                requester: self.requester.clone(),
                instance: instance.clone(),
                tag: settings.managed_tag.clone(),
            };
            plan.actions.push(read.into());
        }
        answer
    }

    /// Completes a launch hook once its Node is Ready, or at once for a launch into a warm pool.
    fn launch(&self, node: &Node, plan: &mut Plan) -> Handling {
        let Some(hook) = &self.notice.hook else { return Handling::Done };
        if self.notice.intent == Intent::LaunchToWarmPool {
            return self.complete(hook, plan);
        }
        // A machine that was kept running in a warm pool never rebooted, so this is the only sign of its return.
        let is_outlived = |record: &&Record| {
            let is_live = !record.spec.cancelled && !record.has_ended();
            is_live
                && record.spec.cause == Cause::ScaleIn
                && !record.is_terminal()
                && record.noticed_at() < self.notice.origin.time
        };
        if let Some(record) = self.situation.view.records_of(&Subject::Node(node.name())).find(is_outlived) {
            let cancel = DisruptionAction::ReviseRecord {
                requester: self.requester.clone(),
                record: record.meta.clone(),
                revision: Revision::Cancel,
            };
            plan.actions.push(cancel.into());
            return Handling::UnderWay;
        }
        if node.readiness == Readiness::Ready {
            return self.complete(hook, plan);
        }
        plan.timer.awaits_view = true;
        self.wait_for_node()
    }

    fn complete(&self, hook: &Hook, plan: &mut Plan) -> Handling {
        if self.situation.history.was_applied(Step::Hook(HookCall::Complete), &self.requester) {
            return Handling::Done;
        }
        if self.has_waited(LAUNCH_WAIT) {
            return Handling::Unmatched;
        }
        let (requester, instance) = (&self.requester, &self.notice.instance);
        let call = |call| {
            Action::from(DisruptionAction::Hook {
                requester: requester.clone(),
                call,
                instance: instance.clone(),
                hook: hook.clone(),
            })
        };
        match hook::is_ours(self.situation.shared(), hook, requester) {
            Some(false) => return Handling::Done,
            Some(true) => plan.actions.push(call(HookCall::Complete)),
            None if plan.actions.contains(&call(HookCall::Describe)) => {}
            None => plan.actions.push(call(HookCall::Describe)),
        }
        Handling::UnderWay
    }
}

//! The answer to one eviction, from the view alone.

use jiff::{SignedDuration, Timestamp};

use super::{
    caller,
    doubt::Doubt,
    exempt,
    index::Asked,
    model::{Answer, Ask, GuardSettings, HoldReason, PassReason, Trace, Verdict},
    store::live_record,
    waits::Case,
};
use crate::{
    cluster::{Node, Pod, UNGUARDED_ANNOTATION},
    disruption::{
        ANNOTATION_PAUSE, EvictionReason, Patience, QueueReason, Record, Rules, Standing, Surge, Tool,
        disruption_of, gate, outside,
    },
    jobs::situation::SituationOf,
    kernel::{
        Timer,
        time::{after, is_future, seconds, whole_seconds},
    },
};

/// A hold that no leader has taken up in this time fails open. It outlasts a change of leader.
const NEGLECT_MAX: SignedDuration = seconds(20);
/// How long a pod waits for its annotation, which is only a courtesy.
const TELLING_MAX: SignedDuration = seconds(15);
/// An open node's turn is trusted while its record shows an ask this recent. The leader takes the turn away after a
/// longer silence, and this view may not show that yet.
const TURN_TRUSTED: SignedDuration = seconds(20);
/// A wait for lost pods that is younger than this may end with one read of their owner.
const SETTLING_DOUBT: SignedDuration = seconds(1);

/// Decides one eviction. Whatever davit cannot soon tell passes, since the guard must never be the outage.
pub fn review(situation: SituationOf<'_, GuardSettings>, ask: &Ask) -> Answer {
    let (shared, view) = (situation.shared(), situation.view);
    let timer = &mut Timer::new(situation.now);
    if ask.is_own {
        return Verdict::pass(PassReason::Own).into();
    }
    if !situation.settings.is_on {
        return Verdict::pass(PassReason::Exempt).into();
    }
    let pod = view.pods().last_seen().get(&ask.pod);
    let pod = pod.filter(|pod| ask.uid.as_ref().is_none_or(|uid| *uid == pod.meta.uid));
    let Some((pod, node)) = pod.and_then(|pod| Some((pod, view.nodes().named(pod.node.as_ref()?)?))) else {
        return Doubt::of_view(shared, timer)
            .map_or(Verdict::pass(PassReason::Exempt), |it| blind(&it))
            .into();
    };
    let (tool, reason) = match caller::by_marks(view, node) {
        _ if ask.is_deschedulers => (Tool::Descheduler, EvictionReason::Unknown),
        marked => marked,
    };
    if let Some(reason) = exempt::unrecorded(shared, node, pod) {
        return Answer { tool, ..Verdict::pass(reason).into() };
    }
    let (verdict, admits) = match exempt::recorded(shared, node) {
        Some(reason) => (Verdict::pass(reason), true),
        None => {
            let rules = &Rules::of(shared, Some(node));
            let asked = view.guard.asked(node, pod);
            let stored =
                view.hold_of(pod).map(|(_, held)| held.since).filter(|it| !is_future(*it, shared.now));
            let since = stored.into_iter().chain(asked.and_then(|it| it.held_since)).min();
            let patience = Patience::of(rules, node, tool, reason);
            let case = Case { rules, node, pod, patience, since: since.unwrap_or(shared.now) };
            Review { situation, case, asked, record: live_record(view, node) }.decide(timer)
        }
    };
    if !ask.is_dry_run {
        return Answer { verdict, tool, trace: Some(Trace { node: node.meta.clone(), reason, admits }) };
    }
    // Nothing would ever be done for a dry run, so a hold would keep its caller trying for ever.
    let warning = match verdict {
        Verdict::Hold { is_undecided: true, .. } => {
            Some(format!("node {} would need a slot from davit", node.name()))
        }
        Verdict::Hold { message, .. } => Some(format!("without the dry run: {message}")),
        Verdict::Pass { warning, .. } => warning,
    };
    Answer { tool, ..Verdict::Pass { reason: PassReason::DryRun, warning }.into() }
}

fn blind(doubt: &Doubt) -> Verdict {
    Verdict::failed_open(&format!("it cannot tell what to do. {}", doubt.message))
}

/// The review of a pod that nothing exempts.
struct Review<'a> {
    situation: SituationOf<'a, GuardSettings>,
    case: Case<'a>,
    /// What this replica remembers of the pod.
    asked: Option<&'a Asked>,
    record: Option<&'a Record>,
}

impl Review<'_> {
    /// The verdict, and whether it lets the node go ahead with no slot.
    fn decide(&self, timer: &mut Timer) -> (Verdict, bool) {
        let Case { rules, node, pod, patience, since } = self.case;
        if timer.set(patience.hold_ends(since)).is_due() {
            let warning = Some(format!("davit has held pod {} for as long as it may", pod.meta.key));
            return (Verdict::Pass { reason: PassReason::HoldRanOut, warning }, true);
        }
        let held_since = self.asked.and_then(|it| it.held_since);
        let is_taken_up = self.situation.view.evictions_on(&node.name()).any(|record| {
            record.status.phase.is_some() && record.status.ended_at.is_none_or(|time| Some(time) > held_since)
        });
        if !is_taken_up && held_since.is_some_and(|time| timer.set(after(time, NEGLECT_MAX)).is_due()) {
            return (Verdict::failed_open("no leader has taken it up"), true);
        }
        if let Some(doubt) = Doubt::of_view(rules.situation, timer) {
            let verdict = self.wait_for_view(&doubt);
            let admits = matches!(verdict, Verdict::Pass { .. });
            return (verdict, admits);
        }
        let has_turn = self.has_turn(timer);
        if self.case.has_time(timer) {
            let stop = rules.hold_for_others().map(|(_, what)| what);
            if let Some(what) = stop.or_else(|| if has_turn { None } else { rules.closed_window(timer) }) {
                return (self.hold(HoldReason::Turn, &format!("Waiting for {what}."), false), false);
            }
            if !has_turn && outside::needs_slot(rules, node, timer) {
                let verdict = self.wait_for_slot(timer);
                let admits = matches!(verdict, Verdict::Pass { .. });
                return (verdict, admits);
            }
        }
        (self.decide_pod(timer), !has_turn)
    }

    /// Whether the node's evictions are under way, so that it counts against its budgets already.
    fn has_turn(&self, timer: &mut Timer) -> bool {
        let (shared, node) = (self.situation.shared(), self.case.node);
        let is_admitted = |record: &Record| {
            let asked_at = record.spec.eviction.as_ref().map(|origin| origin.asked_at).unwrap_or_default();
            gate::standing(shared, record, Some(node), timer) == Standing::Draining
                && (node.is_closed_by_others() || timer.set(after(asked_at, TURN_TRUSTED)).is_pending())
        };
        let admitted_at = self.situation.view.guard.admitted_at(node);
        admitted_at.is_some_and(|time| shared.now < after(time, outside::ADMISSION_LIFETIME))
            || self.record.is_some_and(is_admitted)
            || (node.fence().is_some() && disruption_of(shared, &node.name()).is_some())
    }

    fn wait_for_view(&self, doubt: &Doubt) -> Verdict {
        let now = self.situation.now;
        match doubt.may_clear(self.asked.and_then(|it| it.doubted_since).unwrap_or(now), now) {
            true => self.hold(HoldReason::View, &doubt.message, false),
            false => blind(doubt),
        }
    }

    /// Passes on what the queue has said.
    fn wait_for_slot(&self, timer: &mut Timer) -> Verdict {
        let status = self.record.map(|record| &record.status);
        match status.and_then(|status| status.queue.as_deref().zip(status.message.as_deref())) {
            None => self.hold(HoldReason::Turn, "Waiting for its node's turn.", true),
            Some((queue, message)) if queue.reason == QueueReason::Ledger => {
                self.wait_for_view(&Doubt::of_leader(message))
            }
            Some((queue, message)) => {
                let is_undecided = match queue.reason {
                    QueueReason::Settling => timer.set(after(queue.since, SETTLING_DOUBT)).is_pending(),
                    QueueReason::Budget | QueueReason::Halted => false,
                    // This view shows that the pause is over, or the window open.
                    _ => true,
                };
                self.hold(HoldReason::Turn, message, is_undecided)
            }
        }
    }

    fn decide_pod(&self, timer: &mut Timer) -> Verdict {
        let hold = |reason, why: &str| self.hold(reason, why, false);
        if let Some((reason, why)) = self.case.hold(timer) {
            return hold(reason, &why);
        }
        if let Some(doubt) = Doubt::of_surge(&self.case, timer) {
            return self.wait_for_view(&doubt);
        }
        let unfit = match self.case.surge(timer) {
            Surge::Wanted | Surge::Starting => {
                return hold(HoldReason::Replacement, "Waiting for its replacement to be Ready.");
            }
            Surge::Stalled(why) => return hold(HoldReason::Replacement, &why),
            Surge::Unfit(why) => Some(format!("davit starts no replacement first, because {why}")),
            Surge::Clear => None,
        };
        if self.case.has_time(timer)
            && let Some(why) = self.sibling_just_passed()
        {
            return hold(HoldReason::WorkloadShort, &why);
        }
        if self.awaits_annotation(timer) {
            return hold(HoldReason::Annotation, "Waiting for it to be told why it goes.");
        }
        let has_run_out = self.asked.is_some_and(|it| it.is_out_of_time(&self.case, timer));
        Verdict::Pass {
            reason: if has_run_out { PassReason::HoldRanOut } else { PassReason::Clear },
            warning: unfit,
        }
    }

    /// Two drains that begin together would each take a pod of one app, before the view shows either loss.
    fn sibling_just_passed(&self) -> Option<String> {
        let (view, Case { node, pod, .. }) = (self.situation.view, &self.case);
        let other: &Pod = view.guard.last_passed(view, pod, self.situation.now)?;
        let other: &Node = view.nodes().named(other.node.as_ref()?)?;
        let is_apart =
            other.name() != node.name() && view.slots().iter().all(|slot| slot.node != other.name());
        (is_apart && other.is_closed_by_others() && view.pdbs_covering(pod).is_empty())
            .then(|| format!("Its workload is about to lose a pod with {}.", other.name()))
    }

    fn awaits_annotation(&self, timer: &mut Timer) -> bool {
        let mut is_within =
            |time: Option<Timestamp>, span| time.map(|it| timer.set(after(it, span)).is_pending());
        if self.case.is_untold() {
            is_within(self.asked.and_then(|it| it.untold_since), TELLING_MAX).unwrap_or(true)
        } else {
            is_within(self.asked.and_then(|it| it.told_at), ANNOTATION_PAUSE).unwrap_or(false)
        }
    }

    fn hold(&self, reason: HoldReason, why: &str, is_undecided: bool) -> Verdict {
        let Case { node, pod, patience, since, .. } = self.case;
        let message = format!(
            "davit holds pod {} until {} at the latest. {why} In an emergency: kubectl annotate node {} {UNGUARDED_ANNOTATION}=true",
            pod.meta.key,
            whole_seconds(patience.hold_ends(since)),
            node.name()
        );
        Verdict::Hold { reason, message, is_undecided }
    }
}

//! Uninstalling: what `davit release` undoes, and what it must leave as it is.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{
    cluster::{Maintenance, Node, Readiness},
    disruption::{
        DisruptionAction, Phase, Record, Standing, fence, gate, lift_marks, progress, release_remediations,
        restore_surges, room, work_order,
    },
    jobs::{
        Action, Situation,
        health::give_back_health,
        rollout::{chores, give_back_rollouts, is_for_machine, unmark},
        vpa::{give_back_resizes, give_back_vpas},
    },
    kernel::{Attempt, Cause, NodeName, PlanOf, Step, Subject, Timer},
};

/// A write is given up on after this many failures or repeats, so that `davit release` ends.
const TRIES_MAX: u32 = 8;

/// What is left to undo at one moment.
#[derive(Debug, Default)]
pub struct Release {
    /// One list for each node or surge, to be applied in order. A job that leaves marks or holds adds its undoing here.
    pub undoings: Vec<Vec<Action>>,
    /// The nodes that stay fenced, because opening one would send pods to a machine that is going or gone.
    pub kept_fenced: Vec<(NodeName, Cause)>,
    /// What only AWS can undo, in a sentence each.
    pub chores: Vec<String>,
    /// When there will be more to undo, if that waits for another writer.
    pub wake_at: Option<Timestamp>,
}

/// Finds all that is left to undo. The caller makes the writes, and asks again until nothing is left.
pub fn release(situation: Situation<'_>) -> Release {
    let view = situation.view;
    let nodes = view.nodes().iter().map(|node| Subject::Node(node.name()));
    let subjects: BTreeSet<_> = nodes.chain(view.records().iter().map(Record::subject)).collect();
    let mut release = Release::default();
    for subject in &subjects {
        release.add(situation, subject);
    }
    release.undoings.extend(restore_surges(situation.shared()).map(|action| vec![action.into()]));
    release.undoings.extend(
        view.placeholders().filter(|pod| pod.grace_ends.is_none()).map(|pod| vec![room::delete(pod).into()]),
    );
    release.undoings.extend(give_back_rollouts(view).map(|action| vec![action]));
    release.undoings.extend(give_back_resizes(view).map(|action| vec![action]));
    release.undoings.extend(give_back_vpas(view));
    release.chores = chores(view);
    release
}

impl Release {
    fn add(&mut self, situation: Situation<'_>, subject: &Subject) {
        let view = situation.view;
        let node = match subject {
            Subject::Node(name) => view.nodes().named(name),
            _ => None,
        };
        let (mut actions, mut going) = (Vec::new(), None);
        // Records end first, so that a release which is cut short leaves nothing that a reinstall would resume.
        for record in view.records_of(subject) {
            // Nobody would be left to tell a remediator to stop, or to lift its taint.
            actions.extend(release_remediations(situation.shared(), record).into_iter().map(Action::from));
            let (phase, message) =
                match gate::standing(situation.shared(), record, node, &mut Timer::new(situation.now)) {
                    // Maintenance that is weeks away has made no mark, and a reinstall must still find it.
                    Standing::Ended | Standing::Scheduled(_) => continue,
                    Standing::Ending(phase, message) => (phase, message),
                    Standing::Unconfirmed if is_going(situation, record, None) => continue,
                    _ if is_going(situation, record, node) => {
                        going = going.or(Some(record.spec.cause));
                        continue;
                    }
                    _ => (Phase::Cancelled, "Cancelled by davit release."),
                };
            let status = Box::new(progress::status(situation.shared(), record, None, phase, message.into()));
            actions.push(
                DisruptionAction::SetStatus { record: record.meta.clone(), status, is_urgent: true }.into(),
            );
        }
        match (node, going) {
            (Some(node), Some(cause)) if node.fence().is_some() || node.own_taint().is_some() => {
                self.kept_fenced.push((node.name(), cause))
            }
            (Some(node), _) => actions.extend(lift_marks(view, node).into_iter().map(Action::from)),
            (None, _) => {}
        }
        let mut plan = PlanOf::new(situation.now);
        if let Some(node) = node {
            actions.extend(give_back_health(node));
            actions.extend(unmark(node));
            actions.extend(forget_maintenance(node));
            actions.extend(fence::disown_taints(situation.shared(), node, &mut plan).map(Action::from));
        }
        self.wake_at = self.wake_at.max(plan.timer.wake_at);
        if !actions.is_empty() {
            self.undoings.push(actions);
        }
    }

    /// The next write for each node that has one worth trying. A node whose record will not end stays fenced.
    pub fn next_actions(&self, situation: Situation<'_>) -> Vec<Action> {
        let is_hopeless = |action: &Action| {
            let key = action.key();
            situation.history.last(key.step, &key.object).is_some_and(|attempt: &Attempt| {
                attempt.was_rejected() || attempt.failures.max(attempt.repeats) >= TRIES_MAX
            })
        };
        let is_next = |action: &&Action| action.key().step == Step::SetStatus || !is_hopeless(action);
        let next = self.undoings.iter().filter_map(|actions| actions.iter().find(is_next));
        next.filter(|action| !is_hopeless(action)).cloned().collect()
    }
}

/// The write that takes the agent's report and the rollouts' receipts off. An order goes with its fence.
fn forget_maintenance(node: &Node) -> Option<Action> {
    let rest = Maintenance { order: node.maintenance.order.clone(), ..Maintenance::default() };
    let what = format!("take the notes about maintenance off node {}", node.name());
    (rest != node.maintenance).then(|| work_order::write(node, rest, what).into())
}

/// Whether the machine goes, or has gone, whatever davit does. Such a record stays live for a reinstall to find.
fn is_going(situation: Situation<'_>, record: &Record, node: Option<&Node>) -> bool {
    let is_down = node.is_some_and(|node| node.readiness != Readiness::Ready);
    let is_worked_on =
        |node| work_order::is_under_way(situation.shared(), node, &mut Timer::new(situation.now));
    match record.spec.cause {
        _ if node.is_some_and(is_worked_on) => true,
        Cause::SpotInterruption | Cause::ScaleIn | Cause::InstanceStopped => true,
        Cause::Unhealthy if is_down => true,
        Cause::Rollout
            if node.and_then(|node| situation.view.machine_of(node)).is_some_and(|it| it.is_deleting)
                || (is_for_machine(record) && situation.view.machines().known().is_err()) =>
        {
            record.has_started()
        }
        _ => {
            record.status.replaced_at.is_some()
                || record.is_terminal()
                || record.spec.deadline.is_some_and(|at| is_down || at > situation.now)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cluster::{FenceNote, TAINT_KEY, Taint},
        disruption::{DisruptionSettings, disruption_of},
        jobs::{Observation, Settings, View},
        kernel::{
            History, Key, Meta, Outcome, Refusal, Update,
            time::{after, seconds},
        },
        whatif::effect::effect,
    };

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn meta(name: &str) -> Meta {
        Meta { key: Key::cluster(name), uid: name.into(), version: 1, created: NOW }
    }

    fn fenced(cause: Cause, edit: impl FnOnce(&mut Node, &mut Record)) -> View {
        let mut node = Node {
            meta: meta("n"),
            taints: vec![Taint::no_schedule("theirs", ""), Taint::no_schedule(TAINT_KEY, cause.as_str())],
            cordoned: true,
            note: Some(FenceNote { cordoned: true, ..FenceNote::default() }),
            readiness: Readiness::Ready,
            ..Node::default()
        };
        let mut record = Record { meta: meta("r"), ..Record::default() };
        record.spec.cause = cause;
        (record.spec.node_name, record.spec.node_uid) = (Some("n".into()), Some("n".into()));
        edit(&mut node, &mut record);
        let mut view = View::default();
        view.observe(Observation::Node(Update::Changed(node)));
        view.observe(Observation::Record(Update::Changed(record)));
        view
    }

    /// Releases to the end. Returns the node, the record's phase and whether a controller would drain again.
    fn released(mut view: View, answer: impl Fn(&Action) -> Outcome) -> (Node, Option<Phase>, bool) {
        let mut history = History::new(NOW);
        let disruption = DisruptionSettings { heeds_policies: false, ..DisruptionSettings::default() };
        let settings = Settings { disruption, ..Settings::default() };
        let name = NodeName::from("n");
        loop {
            let situation = Situation::new(&view, &history, &settings, NOW);
            let Some(action) = release(situation).next_actions(situation).pop() else {
                let phase = view.records().iter().next().unwrap().status.phase;
                let resumes = disruption_of(situation.shared(), &name).is_some();
                return (view.nodes().named(&name).unwrap().clone(), phase, resumes);
            };
            if history.note(action.key(), answer(&action), NOW).was_applied() {
                view.observe(effect(&view, &action, NOW).unwrap());
            }
        }
    }

    fn stays_fenced(view: View) -> bool {
        released(view, |_| Outcome::Applied).0.cordoned
    }

    #[test]
    fn a_voluntary_drain_is_undone_and_a_reinstall_does_not_resume_it() {
        for cause in [Cause::Manual, Cause::Rebalance, Cause::Rollout, Cause::Unhealthy] {
            let (node, phase, resumes) = released(fenced(cause, |_, _| ()), |_| Outcome::Applied);
            assert_eq!(node.taints, [Taint::no_schedule("theirs", "")]);
            assert_eq!(
                (node.cordoned, node.note, phase, resumes),
                (false, None, Some(Phase::Cancelled), false)
            );
        }
    }

    #[test]
    fn a_machine_that_is_going_or_gone_stays_fenced() {
        for cause in [Cause::SpotInterruption, Cause::ScaleIn, Cause::InstanceStopped] {
            assert!(stays_fenced(fenced(cause, |_, _| ())), "{cause}");
        }
        assert!(stays_fenced(fenced(Cause::Unhealthy, |node, _| node.readiness = Readiness::Unreachable)));
        let due_in = |count| {
            fenced(Cause::Manual, |_, record| record.spec.deadline = Some(after(NOW, seconds(count))))
        };
        assert!(stays_fenced(due_in(60)));
        assert!(!stays_fenced(due_in(-60)), "it is Ready past its deadline, so it did not go");
    }

    #[test]
    fn a_machine_that_came_back_or_took_over_the_name_is_opened() {
        assert!(!stays_fenced(fenced(Cause::InstanceStopped, |node, record| {
            (record.status.boot_id, node.boot_id) = (Some("old".into()), Some("new".into()));
        })));
        assert!(!stays_fenced(fenced(Cause::SpotInterruption, |node, _| node.meta.uid = "successor".into())));
    }

    #[test]
    fn a_node_whose_record_will_not_end_stays_fenced() {
        for refusal in [Refusal::Forbidden, Refusal::Outdated] {
            let answer = |action: &Action| match action {
                Action::Disruption(DisruptionAction::SetStatus { .. }) => {
                    Outcome::Refused(refusal, String::new())
                }
                _ => Outcome::Applied,
            };
            assert!(released(fenced(Cause::Manual, |_, _| ()), answer).0.cordoned);
        }
    }
}

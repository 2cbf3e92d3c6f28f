//! Crashes davit before and after each of its writes in turn, with and without a standby.
//!
//! Every check must hold, and nodes, records and pods must end as they did in the undisturbed run.

use std::{fmt, time::Duration};

use crate::{
    cluster::{
        apps::App,
        names::{CONDITIONS, EXCLUSION, FENCE_NOTE, POD_CAUSE, SURGE_NOTE},
        world::ClusterStory,
    },
    disruption::{
        draws::PolicySetup,
        world::{DisruptionStory, RecordEdit},
    },
    engine::{
        check::Violation,
        faults::Fault,
        run::{Outcome, run},
    },
    jobs::notices::world::{NoticeStory, interruptions::MachineEnding},
    scenario::{
        Crash, Scenario,
        settings::Settings,
        story::{Story, TimedStory},
    },
    server::{Kind, Object, Store, list, text},
};

/// One run of the scenario, with at most one crash.
#[derive(Clone, Copy, Debug)]
pub struct CrashPoint {
    replicas: usize,
    crash: Option<Crash>,
}

impl CrashPoint {
    /// Plays it.
    pub fn run(self, with_timeline: bool) -> Outcome {
        run(&Scenario::for_crashes(self.replicas, self.crash), with_timeline)
    }
}

impl fmt::Display for CrashPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.crash {
            Some(Crash { write, fault }) => write!(f, "{} (write {write})", fault.describe())?,
            None => f.write_str("the undisturbed run")?,
        }
        f.write_str(if self.replicas > 1 { ", with a standby" } else { ", with no standby" })
    }
}

/// Returns how many crashes were tried, or the first that broke a check or changed the ending.
pub fn crash_at_every_write(replica_counts: &[usize]) -> Result<usize, (CrashPoint, Violation)> {
    let mut tried = 0;
    for &replicas in replica_counts {
        let undisturbed = checked(CrashPoint { replicas, crash: None })?;
        let (writes, wanted) = (undisturbed.writes, &undisturbed.ending);
        let try_all = |fault| {
            (1..=writes).try_fold(0, |count, write| {
                ends_as(CrashPoint { replicas, crash: Some(Crash { write, fault }) }, wanted)
                    .map(|()| count + 1)
            })
        };
        let (before, after) = std::thread::scope(|scope| {
            let before = scope.spawn(|| try_all(Fault::CrashBeforeWrite));
            let after = try_all(Fault::CrashAfterWrite);
            (before.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), after)
        });
        tried += before? + after?;
    }
    Ok(tried)
}

fn ends_as(point: CrashPoint, wanted: &[String]) -> Result<(), (CrashPoint, Violation)> {
    let ending = checked(point)?.ending;
    if ending == wanted {
        return Ok(());
    }
    let only_in = |one: &[String], other: &[String]| {
        one.iter().filter(|line| !other.contains(line)).cloned().collect::<Vec<_>>()
    };
    let (found, wanted) = (only_in(&ending, wanted), only_in(wanted, &ending));
    let message = format!("it ended with {found:?} in place of {wanted:?}");
    Err((point, Violation { check: "same-ending", message }))
}

fn checked(point: CrashPoint) -> Result<Outcome, (CrashPoint, Violation)> {
    let outcome = point.run(false);
    outcome.violations.first().cloned().map_or(Ok(outcome), |violation| Err((point, violation)))
}

/// The end state, less what depends on timing alone: times, versions and where replacements went.
pub fn final_state(store: &Store) -> Vec<String> {
    let mut lines: Vec<_> = store.all(Kind::Node).map(|node| node_ending(node)).collect();
    // The notice of a termination needs no record if the Node has gone by the time that it is read.
    let records = store.all(Kind::Record).filter(|record| record.spec()["notice"]["kind"] != "shutting-down");
    lines.extend(records.map(|record| {
        let status = record.status();
        let blockers: Vec<_> =
            list(&status["blockers"]).iter().map(|blocker| text(&blocker["pod"])).collect();
        let (node, cause) = (text(&status["nodeName"]), text(&record.spec()["cause"]));
        format!("{cause} record of {node}: {} {blockers:?}", record.phase())
    }));
    lines.extend(store.all(Kind::Deployment).map(|it| {
        format!("{}: {} replicas, note {:?}", it.key, it.spec()["replicas"], it.annotation(SURGE_NOTE))
    }));
    let changes = store.changes_after(0);
    let first_pods =
        changes.iter().filter(|change| change.before.is_none() && change.object.kind == Kind::Pod);
    for first in first_pods.filter(|change| change.object.is("Ready")).map(|change| &change.object) {
        let last = changes
            .iter()
            .rev()
            .find(|change| change.object.key == first.key && change.object.uid() == first.uid());
        let Some(last) = last else { continue };
        let reason = last.object.condition("DisruptionTarget").map(|condition| text(&condition["reason"]));
        let told = last.object.annotation(POD_CAUSE);
        lines.push(format!("pod {}: gone {}, target {reason:?}, told {told:?}", first.key, last.removed));
    }
    lines.sort();
    lines
}

fn node_ending(node: &Object) -> String {
    // Others' taints are named after the moment at which they were set.
    let taints: Vec<_> = node.taints().iter().map(|taint| text(&taint["value"])).collect();
    let conditions = CONDITIONS.map(|name| node.condition(name).map(|condition| text(&condition["status"])));
    format!(
        "node {}: taints {taints:?}, cordoned {}, excluded {:?}, noted {}, conditions {conditions:?}",
        node.key,
        node.is_cordoned(),
        node.label(EXCLUSION),
        node.annotation(FENCE_NOTE).is_some(),
    )
}

impl Scenario {
    /// Every kind of write, with enough time between steps that a crash cannot change the ending.
    pub(crate) fn for_crashes(replicas: usize, crash: Option<Crash>) -> Self {
        let story = |at, node, story: Story| TimedStory::new(Duration::from_secs(at), node, story);
        let spot = |ending| NoticeStory::Reclaim { age: Duration::ZERO, ending, is_reserved: false }.into();
        let manual = |edit| DisruptionStory::Manual { force_after: None, by_provider_id: false, edit }.into();
        let later = Duration::from_secs(60);
        Self {
            settings: Settings {
                replicas,
                leader_elect: true,
                notifies: true,
                policy: Some(PolicySetup { nodes: 8, one_per_zone: false, then: "KeepFenced" }),
                surges: true,
                ..Settings::default()
            },
            apps: vec![
                App { min_available: Some(3), ..App::new("web", &[0, 1, 2, 9]) },
                App { min_available: Some(1), reads_annotations: true, ..App::new("held", &[0]) },
                App { min_available: Some(1), reads_annotations: true, ..App::new("kept", &[3]) },
                App { min_available: Some(1), ..App::new("blocking", &[5]) },
                App { is_surged: true, ..App::new("single", &[2]) },
                App { is_critical: true, ..App::new("dns", &[0, 2]) },
                App { is_stateful: true, grace: 300, ..App::new("db", &[1, 4]) },
            ],
            stories: vec![
                story(0, 4, ClusterStory::Cordon { lifted_after: None }.into()),
                story(0, 3, ClusterStory::Taint { times: 1 }.into()),
                // These come after the manual drains have their fences, or a pod that no PDB lets go could land in their way.
                story(40, 0, spot(MachineEnding::Terminated { is_replaced: false })),
                story(40, 1, spot(MachineEnding::Stopped)),
                story(2, 2, manual(None)),
                story(2, 3, manual(Some((later, RecordEdit::Cancel)))),
                story(2, 4, manual(Some((later, RecordEdit::Delete)))),
                story(2, 5, manual(None)),
                story(2, 6, NoticeStory::Rebalance.into()),
                story(2, 6, NoticeStory::Garbage.into()),
            ],
            quiet: Duration::from_secs(30),
            crash,
            ..Self::default()
        }
    }
}

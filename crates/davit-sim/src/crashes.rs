//! The exhaustive mode: crash davit at each of its writes in turn, and demand the same ending.

use std::fmt;

use crate::{
    Outcome,
    checks::Violation,
    faults::Fault,
    names::{CONDITIONS, EXCLUSION, FENCE_NOTE, POD_CAUSE, SURGE_NOTE},
    run,
    scenario::{Crash, Scenario},
    server::{Kind, Object, Store, list, text},
};

#[derive(Clone, Copy, Debug)]
pub struct CrashPoint {
    replicas: usize,
    crash: Option<Crash>,
}

impl CrashPoint {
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
pub fn ending(store: &Store) -> Vec<String> {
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

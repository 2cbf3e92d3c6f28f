//! Follows a command's records, and says when there is no point in waiting longer.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use davit_core::{
    disruption::{AfterDrain, Phase, QueueReason, Record, Revision},
    kernel::{
        NodeName, Uid,
        time::{after, seconds},
    },
};
use jiff::{SignedDuration, Timestamp};

use super::{Records, named};
use crate::commands::{
    output::{print, remark},
    session::Session,
    summary::{is_neglected, target},
    words::{count, plain},
};

const POLL: Duration = Duration::from_millis(400);
/// A running controller has answered a new record within this time.
const PICK_UP_WAIT: SignedDuration = seconds(3);
const UNDO_WAIT: SignedDuration = seconds(20);
const NO_CONTROLLER: &str =
    "warning: no controller has picked the work up; `davit status` shows whether one is alive.";

struct Watch<'a> {
    session: &'a Session,
    own: Vec<Record>,
    /// Every record, as of the last poll.
    all: Vec<Record>,
    shown: BTreeMap<Uid, String>,
}

impl<'a> Watch<'a> {
    fn new(session: &'a Session, own: Vec<Record>) -> Self {
        Self { session, own, all: Vec::new(), shown: BTreeMap::new() }
    }

    async fn poll(&mut self) {
        tokio::time::sleep(POLL).await;
        match self.session.all::<Record>().await {
            Ok(all) => self.all = all,
            Err(error) => {
                remark(&format!("warning: {error:#} Trying again."));
                return;
            }
        }
        let by_uid: BTreeMap<_, _> = self.all.iter().map(|record| (&record.meta.uid, record)).collect();
        for record in &mut self.own {
            match by_uid.get(&record.meta.uid) {
                Some(&latest) => record.clone_from(latest),
                None => {
                    record.status.phase = Some(Phase::Cancelled);
                    record.status.message = Some("Deleted.".into());
                }
            }
        }
    }

    /// Polls until `is_over` holds for every record, and returns whether it came to that in time.
    async fn poll_until(&mut self, limit: SignedDuration, is_over: impl Fn(&Record) -> bool) -> bool {
        let until = after(self.session.now(), limit);
        while !self.own.iter().all(&is_over) && self.session.now() < until {
            self.poll().await;
        }
        self.own.iter().all(is_over)
    }

    /// Prints a line for each node whose progress has changed.
    fn show(&mut self) -> Result<()> {
        for record in &self.own {
            let line = plain(&progress(record));
            if self.shown.insert(record.meta.uid.clone(), line.clone()).as_ref() != Some(&line) {
                print(&(line + "\n"))?;
            }
        }
        Ok(())
    }
}

fn progress(record: &Record) -> String {
    let node = target(record);
    let status = &record.status;
    let Some(phase) = status.phase else {
        return format!("{node}: created NodeDisruption {}.", record.meta.key);
    };
    let left = match status.pods_left {
        Some(left) if phase == Phase::Draining => format!(", {} left", count(left, "pod")),
        _ => String::new(),
    };
    let headline = format!("{phase}{left}.");
    let message = status.message.as_deref().unwrap_or_default();
    if message == headline { format!("{node}: {headline}") } else { format!("{node}: {headline} {message}") }
}

/// Waits briefly for a controller to answer, prints where each drain stands, and warns if none has answered.
pub async fn await_pick_up(session: &Session, records: Vec<Record>) -> Result<()> {
    let mut watch = Watch::new(session, records);
    let is_picked_up = watch.poll_until(PICK_UP_WAIT, |record| record.status.phase.is_some()).await;
    watch.show()?;
    if !is_picked_up {
        remark(NO_CONTROLLER);
    }
    Ok(())
}

/// Waits for cancelled records to end, and returns whether a controller has undone them all.
pub async fn await_end(session: &Session, records: Vec<Record>) -> Result<bool> {
    let mut watch = Watch::new(session, records);
    let have_ended = watch.poll_until(UNDO_WAIT, Record::has_ended).await;
    watch.own.retain(Record::has_ended);
    watch.show()?;
    if !have_ended {
        remark(
            "warning: the drains are cancelled, but no controller has undone them all yet; see `davit status`.",
        );
    }
    Ok(have_ended)
}

/// Prints progress until the drains are over or hopeless, and returns whether any node was not drained.
pub async fn follow(session: &Session, records: Vec<Record>) -> Result<bool> {
    let mut watch = Watch::new(session, records);
    let mut has_warned = false;
    let obstacle = loop {
        watch.show()?;
        if !has_warned && watch.own.iter().any(|record| is_neglected(record, session.now())) {
            has_warned = true;
            remark(NO_CONTROLLER);
        }
        match outcome(&watch.own, &watch.all, session.now()) {
            Outcome::Pending => watch.poll().await,
            Outcome::Over => break None,
            Outcome::GiveUp(why) => break Some(why),
        }
    };
    if let Some(why) = obstacle {
        print(&format!("{}\n", plain(&why)))?;
        for record in &mut watch.own {
            let cancel = |record: &Record| record.status.emptied_at.is_none().then_some(Revision::Cancel);
            *record = Records(session).revise(record.clone(), cancel).await?;
        }
        await_end(session, watch.own.iter().filter(|record| record.spec.cancelled).cloned().collect())
            .await?;
    }
    let (drained, others): (Vec<_>, Vec<_>) = watch.own.into_iter().partition(is_done);
    let rest = if others.is_empty() { String::new() } else { format!(" Not drained: {}.", named(&others)) };
    print(
        &(plain(&format!(
            "Drained {} of {}.{rest}",
            drained.len(),
            count(drained.len() + others.len(), "node")
        )) + "\n"),
    )?;
    Ok(!others.is_empty())
}

fn is_done(record: &Record) -> bool {
    record.status.drained_at.is_some() && record.status.phase != Some(Phase::Cancelled)
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Pending,
    Over,
    GiveUp(String),
}

fn outcome(own: &[Record], all: &[Record], now: Timestamp) -> Outcome {
    let open: Vec<_> = own.iter().filter(|record| !record.has_ended() && !is_done(record)).collect();
    // The controller gives up by itself, and gets a moment to. The command does it only when no controller runs.
    let is_overdue = |record: &&Record| {
        record.status.emptied_at.is_none()
            && record.spec.give_up_at.is_some_and(|time| after(time, PICK_UP_WAIT) <= now)
    };
    if open.is_empty() {
        Outcome::Over
    } else if open.iter().all(is_overdue) {
        Outcome::GiveUp("The time is up; giving up on the rest.".into())
    } else if open.iter().all(|record| is_blocked_by(own, record, all)) {
        let advice = "Undrain or remove those when their work is done, and then drain the rest.";
        Outcome::GiveUp(format!(
            "The nodes that are drained already fill the budget; giving up on the rest. {advice}"
        ))
    } else {
        Outcome::Pending
    }
}

/// Whether those of `own` that stay fenced would fill the record's budget even if every other node came back.
fn is_blocked_by(own: &[Record], record: &Record, all: &[Record]) -> bool {
    let Some(queue) = &record.status.queue else { return false };
    if queue.reason != QueueReason::Budget || record.spec.deadline.is_some() {
        return false;
    }
    let line = all
        .iter()
        .filter_map(|other| other.status.queue.as_ref())
        .filter(|other| other.budget == queue.budget);
    let holders = [queue].into_iter().chain(line).find_map(|queue| queue.holders.as_ref());
    let stays = |node: &NodeName| {
        let is_kept = |own: &&Record| !own.has_ended() && own.status.then == Some(AfterDrain::KeepFenced);
        own.iter().filter(is_kept).any(|own| own.node_name() == Some(node))
    };
    let kept = holders.into_iter().flatten().filter(|holder| stays(&holder.node)).count();
    queue
        .allowed
        .and_then(|allowed| usize::try_from(allowed).ok())
        .is_some_and(|allowed| (1..=kept).contains(&allowed))
}

#[cfg(test)]
mod tests {
    use davit_core::disruption::{Holder, HolderReason, Queueing};

    use super::*;
    use crate::commands::fixtures::{NOW, at, record};

    fn drained(node: &str, then: AfterDrain) -> Record {
        let mut record = record(node, Phase::Drained);
        record.status.drained_at = Some(NOW);
        record.status.then = Some(then);
        record
    }

    fn queued(allowed: i32, holders: &[&str]) -> Record {
        let holder =
            |node: &&str| Holder { node: (*node).into(), reason: HolderReason::Disrupted, disruption: None };
        let holders = Some(holders.iter().map(holder).collect());
        let mut record = record("last", Phase::Queued);
        record.spec.deadline = None;
        record.status.queue =
            Some(Box::new(Queueing { allowed: Some(allowed), holders, ..Queueing::default() }));
        record
    }

    fn gives_up(own: &[Record]) -> bool {
        matches!(outcome(own, own, NOW), Outcome::GiveUp(_))
    }

    #[test]
    fn a_wait_ends_only_when_its_own_drained_nodes_fill_the_budget_for_good() {
        let kept = || drained("a", AfterDrain::KeepFenced);
        assert!(gives_up(&[kept(), queued(1, &["a"])]));
        assert!(gives_up(&[kept(), queued(1, &["a", "theirs"])]));
        assert!(!gives_up(&[kept(), queued(2, &["a", "theirs"])]));
        assert!(!gives_up(&[kept(), queued(0, &["a"])]), "a window closes by itself");
        assert!(!gives_up(&[kept(), record("b", Phase::Draining), queued(1, &["a"])]));
        assert!(!gives_up(&[drained("a", AfterDrain::Replace), queued(1, &["a"])]));
        let mut forced = queued(1, &["a"]);
        forced.spec.deadline = Some(at(600));
        assert!(!gives_up(&[kept(), forced]));
    }

    #[test]
    fn a_time_out_that_no_controller_has_acted_on_ends_the_wait() {
        let mut late = record("a", Phase::Draining);
        late.spec.give_up_at = Some(at(-1));
        assert!(!gives_up(&[late.clone()]));
        late.spec.give_up_at = Some(at(-4));
        assert!(gives_up(&[late]));
    }
}

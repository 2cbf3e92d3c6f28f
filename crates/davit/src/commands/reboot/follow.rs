//! Follows a NodeRollout with a progress bar, the time left and what it waits for.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail};
use davit_controller::call;
use davit_core::{
    jobs::rollout::{NodeRollout, Progress, RolloutPhase},
    kernel::{
        Key, NodeName,
        time::{after, seconds},
    },
};
use jiff::{SignedDuration, Timestamp};

use crate::commands::{
    leader::{LeaseWatcher, Proof},
    output::{Style, is_terminal, print, remark},
    rollouts::evidence,
    session::{Session, TIMEOUT},
    words::{count, plain, span},
};

const POLL: Duration = Duration::from_millis(500);
/// A running controller has answered a new rollout within this time.
const PICK_UP_WAIT: SignedDuration = seconds(5);
/// How long a rollout may be Blocked before the command stops waiting for it.
const BLOCKED_WAIT: SignedDuration = seconds(60);
/// How long the rollout's status may stand still before the command looks whether a controller is running.
const QUIET_WAIT: SignedDuration = seconds(10);
const BAR_WIDTH: u32 = 20;

/// Whether every node has answered the rollout's `spec.after`.
pub fn is_done(rollout: &NodeRollout) -> bool {
    rollout.status.in_place.as_ref().is_some_and(|state| state.answered && state.after == rollout.spec.after)
}

/// Times the nodes as they pass through the rollout's hands.
#[derive(Default)]
pub struct Stopwatch {
    in_hand: BTreeMap<NodeName, Timestamp>,
    /// How long each node took that was seen from start to end.
    times: Vec<SignedDuration>,
    updated: u32,
}

impl Stopwatch {
    pub fn observe(&mut self, rollout: &NodeRollout, now: Timestamp) {
        let nodes = rollout.status.in_place.iter().flat_map(|state| &state.nodes);
        let since = |name: &NodeName| self.in_hand.get(name).copied().unwrap_or(now);
        let in_hand: BTreeMap<_, _> = nodes.map(|it| (it.node.clone(), since(&it.node))).collect();
        // A node that is put off leaves too, with nothing done.
        let done = rollout.status.progress.updated.saturating_sub(self.updated) as usize;
        let left = self.in_hand.iter().filter(|(name, _)| !in_hand.contains_key(*name));
        self.times.extend(left.map(|(_, since)| now.duration_since(*since)).take(done));
        (self.in_hand, self.updated) = (in_hand, rollout.status.progress.updated);
    }

    /// The nodes that are left, at the mean time of those that are done and at the rollout's full width.
    pub fn time_left(&self, rollout: &NodeRollout, now: Timestamp) -> Option<SignedDuration> {
        // The message says when the soak ends.
        let brake = rollout.status.in_place.as_ref().and_then(|state| state.brake.as_ref());
        if brake.is_some_and(|brake| brake.soaking_since.is_some() && !brake.widened) {
            return None;
        }
        let Progress { replicas, updated, .. } = rollout.status.progress;
        let mean =
            self.times.iter().sum::<SignedDuration>().checked_div(self.times.len().try_into().ok()?)?;
        let width =
            rollout.spec.max_unavailable.as_ref().and_then(|it| it.of(replicas as usize)).unwrap_or(1);
        let rounds = (replicas.saturating_sub(updated) as usize).div_ceil(width.max(1));
        let spent =
            self.in_hand.values().map(|since| now.duration_since(*since).min(mean)).min().unwrap_or_default();
        (rounds > 0).then(|| mean.saturating_mul(rounds.try_into().unwrap_or(i32::MAX)) - spent)
    }
}

pub fn progress_line(
    Progress { message, replicas, updated, .. }: &Progress,
    left: Option<SignedDuration>,
) -> String {
    let filled = (u64::from(BAR_WIDTH) * u64::from(*updated.min(replicas)))
        .checked_div((*replicas).into())
        .unwrap_or(0);
    let bar = format!("{:-<width$}", "#".repeat(filled as usize), width = BAR_WIDTH as usize);
    let left = left.map(|time| format!(", about {} left", span(time.max(seconds(1))))).unwrap_or_default();
    plain(&format!("[{bar}] {updated} of {replicas}{left}. {message}"))
}

/// Prints progress until the rollout is done or needs a person or, without `waits`, until a controller has it.
/// Returns whether it needs a person.
pub async fn follow(session: &Session, key: &Key, waits: bool) -> Result<bool> {
    let (began, mut stopwatch) = (session.now(), Stopwatch::default());
    let (mut shown, mut blocked_since, mut has_warned, mut is_failing) = (None, None, false, false);
    let mut look_at = Some(after(began, QUIET_WAIT));
    loop {
        tokio::time::sleep(POLL).await;
        let rollout = match call::read::<NodeRollout>(&session.client, key, TIMEOUT).await {
            Ok(Some(rollout)) => rollout,
            Ok(None) => bail!("NodeRollout {key} has been deleted."),
            // The API server is away while its own node reboots.
            Err(failure) => {
                if !std::mem::replace(&mut is_failing, true) {
                    remark(&format!("warning: {}. Trying again.", failure.message()));
                }
                continue;
            }
        };
        let (now, progress) = (session.now(), &rollout.status.progress);
        is_failing = false;
        if rollout.status.observed_generation < rollout.generation {
            if now > after(began, PICK_UP_WAIT) && !std::mem::replace(&mut has_warned, true) {
                remark(
                    "warning: no controller has picked the rollout up; it needs --rollouts. See `davit status`.",
                );
            }
            if has_warned && !waits {
                return Ok(true);
            }
            continue;
        }
        stopwatch.observe(&rollout, now);
        let line = progress_line(
            progress,
            stopwatch.time_left(&rollout, now).filter(|_| progress.phase == RolloutPhase::Rolling),
        );
        let is_news = shown.replace(progress.clone()).as_ref() != Some(progress);
        if is_news {
            look_at = Some(after(now, QUIET_WAIT));
        } else if look_at.is_some_and(|time| now > time) {
            look_at = (!warn_of_stopped_controller(session).await).then(|| after(now, QUIET_WAIT));
        }
        blocked_since = (progress.phase == RolloutPhase::Blocked).then(|| blocked_since.unwrap_or(now));
        let needs_person = progress.phase > RolloutPhase::Blocked
            || blocked_since.is_some_and(|time| now > after(time, BLOCKED_WAIT));
        let is_over = needs_person || is_done(&rollout) || !waits;
        show(&line, is_news, is_over)?;
        if is_over {
            let halt = rollout.status.halt().map(evidence).unwrap_or_default();
            print(&Style::default().lines(&halt))?;
            if !halt.is_empty() {
                print("Once the cause is fixed, the same command with --again starts over.\n")?;
            } else if is_done(&rollout) {
                print(&format!("Rebooted {}.\n", count(progress.updated, "node")))?;
            } else if !needs_person {
                print("Follow it with the same command and --wait, or with `davit status --watch`.\n")?;
            }
            return Ok(needs_person);
        }
    }
}

/// Returns whether it has warned. The command goes on, as the controller's own node may be rebooting.
async fn warn_of_stopped_controller(session: &Session) -> bool {
    let controllers = LeaseWatcher::default().controllers(session, Proof::Glance).await;
    let has_stopped = controllers.is_ok_and(|it| it.have_stopped());
    if has_stopped {
        remark(
            "warning: no controller is running, so the rollout stands still until one is. See `davit status`.",
        );
    }
    has_stopped
}

/// On a terminal the line is drawn over the last, and elsewhere it is printed only when it says something new.
fn show(line: &str, is_news: bool, is_last: bool) -> Result<()> {
    match (is_terminal(), is_last) {
        (true, true) => print(&format!("\r\x1b[K{line}\n")),
        (true, false) => {
            let width = terminal_size::terminal_size().map_or(80, |(width, _)| usize::from(width.0));
            print(&format!("\r\x1b[K{}", line.chars().take(width.saturating_sub(1)).collect::<String>()))
        }
        (false, _) if is_news => print(&format!("{line}\n")),
        (false, _) => Ok(()),
    }
}

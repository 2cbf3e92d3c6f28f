//! `davit status`: the controller, the apps that are short, the rollouts and every live disruption, on one screen.

mod table;
#[cfg(test)]
mod tests;
mod windows;

use std::time::Duration;

use anyhow::Result;
use davit_core::disruption::{Phase, Record, Shortage, short_now};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    apps::{self, Short},
    leader::{Controllers, LeaseWatcher, Proof},
    output::{self, OutputArgs, Style, Tone},
    resizes::Counts,
    resume,
    rollouts::Rollout,
    session::Session,
    settings::InForce,
    summary::{Summary, is_halted, is_stuck, target},
    words,
};

const REFRESH: Duration = Duration::from_secs(2);
/// Counting resizes lists every pod, so `--watch` does it on only one poll in this many.
const POLLS_PER_COUNT: u32 = 15;
const HALTS_SHOWN: usize = 10;

/// The arguments of `davit status`.
#[derive(clap::Args)]
#[group(id = "status")]
pub struct Args {
    /// Keep the status up to date until interrupted
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    pub management: crate::args::cluster::ManagementArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    controllers: &'a Controllers,
    disruptions: Vec<Summary>,
    rollouts: &'a [Rollout],
    resizes: &'a Counts,
    halted: Vec<&'a String>,
    short_workloads: Vec<Short>,
    windows: &'a [windows::Window],
}

struct Status {
    controllers: Controllers,
    /// The records that have not ended, the most urgent first.
    live: Vec<Record>,
    rollouts: Vec<Rollout>,
    windows: Vec<windows::Window>,
    resizes: Counts,
    /// Why voluntary work is halted.
    halts: Vec<String>,
    /// The apps that have yet to recover from a disruption, which may have ended.
    shortages: Vec<Shortage>,
    now: Timestamp,
}

/// Prints the status once, or until interrupted, and returns whether anything needs attention.
pub async fn run(session: &Session, args: Args) -> Result<bool> {
    let mut leases = LeaseWatcher::default();
    let mut resizes = Counts::default();
    let mut polls = 0_u32;
    let mut read = async || {
        let controllers = leases.controllers(session, Proof::Quick).await?;
        let ledgers = resume::ledgers(session, &controllers).await?;
        let mut status = Status::new(controllers, session.all().await?, session.now());
        if let Some(ledgers) = ledgers {
            status.halts = ledgers.iter().flat_map(|ledger| ledger.losses.halts()).collect();
        }
        if polls.is_multiple_of(POLLS_PER_COUNT) {
            let in_force = InForce::for_resizes(&status.controllers, None, None);
            resizes = Counts::default();
            if !in_force.lacks_resize() {
                resizes = Counts::read(session, in_force.settings.clone()).await?;
            }
            // Nothing else here depends on a flag.
            if polls == 0 && resizes.line().is_some() {
                in_force.remark();
            }
        }
        polls = polls.wrapping_add(1);
        let windows = windows::all(session).await;
        anyhow::Ok(Status {
            rollouts: Rollout::all(session).await?,
            resizes: resizes.clone(),
            windows,
            ..status
        })
    };
    let redraws = args.watch && args.output.is_text() && output::is_terminal();
    let mut status = read().await?;
    let mut shown = String::new();
    loop {
        let text = args.output.render(&status.data(), |style| status.render(style))?;
        // Time left changes with every poll, and is no reason to fill a pipe.
        let facts = serde_json::to_string(&status.data())?;
        if redraws {
            let height = terminal_size::terminal_size().map_or(usize::MAX, |(_, height)| height.0.into());
            output::print(&screen(&text, height))?;
        } else if facts != shown {
            output::print(if args.output.is_text() && !shown.is_empty() { "\n" } else { "" })?;
            output::print(&text)?;
        }
        if !args.watch {
            return Ok(status.needs_attention());
        }
        shown = facts;
        status = loop {
            tokio::time::sleep(REFRESH).await;
            match read().await {
                Ok(status) => break status,
                Err(error) => output::remark(&format!("warning: {error:#} Trying again.")),
            }
        };
    }
}

/// Replaces what the terminal shows, with lines cut at its edge so that the top never scrolls away.
fn screen(text: &str, height: usize) -> String {
    let total = text.lines().count();
    let room = height.saturating_sub(2);
    let shown: String = text.lines().take(room).flat_map(|line| [line, "\n"]).collect();
    let rest = if total > room {
        format!("... and {}\n", words::count(total - room, "more line"))
    } else {
        String::new()
    };
    format!("\x1b[H\x1b[J\x1b[?7l{shown}{rest}\x1b[?7h")
}

impl Status {
    fn new(controllers: Controllers, mut records: Vec<Record>, now: Timestamp) -> Self {
        let shortages = short_now(&records);
        records.retain(|record| !record.has_ended());
        records.sort_by_cached_key(|record| {
            let is_busy = record.status.phase == Some(Phase::Draining);
            let queued = record.status.queue.as_ref().map(|queue| (record.meta.created, queue.since));
            (
                !is_stuck(record, now),
                !is_busy,
                queued,
                record.spec.deadline.unwrap_or(Timestamp::MAX),
                target(record),
            )
        });
        // Someone who may not read the ledger still learns of a halt from the records that it holds.
        let halted = records.iter().find(|record| is_halted(record));
        let halts = halted.and_then(|record| record.status.message.clone()).into_iter().collect();
        Self {
            controllers,
            halts,
            shortages,
            live: records,
            rollouts: Vec::new(),
            windows: Vec::new(),
            resizes: Counts::default(),
            now,
        }
    }

    fn data(&self) -> Data<'_> {
        Data {
            controllers: &self.controllers,
            disruptions: self.live.iter().map(Summary::of).collect(),
            rollouts: &self.rollouts,
            windows: &self.windows,
            resizes: &self.resizes,
            halted: self.halts.iter().chain(&self.resizes.halts).collect(),
            short_workloads: self.shortages.iter().map(Short::of).collect(),
        }
    }

    fn first_stuck(&self) -> Option<&Record> {
        self.live.first().filter(|record| is_stuck(record, self.now))
    }

    fn needs_attention(&self) -> bool {
        self.controllers.lack_leader()
            || !self.halts.is_empty()
            || self.shortages.iter().any(|shortage| apps::needs_attention(shortage, self.now))
            || self.first_stuck().is_some()
            || !self.resizes.halts.is_empty()
            || self.rollouts.iter().any(Rollout::needs_attention)
    }

    fn render(&self, style: Style) -> String {
        let mut lines = self.controllers.describe(self.now);
        lines.extend(apps::shortage_lines(&self.shortages, style, self.now));
        lines.extend(self.rollouts.iter().flat_map(Rollout::lines).chain(self.resizes.line()));
        lines.extend(self.resizes.halt_lines());
        lines.extend(self.windows.iter().map(|window| window.line(self.now)));
        let shown = if style.is_wide { usize::MAX } else { HALTS_SHOWN };
        lines.extend(self.halts.iter().take(shown).map(|halt| (Tone::Bad, format!("Halted: {halt}"))));
        if self.halts.len() > shown {
            lines.push((
                Tone::Bad,
                format!("Halted: {} more, which -o wide lists.", self.halts.len() - shown),
            ));
        }
        if !self.halts.is_empty() {
            lines.push((
                Tone::Warning,
                "Voluntary work goes on when that is back. If pods have no room, `davit undrain NODE` gives some back. \
                 `davit resume` goes on without it, and may take more pods down."
                    .into(),
            ));
        }
        if self.live.is_empty() {
            return style.lines(&lines) + "No disruption is live.\n";
        }
        let tally = Phase::ALL.iter().copied().map(Some).chain([None]).filter_map(|phase| {
            let count = self.live.iter().filter(|record| record.status.phase == phase).count();
            (count > 0).then(|| format!("{count} {}", phase.map_or("not picked up", Phase::as_str)))
        });
        lines.push((Tone::Plain, format!("Disruptions: {}.", tally.collect::<Vec<_>>().join(", "))));
        if let Some(record) = self.first_stuck() {
            let count = self.live.iter().filter(|record| is_stuck(record, self.now)).count();
            lines.push((
                Tone::Warning,
                format!("Held up: {count}. For the reason, run `davit explain {}`.", target(record)),
            ));
        }
        style.lines(&lines) + "\n" + &table::render(&self.live, style, self.now)
    }
}

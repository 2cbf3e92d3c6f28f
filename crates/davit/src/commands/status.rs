//! `davit status`: the controller, the rollouts and every live disruption, on one screen.

use std::time::Duration;

use anyhow::Result;
use davit_core::disruption::{BlockerReason, Phase, QueueReason, Record, Shortage, short_now};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    apps::{self, Short},
    leader::{Controllers, LeaseWatcher, Proof},
    output::{self, OutputArgs, Phrase, Style, Tone},
    resizes::Counts,
    resume,
    rollouts::Rollout,
    session::Session,
    settings::InForce,
    summary::{Summary, is_halted, is_neglected, is_stuck, target, unknown_kind},
    words,
};

const REFRESH: Duration = Duration::from_secs(2);
/// Counting resizes lists every pod, so `--watch` does it on only one poll in this many.
const POLLS_PER_COUNT: u32 = 15;
const BAR_WIDTH: u64 = 10;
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
    halted: &'a [String],
    short_workloads: Vec<Short>,
}

struct Status {
    controllers: Controllers,
    /// The records that have not ended, the most urgent first.
    live: Vec<Record>,
    rollouts: Vec<Rollout>,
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
            let in_force = InForce::for_resizes(&status.controllers, None);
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
        anyhow::Ok(Status { rollouts: Rollout::all(session).await?, resizes: resizes.clone(), ..status })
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
            resizes: Counts::default(),
            now,
        }
    }

    fn data(&self) -> Data<'_> {
        Data {
            controllers: &self.controllers,
            disruptions: self.live.iter().map(Summary::of).collect(),
            rollouts: &self.rollouts,
            resizes: &self.resizes,
            halted: &self.halts,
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
            || self.rollouts.iter().any(Rollout::needs_attention)
    }

    fn render(&self, style: Style) -> String {
        let mut lines = self.controllers.describe(self.now);
        lines.extend(apps::shortage_lines(&self.shortages, style, self.now));
        lines.extend(self.rollouts.iter().map(Rollout::line).chain(self.resizes.line()));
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
        let mut titles = vec!["NODE", "CAUSE", "PHASE", "PODS GONE", "TIME LEFT", "BLOCKER"];
        if style.is_wide {
            titles.extend(["NAME", "AGE", "DEADLINE", "MESSAGE"]);
        }
        let titles = titles.into_iter().map(|title| (Tone::Heading, title.to_owned())).collect();
        let rows = self.live.iter().map(|record| self.row(record, style));
        style.lines(&lines) + "\n" + &style.table(&[titles].into_iter().chain(rows).collect::<Vec<_>>())
    }

    fn row(&self, record: &Record, style: Style) -> Vec<Phrase> {
        let status = &record.status;
        let now = self.now;
        let tone = match status.phase {
            _ if is_stuck(record, now) => Tone::Bad,
            Some(Phase::Drained) => Tone::Good,
            Some(Phase::Draining) => Tone::Warning,
            _ => Tone::Plain,
        };
        let cell = |text: Option<String>| (Tone::Plain, text.unwrap_or_else(|| "-".into()));
        let left = |deadline| if deadline > now { words::age(now, deadline) } else { "passed".into() };
        let mut row = vec![
            cell(Some(target(record))),
            cell(Some(record.spec.cause.to_string())),
            (tone, status.phase.map_or("-", Phase::as_str).into()),
            (tone, cell(status.pods_left.map(|left| bar(left, status.pods_total.unwrap_or(0), style))).1),
            cell(record.spec.deadline.map(left)),
            cell(blocker(record, now)),
        ];
        if style.is_wide {
            row.extend([
                cell(Some(record.meta.key.to_string())),
                cell(Some(words::age(record.meta.created, now))),
                cell(record.spec.deadline.map(|deadline| format!("{deadline:.0}"))),
                cell(status.message.clone()),
            ]);
        }
        row
    }
}

fn bar(left: u32, total: u32, style: Style) -> String {
    let total = u64::from(total.max(left));
    let gone = total - u64::from(left);
    let filled = (gone * BAR_WIDTH).checked_div(total).unwrap_or(BAR_WIDTH);
    let (full, empty) = if style.is_terminal { ('█', '░') } else { ('#', '.') };
    let bar: String = (0..BAR_WIDTH).map(|place| if place < filled { full } else { empty }).collect();
    format!("{bar} {gone}/{total}")
}

fn blocker(record: &Record, now: Timestamp) -> Option<String> {
    let status = &record.status;
    if is_neglected(record, now) {
        return Some("no controller has picked it up".into());
    }
    if status.phase == Some(Phase::Draining) && status.fenced_at.is_none() {
        return Some("the fence is refused".into());
    }
    if let Some(kind) = unknown_kind(record) {
        return Some(format!("davit cannot list {kind}"));
    }
    if let Some(queue) = &status.queue {
        let place = queue.position.map(|place| format!(", number {place} in line")).unwrap_or_default();
        return Some(match queue.reason {
            QueueReason::Budget => format!("{}{place}", queue.budget.as_deref().unwrap_or("a budget")),
            QueueReason::Settling => "an earlier disruption's pods are not running yet".into(),
            QueueReason::Halted => "halted: what an earlier disruption took is not back".into(),
            QueueReason::Pace => format!("other drains{place}"),
            QueueReason::NoRoom => "a pod would have no room".into(),
            QueueReason::Retrying => "given back, to be tried again".into(),
            QueueReason::Paused => "paused".into(),
            QueueReason::InvalidPolicy => "an invalid DisruptionPolicy".into(),
            QueueReason::DoNotDisrupt => "the node must not be disrupted".into(),
            QueueReason::Ledger => "davit cannot count its budgets".into(),
            QueueReason::RepairHalted => "too many nodes are unhealthy".into(),
        });
    }
    let (first, others) = status.blockers.as_ref()?.split_first()?;
    let why = match first.reason {
        BlockerReason::DisruptionBudget => format!("PDB {}", first.budgets.join(", ")),
        BlockerReason::SeveralBudgets => "several PDBs".into(),
        BlockerReason::EvictionRefused => "eviction refused".into(),
        BlockerReason::EvictionFailing => "eviction failing".into(),
        BlockerReason::StuckTerminating => "stuck terminating".into(),
        BlockerReason::Protected => "protected by a setting".into(),
        BlockerReason::DoNotDisrupt => "must not be disrupted".into(),
        BlockerReason::WorkloadShort => "its workload is short of pods".into(),
        BlockerReason::NoRoom => "it would have no room".into(),
        BlockerReason::Recreated => "keeps being recreated".into(),
        BlockerReason::AwaitingReplacement => "no replacement yet".into(),
    };
    let more =
        if others.is_empty() { String::new() } else { format!(" (+{})", words::count(others.len(), "pod")) };
    Some(format!("{}: {why}{more}", first.pod))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::commands::fixtures::{NOW, alive, at, blocked, hurt, record};

    fn storm() -> Status {
        let mut done = record("node-a", Phase::Drained);
        done.status.pods_left = Some(0);
        let mut held = blocked(record("node-b", Phase::Draining), BlockerReason::DisruptionBudget, "held");
        held.spec.deadline = Some(at(95));
        Status::new(alive(), vec![done, record("node-c", Phase::Finished), held], NOW)
    }

    #[test]
    fn live_disruptions_are_listed_with_the_held_ones_first() {
        let wanted = "\
Controller: alive. davit-0 holds the Lease davit/davit.
Disruptions: 1 Draining, 1 Drained.
Held up: 1. For the reason, run `davit explain node-b`.

NODE    CAUSE             PHASE     PODS GONE       TIME LEFT  BLOCKER
node-b  SpotInterruption  Draining  #######... 3/4  1m35s      shop/db-0: PDB shop/db
node-a  SpotInterruption  Drained   ########## 4/4  -          -
";
        assert_eq!(storm().render(Style::default()), wanted);
        assert!(storm().needs_attention());
    }

    #[test]
    fn the_json_keeps_its_promised_shape() {
        let data = json!(storm().data());
        assert_eq!(
            data["controllers"],
            json!([{"lease": "davit/davit", "holder": "davit-0", "state": "Alive"}])
        );
        let wanted = json!({
            "name": "node-b-record", "node": "node-b", "cause": "SpotInterruption", "phase": "Draining",
            "deadline": "2027-01-15T08:01:35Z", "podsLeft": 1, "podsBlocked": 1, "message": null,
        });
        assert_eq!(data["disruptions"][0], wanted);
    }

    #[test]
    fn no_phase_needs_attention_by_itself_but_a_missing_leader_does() {
        let records = || Phase::ALL.iter().map(|phase| record("node", *phase)).collect();
        assert!(!Status::new(alive(), records(), NOW).needs_attention());
        assert!(Status::new(Controllers(Some(Vec::new())), records(), NOW).needs_attention());
    }

    #[test]
    fn an_app_needs_attention_while_it_is_down_or_once_it_has_been_short_for_minutes() {
        let status = |impact| {
            let mut gone = record("node-a", Phase::Finished);
            gone.status.workloads = vec![impact];
            Status::new(alive(), vec![gone], NOW)
        };
        let down = status(hurt("db", (-9, None), Some((-5, None))));
        let line =
            "Down: Deployment shop/db has had no Ready pod for 5s, after SpotInterruption of node-a.\n";
        assert!(down.render(Style::default()).contains(line) && down.needs_attention());
        let wanted = json!([{
            "kind": "Deployment", "name": "shop/db", "wanted": 3,
            "shortSince": "2027-01-15T07:59:51Z", "downSince": "2027-01-15T07:59:55Z",
            "disruptions": [{"name": "node-a-record", "node": "node-a", "cause": "SpotInterruption"}],
        }]);
        assert_eq!(json!(down.data())["shortWorkloads"], wanted);

        let starting = status(hurt("web", (-20, None), None));
        assert!(
            starting.render(Style::default()).contains("Short: Deployment shop/web has had fewer than 3")
        );
        assert!(!starting.needs_attention() && status(hurt("web", (-300, None), None)).needs_attention());
        assert!(status(hurt("web", (-900, Some(-1)), None)).shortages.is_empty());
    }

    #[test]
    fn a_drain_that_waits_for_a_list_needs_attention_and_names_the_kind() {
        let mut held = record("node", Phase::Draining);
        let unknown = davit_core::kernel::Unknown { kind: "PodDisruptionBudgets", reason: "403".into() };
        held.status.message = Some(format!("Waiting for {unknown}."));
        let status = Status::new(alive(), vec![held], NOW);
        assert!(status.needs_attention());
        assert!(status.render(Style::default()).contains("davit cannot list PodDisruptionBudgets\n"));
    }

    #[test]
    fn only_davit_writes_escape_codes_and_only_in_colour() {
        let mut status = storm();
        status.live[0].status.message = Some("\x1b[2J\nforged".into());
        let wide = Style { is_wide: true, is_terminal: true, has_colour: false };
        assert!(!status.render(wide).contains('\x1b') && status.render(wide).contains("[2J forged"));
        let coloured = status.render(Style { has_colour: true, ..wide });
        assert!(coloured.contains("\x1b[31mDraining\x1b[0m") && !coloured.contains("\x1b[2J"));
    }

    #[test]
    fn a_watch_fits_the_screen_and_counts_what_it_hides() {
        assert!(screen("1\n2\n3\n4\n5\n", 4).contains("1\n2\n... and 3 more lines\n"));
    }
}

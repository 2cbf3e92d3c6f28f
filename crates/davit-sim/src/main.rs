//! `cargo xtask sim`

use std::{
    collections::BTreeMap,
    io::{self, Write},
    num::{NonZeroU64, NonZeroUsize},
    path::PathBuf,
    process::ExitCode,
    time::Instant,
};

use clap::{ArgGroup, Parser};
use davit_sim::{
    Scenario, Topic, Violation, all_scripts, crash_at_every_write,
    interleavings::{REPLICAS_MAX, cases, explore},
    run, sweep,
};

/// A fifth of a run goes to allocation with the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the real controller under seeded faults. `cargo xtask sim --planted` shows that this can fail.
#[derive(Parser)]
#[command(bin_name = "cargo xtask sim", group = ArgGroup::new("mode").required(true))]
struct Arguments {
    /// Replay one seed: print its timeline and, last, the hash of its trace
    #[arg(long, group = "mode", value_name = "N")]
    seed: Option<u64>,
    /// Run this many seeds, and report how often each fault and branch was reached
    #[arg(long, group = "mode", value_name = "N")]
    seeds: Option<NonZeroU64>,
    /// Replay one script: print its timeline
    #[arg(long, group = "mode", value_name = "NAME")]
    script: Option<String>,
    /// Play each script whose name contains this, under each of its timings
    #[arg(long, group = "mode", value_name = "PART_OF_NAME", num_args = 0..=1, default_missing_value = "")]
    scripts: Option<String>,
    /// Print the name of every script
    #[arg(long, group = "mode")]
    list_scripts: bool,
    /// Crash davit before and after each write of one scenario, and compare the endings
    #[arg(long, group = "mode")]
    crashes: bool,
    /// Explore every state of every rollout of up to this many machines
    #[arg(long, group = "mode", value_name = "N", value_parser = clap::value_parser!(u8).range(1..=i64::from(REPLICAS_MAX)))]
    rollouts: Option<u8>,
    /// What `cargo xtask bench scale` runs, since the in-memory server is here
    #[arg(long, group = "mode", value_name = "DAVIT", hide = true)]
    scale: Option<PathBuf>,
    #[arg(long, requires = "scale", hide = true)]
    nodes: Vec<usize>,
    #[arg(long, requires = "scale", hide = true)]
    reviews: bool,
    /// The first of --seeds
    #[arg(long, default_value_t = 0, value_name = "N", conflicts_with_all = ["seed", "crashes"])]
    from: u64,
    /// Threads for --seeds [default: one for each core]
    #[arg(long, value_name = "N", conflicts_with_all = ["seed", "crashes"])]
    jobs: Option<NonZeroUsize>,
    /// Run all of --seeds, and list every one that fails
    #[arg(long, conflicts_with_all = ["seed", "crashes"])]
    keep_going: bool,
    /// Skip those of --seeds that do not have this in them
    #[arg(long, value_name = "TOPIC", default_value = "any", conflicts_with_all = ["seed", "crashes"])]
    with: Topic,
    /// Make every seed a worst day: all jobs at work, and everything failing at once
    #[arg(long, conflicts_with_all = ["crashes", "rollouts"])]
    worst_day: bool,
}

impl Arguments {
    fn draw(&self) -> fn(u64) -> Scenario {
        if self.worst_day { Scenario::worst_day } else { Scenario::draw }
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let out = &mut io::stdout();
    let passed = match (arguments.seed, arguments.seeds) {
        (Some(seed), _) => replay(out, &arguments.draw()(seed)),
        (_, Some(count)) => many(out, count.get(), &arguments),
        _ if let Some(name) = &arguments.script => replay_script(out, name),
        _ if let Some(filter) = &arguments.scripts => scripts(out, filter),
        _ if arguments.list_scripts => {
            all_scripts().try_for_each(|script| writeln!(out, "{}", script.name)).map(|()| true)
        }
        _ if let Some(replicas) = arguments.rollouts => rollouts(out, replicas),
        _ if let Some(davit) = &arguments.scale => {
            return davit_sim::scale::run(davit, &arguments.nodes, arguments.reviews).map_or_else(
                |error| {
                    eprintln!("error: {error:#}");
                    ExitCode::FAILURE
                },
                |()| ExitCode::SUCCESS,
            );
        }
        _ => crashes(out),
    };
    // An error is a closed pipe, as with `| head`.
    if passed.unwrap_or(false) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(out: &mut impl Write, scenario: &Scenario) -> io::Result<bool> {
    let outcome = run(scenario, true);
    writeln!(out, "{}hash {:016x}", outcome.timeline, outcome.hash)?;
    Ok(outcome.violations.is_empty())
}

/// Shows the first timing that fails, or else the first.
fn replay_script(out: &mut impl Write, name: &str) -> io::Result<bool> {
    let mut timings: Vec<_> =
        all_scripts().filter(|it| it.name == name).flat_map(|it| it.timings()).collect();
    timings.sort_by_cached_key(|scenario| run(scenario, false).violations.is_empty());
    match timings.first() {
        Some(scenario) => replay(out, scenario),
        None => writeln!(out, "No script is named {name}; see --list-scripts.").map(|()| false),
    }
}

fn scripts(out: &mut impl Write, filter: &str) -> io::Result<bool> {
    let (mut played, mut failed) = (0, 0);
    for script in all_scripts().filter(|it| it.name.contains(filter)) {
        for scenario in script.timings() {
            let violations = run(&scenario, false).violations;
            let failures: Vec<_> =
                violations.iter().map(|it| format!("failed {}: {}", it.check, it.message)).collect();
            let result = if failures.is_empty() { "passed".into() } else { failures.join("; ") };
            writeln!(out, "{}, timing {}, {result}", script.name, scenario.seed)?;
            (played, failed) = (played + 1, failed + usize::from(!failures.is_empty()));
        }
    }
    if played == 0 {
        writeln!(out, "No script has {filter:?} in its name; see --list-scripts.")?;
    }
    Ok(played > 0 && failed == 0)
}

fn many(out: &mut impl Write, count: u64, arguments: &Arguments) -> io::Result<bool> {
    let threads = arguments.jobs.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    let start = Instant::now();
    let seeds = arguments.from..arguments.from.saturating_add(count);
    let failures_max = if arguments.keep_going { usize::MAX } else { 1 };
    let sweep = sweep(arguments.draw(), seeds, arguments.with, threads, failures_max);
    let seconds = start.elapsed().as_secs_f64();
    write!(out, "{}", sweep.coverage)?;
    writeln!(
        out,
        "{} seeds and {:.1} simulated hours in {seconds:.1} s: {:.0} seeds a second on each of {threads} threads",
        sweep.runs,
        sweep.simulated.as_secs_f64() / 3600.0,
        sweep.runs as f64 / seconds / threads as f64,
    )?;
    for (seed, Violation { check, message }) in &sweep.failures {
        writeln!(out, "seed {seed} failed {check}: {message}")?;
    }
    let mut counts = BTreeMap::<_, usize>::new();
    sweep.failures.iter().for_each(|(_, violation)| *counts.entry(violation.check).or_default() += 1);
    for (check, count) in counts {
        writeln!(out, "{check} failed in {count} of {} seeds", sweep.runs)?;
    }
    match sweep.failures.first() {
        Some((seed, _)) => {
            let family = if arguments.worst_day { " --worst-day" } else { "" };
            writeln!(out, "Replay it with: cargo xtask sim --seed {seed}{family}")?
        }
        None => writeln!(out, "Every seed passed.")?,
    }
    Ok(sweep.failures.is_empty())
}

fn crashes(out: &mut impl Write) -> io::Result<bool> {
    let result = crash_at_every_write(&[1, 2]);
    match &result {
        Ok(tried) => writeln!(out, "{tried} crashes, and each ended as the undisturbed run did.")?,
        Err((point, Violation { check, message })) => {
            writeln!(out, "{}{point} failed {check}: {message}", point.run(true).timeline)?;
        }
    }
    Ok(result.is_ok())
}

fn rollouts(out: &mut impl Write, replicas: u8) -> io::Result<bool> {
    let (all, start) = (cases(replicas), Instant::now());
    let (count, left) = (all.len(), std::sync::Mutex::new(all));
    let work = || {
        let mine = std::iter::from_fn(|| left.lock().ok()?.pop());
        mine.map(|case| explore(case, davit_core::jobs::rollout::plan_sizes)).sum::<Result<usize, String>>()
    };
    let states: Result<usize, String> = std::thread::scope(|scope| {
        let threads = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().unwrap_or_else(|_| Err("a panic".into()))).sum()
    });
    match &states {
        Ok(states) => writeln!(
            out,
            "{states} states of {count} cases in {:.0} s: no step of the planner breaks a limit, and each state can finish",
            start.elapsed().as_secs_f64()
        )?,
        Err(fault) => writeln!(out, "{fault}")?,
    }
    Ok(states.is_ok())
}

//! Many seeds, shared among threads.

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use crate::{
    engine::{check::Violation, coverage::Coverage, run::run},
    scenario::{Scenario, topic::Topic},
};

/// A run hangs after this much real time. Simulated time stands still while a task spins, so nothing else would notice.
const HANG: Duration = Duration::from_secs(120);

/// How a range of seeds went.
#[derive(Debug, Default)]
pub struct Sweep {
    /// How many seeds were run.
    pub runs: u64,
    /// Their simulated time, summed.
    pub simulated: Duration,
    /// Their faults and branches, summed.
    pub coverage: Coverage,
    /// The failures, in order of seed.
    pub failures: Vec<(u64, Violation)>,
}

/// Runs those of the seeds that have the topic, and starts no more once `failures_max` have failed.
pub fn sweep(
    draw: fn(u64) -> Scenario,
    seeds: Range<u64>,
    topic: Topic,
    threads: usize,
    failures_max: usize,
) -> Sweep {
    let work = Arc::new(Mutex::new((seeds, BTreeSet::new())));
    let (sender, outcomes) = mpsc::channel();
    for _ in 0..threads {
        let (work, sender) = (work.clone(), sender.clone());
        let take = move || {
            let (waiting, running) = &mut *work.lock().ok()?;
            waiting.find(|seed| draw(*seed).has(topic)).inspect(|seed| _ = running.insert(*seed))
        };
        thread::spawn(move || {
            while let Some(seed) = take() {
                let _ = sender.send((seed, run(&draw(seed), false)));
            }
        });
    }
    drop(sender);

    let mut sweep = Sweep::default();
    let work = || work.lock().expect("nothing panics under this lock");
    while let Ok((seed, outcome)) = outcomes.recv_timeout(HANG) {
        work().1.remove(&seed);
        sweep.runs += 1;
        sweep.simulated += outcome.simulated;
        sweep.coverage.add(&outcome.coverage);
        sweep.failures.extend(outcome.violations.into_iter().map(|violation| (seed, violation)));
        if sweep.failures.len() >= failures_max {
            work().0 = 0..0;
        }
    }
    let hang = Violation { check: "no-hang", message: "the run did not come to an end".into() };
    sweep.failures.extend(work().1.iter().map(|seed| (*seed, hang.clone())));
    sweep.failures.sort_by_key(|(seed, _)| *seed);
    sweep
}

//! `cargo xtask sim --planted`: proof that the simulator can fail.
//!
//! The faults exist only in a copy of the source. Each is behind a switch, so one build serves all.

mod copy;
mod disruption_fixes;
mod excuses;
mod faults;
mod gates;
mod guard;
mod job_fixes;
mod labels;
mod patching;
mod repair;
mod room;
mod shrinks;

use std::{collections::BTreeSet, path::PathBuf, process::Command};

use anyhow::{Context, Result, bail, ensure};

/// The environment variable that names the one fault that is switched on.
const SWITCH: &str = "PLANTED_FAULT";
/// A search ends at its first failure. The rarest faults show in one seed of some thousands.
const SEEDS: &str = "20000";
const SWEEPS_MAX: usize = 4;

/// Something wrong that the simulator must notice.
struct Fault {
    name: &'static str,
    /// The promise that it breaks, by its number in the table of `docs/architecture.md`.
    promise: Option<u8>,
    found_by: FoundBy,
    edits: &'static [Edit],
}

enum FoundBy {
    /// A search of the seeds that have this in them, as the simulator's `--with` names it. One of the checks must object.
    Seeds { with: &'static str, checks: &'static [&'static str] },
    /// The script that has the fault's name. This check must object under each of the script's timings.
    Script(&'static str),
}

/// One substitution in the source.
struct Edit {
    /// The path under `crates/`.
    file: &'static str,
    /// Text that the file holds exactly once.
    anchor: &'static str,
    /// `PLANTED` stands for the switch, and `ANCHOR` for the text that is replaced.
    replacement: &'static str,
}

/// A fault that davit or a check once had. The edits take its fix out, and the script must then fail the check.
const fn fix(
    script: &'static str,
    promise: Option<u8>,
    check: &'static str,
    edits: &'static [Edit],
) -> Fault {
    Fault { name: script, promise, found_by: FoundBy::Script(check), edits }
}

fn all_faults() -> impl Iterator<Item = &'static Fault> {
    disruption_fixes::FIXES
        .iter()
        .chain(job_fixes::FIXES)
        .chain(repair::FAULTS)
        .chain(excuses::EXCUSES)
        .chain(faults::FAULTS)
        .chain(labels::FAULTS)
        .chain(patching::FAULTS)
        .chain(room::FAULTS)
        .chain(gates::FAULTS)
        .chain(shrinks::FAULTS)
        .chain(guard::FAULTS)
}

/// Tries each fault whose name contains `filter`.
pub fn run(filter: &str) -> Result<()> {
    let chosen: Vec<_> = all_faults().filter(|fault| fault.name.contains(filter)).collect();
    ensure!(!chosen.is_empty(), "no planted fault has {filter:?} in its name");
    let simulator = Simulator(copy::build()?);
    let mut missed = 0;
    for fault in &chosen {
        let promise = fault.promise.map(|number| format!(" (promise {number})")).unwrap_or_default();
        println!("{}{promise}", fault.name);
        let proof = match fault.found_by {
            FoundBy::Seeds { with, checks } => simulator.search(fault.name, with, checks),
            FoundBy::Script(check) => simulator.play(fault.name, check),
        };
        missed += usize::from(proof.is_err());
        println!("  {}", proof.unwrap_or_else(|error| format!("NOT CAUGHT: {error:#}")));
    }
    ensure!(missed == 0, "{missed} of {} planted faults were not caught", chosen.len());
    simulator.require_a_fault_for_each_script()?;
    println!("All {} were caught, by seeds and scripts that pass with nothing planted.", chosen.len());
    Ok(())
}

/// The path of the simulator that was built from the copy.
struct Simulator(PathBuf);

impl Simulator {
    /// Runs it with one fault switched on, and returns whether it passed and what it printed.
    fn run(&self, fault: &str, arguments: &[&str]) -> Result<(bool, String)> {
        let output = Command::new(&self.0).env(SWITCH, fault).args(arguments).output();
        let output = output.with_context(|| format!("starting {}", self.0.display()))?;
        Ok((output.status.success(), String::from_utf8_lossy(&output.stdout).into_owned()))
    }

    /// A sweep stops at its first failures. A fault may trip another check first, so the search goes on past those.
    fn search(&self, fault: &str, with: &str, checks: &[&str]) -> Result<String> {
        let (mut from, mut others) = (0, Vec::new());
        for _ in 0..SWEEPS_MAX {
            let (_, report) =
                self.run(fault, &["--from", &from.to_string(), "--seeds", SEEDS, "--with", with])?;
            let failures: Vec<_> = report
                .lines()
                .filter_map(|line| line.strip_prefix("seed ")?.split_once(" failed "))
                .collect();
            let expected = failures.iter().find(|(_, why)| checks.iter().any(|check| why.starts_with(check)));
            if let Some((seed, why)) = expected {
                ensure!(self.run("", &["--seed", seed])?.0, "seed {seed} fails with nothing planted");
                return Ok(format!("seed {seed} failed {why}{}", others.concat()));
            }
            others.extend(failures.iter().map(|(seed, why)| format!("\n  also, seed {seed} failed {why}")));
            let Some(last) = failures.iter().filter_map(|(seed, _)| seed.parse::<u64>().ok()).max() else {
                break;
            };
            from = last + 1;
        }
        bail!("{} did not object{}", checks.join(" or "), others.concat())
    }

    fn play(&self, script: &str, check: &str) -> Result<String> {
        let arguments = ["--scripts", script];
        let (has_passed, report) = self.run("", &arguments)?;
        ensure!(has_passed, "the script fails with nothing planted:\n{report}");
        let (_, report) = self.run(script, &arguments)?;
        // The report has a line for each timing, with every check that objected.
        let objection = format!(" failed {check}: ");
        ensure!(
            report.lines().all(|line| line.contains(&objection)),
            "{check} did not object each time:\n{report}"
        );
        let (_, why) = report.split_once(&objection).context("the script did not run")?;
        Ok(format!("its script failed {check}: {}", why.split([';', '\n']).next().unwrap_or_default()))
    }

    /// A script that no fault is paired with has never been seen to fail.
    fn require_a_fault_for_each_script(&self) -> Result<()> {
        let (_, scripts) = self.run("", &["--list-scripts"])?;
        let names: BTreeSet<_> = all_faults().map(|fault| fault.name).collect();
        let unpaired: Vec<_> = scripts.lines().filter(|script| !names.contains(script)).collect();
        ensure!(unpaired.is_empty(), "no planted fault is paired with {unpaired:?}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_promise_has_a_planted_fault() {
        let architecture = include_str!("../../../docs/architecture.md");
        let section = architecture.split("\n## ").find(|section| section.starts_with("Promises")).unwrap();
        let number = |row: &str| row.strip_prefix('|')?.split('|').next()?.trim().parse::<u8>().ok();
        let promises: BTreeSet<_> = section.lines().filter_map(number).collect();
        let broken: BTreeSet<_> = all_faults().filter_map(|fault| fault.promise).collect();
        assert_eq!(broken, promises);
    }
}

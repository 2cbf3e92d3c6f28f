//! The fixed range of seeds, the exhaustive crashes, and replay.

use std::process::Command;

use davit_sim::{Scenario, Topic, crash_at_every_write, run, sweep};

const SEEDS: u64 = 250;

#[test]
fn a_fixed_range_of_seeds_keeps_every_promise_and_reaches_every_fault_and_branch() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let sweep = sweep(Scenario::draw, 0..SEEDS, Topic::Any, threads, 1);
    assert_eq!(sweep.failures, [], "replay one with: cargo xtask sim --seed N");
    assert_eq!(sweep.runs, SEEDS);
    assert_eq!(sweep.coverage.unreached(), [""; 0]);
}

#[test]
fn the_seeds_that_found_rare_faults_in_rollouts_pass() {
    let seeds = [
        (3_001_869, "a drain is cancelled while another tool reboots its node"),
        (5_009_247, "a fence is lifted before a claimed reboot has ended"),
        (5_011_193, "a group loses its surge while it drains a suspect"),
        (5_018_703, "another tool reboots a node before its record shows the drain"),
    ];
    for (seed, story) in seeds {
        assert_eq!(sweep(Scenario::draw, seed..seed + 1, Topic::Any, 1, 1).failures, [], "{story}");
    }
}

#[test]
fn a_crash_at_any_write_leaves_the_ending_the_same() {
    match crash_at_every_write(&[1]) {
        Ok(tried) => assert!(tried > 100, "only {tried} crashes were tried"),
        Err((point, violation)) => panic!("{point}: {violation:?}; see: cargo xtask sim --crashes"),
    }
}

#[test]
fn a_seed_replays_alike_in_every_process_with_or_without_its_timeline() {
    let replay = |seed: u64| {
        let output = Command::new(env!("CARGO_BIN_EXE_davit-sim")).arg(format!("--seed={seed}")).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let mut hashes = Vec::new();
    for seed in 0..12 {
        let (printed, hash) = (replay(seed), run(&Scenario::draw(seed), false).hash);
        assert_eq!(printed, replay(seed), "seed {seed}");
        assert!(printed.ends_with(&format!("settled\nhash {hash:016x}\n")), "seed {seed}");
        assert!(!hashes.contains(&hash));
        hashes.push(hash);
    }
}

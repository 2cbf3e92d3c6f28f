//! `cargo xtask sim --planted`: proof that the simulator can fail.
//!
//! The faults exist only in a copy of the source. Each is behind a switch, so one build serves all.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::cargo;

const SWITCH: &str = "PLANTED_FAULT";
const BINARY: &str = "davit-sim-planted";
/// A run ends at its first failure. The rarest faults show in one seed of about 3,000.
const SEEDS: &str = "20000";

struct Fault {
    name: &'static str,
    /// The checks that may be the first to object.
    caught_by: &'static [&'static str],
    /// Under `crates/`.
    file: &'static str,
    /// Text that the file holds exactly once.
    anchor: &'static str,
    /// `PLANTED` stands for the switch, and `ANCHOR` for the text that is replaced.
    replacement: &'static str,
}

const FAULTS: &[Fault] = &[
    Fault {
        name: "a taint written without its resourceVersion",
        caught_by: &["fence-is-whole", "node-health-is-true"],
        file: "davit-api/src/request/mod.rs",
        anchor: r#"body["metadata"]["resourceVersion"] = object.version.to_string().into();"#,
        replacement: r#"if !(PLANTED && body["spec"]["taints"].is_array()) { ANCHOR }"#,
    },
    Fault {
        name: "a failed fence treated as done",
        caught_by: &["fence-is-whole", "nodes-are-drained"],
        file: "davit-core/src/plan/fence.rs",
        anchor: "let whole = last(FencePart::Whole);",
        // Planted in a voluntary fence, it shows as a queue that stands still, which is another check's business.
        replacement: "ANCHOR if PLANTED && !disruption.is_voluntary && whole.is_some_and(|attempt| !attempt.was_applied()) \
            { return None; }",
    },
    Fault {
        name: "a message deleted before its record is stored",
        caught_by: &["no-notice-is-lost"],
        file: "davit-core/src/plan/intake.rs",
        anchor: "let handling = if action.is_some() {",
        replacement: "let handling = if action.is_some() && !(PLANTED) {",
    },
    Fault {
        name: "an eviction without the UID",
        caught_by: &["removal-has-cause"],
        file: "davit-api/src/request/mod.rs",
        anchor: r#""deleteOptions": options"#,
        replacement: r#""deleteOptions": if PLANTED { json!({"gracePeriodSeconds": grace.seconds_at(now)}) }
                        else { options }"#,
    },
    Fault {
        name: "a plan made from a view older than davit's own write",
        caught_by: &["plans-see-own-writes"],
        file: "davit-core/src/view/table/mod.rs",
        anchor: "Update::Fetched(item) => {",
        replacement: "Update::Fetched(_) if PLANTED => None, ANCHOR",
    },
    Fault {
        name: "a lifecycle hook completed before its node is drained",
        caught_by: &["release-is-safe"],
        file: "davit-core/src/plan/hook.rs",
        anchor: "if is_drained && self.may_complete(plan) {",
        replacement: "if PLANTED || is_drained && self.may_complete(plan) {",
    },
    Fault {
        name: "a stopped machine taken for one that is off for good",
        caught_by: &["out-of-service-has-proof"],
        file: "davit-core/src/plan/marks.rs",
        anchor: r#"notice.kind == "terminated""#,
        replacement: r#"(ANCHOR || PLANTED && notice.kind == "stopped")"#,
    },
    Fault {
        name: "a slot spent twice, by a ledger written without its resourceVersion",
        caught_by: &["budgets-hold"],
        file: "davit-api/src/request/mod.rs",
        anchor: r#"return Request::patch(path::<Ledger>(key), MERGE_PATCH, ledger, json!({"data": data}));"#,
        replacement: r#"if PLANTED { return Request { method: Method::PATCH, body: Some((MERGE_PATCH, json!({"data": data}))),
                        ..Request::get(path::<Ledger>(key)) }; } ANCHOR"#,
    },
    Fault {
        name: "a pod evicted before its replacement is Ready",
        caught_by: &["surge-keeps-pods-ready"],
        file: "davit-core/src/plan/surge.rs",
        anchor: "return own_place > place;",
        replacement: "return own_place > place || PLANTED;",
    },
    Fault {
        name: "a node called silent with no live read of its Lease",
        caught_by: &["node-health-is-true"],
        file: "davit-core/src/plan/health/silence.rs",
        anchor: "let action = match read",
        replacement: "let action = match PLANTED || read",
    },
    Fault {
        name: "a look-up taken for proof whatever it says",
        caught_by: &["out-of-service-has-proof"],
        file: "davit-core/src/plan/health/power.rs",
        anchor: "self.look_up(plan).then_some(",
        replacement: "(self.look_up(plan) || PLANTED).then_some(",
    },
    Fault {
        name: "a terminate whose reply was lost, sent again",
        caught_by: &["rollouts-keep-their-limits", "release-is-safe"],
        file: "davit-core/src/plan/rollout/group_call.rs",
        anchor: "let has_landed = match",
        replacement: "if PLANTED && note.instance.is_some() && attempt.is_some_and(|it| !it.was_applied()) \
            { plan.actions = vec![self.call(call_of(&note))]; return None; } ANCHOR",
    },
    Fault {
        name: "a removal that is ordered, counted as available",
        caught_by: &["rollouts-keep-their-limits"],
        file: "davit-core/src/rollout.rs",
        // The slack and the allowance would each stop it alone.
        anchor: "let mut allowances =",
        replacement: "let ordered = sum(old().filter(|_| PLANTED).map(|index| sets[index].live.saturating_sub(sets[index].size))); \
            slack += ordered; let allowance = allowance + ordered; ANCHOR",
    },
    Fault {
        name: "a pod evicted because a write of its resize failed",
        caught_by: &["resizes-are-not-evictions"],
        file: "davit-core/src/plan/resize/case.rs",
        anchor: "let next = self.decide(plan);",
        replacement: "ANCHOR let failed = situation.history.last(Step::Resize(ResizeStep::Annotate), &self.pod.meta.uid); \
            if PLANTED && self.mode().evicts() && failed.is_some_and(|it| it.outcome.refusal().is_none() && !it.was_applied()) \
            { return Next::Disrupt { evicts: true, why: String::new() }; }",
    },
    Fault {
        name: "a pod evicted with its resize still pending",
        caught_by: &["resizes-are-not-evictions"],
        file: "davit-core/src/plan/resize/case.rs",
        anchor: "return self.withdraw(sentence(failure), plan);",
        replacement: "if PLANTED && self.mode().evicts() { return Next::Disrupt { evicts: true, why: String::new() }; } ANCHOR",
    },
    Fault {
        name: "a memory target shown before its checkpoint is stored",
        caught_by: &["history-is-kept"],
        file: "davit-core/src/plan/recommend.rs",
        anchor: "(is_saved, unreadable)\n",
        replacement: "(is_saved || PLANTED, unreadable)\n",
    },
    Fault {
        name: "a wait for lost pods, ended by a timer",
        caught_by: &["outages-are-not-deepened"],
        file: "davit-core/src/plan/losses/mod.rs",
        anchor: "let lost = short.min_by_key(|lost| !lost.halted)?;",
        replacement: "ANCHOR if PLANTED && lost.halted { return None; }",
    },
    Fault {
        name: "a machine that has gone, not counted in its budget",
        caught_by: &["budgets-hold"],
        file: "davit-core/src/plan/census.rs",
        anchor: "limit.covers_lost(lost)",
        replacement: "!(PLANTED) && ANCHOR",
    },
    Fault {
        name: "a slot freed while its fence may still land",
        caught_by: &["budgets-hold"],
        file: "davit-core/src/plan/slots.rs",
        anchor: "if may_land ||",
        replacement: "if may_land && !(PLANTED) ||",
    },
    Fault {
        name: "policies that cannot be listed, taken for none",
        caught_by: &["unknown-is-not-empty", "budgets-hold"],
        file: "davit-core/src/plan/admission.rs",
        anchor: "situation.current(view.policies(), plan)?;",
        replacement: "if !(PLANTED) { ANCHOR }",
    },
    Fault {
        name: "a pod left to an eviction webhook that is unreachable",
        caught_by: &["deadlines-are-kept"],
        file: "davit-core/src/plan/removal.rs",
        anchor: "let is_denied = attempt.was_refused(Refusal::Denied)",
        replacement: "ANCHOR || PLANTED && attempt.outcome.refusal().is_none()",
    },
    Fault {
        name: "a group raised faster than its autoscaler reads it",
        caught_by: &["rollouts-keep-their-limits"],
        file: "davit-core/src/plan/rollout/group_size.rs",
        anchor: "if !group.is_autoscaled || wanted == 0 {",
        replacement: "if PLANTED || !group.is_autoscaled || wanted == 0 {",
    },
    Fault {
        name: "a count put back, and its field kept",
        caught_by: &["undoing-leaves-no-trace"],
        file: "davit-core/src/plan/surge.rs",
        anchor: "is_ours && self.scale.is_owed_back()",
        replacement: "!(PLANTED) && ANCHOR",
    },
];

impl Fault {
    fn plant(&self, source: &str) -> Result<String> {
        let found = source.matches(self.anchor).count();
        ensure!(found == 1, "cannot plant {}: {} has {:?} {found} times", self.name, self.file, self.anchor);
        let switch = format!("std::env::var({SWITCH:?}).is_ok_and(|name| name == {:?})", self.name);
        let planted = self.replacement.replace("PLANTED", &switch).replace("ANCHOR", self.anchor);
        Ok(source.replace(self.anchor, &planted))
    }
}

pub fn run() -> Result<()> {
    let simulator = build()?;
    let simulate = |fault: &str, arguments: &[&str]| {
        let output = Command::new(&simulator).env(SWITCH, fault).args(arguments).output();
        output.with_context(|| format!("starting {}", simulator.display()))
    };
    for fault in FAULTS {
        let report = simulate(fault.name, &["--seeds", SEEDS])?.stdout;
        let report = String::from_utf8_lossy(&report);
        let failure = report.lines().find_map(|line| line.strip_prefix("seed ")?.split_once(" failed "));
        let (seed, why) = failure.with_context(|| format!("{SEEDS} seeds did not catch {}", fault.name))?;
        println!("{}\n  seed {seed} failed {why}", fault.name);
        let is_expected = fault.caught_by.iter().any(|check| why.starts_with(check));
        ensure!(is_expected, "that should have been caught by {}", fault.caught_by.join(" or "));
        ensure!(simulate("", &["--seed", seed])?.status.success(), "seed {seed} fails with nothing planted");
    }
    println!("All {} were caught, by seeds that pass with nothing planted.", FAULTS.len());
    Ok(())
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The copy shares the target directory, for its compiled dependencies. Cargo knows a workspace's
/// crates by their relative paths, so the copy's are moved: otherwise a planted library could be
/// taken for the real one.
fn build() -> Result<PathBuf> {
    let target = root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()));
    let copy = target.join("planted");
    let read = |name: &str| fs::read_to_string(root().join(name)).with_context(|| format!("reading {name}"));
    let manifest = read("Cargo.toml")?.replace("\"crates/", "\"planted/").replace(", \"xtask\"", "");
    ensure!(manifest.contains("\"planted/*\""), "the workspace's members are no longer crates/*");
    update(&copy.join("Cargo.toml"), manifest.as_bytes())?;
    update(&copy.join("Cargo.lock"), read("Cargo.lock")?.as_bytes())?;
    copy_crates(Path::new(""), &copy.join("planted"))?;

    let mut cargo = cargo::command();
    cargo.current_dir(&copy).args(["build", "--profile=sim", "--package", "davit-sim", "--bin", BINARY]);
    let status = cargo.arg("--target-dir").arg(&target).status().context("starting cargo")?;
    ensure!(status.success(), "the copy with planted faults did not build");
    Ok(target.join("sim").join(BINARY))
}

fn copy_crates(directory: &Path, copy: &Path) -> Result<()> {
    let crates = root().join("crates");
    for entry in fs::read_dir(crates.join(directory))? {
        let path = directory.join(entry?.file_name());
        if crates.join(&path).is_dir() {
            copy_crates(&path, copy)?;
            continue;
        }
        let mut content = fs::read(crates.join(&path))?;
        for fault in FAULTS.iter().filter(|fault| path == Path::new(fault.file)) {
            content = fault.plant(&String::from_utf8(content)?)?.into_bytes();
        }
        if path == Path::new("davit-sim/Cargo.toml") {
            content.extend(format!("\n[[bin]]\nname = {BINARY:?}\npath = \"src/main.rs\"\n").bytes());
        }
        update(&copy.join(path), &content)?;
    }
    Ok(())
}

/// Leaves a file that is already right alone, so that cargo does not build it again.
fn update(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content).with_context(|| format!("writing {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fault_can_still_be_planted() -> Result<()> {
        for fault in FAULTS {
            let source = fs::read_to_string(root().join("crates").join(fault.file))?;
            assert!(!source.contains(SWITCH));
            assert!(fault.plant(&source)?.contains(SWITCH));
        }
        Ok(())
    }
}

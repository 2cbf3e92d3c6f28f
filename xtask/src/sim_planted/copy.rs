//! Makes and builds the copy of the source that holds every fault.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{Edit, SWITCH, all_faults};
use crate::cargo;

const BINARY: &str = "davit-sim-planted";

/// The edits of one file, each with the name of its fault.
fn edits_of(file: &Path) -> impl Iterator<Item = (&'static str, &'static Edit)> {
    let edits = all_faults().flat_map(|fault| fault.edits.iter().map(|edit| (fault.name, edit)));
    edits.filter(move |(_, edit)| file == Path::new(edit.file))
}

fn plant(file: &Path, mut source: String) -> Result<String> {
    for (name, edit) in edits_of(file) {
        let found = source.matches(edit.anchor).count();
        ensure!(found == 1, "cannot plant {name}: {} has {:?} {found} times", edit.file, edit.anchor);
        let is_on = format!("std::env::var({SWITCH:?}).is_ok_and(|name| name == {name:?})");
        // The variable is read once, since some switches are on hot paths.
        let switch = format!(
            "bool::clone({{ static ON: std::sync::OnceLock<bool> = std::sync::OnceLock::new(); ON.get_or_init(|| {is_on}) }})"
        );
        let planted = edit.replacement.replace("PLANTED", &switch).replace("ANCHOR", edit.anchor);
        source = source.replace(edit.anchor, &planted);
    }
    Ok(source)
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The copy shares the target directory, for its compiled dependencies. Cargo knows a workspace's
/// crates by their relative paths, so the copy's are moved: otherwise a planted library could be
/// taken for the real one.
pub fn build() -> Result<PathBuf> {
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
        if edits_of(&path).next().is_some() {
            content = plant(&path, String::from_utf8(content)?)?.into_bytes();
        }
        if path == Path::new("davit-sim/Cargo.toml") {
            content.extend(format!("\n[[bin]]\nname = {BINARY:?}\npath = \"src/main.rs\"\n").bytes());
        }
        update(&copy.join(path), &content)?;
    }
    remove_strays(&crates.join(directory), &copy.join(directory))
}

/// Removes from the copy what the source no longer has. A module that has moved would otherwise be found twice.
fn remove_strays(source: &Path, copy: &Path) -> Result<()> {
    fs::create_dir_all(copy)?;
    for entry in fs::read_dir(copy)? {
        let entry = entry?;
        if !source.join(entry.file_name()).exists() {
            let path = entry.path();
            let removed = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
            removed.with_context(|| format!("removing {}", path.display()))?;
        }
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
        for edit in all_faults().flat_map(|fault| fault.edits) {
            let source = fs::read_to_string(root().join("crates").join(edit.file)).context(edit.file)?;
            assert!(!source.contains(SWITCH));
            assert!(plant(Path::new(edit.file), source)?.contains(SWITCH));
        }
        Ok(())
    }
}

//! Running cargo, and finding what it built.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub fn command() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    // `cargo run` sets these. Build scripts watch them, so passing them on would rebuild ring each time.
    for (key, _) in env::vars_os() {
        if key.to_str().is_some_and(|key| key.starts_with("CARGO_PKG_") || key.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(key);
        }
    }
    cargo
}

/// Builds the named binaries, and returns their paths in the same order.
pub fn build<const N: usize>(profile: &str, names: [&str; N]) -> Result<[PathBuf; N]> {
    // Selecting the workspace resolves features as the tests do, so both share one build.
    let output = command()
        .args(["build", "--workspace", "--message-format=json-render-diagnostics"])
        .args(["--profile", profile])
        .args(names.map(|name| format!("--bin={name}")))
        .stderr(Stdio::inherit())
        .output()
        .context("starting cargo")?;
    ensure!(output.status.success(), "the build failed");
    let messages = String::from_utf8_lossy(&output.stdout);
    let messages: Vec<Value> = messages.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let paths = names.map(|name| {
        let mut own = messages.iter().filter(|message| message["target"]["name"] == name);
        own.find_map(|message| message["executable"].as_str()).map(PathBuf::from)
    });
    ensure!(paths.iter().all(Option::is_some), "cargo did not build all of {names:?}");
    Ok(paths.map(Option::unwrap_or_default))
}

#[derive(clap::Args)]
pub struct DavitBinary {
    /// Use this davit, and do not build one
    #[arg(long = "davit", value_name = "PATH", value_parser = existing_file)]
    pub path: Option<PathBuf>,
}

impl DavitBinary {
    pub fn or_build(self) -> Result<PathBuf> {
        self.or_build_in("dev")
    }

    pub fn or_build_in(self, profile: &str) -> Result<PathBuf> {
        self.path.map_or_else(|| build(profile, ["davit"]).map(|[davit]| davit), Ok)
    }
}

pub fn existing_file(text: &str) -> Result<PathBuf> {
    ensure!(Path::new(text).is_file(), "there is no such file");
    Ok(std::path::absolute(text)?)
}

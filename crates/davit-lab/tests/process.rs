//! Nothing that the lab starts outlives it.

use std::{env, future, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use davit_lab::{Process, Scratch, eventually};

const IS_PARENT: &str = "DAVIT_LAB_TEST_PARENT";

/// Starts a child with a child of its own, prints what to look for, and waits to be killed.
async fn be_the_parent() -> Result<()> {
    let scratch = Scratch::new()?;
    let mut shell = Command::new("sh");
    let child = Process::spawn(shell.args(["-c", "sleep 600 & echo $!; wait"]), scratch.path().join("log"))?;
    let grandchild: u32 = eventually("a grandchild", || async { Ok(child.log().trim().parse()?) }).await?;
    println!("\nowns /proc/{}/exe\nowns /proc/{grandchild}/exe", child.id());
    println!("owns {}\nstarted", scratch.path().display());
    future::pending().await
}

#[tokio::test]
async fn a_killed_parent_leaves_no_process_or_directory() -> Result<()> {
    if env::var_os(IS_PARENT).is_some() {
        return be_the_parent().await;
    }
    let scratch = Scratch::new()?;
    let mut this_test = Command::new(env::current_exe()?);
    let parent =
        Process::spawn(this_test.arg("--nocapture").env(IS_PARENT, "1"), scratch.path().join("log"))?;
    eventually("the parent", || async { parent.log().find("\nstarted").context(parent.log()) }).await?;
    let log = parent.log();
    let remaining =
        || log.lines().filter_map(|line| line.strip_prefix("owns ")).filter(|path| Path::new(path).exists());
    assert_eq!(remaining().count(), 3);

    parent.signal("KILL")?;
    eventually("the clean-up", || async {
        ensure!(remaining().count() == 0, "{:?} remain", remaining().collect::<Vec<_>>());
        Ok(())
    })
    .await
}

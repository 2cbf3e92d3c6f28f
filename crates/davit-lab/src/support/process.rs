//! Child processes, directories and ports that do not outlive this process.
//!
//! A destructor does not run on a signal, so each resource has a small shell that blocks on a
//! pipe from this process. The kernel closes that pipe however this process ends.

use std::{
    fs::{self, DirBuilder, File},
    net::{Ipv4Addr, TcpListener, UdpSocket},
    os::unix::{fs::DirBuilderExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Mutex,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};

use crate::lock;

/// A shell in a process group of its own, which runs a script when dropped or orphaned.
struct Cleanup(Child);

impl Cleanup {
    fn start(script: &str, argument: &Path) -> Result<Self> {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r _; {script}"), "sh"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Ok(Self(shell.context("starting sh")?))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}

/// A child that is killed, with its own children, when dropped or orphaned.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    log: PathBuf,
    _cleanup: Cleanup,
}

impl Process {
    /// Starts `command` with both of its outputs going to the file `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let name = command.get_program().display().to_string();
        let cleanup = Cleanup::start("kill -KILL 0", &log)?;
        let output = File::create(&log).with_context(|| format!("creating {}", log.display()))?;
        let child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(cleanup.0.id().try_into()?)
            .spawn()
            .with_context(|| format!("starting {name}"))?;
        Ok(Self { name, child: Mutex::new(child), log, _cleanup: cleanup })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The process ID, which is the child's only until it has exited.
    pub fn id(&self) -> u32 {
        lock(&self.child).id()
    }

    /// Sends a signal by name: `TERM`, `KILL`, `STOP`, `CONT`.
    pub fn signal(&self, signal: &str) -> Result<()> {
        // Once reaped, the id may be another process's.
        self.check_running()?;
        let id = self.id().to_string();
        let sent = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &id]).status()?;
        ensure!(sent.success(), "could not send {signal} to {}", self.name);
        Ok(())
    }

    /// How the child ended, or `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().ok().flatten()
    }

    /// Fails with the end of the log if the process has exited.
    pub fn check_running(&self) -> Result<()> {
        match self.exit_status() {
            Some(status) => bail!("{} ended ({status}):\n{}", self.name, self.log_tail(20)),
            None => Ok(()),
        }
    }

    /// All that the child has written so far, to either output.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The last `count` lines of [`Self::log`].
    pub fn log_tail(&self, count: usize) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }

    /// The most memory that has been resident at once (`VmHWM`), in KiB.
    pub fn peak_memory_kib(&self) -> Result<u64> {
        self.status_kib("VmHWM:")
    }

    /// The memory that is resident now (`VmRSS`), in KiB.
    pub fn memory_kib(&self) -> Result<u64> {
        self.status_kib("VmRSS:")
    }

    fn status_kib(&self, field: &str) -> Result<u64> {
        self.check_running()?;
        status_kib(self.id(), field)
    }

    /// User and system time together, which Linux tells in hundredths of a second.
    pub fn cpu_time(&self) -> Result<Duration> {
        self.check_running()?;
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id()))?;
        let fields = stat.rsplit_once(')').context("the process has no name")?.1.split_whitespace();
        let ticks: u64 = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
        Ok(Duration::from_millis(ticks * 10))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
    }
}

/// A field of the kernel's status for a process that has not exited.
pub(crate) fn status_kib(id: u32, field: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    Ok(line
        .with_context(|| format!("the kernel reports no {field}"))?
        .trim_end_matches("kB")
        .trim()
        .parse()?)
}

/// A private temporary directory, removed when dropped or orphaned.
pub struct Scratch {
    path: PathBuf,
    _cleanup: Cleanup,
}

impl Scratch {
    /// Makes a directory that only this user can read, under the system's temporary one.
    pub fn new() -> Result<Self> {
        let name = format!("davit-lab-{:016x}", fastrand::u64(..));
        let path = std::path::absolute(std::env::temp_dir().join(name))?;
        let created = DirBuilder::new().mode(0o700).create(&path);
        created.with_context(|| format!("creating {}", path.display()))?;
        // The second try is for a file written by a process that was still being killed.
        let cleanup = Cleanup::start(r#"rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#, &path)?;
        Ok(Self { path, _cleanup: cleanup })
    }

    /// The directory's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file in the directory, and returns its path.
    pub fn write(&self, name: &str, contents: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        fs::write(&path, contents).with_context(|| format!("writing {}", path.display()))?;
        Ok(path)
    }
}

/// A free loopback TCP port for a child to listen on.
///
/// It lies below the range that the kernel gives to outgoing connections, and the UDP port of
/// the same number is held so that no other lab picks it before the child has bound it.
pub struct Port {
    number: u16,
    _claim: UdpSocket,
}

impl Port {
    /// Picks a free port at random, and keeps other labs from it until dropped.
    pub fn claim() -> Result<Self> {
        let claim = |number: u16| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim: claim })
        };
        (0..1000).find_map(|_| claim(fastrand::u16(15_000..30_000))).context("no loopback port is free")
    }
}

impl std::fmt::Display for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.number.fmt(f)
    }
}

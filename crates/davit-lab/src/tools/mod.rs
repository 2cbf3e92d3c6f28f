//! The programs that the lab runs: pinned, and installed into the user's cache on first use.
//!
//! To add one, declare a [`Tool`] and list it in [`ALL`].
//!
//! The cache is `$XDG_CACHE_HOME/davit-lab`, by default `~/.cache/davit-lab`; delete it to remove the programs. To use
//! one of your own, such as another version of Kubernetes, put it under its usual name in a directory and set
//! `DAVIT_LAB_BIN` to that directory. Before Kubernetes 1.33, leave out the tests that resize pods: `cargo xtask test
//! --test e2e -- --skip jobs::vpa:: --skip worst_day`.

use std::{
    env,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// Names a directory of the user's own binaries, which win over the pinned ones.
const OWN_BINARIES: &str = "DAVIT_LAB_BIN";

const ETCD_PACKAGE: Source = Source::Conda(&["etcd==3.4.16"]);
const KUBERNETES: Source = Source::Conda(&["kubernetes-server==1.34.3", "kubernetes-client==1.34.3"]);
const WORKFLOW_LINTERS: Source = Source::Conda(&["actionlint==1.7.12", "shellcheck==0.11.0"]);
const DEPENDENCY_LINTERS: Source = Source::Conda(&["cargo-deny==0.19.0", "cargo-machete==0.9.1"]);
const RATTLER: Source = Source::PyPi(&["py-rattler==0.30.0"]);

/// The store behind the API server.
pub const ETCD: Tool = Tool::new("etcd", ETCD_PACKAGE);
/// The real Kubernetes API server, which every lab cluster runs.
pub const API_SERVER: Tool = Tool::new("kube-apiserver", KUBERNETES);
/// Kubernetes' built-in controllers, which keep workloads and PDBs up to date.
pub const CONTROLLER_MANAGER: Tool = Tool::new("kube-controller-manager", KUBERNETES);
/// The real scheduler, which places the pods that are not bound by hand.
pub const SCHEDULER: Tool = Tool::new("kube-scheduler", KUBERNETES);
/// The client that applies manifests, and that davit's drains are compared with.
pub const KUBECTL: Tool = Tool::new("kubectl", KUBERNETES);
/// An independent imitation of AWS, against which davit and the lab's stand-in are checked.
pub const MOTO: Tool =
    Tool::new("moto_server", Source::PyPi(&["moto==5.2.7", "flask==3.1.2", "flask-cors==6.0.1"]));
/// A Python that has botocore, whose models judge davit's AWS calls.
pub const BOTOCORE: Tool = Tool::new("python", Source::PyPi(&["botocore==1.45.9"]));
/// Renders and installs the chart.
pub const HELM: Tool = Tool::new("helm", Source::Conda(&["kubernetes-helm==4.2.0"]));
/// Answers the gates, and checks that the alerts and the dashboard's queries parse.
pub const PROMETHEUS: Tool = Tool::new("prometheus", Source::Conda(&["prometheus==2.34.0"]));
/// Checks the GitHub workflows.
pub const ACTIONLINT: Tool = Tool::new("actionlint", WORKFLOW_LINTERS);
/// Checks shell scripts, including those in the workflows.
pub const SHELLCHECK: Tool = Tool::new("shellcheck", WORKFLOW_LINTERS);
/// Checks the dependencies' licences and duplicates against `deny.toml`.
pub const CARGO_DENY: Tool = Tool::new("cargo-deny", DEPENDENCY_LINTERS);
/// Finds dependencies that no code uses.
pub const CARGO_MACHETE: Tool = Tool::new("cargo-machete", DEPENDENCY_LINTERS);
/// Checks the CloudFormation template.
pub const CFN_LINT: Tool = Tool::new("cfn-lint", Source::PyPi(&["cfn-lint==1.64.0"]));

/// Everything that the tests need.
pub const ALL: &[Tool] = &[
    ETCD,
    API_SERVER,
    CONTROLLER_MANAGER,
    SCHEDULER,
    KUBECTL,
    MOTO,
    BOTOCORE,
    HELM,
    PROMETHEUS,
    ACTIONLINT,
    SHELLCHECK,
    CFN_LINT,
    CARGO_DENY,
    CARGO_MACHETE,
];

/// One program, and the pinned packages that supply it.
#[derive(Clone, Copy, Debug)]
pub struct Tool {
    /// The name of the program's file.
    pub binary: &'static str,
    source: Source,
}

/// Pinned packages that share one directory.
#[derive(Clone, Copy, Debug)]
enum Source {
    Conda(&'static [&'static str]),
    PyPi(&'static [&'static str]),
}

impl Tool {
    const fn new(binary: &'static str, source: Source) -> Self {
        Self { binary, source }
    }

    /// The program's path. The first call on a machine blocks while it is installed.
    pub fn path(&self) -> Result<PathBuf> {
        if let Some(own) = directory_from(OWN_BINARIES) {
            ensure!(own.is_dir(), "{OWN_BINARIES} is {}, which is not a directory", own.display());
            if own.join(self.binary).is_file() {
                return Ok(std::path::absolute(own.join(self.binary))?);
            }
        }
        let prefix = self.source.installed().with_context(|| {
            format!(
                "installing {}; to use your own, put it in a directory and set {OWN_BINARIES}",
                self.binary
            )
        })?;
        Ok(prefix.join("bin").join(self.binary))
    }

    /// A command that runs the program, which is first installed if need be.
    pub fn command(&self) -> Result<Command> {
        Ok(Command::new(self.path()?))
    }
}

impl Source {
    fn installed(self) -> Result<PathBuf> {
        let (Self::Conda(specs) | Self::PyPi(specs)) = self;
        let name = specs.join("+").replace("==", "-");
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c), "_");
        let cache = cache()?;
        let prefix = cache.join(&name);
        // The marker is written last, so that an interrupted installation starts again.
        let complete = prefix.join(".complete");
        if complete.exists() {
            return Ok(prefix);
        }
        fs::create_dir_all(&cache).with_context(|| format!("creating {}", cache.display()))?;
        let _turn = take_turn(&cache.join(format!("{name}.lock")))?;
        if complete.exists() {
            return Ok(prefix);
        }
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        fs::create_dir(&prefix)?;
        eprintln!("Installing {} into {}", specs.join(", "), cache.display());
        match self {
            Self::Conda(_) => install_from_conda(&prefix, specs)?,
            Self::PyPi(_) => install_from_pypi(&prefix, specs)?,
        }
        File::create(complete)?;
        Ok(prefix)
    }
}

fn install_from_conda(prefix: &Path, specs: &[&str]) -> Result<()> {
    let python = RATTLER.installed()?.join("bin/python");
    let script = include_str!("conda_install.py");
    run(Command::new(python).args(["-I", "-c", script]).arg(prefix).args(specs))
        .context("conda-forge did not supply the packages")
}

fn install_from_pypi(prefix: &Path, specs: &[&str]) -> Result<()> {
    run(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(prefix))
        .context("Python 3 must be on PATH as python3")?;
    let mut pip = pip_for(&prefix.join("bin/python"))?;
    run(pip.args(["install", "--quiet", "--no-compile", "--disable-pip-version-check"]).args(specs))
        .context("pip did not install the packages")
}

/// A pip that installs into this Python. Distributions ship Python with pip, with ensurepip, or with both.
fn pip_for(python: &Path) -> Result<Command> {
    let system = || {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "--python"]).arg(python);
        pip
    };
    if system().arg("--version").output()?.status.success() {
        return Ok(system());
    }
    run(Command::new(python).args(["-m", "ensurepip"]))
        .context("this Python has neither pip nor ensurepip; on Debian or Ubuntu, install python3-venv")?;
    let mut pip = Command::new(python);
    pip.args(["-m", "pip"]);
    Ok(pip)
}

fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).status();
    let status = status.with_context(|| format!("starting {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}

fn take_turn(path: &Path) -> Result<File> {
    let file = File::create(path).with_context(|| format!("creating {}", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            eprintln!("Waiting for another installation to release {}", path.display());
            file.lock()?;
        }
        other => other?,
    }
    Ok(file)
}

fn cache() -> Result<PathBuf> {
    let root = directory_from("XDG_CACHE_HOME").or_else(|| Some(directory_from("HOME")?.join(".cache")));
    Ok(std::path::absolute(root.context("set HOME or XDG_CACHE_HOME")?.join("davit-lab"))?)
}

fn directory_from(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

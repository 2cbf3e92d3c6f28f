//! The agent's flags for reboots, under kured's names.

use std::{path::PathBuf, sync::Arc};

use davit_controller::agent::RebootConfig;
use jiff::SignedDuration;

use super::values::{self, cleaned};
use crate::agent::{Machine, Sentinel};

const SENTINEL: &str = "/var/run/reboot-required";
const COMMAND: [&str; 2] = ["/bin/systemctl", "reboot"];

/// A command and its arguments. clap would take a bare `Vec` for a flag that is given several times.
#[derive(Clone, Debug)]
struct Words(Vec<String>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    Command,
    Signal,
}

/// The flags by which an agent reports the sentinel and reboots its machine.
#[derive(clap::Args)]
#[command(next_help_heading = "Reboots")]
pub struct RebootArgs {
    /// Reboot this machine when the controller has drained its node for that. --reboot-command and --reboot-method imply it
    #[arg(long)]
    reboot: bool,
    /// command, which is the default, or signal, which has the machine's kill program signal its process 1
    #[arg(long, value_name = "METHOD", value_parser = cleaned(method))]
    reboot_method: Option<Method>,
    /// The command that reboots the machine, split as a shell would but run with none. By default /bin/systemctl reboot
    #[arg(long, value_name = "COMMAND", value_parser = cleaned(words))]
    reboot_command: Option<Words>,
    /// The signal of --reboot-method=signal. systemd reboots on 39
    #[arg(long, value_name = "NUMBER", default_value = "39", value_parser = cleaned(values::parsed::<std::num::NonZeroU8>))]
    reboot_signal: std::num::NonZeroU8,
    /// How long after the drain the machine is rebooted. It counts towards the rollout's nodeTimeout
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = cleaned(values::duration))]
    reboot_delay: SignedDuration,
    /// The file that says that the machine needs a reboot, as the agent sees it. By default /var/run/reboot-required, if the agent reboots
    #[arg(long, value_name = "FILE", value_parser = cleaned(values::parsed::<PathBuf>))]
    reboot_sentinel: Option<PathBuf>,
    /// A command that exits with 0 if the machine needs a reboot, in place of --reboot-sentinel. It gets 20 s
    #[arg(long, value_name = "COMMAND", value_parser = cleaned(words))]
    reboot_sentinel_command: Option<Words>,
    /// How often the sentinel is looked for. By default 1m for a file, and 1h for a command
    #[arg(long, value_name = "DURATION", value_parser = cleaned(values::positive))]
    period: Option<SignedDuration>,
    /// Run the commands with this directory as their root, such as /proc/1/root in a privileged pod with hostPID
    #[arg(long, value_name = "DIRECTORY", value_parser = cleaned(values::parsed::<PathBuf>))]
    host_root: Option<PathBuf>,
}

fn method(value: &str) -> Result<Method, &'static str> {
    match &*value.to_ascii_lowercase() {
        "command" => Ok(Method::Command),
        "signal" => Ok(Method::Signal),
        _ => Err("write command or signal"),
    }
}

fn words(value: &str) -> Result<Words, &'static str> {
    match shlex::split(value) {
        None => Err("a quote is not closed"),
        Some(words) if words.is_empty() => Err("write a command"),
        Some(words) => Ok(Words(words)),
    }
}

impl RebootArgs {
    /// `None` if the agent neither reboots nor looks for a sentinel.
    pub fn config(&self, node: &str, dry_run: bool) -> Option<RebootConfig> {
        let reboots = self.reboot || self.reboot_method.is_some() || self.reboot_command.is_some();
        let looks = self.reboot_sentinel.is_some() || self.reboot_sentinel_command.is_some();
        let minutes = if self.reboot_sentinel_command.is_some() { 60 } else { 1 };
        (reboots || looks).then(|| RebootConfig {
            node: node.into(),
            host: Arc::new(self.machine()),
            reboots,
            period: self.period.unwrap_or(SignedDuration::from_mins(minutes)).unsigned_abs(),
            delay: self.reboot_delay,
            dry_run,
        })
    }

    fn machine(&self) -> Machine {
        let sentinel = match &self.reboot_sentinel_command {
            Some(Words(words)) => Sentinel::Command(words.clone()),
            None => Sentinel::File(self.reboot_sentinel.clone().unwrap_or(SENTINEL.into())),
        };
        let reboot_command = match (self.reboot_method, &self.reboot_command) {
            (Some(Method::Signal), _) => vec!["kill".into(), format!("-{}", self.reboot_signal), "1".into()],
            (_, Some(Words(words))) => words.clone(),
            (_, None) => COMMAND.map(String::from).into(),
        };
        Machine { sentinel, reboot_command, root: self.host_root.clone() }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Only {
        #[command(flatten)]
        args: RebootArgs,
    }

    fn parse(flags: &[&str]) -> Result<RebootArgs, clap::Error> {
        Only::try_parse_from(["davit"].iter().chain(flags)).map(|only| only.args)
    }

    #[test]
    fn an_agent_reboots_only_when_asked_to() {
        let reboots = |flags| parse(flags).unwrap().config("n", false).map(|config| config.reboots);
        assert_eq!(reboots(&[]), None);
        assert_eq!(reboots(&["--period=1m", "--reboot-delay=5"]), None);
        assert_eq!(reboots(&["--reboot-sentinel=/sentinel/x"]), Some(false));
        assert_eq!(reboots(&["--reboot"]), Some(true));
        assert_eq!(reboots(&["--reboot-command=true"]), Some(true));
    }

    #[test]
    fn commands_are_split_as_a_shell_would() {
        let command = |flags| parse(flags).unwrap().machine().reboot_command;
        assert_eq!(command(&["--reboot"]), COMMAND);
        assert_eq!(command(&["--reboot-command", " sh -c 'a; b' \r\n"]), ["sh", "-c", "a; b"]);
        assert_eq!(command(&["--reboot-method= Signal"]), ["kill", "-39", "1"]);
        assert!(
            parse(&["--reboot-command=sh 'a"]).err().unwrap().to_string().contains("a quote is not closed")
        );
    }
}

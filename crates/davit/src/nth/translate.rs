//! From NTH's settings to the arguments of `davit run` or `davit agent`.

use std::{collections::BTreeMap, ops::RangeInclusive};

use anyhow::{Context, Result, ensure};

use super::{
    given::Given,
    table::{FLAGS, Fate, Scope, Value},
};

/// NTH drains for maintenance as soon as it hears of it, and no event is announced this long before.
const MAINTENANCE_AT_ONCE: &str = "365d";
const HEARTBEAT_UNTIL_MAX: i64 = 172_800;

/// NTH's settings, as davit's own flags.
#[derive(Debug)]
pub struct Native {
    /// Whether the command is `davit run`. In NTH's IMDS mode it is `davit agent`.
    pub is_queue_mode: bool,
    /// The value of each flag, under davit's name for it.
    pub settings: BTreeMap<&'static str, Value>,
    /// Warnings about the settings, each of which is logged once at start-up.
    pub remarks: Vec<String>,
}

impl Native {
    /// Translates the settings, and refuses those that NTH would refuse.
    pub fn of(given: &Given) -> Result<Self> {
        let is_queue_mode = given.is_on("enable-sqs-termination-draining");
        let mut native = Self { is_queue_mode, settings: BTreeMap::new(), remarks: given.remarks.clone() };
        native.keep(given);
        native.translate_shared(given)?;
        if is_queue_mode {
            native.translate_queue(given)?;
        } else {
            native.translate_imds(given)?;
        }
        Ok(native)
    }

    /// The command and its flags.
    pub fn arguments(&self) -> Vec<String> {
        let command = if self.is_queue_mode { "run" } else { "agent" };
        let flags = self.settings.iter().map(|(name, value)| format!("--{name}={value}"));
        std::iter::once(command.to_owned()).chain(flags).collect()
    }

    fn switch(&mut self, name: &'static str, is_on: bool) {
        self.settings.insert(name, Value::Switch(is_on));
    }

    fn number(&mut self, name: &'static str, number: i64) {
        self.settings.insert(name, Value::Number(number));
    }

    fn text(&mut self, name: &'static str, text: &str) {
        self.settings.insert(name, Value::Text(text.to_owned().into()));
    }

    /// Copies the flags that davit has too, and remarks on those that have no effect.
    fn keep(&mut self, given: &Given) {
        let (other_scope, mode) =
            if self.is_queue_mode { (Scope::Imds, "queue") } else { (Scope::Queue, "IMDS") };
        let ignored = format!("NTH ignores it in {mode} mode");
        for flag in &FLAGS {
            let reason = match (flag.fate, given.value(flag.name)) {
                // EKS sets AWS_REGION in every pod that has a role.
                _ if flag.scope == other_scope && flag.name == "aws-region" => continue,
                _ if flag.scope == other_scope => &ignored,
                (Fate::Unused(reason), _) => reason,
                (_, Some(Value::Number(..0))) => continue,
                (_, Some(Value::Text(text))) if text.is_empty() => continue,
                (Fate::Kept, Some(value)) => {
                    self.settings.insert(flag.name, value.clone());
                    continue;
                }
                _ => continue,
            };
            if given.has(flag.name) {
                self.remarks.push(format!("{} has no effect, because {reason}.", flag.name));
            }
        }
    }

    fn translate_shared(&mut self, given: &Given) -> Result<()> {
        self.switch("nth-names", true);
        self.switch("override-pdbs", false);
        self.switch("policies", false);
        self.text("maintenance-lead-time", MAINTENANCE_AT_ONCE);
        self.text("webhook-format", "nth");
        let taints_out_of_service = given.is_on("enable-out-of-service-taint") && !given.is_on("cordon-only");
        self.switch("enable-out-of-service-taint", taints_out_of_service && self.is_queue_mode);
        if taints_out_of_service && !self.is_queue_mode {
            self.remarks.push(
                "enable-out-of-service-taint has no effect, because a machine cannot prove that it is off."
                    .into(),
            );
        }
        if !given.is_on("emit-kubernetes-events") {
            self.settings.remove("kubernetes-events-extra-annotations");
        }
        match given.text("taint-effect").unwrap_or("NoSchedule") {
            effect @ ("NoSchedule" | "PreferNoSchedule" | "NoExecute") => self.text("taint-effect", effect),
            other => {
                self.text("taint-effect", "NoSchedule");
                self.remarks.push(format!("As in NTH, the taint-effect {other:?} is taken for NoSchedule."));
            }
        }
        if let Some(seconds @ 1..) = given.number("node-termination-grace-period") {
            self.number("node-termination-grace-period", seconds);
        }
        let level = given.text("log-level").unwrap_or_default().to_ascii_lowercase();
        ensure!(
            ["info", "debug", "error"].contains(&&*level),
            "log-level is {level:?}; write info, debug or error"
        );
        self.text("log-level", &level);

        // Every pod has the two variables, and davit finds its cluster by them anyway.
        if given.has_flag("kubernetes-service-host") || given.has_flag("kubernetes-service-port") {
            let host = given.text("kubernetes-service-host").context("kubernetes-service-host is not set")?;
            let port = given.text("kubernetes-service-port").unwrap_or("443");
            let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
            self.text("server", &format!("https://{host}:{port}"));
        }
        Ok(())
    }

    fn translate_queue(&mut self, given: &Given) -> Result<()> {
        ensure!(given.text("queue-url").is_some(), "Queue mode needs --queue-url or QUEUE_URL");
        // In this mode only the EventBridge rules choose what is drained, and no node is special.
        self.switch("enable-rebalance-draining", true);
        self.text("karpenter", "off");
        self.text("lifecycle-hook-names", "*");

        let within = |name: &str, range: RangeInclusive<i64>| {
            let number = given.number(name);
            let least = range.start();
            let most = range.end();
            ensure!(
                number.is_none_or(|number| range.contains(&number)),
                "{name} must be from {least} to {most} seconds"
            );
            Ok(number)
        };
        within("sqs-msg-visibility-timeout-sec", 1..=119)?;
        let (interval, until) =
            (within("heartbeat-interval", 30..=3600)?, within("heartbeat-until", 60..=HEARTBEAT_UNTIL_MAX)?);
        let Some(interval) = interval else {
            ensure!(until.is_none(), "heartbeat-until needs heartbeat-interval");
            self.number("heartbeat-until", 0);
            return Ok(());
        };
        let until = until.unwrap_or(HEARTBEAT_UNTIL_MAX);
        ensure!(interval <= until, "heartbeat-interval must not be above heartbeat-until");
        self.number("heartbeat-interval", interval);
        self.number("heartbeat-until", until);
        Ok(())
    }

    fn translate_imds(&mut self, given: &Given) -> Result<()> {
        for name in ["heartbeat-interval", "heartbeat-until"] {
            ensure!(
                given.number(name).is_none(),
                "{name} needs queue mode, which enable-sqs-termination-draining selects"
            );
        }
        match given.text("node-name") {
            Some(name) => self.text("node-name", name),
            None => ensure!(given.prints_native, "IMDS mode needs --node-name or NODE_NAME"),
        }
        self.switch("drain", true);
        self.switch("cordon-on-rebalance", given.is_on("enable-rebalance-monitoring"));
        self.text("cloud-provider", "aws");
        self.number("metadata-tries", given.number("metadata-tries").unwrap_or(1).max(1));
        Ok(())
    }
}

//! The flags for gates on Prometheus. Those that kured has keep its names.

use anyhow::{Result, ensure};
use davit_core::disruption::{AlertFilter, GateSettings};

use super::values::{self, cleaned};

/// Which Prometheus is asked, and which of its alerts hold work.
///
/// The URL may hold a secret. This struct therefore has no `Debug`, and [`Self::connect`] checks the URL in place of
/// clap, whose errors quote the value.
#[derive(clap::Args)]
#[command(next_help_heading = "Gates")]
pub struct GateArgs {
    /// Start no voluntary work while this Prometheus has a pending or firing alert, or cannot say.
    ///
    /// It also answers the gates of DisruptionPolicies. A user:password@ in the URL becomes Basic credentials; prefer
    /// the variable then, which process lists do not show. No proxy is used, and redirects are not followed.
    #[arg(long, value_name = "URL", value_parser = cleaned(values::parsed::<String>))]
    prometheus_url: Option<String>,
    /// A file that holds a bearer token for Prometheus. It is read again each minute
    #[arg(long, value_name = "PATH", value_parser = cleaned(values::parsed::<String>))]
    prometheus_token_file: Option<String>,
    /// Let alerts hold work. With false, only the gates of DisruptionPolicies do
    #[arg(long, default_value = "true")]
    alert_gate: bool,
    /// Ignore the alerts whose names this RE2 expression matches anywhere, such as ^(Watchdog|InfoInhibitor)$
    #[arg(long, value_name = "REGEXP", value_parser = cleaned(values::parsed::<String>))]
    alert_filter_regexp: Option<String>,
    /// Turn --alert-filter-regexp round, so that only the alerts that it matches hold work
    #[arg(long)]
    alert_filter_match_only: bool,
    /// Ignore the alerts that are only pending
    #[arg(long)]
    alert_firing_only: bool,
}

impl GateArgs {
    pub fn url(&self) -> Option<&str> {
        given(&self.prometheus_url)
    }

    pub fn token_file(&self) -> Option<&str> {
        given(&self.prometheus_token_file)
    }

    /// Refuses flags that would look like a gate and be none.
    pub fn check(&self) -> Result<()> {
        for (flag, is_given) in [
            ("--prometheus-token-file", self.token_file().is_some()),
            ("--alert-filter-regexp", given(&self.alert_filter_regexp).is_some()),
            ("--alert-filter-match-only", self.alert_filter_match_only),
            ("--alert-firing-only", self.alert_firing_only),
        ] {
            ensure!(!is_given || self.url().is_some(), "{flag} needs --prometheus-url.");
        }
        Ok(())
    }

    pub fn settings(&self) -> GateSettings {
        if self.url().is_none() {
            return GateSettings::NoPrometheus;
        }
        let filter = AlertFilter {
            regexp: given(&self.alert_filter_regexp).map(Into::into),
            match_only: self.alert_filter_match_only,
            firing_only: self.alert_firing_only,
        };
        GateSettings::Prometheus { alerts_query: self.alert_gate.then(|| filter.query()) }
    }
}

fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

//! The flags for gates, and the query that reads Prometheus' alerts as kured does.

use serde_json::Value;

/// This alert of davit's fires because work has waited, so as a gate it would keep that work waiting for ever.
const OWN_ALERT: &str = "DavitQueuedTooLong";

/// Whether gates are looked at, and whether there is a Prometheus to ask.
#[derive(Clone, Debug, Default)]
pub enum GateSettings {
    /// The plan cannot ask, as a command's cannot, and so claims no hold of its own.
    #[default]
    Unchecked,
    /// The controller has no `--prometheus-url`, so a policy's gate can never open.
    NoPrometheus,
    /// The controller has a Prometheus.
    Prometheus {
        /// The query of the alerts gate, unless that is off.
        alerts_query: Option<String>,
    },
}

/// Which alerts close the alerts gate. The fields mean what kured's flags do:
///
/// <https://github.com/kubereboot/kured/blob/09c8edf38b46191f78a69b762b775355f4388d75/pkg/blockers/prometheus.go>
#[derive(Clone, Debug, Default)]
pub struct AlertFilter {
    /// An alert is ignored if this matches any part of its name.
    pub regexp: Option<String>,
    /// The alerts that `regexp` matches count, and the others are ignored.
    pub match_only: bool,
    /// Pending alerts are ignored.
    pub firing_only: bool,
}

impl AlertFilter {
    /// A query with one series for each name among the alerts that count. Prometheus has the same regular
    /// expressions as kured, but anchors them.
    pub fn query(&self) -> String {
        let mut matchers = format!(r#"alertname!="",alertname!="{OWN_ALERT}""#);
        if let Some(regexp) = &self.regexp {
            let operator = if self.match_only { "=~" } else { "!~" };
            // Every escape that JSON writes means the same in PromQL, so the filter cannot leave its string.
            matchers += &format!(",alertname{operator}{}", Value::from(format!(".*(?:{regexp}).*")));
        }
        if self.firing_only {
            matchers += r#",alertstate="firing""#;
        }
        format!("count by (alertname) (ALERTS{{{matchers}}} != 0)")
    }
}

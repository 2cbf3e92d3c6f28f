//! Reads the reply to a query: <https://prometheus.io/docs/prometheus/latest/querying/api/>

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;

const NOT_THE_API: &str = "the reply is not that of Prometheus' API; check the URL";

/// One series of an instant or a range vector.
#[derive(Debug, Deserialize)]
pub struct Series {
    #[serde(rename = "metric")]
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Envelope {
    status: String,
    data: Option<Data>,
    error: Option<String>,
    warnings: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    result_type: String,
    result: Value,
}

impl Series {
    /// An alert's name, or else the series as PromQL writes it.
    pub fn name(&self) -> String {
        if let Some(alert) = self.labels.get("alertname") {
            return alert.escape_debug().to_string();
        }
        let labels = self.labels.iter().filter(|(name, _)| *name != "__name__");
        let labels: Vec<_> =
            labels.map(|(name, value)| format!("{}={value:?}", name.escape_debug())).collect();
        match self.labels.get("__name__").map(|name| name.escape_debug()) {
            Some(metric) if labels.is_empty() => metric.to_string(),
            Some(metric) => format!("{metric}{{{}}}", labels.join(", ")),
            None if labels.is_empty() => "a series with no labels".into(),
            None => format!("{{{}}}", labels.join(", ")),
        }
    }
}

/// The series in a reply. A body that is not the API's is never quoted, since a proxy's error page may echo the request.
pub fn parse(status: StatusCode, body: &[u8]) -> Result<Vec<Series>> {
    let (Data { result_type, result }, warnings) = match serde_json::from_slice(body) {
        Ok(Envelope { error: Some(error), .. }) => bail!("Prometheus answered {status}: {error}"),
        _ if status != StatusCode::OK => bail!("Prometheus answered {status}"),
        Ok(Envelope { status, data: Some(data), warnings, .. }) if status == "success" => (data, warnings),
        _ => bail!(NOT_THE_API),
    };
    let series: Vec<Series> = match result_type.as_str() {
        "vector" | "matrix" => serde_json::from_value(result).ok().context(NOT_THE_API)?,
        "scalar" | "string" => bail!("the result is a {result_type}, and not a list of series"),
        _ => bail!(NOT_THE_API),
    };
    // A store that fails is only a warning, and may have had the series. Remarks on the query itself begin so.
    let mut doubts = warnings.into_iter().flatten().filter(|warning| !warning.starts_with("PromQL "));
    match doubts.next() {
        Some(warning) if series.is_empty() => bail!("Prometheus' answer may be incomplete: {warning}"),
        _ => Ok(series),
    }
}

//! Reads the reply to a query: <https://prometheus.io/docs/prometheus/latest/querying/api/>

use std::collections::BTreeMap;

use http::{Response, StatusCode};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use super::failure::{Failure, Remedy};
use crate::net::retry_after;

const NOT_THE_API: &str = "the reply is not that of Prometheus' API; check the URL";
/// What Prometheus, Thanos, Mimir and VictoriaMetrics say, under various codes, of a query that asks too much.
const LIMIT_WORDS: [&str; 4] = ["too many", "exceed", "limit", "too large"];

/// One series of an instant or a range vector.
#[derive(Debug, Deserialize)]
pub struct Series {
    #[serde(rename = "metric")]
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<T> {
    status: String,
    data: T,
    error: Option<String>,
    error_type: Option<String>,
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics says this in place of a warning.
    #[serde(default)]
    is_partial: bool,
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

/// The data of a reply, and the failure that it amounts to if it may be incomplete.
///
/// A body that is not the API's is never quoted, since a proxy's error page may echo the request.
pub fn open<T: DeserializeOwned>(response: &Response<Vec<u8>>) -> Result<(T, Option<Failure>), Failure> {
    let body = Some(response.body()).filter(|_| response.status() == StatusCode::OK);
    match body.and_then(|body| serde_json::from_slice(body).ok()) {
        Some(Envelope { status, data, error: None, warnings, is_partial, .. }) if status == "success" => {
            // A store that fails is only a warning, and may have had the series. Remarks on the query itself begin so.
            let doubt = warnings.into_iter().flatten().find(|warning| !warning.starts_with("PromQL "));
            let doubt = doubt.or_else(|| is_partial.then(|| "some of its stores did not answer".into()));
            let message = doubt.map(|doubt| format!("Prometheus' answer may be incomplete: {doubt}"));
            Ok((data, message.map(|message| Failure::new(Remedy::Retry, message))))
        }
        _ => Err(refusal(response)),
    }
}

fn refusal(response: &Response<Vec<u8>>) -> Failure {
    let status = response.status();
    let envelope = serde_json::from_slice::<Envelope<Option<IgnoredAny>>>(response.body()).ok();
    let (error, kind) = envelope.map(|it| (it.error, it.error_type)).unwrap_or_default();
    let says = |words: &str| error.as_ref().is_some_and(|error| error.to_ascii_lowercase().contains(words));
    let remedy = match status.as_u16() {
        429 => Remedy::Wait(retry_after(response.headers())),
        401 | 403 => Remedy::None,
        code if code == 504 || kind.as_deref() == Some("timeout") => Remedy::AskLessSlowly,
        code if code == 413 || code == 414 || code == 431 || LIMIT_WORDS.into_iter().any(says) => {
            Remedy::AskLess
        }
        500.. => Remedy::Retry,
        _ => Remedy::None,
    };
    let message = match (error, status.as_u16()) {
        (Some(error), _) => format!("Prometheus answered {status}: {error}"),
        (None, 200) => NOT_THE_API.into(),
        (None, 401 | 403) => {
            format!("Prometheus answered {status}; check the credentials and any tenant's header")
        }
        (None, 300..=399 | 404) => format!("Prometheus answered {status}; check the URL and its path prefix"),
        (None, _) => format!("Prometheus answered {status}"),
    };
    Failure::new(remedy, message)
}

/// The series in the reply to a gate's query. One that is there shuts the gate, whatever else may be missing.
pub fn series(response: &Response<Vec<u8>>) -> Result<Vec<Series>, String> {
    let (Data { result_type, result }, doubt) = open(response).map_err(|failure| failure.message)?;
    let series: Vec<Series> = match result_type.as_str() {
        "vector" | "matrix" => serde_json::from_value(result).map_err(|_| NOT_THE_API)?,
        "scalar" | "string" => {
            return Err(format!("the result is a {result_type}, and not a list of series"));
        }
        _ => return Err(NOT_THE_API.into()),
    };
    match doubt {
        Some(doubt) if series.is_empty() => Err(doubt.message),
        _ => Ok(series),
    }
}

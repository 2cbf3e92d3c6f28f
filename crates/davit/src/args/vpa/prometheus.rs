//! The flags for reading history from Prometheus. Those that upstream's recommender has keep its names.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use davit_core::jobs::vpa::RecommendSettings;
use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use jiff::SignedDuration;

use crate::{
    args::values::{self, cleaned, positive},
    cluster::TokenFile,
    net::target::{basic_credentials, tls_trusting},
    prometheus::{
        Access, Client,
        history::{CALLS_IN_FLIGHT, PodLabelSource, Reader, Schema},
    },
};

/// Where the history is, and what its series are called.
///
/// Several values are secrets. This struct therefore has no `Debug`, and [`Self::connect`] checks them in place of
/// clap, whose errors quote the value.
#[derive(clap::Args)]
#[command(next_help_heading = "VPA: history from Prometheus")]
pub struct PrometheusArgs {
    /// Read history from this Prometheus, Thanos, Mimir or VictoriaMetrics.
    ///
    /// The URL may have a path prefix and parameters, and a user:password@ becomes Basic credentials. No proxy is
    /// used, and redirects are not followed.
    #[arg(long, value_name = "URL", value_parser = cleaned(values::parsed::<String>))]
    prometheus_address: Option<String>,
    /// Read only the series with this label, such as cluster=prod. It can be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = cleaned(label))]
    prometheus_label: Vec<(String, String)>,
    /// A bearer token. Prefer the variable or the file, which process lists do not show
    #[arg(long, value_name = "TOKEN", value_parser = cleaned(values::parsed::<String>))]
    prometheus_bearer_token: Option<String>,
    /// A file that holds a bearer token. It is read again each minute
    #[arg(long, value_name = "PATH", value_parser = cleaned(values::parsed::<String>))]
    prometheus_bearer_token_file: Option<String>,
    /// The user for Basic credentials
    #[arg(long, value_name = "NAME", value_parser = cleaned(values::parsed::<String>))]
    username: Option<String>,
    /// The password for Basic credentials. Prefer the variable
    #[arg(long, value_name = "PASSWORD", value_parser = cleaned(values::parsed::<String>))]
    password: Option<String>,
    /// A header for every call, such as "X-Scope-OrgID: team-a". It can be repeated, or hold one on each line
    #[arg(long, value_name = "HEADER", value_parser = cleaned(values::parsed::<String>))]
    prometheus_header: Vec<String>,
    /// Trust the authorities in this PEM file, and no others
    #[arg(long, value_name = "FILE")]
    prometheus_ca_file: Option<PathBuf>,
    /// Accept any certificate. Whoever is on the path can then read the credentials and forge the history
    #[arg(long)]
    prometheus_insecure: bool,
    /// How long one query may take
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = cleaned(positive))]
    prometheus_query_timeout: SignedDuration,
    /// The most time between two samples of CPU, or 7m for those older than three half-lives. No value misses a peak of memory
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = cleaned(resolution))]
    history_resolution: SignedDuration,
    /// Read only the containers' series of this job. By default any will do
    #[arg(long, value_name = "NAME", value_parser = cleaned(values::parsed::<String>))]
    prometheus_cadvisor_job_name: Option<String>,
    /// The counter of a container's CPU seconds
    #[arg(long, value_name = "METRIC", default_value = "container_cpu_usage_seconds_total", value_parser = cleaned(name))]
    history_cpu_metric: String,
    /// The gauge of a container's memory in bytes
    #[arg(long, value_name = "METRIC", default_value = "container_memory_working_set_bytes", value_parser = cleaned(name))]
    history_memory_metric: String,
    /// The label of those metrics that names the container
    #[arg(long, value_name = "LABEL", default_value = "container", value_parser = cleaned(name))]
    container_name_label: String,
    /// The label of those metrics that names the pod
    #[arg(long, value_name = "LABEL", default_value = "pod", value_parser = cleaned(name))]
    container_pod_name_label: String,
    /// The label of those metrics that names the namespace
    #[arg(long, value_name = "LABEL", default_value = "namespace", value_parser = cleaned(name))]
    container_namespace_label: String,
    /// A metric whose series carry pods' labels, such as up{job="kubernetes-pods"}. It finds the pods that have gone and whose owners are not known
    #[arg(long, value_name = "SELECTOR", value_parser = cleaned(selector))]
    metric_for_pod_labels: Option<(String, String)>,
    /// What the names of a pod's labels begin with in that metric
    #[arg(long, value_name = "PREFIX", default_value = "pod_label_", value_parser = cleaned(values::parsed::<String>))]
    pod_label_prefix: String,
    /// The label of that metric that names the pod
    #[arg(long, value_name = "LABEL", default_value = "kubernetes_pod_name", value_parser = cleaned(name))]
    pod_name_label: String,
    /// The label of that metric that names the namespace
    #[arg(long, value_name = "LABEL", default_value = "kubernetes_namespace", value_parser = cleaned(name))]
    pod_namespace_label: String,
}

/// The name of a metric or a label. It goes into queries and paths as it is.
fn name(value: &str) -> Result<String, &'static str> {
    let is_valid = value.starts_with(|first: char| !first.is_ascii_digit())
        && value.chars().all(|letter| letter.is_ascii_alphanumeric() || "_:".contains(letter));
    if is_valid { Ok(value.into()) } else { Err("a name in Prometheus has letters, digits and underscores") }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write NAME=VALUE, such as cluster=prod")?;
    let value = value.trim();
    if value.starts_with(['~', '=']) {
        return Err("write NAME=VALUE; it takes no other operator");
    }
    // People copy the matcher from a query.
    let unquoted = value.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    Ok((name(key.trim())?, unquoted.unwrap_or(value).into()))
}

/// A metric and its matchers. Upstream's users often add a range, such as `[8d]`, which is not needed here.
fn selector(text: &str) -> Result<(String, String), &'static str> {
    let text =
        text.rsplit_once('[').filter(|_| text.ends_with(']')).map_or(text, |(series, _)| series.trim());
    let Some((metric, rest)) = text.split_once('{') else { return Ok((name(text)?, String::new())) };
    let matchers = rest.strip_suffix('}').ok_or("write one metric, with any matchers in braces")?;
    Ok((name(metric.trim())?, matchers.trim().trim_end_matches(',').into()))
}

fn resolution(value: &str) -> Result<SignedDuration, &'static str> {
    Some(values::duration(value)?)
        .filter(|it| (5..=86_400).contains(&it.as_secs()))
        .ok_or("write from 5s to 1d")
}

fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

impl PrometheusArgs {
    pub fn has_address(&self) -> bool {
        given(&self.prometheus_address).is_some()
    }

    /// Checks the flags and makes the reader, or returns `None` without an address. It sends nothing.
    pub fn connect(&self, settings: RecommendSettings) -> Result<Option<Reader>> {
        let Some(address) = given(&self.prometheus_address) else { return Ok(None) };
        let token_file = given(&self.prometheus_bearer_token_file).map(TokenFile::open).transpose();
        let tls = (self.prometheus_ca_file.is_some() || self.prometheus_insecure)
            .then(|| tls_trusting(self.prometheus_ca_file.as_deref(), self.prometheus_insecure));
        let access = Access {
            token_file: token_file.context("Check --prometheus-bearer-token-file")?,
            headers: self.headers()?,
            tls: tls.transpose().context("Check --prometheus-ca-file")?,
            connections_kept: CALLS_IN_FLIGHT,
        };
        let client = Client::new(address, access).context("Check --prometheus-address")?;
        let limit = self.prometheus_query_timeout.unsigned_abs();
        Ok(Some(Reader::new(client, limit, self.schema(), settings, self.history_resolution)))
    }

    fn headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for line in self.prometheus_header.iter().flat_map(|it| it.lines()).filter(|it| !it.trim().is_empty())
        {
            let parts = line.split_once([':', '=']);
            let header = parts.and_then(|(name, value)| {
                Some((name.trim().parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
            });
            let (name, value) = header.context("Check --prometheus-header: write \"Name: value\".")?;
            headers.append(name, value);
        }
        match (given(&self.username), given(&self.password)) {
            (None, None) => {}
            (Some(user), Some(password)) => {
                headers.append(AUTHORIZATION, basic_credentials(format!("{user}:{password}"))?);
            }
            _ => return Err(anyhow!("--username and --password go together.")),
        }
        if let Some(token) = given(&self.prometheus_bearer_token) {
            let value = format!("Bearer {token}").parse::<HeaderValue>();
            headers.append(AUTHORIZATION, value.context("Check --prometheus-bearer-token")?);
        }
        let files = given(&self.prometheus_bearer_token_file).into_iter().count();
        ensure!(
            headers.get_all(AUTHORIZATION).iter().count() + files <= 1,
            "Give Prometheus one kind of credentials: a token, a token file, a password or an Authorization header."
        );
        Ok(headers)
    }

    fn schema(&self) -> Schema {
        let source = |(metric, matchers)| PodLabelSource {
            metric,
            matchers,
            namespace_label: self.pod_namespace_label.clone(),
            pod_label: self.pod_name_label.clone(),
            prefix: self.pod_label_prefix.clone(),
        };
        Schema {
            cpu_metric: self.history_cpu_metric.clone(),
            memory_metric: self.history_memory_metric.clone(),
            namespace_label: self.container_namespace_label.clone(),
            pod_label: self.container_pod_name_label.clone(),
            container_label: self.container_name_label.clone(),
            job: given(&self.prometheus_cadvisor_job_name).map(Into::into),
            labels: self.prometheus_label.clone(),
            pod_labels: self.metric_for_pod_labels.clone().map(source),
        }
    }
}

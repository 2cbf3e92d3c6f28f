//! The queries, and what each kind of refusal leads to. The end-to-end tests ask a real Prometheus.

use clap::Parser;
use http::Response;
use serde_json::{Value, json};

use super::*;
use crate::{args::vpa::prometheus::PrometheusArgs, prometheus::reply};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    prometheus: PrometheusArgs,
}

fn reader(flags: &[&str]) -> Result<Reader, String> {
    let arguments = ["davit", "--prometheus-address=http://127.0.0.1:9"].iter().chain(flags);
    let flags = Flags::try_parse_from(arguments).map_err(|error| error.to_string())?;
    flags
        .prometheus
        .connect(RecommendSettings::default())
        .map(Option::unwrap)
        .map_err(|error| format!("{error:#}"))
}

#[test]
fn names_stay_text_in_a_query() {
    let schema = reader(&["--prometheus-label", r#"cluster = "a"b\""#]).unwrap().schema;
    assert_eq!(
        schema.cpu("n\"}", &["a.b", "c|.*\n"]),
        r#"irate(container_cpu_usage_seconds_total{namespace="n\"}",pod=~"a\\.b|c\\|\\.\\*\n",container!="",container!="POD",cluster="a\"b\\"}[5m])"#
    );
    for flag in [
        "--history-cpu-metric=a{",
        "--container-name-label=a/b",
        "--prometheus-label=a",
        "--prometheus-label=a=~b",
    ] {
        assert!(reader(&[flag]).is_err(), "{flag}");
    }
}

#[test]
fn upstreams_metric_for_pod_labels_is_read_in_its_usual_forms() {
    for (given, wanted) in [
        ("up", r#"up{kubernetes_namespace="n"}"#),
        (r#"up{job=~"a[bc]",}"#, r#"up{kubernetes_namespace="n",job=~"a[bc]"}"#),
        (r#"kube_pod_labels{job="ksm"}[8d]"#, r#"kube_pod_labels{kubernetes_namespace="n",job="ksm"}"#),
    ] {
        let schema = reader(&["--metric-for-pod-labels", given]).unwrap().schema;
        assert_eq!(schema.pod_labels(schema.pod_labels.as_ref().unwrap(), Some("n")), wanted);
    }
}

#[test]
fn wrong_credentials_are_refused_without_being_shown() {
    for flags in [
        &["--prometheus-header", "secret"][..],
        &["--prometheus-header", "a b: secret"],
        &["--prometheus-bearer-token", "sec\nret"],
        &["--password", "secret"],
        &["--username=a", "--password=secret", "--prometheus-bearer-token=secret"],
        &["--prometheus-header=Authorization: secret", "--prometheus-bearer-token=secret"],
    ] {
        let error = reader(flags).err().unwrap();
        assert!(!error.contains("secret") && !error.contains("ret\""), "{error}");
    }
}

#[test]
fn each_refusal_has_its_remedy() {
    let error = |kind: &str, error: &str| json!({"status": "error", "errorType": kind, "error": error});
    let partial = |key: &str, value: Value| json!({"status": "success", "data": [], key: value});
    for (status, body, wanted) in [
        (400, error("bad_data", "exceeded maximum resolution of 11,000 points"), Some(Remedy::AskLess)),
        (422, error("execution", "query processing would load too many samples"), Some(Remedy::AskLess)),
        (414, Value::Null, Some(Remedy::AskLess)),
        (503, error("timeout", "query timed out"), Some(Remedy::AskLessSlowly)),
        (504, Value::Null, Some(Remedy::AskLessSlowly)),
        (429, error("too_many_requests", "too many"), Some(Remedy::Wait(Some(Duration::from_secs(3))))),
        (503, error("unavailable", "TSDB not ready"), Some(Remedy::Retry)),
        (200, partial("warnings", json!(["a store is down"])), Some(Remedy::Retry)),
        (200, partial("isPartial", true.into()), Some(Remedy::Retry)),
        (200, partial("infos", json!(["PromQL info: not a counter"])), None),
        (400, error("bad_data", "parse error"), Some(Remedy::None)),
        (403, Value::Null, Some(Remedy::None)),
    ] {
        let response =
            Response::builder().status(status).header("retry-after", "3").body(body.to_string().into());
        let failure = reply::open::<Value>(&response.unwrap()).map_or_else(Some, |(_, doubt)| doubt);
        assert_eq!(failure.map(|it| it.remedy), wanted, "{status} {body}");
    }
}

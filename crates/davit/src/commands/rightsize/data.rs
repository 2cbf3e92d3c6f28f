//! The advice for programs. The names are stable: only add to them.

use anyhow::Result;
use davit_core::{
    cluster::Resource,
    whatif::rightsize::{Advised, ContainerAdvice, Note, Risk, Source, Totals, ranked},
};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::{Report, wording::units};
use crate::commands::words::plain;

/// The fields of a [`Row`], in the order of the CSV's columns.
const COLUMNS: &str = "namespace,kind,workload,container,pods,requestMillicores,usedMillicores,peakMillicores,\
    targetMillicores,freedMillicores,requestBytes,peakBytes,targetBytes,freedBytes,historySeconds,source,killedAt,risks,\
    notes,error";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Data<'a> {
    containers: Vec<Row<'a>>,
    totals: Sums,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    namespace: &'a str,
    kind: &'a str,
    workload: &'a str,
    container: &'a str,
    pods: usize,
    request_millicores: Option<u64>,
    used_millicores: Option<u64>,
    peak_millicores: Option<u64>,
    target_millicores: Option<u64>,
    freed_millicores: i64,
    request_bytes: Option<u64>,
    peak_bytes: Option<u64>,
    target_bytes: Option<u64>,
    freed_bytes: i64,
    history_seconds: i64,
    source: Option<Source>,
    killed_at: Option<Timestamp>,
    risks: &'a [Risk],
    notes: &'a [Note],
    error: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sums {
    containers: usize,
    advised: usize,
    at_risk: usize,
    freed_millicores: u64,
    freed_bytes: u64,
    needed_millicores: u64,
    needed_bytes: u64,
}

impl<'a> Data<'a> {
    pub fn of(report: &'a Report<'a>) -> Self {
        let Totals { containers, advised, at_risk, freed, needed } = Totals::of(&report.apps);
        Self {
            containers: ranked(&report.apps).into_iter().map(|(app, it)| Row::of(app, it)).collect(),
            totals: Sums {
                containers,
                advised,
                at_risk,
                freed_millicores: freed.cpu,
                freed_bytes: freed.memory,
                needed_millicores: needed.cpu,
                needed_bytes: needed.memory,
            },
        }
    }
}

impl<'a> Row<'a> {
    fn of(app: &'a Advised<'a>, it: &'a ContainerAdvice) -> Self {
        Self {
            namespace: &app.app.workload.namespace,
            kind: &app.app.workload.kind,
            workload: &app.app.workload.name,
            container: &it.name,
            pods: app.pods,
            request_millicores: units(Resource::Cpu, it.size.requests.cpu),
            used_millicores: it.used.usual_millicores,
            peak_millicores: it.used.peak_millicores,
            target_millicores: units(Resource::Cpu, it.target.cpu),
            freed_millicores: it.freed.cpu,
            request_bytes: units(Resource::Memory, it.size.requests.memory),
            peak_bytes: it.used.peak_bytes,
            target_bytes: units(Resource::Memory, it.target.memory),
            freed_bytes: it.freed.memory,
            history_seconds: it.history.as_secs(),
            source: it.source,
            killed_at: it.used.killed_at,
            risks: &it.risks,
            notes: &it.notes,
            error: app.failure.as_deref(),
        }
    }
}

/// One line for each container, under the names that the JSON has.
pub(super) fn csv(report: &Report<'_>) -> Result<String> {
    let mut text = format!("{COLUMNS}\n");
    for row in Data::of(report).containers {
        let row = serde_json::to_value(row)?;
        text += &(Vec::from_iter(COLUMNS.split(',').map(|column| cell(&row[column]))).join(",") + "\n");
    }
    Ok(text)
}

/// Text is always in quotes. A spreadsheet runs even that as a formula, unless an apostrophe comes first.
fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => return String::new(),
        Value::String(text) => plain(text),
        Value::Array(all) => Vec::from_iter(all.iter().filter_map(Value::as_str)).join(" "),
        number => return number.to_string(),
    };
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("\"{guard}{}\"", text.replace('"', "\"\""))
}

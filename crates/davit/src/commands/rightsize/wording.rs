//! The figures and sentences that the table and the page share.

use std::collections::BTreeMap;

use davit_core::{
    cluster::{PerResource, Resource},
    kernel::Quantity,
    whatif::rightsize::{Advised, ContainerAdvice, Note, Risk, Source, Totals},
};

use super::Report;
use crate::commands::words::{self, count};

pub const HOW_TO_GET_MORE: &str = "This shows only what VPAs and their checkpoints hold. For every workload, pass \
    --prometheus-address, such as http://127.0.0.1:9090 after `kubectl port-forward`. With no Prometheus, run davit \
    with --recommend, label a namespace davit.dev/vpa=Off, and ask again in a day.";

/// Millicores or bytes, rounded for reading, or a dash.
pub fn amount(resource: Resource, units: Option<u64>) -> String {
    let Some(units) = units else { return "-".into() };
    let mebibytes = units as f64 / f64::from(1 << 20);
    match resource {
        Resource::Cpu if units < 10_000 => format!("{units}m"),
        Resource::Cpu => format!("{:.1}", units as f64 / 1000.0),
        Resource::Memory if mebibytes < 10_240.0 => format!("{mebibytes:.0}Mi"),
        Resource::Memory => format!("{:.1}Gi", mebibytes / 1024.0),
    }
}

/// A quantity in millicores or bytes, if it is set.
pub fn units(resource: Resource, quantity: Quantity) -> Option<u64> {
    quantity.if_set().map(|it| it.in_units_of(resource.unit()))
}

/// What the container requests, used and should request.
pub fn figures(it: &ContainerAdvice, resource: Resource) -> [Option<u64>; 3] {
    let used = if resource == Resource::Cpu { it.used.usual_millicores } else { it.used.peak_bytes };
    [units(resource, it.size.requests[resource]), used, units(resource, it.target[resource])]
}

pub fn history(it: &ContainerAdvice) -> String {
    match it.source {
        None => "none".into(),
        Some(Source::Vpa) => "VPA's".into(),
        // Beside days, minutes are noise.
        Some(_) if it.history.as_hours() >= 24 => {
            words::span(jiff::SignedDuration::from_hours((it.history.as_mins() + 30) / 60))
        }
        Some(_) => words::span(jiff::SignedDuration::from_mins(it.history.as_mins())),
    }
}

/// The container's risks, and then its notes.
pub fn notes(report: &Report<'_>, app: &Advised<'_>, it: &ContainerAdvice) -> String {
    let risks = it.risks.iter().map(|risk| match risk {
        Risk::OomKilled => {
            format!("OOM-killed {} ago", words::age(it.used.killed_at.unwrap_or(report.now), report.now))
        }
        Risk::MemoryOverRequest => "memory over request".into(),
        Risk::CpuOverRequest => "CPU over request".into(),
        Risk::NoRequest => "no request".into(),
    });
    let autoscaler = |resource| app.app.autoscalers[resource].map_or("", |name| name);
    let notes = it.notes.iter().map(|note| match note {
        Note::Unreadable => "history unreadable".into(),
        Note::NoHistory => "no history".into(),
        Note::TooLittleHistory => "too little history".into(),
        Note::PodLevelResources => "pod-level resources".into(),
        Note::LeftAlone => "left alone by its VPA or a LimitRange".into(),
        Note::HpaOnCpu => format!("HPA {} scales on CPU", autoscaler(Resource::Cpu)),
        Note::HpaOnMemory => format!("HPA {} scales on memory", autoscaler(Resource::Memory)),
        Note::Capped => "capped by its VPA or a LimitRange".into(),
        Note::CpuLimitKept => "bursts need its CPU limit".to_owned(),
    });
    risks.chain(notes).collect::<Vec<_>>().join(", ")
}

/// The totals, in one or two sentences.
pub fn verdict(totals: &Totals) -> String {
    let both = |sums: PerResource<u64>| {
        format!(
            "{:.2} cores and {:.2} GiB",
            sums.cpu as f64 / 1000.0,
            sums.memory as f64 / f64::from(1 << 30)
        )
    };
    match totals.needed {
        _ if totals.advised == 0 => "There is no advice.".into(),
        PerResource { cpu: 0, memory: 0 } => format!("The advice would free {}.", both(totals.freed)),
        needed => format!(
            "The advice would free {}, and add {} where they are short.",
            both(totals.freed),
            both(needed)
        ),
    }
}

/// What the figures mean, and what is left out of them.
pub fn caveats(report: &Report<'_>, totals: &Totals) -> Vec<String> {
    let has = |wanted: &[Note]| {
        report
            .apps
            .iter()
            .flat_map(|app| &app.containers)
            .flat_map(|it| &it.notes)
            .any(|note| wanted.contains(note))
    };
    let Totals { containers, advised, at_risk, .. } = totals;
    let caveats = [
        Some(format!("{}: {advised} with advice, {at_risk} at risk.", count(*containers, "container"))),
        Some("Used is the 90th percentile of CPU, and the peak of memory, over all pods.".into()),
        (!report.has_prometheus).then(|| "A checkpoint has those only roughly, and counts a kill as use.".into()),
        has(&[Note::TooLittleHistory]).then(|| {
            let least = words::span(report.settings.min_history);
            format!("A container gets no advice until its samples span {least}, and cover half as much (--min-history). Scrapes must be at most 2 minutes apart.")
        }),
        has(&[Note::HpaOnCpu, Note::HpaOnMemory]).then(|| {
            "A new request would move an HPA that scales on it, so totals, VPAs and patches leave it out.".into()
        }),
        has(&[Note::CpuLimitKept]).then(|| {
            "A limit falls with its request. Where bursts need it, patches keep it, and a VPA must say controlledValues: RequestsOnly.".into()
        }),
    ];
    caveats.into_iter().flatten().collect()
}

/// One sentence for each cause of failure, which names the workloads that it struck.
pub fn failures(report: &Report<'_>) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for app in &report.apps {
        if let Some(why) = &app.failure {
            by_cause.entry(why).or_default().push(app.app.workload.to_string());
        }
    }
    by_cause
        .iter()
        .map(|(why, names)| format!("There is no advice for {}. {why}", words::few(names)))
        .collect()
}

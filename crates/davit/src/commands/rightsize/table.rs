//! The advice as a table for a terminal.

use davit_core::{
    cluster::Resource,
    whatif::rightsize::{Advised, ContainerAdvice, Totals, ranked},
};

use super::{Report, wording};
use crate::commands::output::{Phrase, Style, Tone};

/// The whole text. The totals come last, where a long table leaves them in sight.
pub(super) fn render(report: &Report<'_>, style: Style) -> String {
    let rows: Vec<_> =
        ranked(&report.apps).into_iter().map(|(app, it)| row(report, app, it, style)).collect();
    if rows.is_empty() {
        return String::new();
    }
    let mut titles = vec![
        "NAMESPACE",
        "WORKLOAD",
        "CONTAINER",
        "PODS",
        "CPU",
        "USED",
        "TARGET",
        "MEMORY",
        "USED",
        "TARGET",
    ];
    if style.is_wide {
        titles.extend(["CPU PEAK", "CPU LIMIT", "MEMORY LIMIT", "VPA"]);
    }
    let titles =
        titles.into_iter().chain(["HISTORY", "NOTES"]).map(|it| (Tone::Heading, it.to_owned())).collect();
    let totals = Totals::of(&report.apps);
    let caveats = wording::caveats(report, &totals).into_iter().map(|it| (Tone::Plain, it));
    let lines: Vec<_> = [(Tone::Heading, wording::verdict(&totals))].into_iter().chain(caveats).collect();
    format!("{}\n{}", style.table(&[vec![titles], rows].concat()), style.lines(&lines))
}

fn row(report: &Report<'_>, app: &Advised<'_>, it: &ContainerAdvice, style: Style) -> Vec<Phrase> {
    let workload = &app.app.workload;
    let name = format!("{}/{}", workload.kind.to_lowercase(), workload.name);
    let mut row = Vec::from(
        [workload.namespace.to_string(), name, it.name.to_string(), app.pods.to_string()]
            .map(|it| (Tone::Plain, it)),
    );
    for resource in Resource::ALL {
        let tone = match it.freed[resource] {
            ..0 => Tone::Warning,
            0 => Tone::Plain,
            _ => Tone::Good,
        };
        let figures = wording::figures(it, resource).map(|figure| wording::amount(resource, figure));
        row.extend([Tone::Plain, Tone::Plain, tone].into_iter().zip(figures));
    }
    if style.is_wide {
        let [cpu, memory] =
            Resource::ALL.map(|of| wording::amount(of, wording::units(of, it.size.limits[of])));
        let vpa = app.app.vpa.map_or("-".into(), |vpa| format!("{} ({})", vpa.meta.key.name, vpa.mode));
        row.extend(
            [wording::amount(Resource::Cpu, it.used.peak_millicores), cpu, memory, vpa]
                .map(|it| (Tone::Plain, it)),
        );
    }
    let tone = if it.risks.is_empty() { Tone::Plain } else { Tone::Bad };
    row.extend([(Tone::Plain, wording::history(it)), (tone, wording::notes(report, app, it))]);
    row
}

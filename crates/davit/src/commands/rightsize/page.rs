//! The advice as one HTML page, with no script and nothing to fetch.

use std::fmt::Write;

use davit_core::{
    cluster::Resource,
    jobs::vpa::{PLOT_CELLS, PlotCell},
    whatif::rightsize::{Advised, ContainerAdvice, Totals, ranked},
};

use super::{Report, wording};
use crate::commands::{
    html::{self, alarm, escape},
    words,
};

/// The height of a plot, in its own units.
const HEIGHT: f32 = 100.0;

/// The whole page.
pub(super) fn render(report: &Report<'_>) -> String {
    let totals = Totals::of(&report.apps);
    let more = (!report.has_prometheus).then(|| wording::HOW_TO_GET_MORE.to_owned());
    let caveats = wording::caveats(report, &totals).into_iter().chain(more).map(|it| escape(&it));
    let failures =
        wording::failures(report).into_iter().map(|it| format!(r#"<p class="alarm">{}</p>"#, escape(&it)));
    let rows = ranked(&report.apps).into_iter().map(|(app, it)| row(report, app, it));
    let body = format!(
        r#"<h1>{verdict}</h1>
<p>{caveats}</p>{failures}
<ul><li><i class="used"></i>Peak use<li><i class="mean"></i>Mean use of CPU<li><i class="request"></i>Request<li><i class="target"></i>Target<li>Each plot starts at zero, and shows the {length} up to {now:.0}.</ul>
{rows}"#,
        now = report.now,
        verdict = escape(&wording::verdict(&totals)),
        caveats = caveats.collect::<Vec<_>>().join("<br>"),
        failures = failures.collect::<String>(),
        length = words::span(report.settings.history_length),
        rows = rows.collect::<String>(),
    );
    html::page(&format!("davit rightsize, {:.0}", report.now), include_str!("style.css"), &body)
}

fn row(report: &Report<'_>, app: &Advised<'_>, it: &ContainerAdvice) -> String {
    let workload = &app.app.workload;
    format!(
        "<section><header><b>{name}</b> {container}<br><small>{kind} in {namespace}, {pods}, history: {history}</small><br><span{class}>{notes}</span></header>{plots}</section>\n",
        name = escape(&workload.name),
        container = escape(&it.name),
        kind = escape(&workload.kind),
        namespace = escape(&workload.namespace),
        pods = words::count(app.pods, "pod"),
        history = escape(&wording::history(it)),
        class = alarm(!it.risks.is_empty()),
        notes = escape(&wording::notes(report, app, it)),
        plots = Resource::ALL.map(|resource| plot(it, resource)).concat(),
    )
}

fn plot(it: &ContainerAdvice, resource: Resource) -> String {
    let figures @ [request, _, target] = wording::figures(it, resource);
    let values = |of: fn(&PlotCell) -> Option<f32>| Vec::from_iter(it.used.plot.iter().map(of));
    let (title, peaks, means) = match resource {
        Resource::Cpu => ("CPU", values(|it| Some(it.cpu?.1)), values(|it| Some(it.cpu?.0))),
        Resource::Memory => ("Memory", values(|it| it.memory), Vec::new()),
    };
    let levels = [request, target].map(|level| level.map(|it| it as f32));
    let top = peaks.iter().chain(&levels).flatten().fold(1.0, |top: f32, it| top.max(*it)) * 1.08;
    let height = |value: f32| (HEIGHT * (1.0 - value / top)).round() as i32;
    let lines = ["request", "target"].into_iter().zip(levels).filter_map(|(class, level)| {
        Some(format!(r#"<path class="{class}" d="M0 {}H{PLOT_CELLS}"/>"#, height(level?)))
    });
    let [request, used, target] = figures.map(|figure| wording::amount(resource, figure));
    format!(
        r#"<figure><figcaption>{title}: request {request}, used {used}, <b>target {target}</b></figcaption><svg viewBox="0 0 {PLOT_CELLS} {HEIGHT}" preserveAspectRatio="none" role="img" aria-label="{title} over time"><path class="used" d="{}"/><path class="mean" d="{}"/>{}</svg></figure>"#,
        area(&peaks, height),
        area(&means, height),
        lines.collect::<String>(),
    )
}

/// The outline of the area under the values. A gap in them stays a gap.
fn area(values: &[Option<f32>], height: impl Fn(f32) -> i32) -> String {
    let mut path = format!("M0 {HEIGHT}");
    let heights: Vec<_> = values.iter().map(|value| height(value.unwrap_or(0.0))).collect();
    for run in heights.chunk_by(|one, next| one == next) {
        // Writing to a string cannot fail.
        let _ = write!(path, "V{}h{}", run[0], run.len());
    }
    format!("{path}V{HEIGHT}")
}

//! The report as one HTML page, with no script and nothing to fetch.

use davit_core::{
    disruption::{Phase, Record},
    kernel::time::seconds,
};
use jiff::Timestamp;

use super::{
    account::Account,
    axis, chart,
    timeline::{Timeline, Verdict},
};
use crate::commands::{
    html::{self, alarm, escape},
    output::Tone,
    summary::target,
    words::{self, count},
};

/// The sections of the page. Each has an axis of its own, or one week of maintenance would flatten every two-minute
/// drain.
const SCALES: [(f64, &str); 4] = [
    (600.0, "Up to 10 minutes"),
    (7200.0, "Up to 2 hours"),
    (172_800.0, "Up to 2 days"),
    (f64::INFINITY, "Over 2 days"),
];
const TICKS_MAX: f64 = 6.0;
/// With more rows than fit a screen, a section opens with all of them in one picture.
const OVERVIEW_FROM: usize = 25;

/// The whole page.
pub fn render(account: &Account<'_>) -> String {
    let (tone, verdict) = account.verdict();
    let caveats = account.caveats.iter().flat_map(|caveat| ["<br>".into(), escape(caveat)]);
    let body = format!(
        r#"<h1{alarm}>{verdict}</h1>
<p>davit report: {scope}{caveats}</p>
{chart}{drains}"#,
        alarm = alarm(tone == Tone::Bad),
        scope = account.scope(),
        caveats = caveats.collect::<String>(),
        chart = chart::render(account),
        drains = drains(&account.records, account.now),
    );
    html::page(&format!("davit report, {:.0}", account.stretch.end), include_str!("style.css"), &body)
}

/// The lower part of the page: how each drain went.
fn drains(records: &[&Record], now: Timestamp) -> String {
    if records.is_empty() {
        return String::new();
    }
    let mut timelines: Vec<_> = records.iter().map(|record| Timeline::of(record, now)).collect();
    timelines.sort_by(|a, b| a.verdict.cmp(&b.verdict).then(b.end.total_cmp(&a.end)));
    let scale = |timeline: &Timeline<'_>| SCALES.iter().position(|(limit, _)| timeline.length() <= *limit);
    let mut sections = String::new();
    for (index, (_, title)) in SCALES.iter().enumerate() {
        let rows: Vec<_> = timelines.iter().filter(|timeline| scale(timeline) == Some(index)).collect();
        if !rows.is_empty() {
            sections += &section(title, &rows);
        }
    }
    format!(
        r#"<h2>The drains</h2>
<p>Times count from each notice, and the worst come first.</p>
<dl>{figures}</dl>
<ul><li><i class="open"></i>Not yet fenced<li><i class="drain"></i>Draining<li><i class="bad"></i>Held up or late<li><i class="spare"></i>Time to spare<li><i class="deadline"></i>Deadline</ul>
{sections}"#,
        figures = figures(&timelines),
    )
}

fn figures(timelines: &[Timeline<'_>]) -> String {
    let tally = |title, verdict| {
        let count = timelines.iter().filter(|timeline| timeline.verdict == verdict).count();
        (title, count.to_string(), count > 0 && verdict <= Verdict::HeldUp)
    };
    let slowest_drain =
        timelines.iter().filter_map(|line| Some(line.drained? - line.fenced?)).reduce(f64::max);
    let least_spare = timelines.iter().filter_map(Timeline::spare).reduce(f64::min);
    let figures = [
        tally("Drained", Verdict::Drained),
        tally("Draining", Verdict::Draining),
        tally("Held up", Verdict::HeldUp),
        tally("Missed the deadline", Verdict::Missed),
        ("Longest drain", time(slowest_drain), false),
        ("Least time to spare", time(least_spare), least_spare.is_some_and(|spare| spare < 0.0)),
    ];
    let figure = |(title, value, is_bad)| format!("<div><dt>{title}<dd{}>{value}</div>", alarm(is_bad));
    figures.map(figure).concat()
}

fn section(title: &str, rows: &[&Timeline<'_>]) -> String {
    let longest = rows.iter().map(|row| row.length()).fold(1.0, f64::max);
    let step = axis::step(longest, TICKS_MAX);
    // The margin keeps the last deadline off the edge.
    let width = longest * 1.03;
    let ticks = (0..=(longest as i64 / step)).map(|tick| {
        format!(
            r#"<b style="left:{:.2}%">{}</b>"#,
            (tick * step) as f64 / width * 100.0,
            words::span(seconds(tick * step))
        )
    });
    let axis = format!(r#"<div class="axis">{}</div>"#, ticks.collect::<String>());
    let overview = if rows.len() >= OVERVIEW_FROM {
        format!("<figure>{}{axis}</figure>", overview(rows, width))
    } else {
        String::new()
    };
    format!(
        r#"<section style="--step:{step:.3}%"><h3>{title} <small>{count}</small></h3>
{overview}
<table><thead><tr><th>Node<th>Cause<th>Notice (UTC)<th class="time">{axis}<th class="n">Fenced<th class="n">Drained<th class="n">To spare<th>State</thead>
{rows}</table></section>
"#,
        step = step as f64 / width * 100.0,
        count = count(rows.len(), "disruption"),
        rows = rows.iter().map(|timeline| row(timeline, width)).collect::<String>(),
    )
}

fn overview(rows: &[&Timeline<'_>], width: f64) -> String {
    let stretches = rows
        .iter()
        .enumerate()
        .flat_map(|(y, row)| row.stretches().into_iter().map(move |stretch| (y, stretch)));
    let boxes = stretches.map(|(y, (class, from, to))| {
        let x = from / width * 100.0;
        let length = ((to - from) / width * 100.0).max(0.2);
        format!(r#"<rect class="{class}" x="{x:.2}" y="{y}" width="{length:.2}" height="1"/>"#)
    });
    format!(
        r#"<svg viewBox="0 0 100 {}" preserveAspectRatio="none" role="img" aria-label="Every row of the table below">{}</svg>"#,
        rows.len(),
        boxes.collect::<String>()
    )
}

fn row(timeline: &Timeline<'_>, width: f64) -> String {
    let record = timeline.record;
    let is_bad = timeline.verdict <= Verdict::HeldUp;
    let bars = timeline.stretches().into_iter().map(|(class, from, to)| {
        format!(
            r#"<i class="{class}" style="left:{:.2}%;width:{:.2}%"></i>"#,
            from / width * 100.0,
            (to - from) / width * 100.0
        )
    });
    let state = match timeline.verdict {
        Verdict::Missed => "Missed",
        Verdict::HeldUp => "Held up",
        _ => record.status.phase.map_or("New", Phase::as_str),
    };
    let message = escape(record.status.message.as_deref().unwrap_or("No controller has picked it up."));
    let why = if is_bad && timeline.drained.is_none() {
        format!(r#"<tr class="why"><td colspan="8">{message}"#)
    } else {
        String::new()
    };
    format!(
        r#"<tr title="{name}: {message}"><td>{node}<td>{cause}<td>{notice}<td><div class="track">{bars}</div><td class="n">{fenced}<td class="n">{drained}<td class="n">{spare}<td{alarm}>{state}{why}
"#,
        name = escape(&record.meta.key.name),
        node = escape(&target(record)),
        cause = escape(&crate::commands::summary::cause(record)),
        notice = record.noticed_at().strftime("%b %d %H:%M:%S"),
        bars = bars.collect::<String>(),
        fenced = time(timeline.fenced),
        drained = time(timeline.drained),
        spare = time(timeline.spare()),
        alarm = alarm(is_bad),
    )
}

fn time(count: Option<f64>) -> String {
    match count {
        None => "–".into(),
        Some(count) if count.abs() < 60.0 => format!("{count:.1}s"),
        Some(count) => {
            format!("{}{}", if count < 0.0 { "-" } else { "" }, words::span(seconds(count.abs() as i64)))
        }
    }
}

#[cfg(test)]
mod tests {
    use davit_core::disruption::BlockerReason;

    use super::*;
    use crate::commands::fixtures::{NOW, at, blocked, record};

    fn render(records: &[Record], now: Timestamp) -> String {
        super::render(&Account::of(records, at(-3600)..now, false, now))
    }

    fn drained(node: &str, drained: i64, deadline: i64) -> Record {
        let mut record = record(node, Phase::Drained);
        record.status.drained_at = Some(at(drained));
        record.spec.deadline = Some(at(deadline));
        record
    }

    #[test]
    fn a_timeline_runs_from_notice_through_fence_and_drain_to_deadline() {
        let wanted =
            [("spare", 15.0, 120.0), ("open", 0.0, 2.0), ("drain", 2.0, 15.0), ("deadline", 120.0, 120.0)];
        assert_eq!(Timeline::of(&drained("a", -5, 100), NOW).stretches(), wanted);
    }

    #[test]
    fn the_worst_come_first_and_a_deadline_that_gave_no_notice_is_not_missed() {
        let held = blocked(record("held", Phase::Draining), BlockerReason::DisruptionBudget, "");
        let page = render(
            &[drained("quick", -15, 100), drained("no-notice", -1, -30), held, drained("late", -1, -5)],
            NOW,
        );
        let places =
            ["late", "held", "no-notice", "quick"].map(|node| page.find(&format!("<td>{node}<")).unwrap());
        assert!(places.is_sorted(), "{places:?}");
        assert!(page.contains(r#"Missed the deadline<dd class="alarm">1<"#));
    }

    #[test]
    fn text_from_the_cluster_stays_text() {
        let mut record = blocked(record("<b>", Phase::Draining), BlockerReason::EvictionRefused, "");
        record.status.message = Some(r#""><script>alert(1)</script>&"#.into());
        let page = render(&[record], NOW);
        assert!(!page.contains("<script") && !page.contains("<b>"));
        assert!(page.contains("&quot;&gt;&lt;script&gt;alert(1)&lt;/script&gt;&amp;"));
    }

    #[test]
    fn a_far_deadline_gets_its_own_axis_and_a_thousand_nodes_stay_small() {
        let mut records: Vec<_> =
            (0..1000).map(|number| drained(&format!("node-{number}"), -5, 100)).collect();
        records[0].spec.deadline = Some(Timestamp::MAX);
        let page = render(&records, NOW);
        assert_eq!(page.matches("<section").count(), 2);
        assert_eq!(page.matches(r#"class="track""#).count(), 1000);
        assert!(page.len() < 1 << 20 && !page.contains("NaN"));
        assert!(render(&[], NOW).contains("0 disruptions on 0 nodes"));
    }
}

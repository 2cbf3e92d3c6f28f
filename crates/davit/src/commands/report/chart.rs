//! The top of the page: the apps that were hurt, on one time axis with the disruptions that hurt them.

use std::{collections::BTreeMap, ops::Range};

use davit_core::{
    disruption::{Culprit, Record, WorkloadTotal},
    kernel::{Cause, Name, time::seconds},
};
use jiff::Timestamp;

use super::{account::Account, axis::Axis};
use crate::commands::{
    apps,
    html::{alarm, escape},
    words,
};

/// These two keep the page within a few megabytes. `-o json` has everything.
const APPS_MAX: usize = 500;
const CULPRITS_MAX: usize = 25;
/// With no more rows than this in all, every app starts opened.
const OPEN_ROWS_MAX: usize = 16;
/// The percent of the axis that a label needs, on a wide screen and on a phone.
const LABEL_WIDTHS: [f64; 2] = [9.0, 17.0];

struct Chart<'a> {
    axis: Axis,
    /// When each disruption was at work, by the name of its record.
    drains: BTreeMap<&'a Name, (Cause, Range<Timestamp>)>,
    records: BTreeMap<&'a Name, &'a Record>,
}

/// The chart, or nothing if no app was hurt.
pub fn render(account: &Account<'_>) -> String {
    let workloads = &account.workloads[..account.workloads.len().min(APPS_MAX)];
    let records: BTreeMap<_, _> =
        account.records.iter().map(|record| (&record.meta.key.name, *record)).collect();
    let culprits = workloads.iter().flat_map(|total| &total.culprits);
    let drains: BTreeMap<_, _> = culprits
        .filter_map(|it| Some((&it.record, (it.cause, at_work(records.get(&it.record)?, account)))))
        .collect();
    let harms = workloads.iter().flat_map(|total| total.down.iter().chain(&total.degraded));
    let spans = harms.chain(drains.values().map(|(_, span)| span));
    let Some(axis) = Axis::through(spans.flat_map(|span| [span.start, span.end])) else {
        return String::new();
    };
    let chart = Chart { axis, drains, records };

    let is_open = workloads.iter().map(|total| 1 + total.culprits.len()).sum::<usize>() <= OPEN_ROWS_MAX;
    let hint = if is_open { "" } else { "<li>Open an app to see its own disruptions" };
    let more = match account.workloads.len() - workloads.len() {
        0 => String::new(),
        more => format!("<p>And {more} more, which <code>davit report -o wide</code> lists."),
    };
    format!(
        r#"<ul><li><i class="bad"></i>Down: no Ready pod<li><i class="short"></i>Degraded: fewer than wanted<li><i class="drain"></i>A node is draining{hint}</ul>
<div class="chart"><div class="row head"><div>Worst first; times in UTC</div><div class="axis">{labels}</div><div class="n">Down</div><div class="n">Degraded</div></div>
<div class="rows"><div class="row grid"><div class="lane">{grid}</div></div>
{causes}{apps}</div></div>{more}
"#,
        labels = chart.labels(),
        grid = chart.grid(),
        causes = chart.causes(),
        apps = workloads.iter().map(|total| chart.app(total, is_open)).collect::<String>(),
    )
}

/// From the fence, or else the notice, to the end of the drain, within the report's span. A record keeps only its
/// last fence, so an earlier try shows by the first harm that it did.
fn at_work(record: &Record, account: &Account<'_>) -> Range<Timestamp> {
    let status = &record.status;
    let within = |time: Timestamp| time.min(account.stretch.end).max(account.stretch.start);
    let first_harm = status.workloads.iter().filter_map(|it| it.degraded.first()).map(|it| it.start);
    let began = first_harm.fold(status.fenced_at.unwrap_or(record.noticed_at()), Timestamp::min);
    let start = within(began.max(record.noticed_at()));
    start..within(status.drained_at.or(status.ended_at).unwrap_or(account.now)).max(start)
}

impl Chart<'_> {
    /// The axis' labels. Those that would overlap are left out, and on a phone some more are.
    fn labels(&self) -> String {
        let format = if self.axis.step < 60 { "%H:%M:%S" } else { "%H:%M" };
        let mut labels = String::new();
        let mut taken = [f64::NEG_INFINITY; 2];
        let mut days = [String::new(), String::new()];
        for tick in self.axis.ticks().concat() {
            let (place, day) = (self.axis.place(tick), tick.strftime("%b %-d").to_string());
            for (screen, class) in ["wide", "narrow"].into_iter().enumerate() {
                let half = LABEL_WIDTHS[screen] / 2.0;
                if place - half < taken[screen] {
                    continue;
                }
                taken[screen] = place + half;
                let date = if days[screen] == day { "" } else { &day };
                labels += &format!(
                    r#"<b class="{class}" style="left:{place:.2}%">{date}<br>{}</b>"#,
                    tick.strftime(format)
                );
                days[screen].clone_from(&day);
            }
        }
        for fold in self.axis.folds() {
            labels += &format!(
                r#"<b class="fold" style="left:{:.2}%" title="This much time is left out">+{}</b>"#,
                fold.places.start.midpoint(fold.places.end),
                words::span(seconds(fold.seconds / 60 * 60))
            );
        }
        labels
    }

    /// The lines and the folds that run behind every row.
    fn grid(&self) -> String {
        let ticks = self.axis.ticks().concat();
        let lines =
            ticks.iter().map(|tick| format!(r#"<i style="left:{:.2}%"></i>"#, self.axis.place(*tick)));
        let folds = self.axis.folds().map(|fold| {
            format!(
                r#"<b style="left:{:.2}%;width:{:.2}%"></b>"#,
                fold.places.start,
                fold.places.end - fold.places.start
            )
        });
        lines.chain(folds).collect()
    }

    /// A row for each cause, with a thin bar for each of its disruptions.
    fn causes(&self) -> String {
        let mut by_cause = BTreeMap::<Cause, Vec<_>>::new();
        for (cause, span) in self.drains.values() {
            by_cause.entry(*cause).or_default().push(span);
        }
        let row = |(cause, mut spans): (Cause, Vec<&Range<Timestamp>>)| {
            spans.sort_by_key(|span| (span.start, span.end));
            let bar = |(y, span): (usize, &&Range<Timestamp>)| {
                let (from, to) = (self.axis.place(span.start), self.axis.place(span.end));
                format!(
                    r#"<rect class="drain" x="{from:.2}" y="{y}" width="{:.2}" height="1"/>"#,
                    (to - from).max(0.3)
                )
            };
            format!(
                r#"<div class="row cause"><div class="who">{cause} <small>{} that did harm</small></div><div class="lane"><svg style="height:{}px" viewBox="0 0 100 {}" preserveAspectRatio="none" role="img" aria-label="When each node was drained">{}</svg></div></div>
"#,
                spans.len(),
                (spans.len() * 4).clamp(10, 50),
                spans.len(),
                spans.iter().enumerate().map(bar).collect::<String>(),
            )
        };
        by_cause.into_iter().map(row).collect()
    }

    fn app(&self, total: &WorkloadTotal, is_open: bool) -> String {
        let degraded = total.degraded.iter().map(|span| self.bar("short", "Degraded", span));
        let down = total.down.iter().map(|span| self.bar("bad", "Down", span));
        let notes: String = apps::notes(total).iter().map(|note| format!(" <em>{note}</em>")).collect();
        let more = match total.culprits.len().saturating_sub(CULPRITS_MAX) {
            0 => String::new(),
            more => format!(r#"<div class="row"><div class="who">and {more} more</div></div>"#),
        };
        format!(
            r#"<details{open}><summary class="row"><div class="who"><strong>{name}</strong> <small>{kind}</small>{notes}</div><div class="lane">{bars}</div><div class="n"><span{alarm}>{down_for}</span></div><div class="n">{degraded_for}</div></summary>{culprits}{more}</details>
"#,
            open = if is_open { " open" } else { "" },
            name = escape(&apps::name(&total.workload)),
            kind = escape(&total.workload.kind),
            bars = degraded.chain(down).chain(self.marks(total)).collect::<String>(),
            alarm = alarm(!total.down.is_empty()),
            down_for = apps::lasted(total.down_for()),
            degraded_for = apps::lasted(total.degraded_for()),
            culprits =
                total.culprits.iter().take(CULPRITS_MAX).map(|it| self.culprit(it)).collect::<String>(),
        )
    }

    /// When its pods were taken, for an app that has no bar: a pod that is gone for good, for one.
    fn marks(&self, total: &WorkloadTotal) -> Vec<String> {
        if !total.degraded.is_empty() {
            return Vec::new();
        }
        let records = total.culprits.iter().take(CULPRITS_MAX).filter_map(|it| self.records.get(&it.record));
        let impacts = records.flat_map(|record| &record.status.workloads);
        let taken =
            impacts.filter(|impact| impact.workload() == total.workload).map(|impact| impact.taken_at);
        let mark = |time| {
            format!(
                r#"<u style="left:{:.2}%" title="A pod was taken at {time:.0}">×</u>"#,
                self.axis.place(time)
            )
        };
        taken.map(mark).collect()
    }

    fn culprit(&self, culprit: &Culprit) -> String {
        let bar = self.drains.get(&culprit.record).map(|(_, span)| self.bar("drain", &culprit.record, span));
        format!(
            r#"<div class="row"><div class="who">{} <small>{}</small></div><div class="lane">{}</div></div>"#,
            escape(&culprit.node),
            escape(
                &culprit
                    .asked_by
                    .as_ref()
                    .map_or(culprit.cause.to_string(), |it| format!("Eviction by {it}"))
            ),
            bar.unwrap_or_default()
        )
    }

    fn bar(&self, class: &str, title: &str, span: &Range<Timestamp>) -> String {
        let (from, to) = (self.axis.place(span.start), self.axis.place(span.end));
        format!(
            r#"<i class="{class}" style="left:{from:.2}%;width:{:.2}%" title="{}: {:.0} to {:.0}"></i>"#,
            to - from,
            escape(title),
            span.start,
            span.end
        )
    }
}

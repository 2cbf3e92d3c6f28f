//! What the records say of each app is what its pods did.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    cluster::facts::{apps, original_replicas, ready_pods, skew, stops_serving},
    disruption::facts::{has_fence_note, is_under_way},
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::{RESTORE, State},
    },
    server::{Change, Kind, list, text, time},
};

/// The most by which a stored span may differ from the truth, at either end.
const TOLERANCE: Duration = Duration::from_secs(2);
/// The longest that davit keeps a loss in memory alone, in a cluster of this size.
const UNSAVED_MAX: Duration = Duration::from_secs(3);
/// A workload with this many spans may have had two of them joined.
const SPANS_MAX: usize = 16;

type Spans = Vec<Range<Timestamp>>;

/// In the end, the records agree with the pods in three ways:
///
/// 1. A span is open only if the app is still short, or still down. Nothing excuses this.
/// 2. In each stored span, the app did have fewer Ready pods than it wanted, or none.
/// 3. If a Ready pod was removed from a fenced node, the time until the app had it back is in a stored span.
///
/// The last two allow 2 s at each end, and the skew of davit's clocks. They excuse the time from 3 s before a fault to
/// 45 s after it, and a loss in that time, since a pod that goes unseen may leave no trace. The third also excuses a
/// loss whose record was deleted, or that came before a restore of etcd. Nor is the time judged since a pod's write
/// that a restore has undone, as the cluster then says that it never happened.
#[derive(Default)]
pub struct ImpactIsTrue {
    apps: BTreeMap<String, Truth>,
    troubled: Spans,
    faults_end_at: Timestamp,
}

/// What one app's pods did. A span that lasts ends at the end of time.
#[derive(Default)]
struct Truth {
    short: Spans,
    down: Spans,
    losses: Vec<Loss>,
}

struct Loss {
    /// The UIDs of the records that were draining the node.
    records: Vec<String>,
    had: usize,
    span: Range<Timestamp>,
}

impl Check for ImpactIsTrue {
    fn name(&self) -> &'static str {
        "impact-is-true"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        if std::mem::replace(&mut self.faults_end_at, state.faults_end_at) != state.faults_end_at {
            let end = state.faults_end_at + WINDOW;
            match self.troubled.last_mut().filter(|last| state.now() <= last.end) {
                Some(last) => last.end = end,
                None => self.troubled.push(state.now() - UNSAVED_MAX..end),
            }
        }
        if let Observation::Changed { actor: RESTORE, change } = observation {
            self.apps.values_mut().for_each(|truth| truth.losses.clear());
            let undone = change.before.as_ref().filter(|pod| pod.kind == Kind::Pod);
            if let Some(written) =
                undone.and_then(|pod| state.store().changes_after(pod.revision - 1).first())
            {
                self.troubled.insert(0, written.at..state.now());
            }
        }
        if let Observation::Changed { change, .. } = observation
            && matches!(change.object.kind, Kind::Pod | Kind::ReplicaSet | Kind::StatefulSet)
        {
            let own = change.object.label("app");
            for (app, size) in
                apps(state).filter(|(app, _)| change.object.kind != Kind::Pod || own == Some(app))
            {
                self.apps.entry(app.to_owned()).or_default().follow(state, change, app, size);
            }
        }
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        let (now, allowed) = (state.now(), TOLERANCE + 2 * skew(state));
        let differs = |spans: &Spans, others: &Spans| {
            let rest = without(without(spans.clone(), others), &self.troubled);
            rest.into_iter().find(|span| span.start + allowed < span.end.min(now))
        };
        for (app, truth) in &self.apps {
            let records = state.store().all(Kind::Record);
            let entries = records.flat_map(|record| list(&record.status()["workloads"]));
            let entries: Vec<_> = entries.filter(|entry| text(&entry["name"]) == app).collect();
            let is_kept = |uid: &String| state.store().all(Kind::Record).any(|record| record.uid() == uid);
            let is_owed = |loss: &&Loss| {
                loss.records.iter().all(is_kept)
                    && !self.troubled.iter().any(|it| it.contains(&loss.span.start))
            };
            let short: Spans = truth.losses.iter().filter(is_owed).map(|loss| loss.span.clone()).collect();
            let down = without(short.clone(), &without(short.clone(), &truth.down));

            for (field, real, owed) in [("degraded", &truth.short, short), ("down", &truth.down, down)] {
                let lists = || entries.iter().map(|entry| list(&entry[field]));
                let stored: Spans = lists().flatten().map(span).collect();
                require!(
                    !lasts(&stored) || lasts(real),
                    "a record says that {app} is still {field}, and it is not"
                );
                let exact = lists().filter(|spans| spans.len() < SPANS_MAX).flatten().map(span).collect();
                if let Some(Range { start, end }) = differs(&exact, real) {
                    return Err(format!(
                        "a record says that {app} was {field} from {start} to {end}, and it was not"
                    ));
                }
                if let Some(Range { start, end }) = differs(&owed, &stored) {
                    return Err(format!(
                        "no record says that a drain left {app} {field} from {start} to {end}"
                    ));
                }
            }
        }
        Ok(())
    }
}

impl Truth {
    fn follow(&mut self, state: &State, change: &Change, app: &str, size: usize) {
        // A surge raises the count of replicas, and not what the app wants.
        let deployment = state.store().all(Kind::Deployment).find(|it| it.name() == app);
        let wanted = deployment.map_or(size, |it| original_replicas(it).min(size));
        let (ready, now) = (ready_pods(state, app, false), state.now());
        mark(&mut self.short, ready < size, now);
        mark(&mut self.down, ready == 0 && size > 0, now);

        let pod = &change.object;
        if pod.kind == Kind::Pod
            && stops_serving(change)
            && (change.removed || pod.is_terminating())
            && let Some(node) = state.store().get(Kind::Node, pod.node_name())
            && has_fence_note(node)
            && state.settings.selects(node)
        {
            let records = state.store().all(Kind::Record).filter(|record| is_under_way(state, record, node));
            let records: Vec<_> = records.map(|record| record.uid().to_owned()).collect();
            if !records.is_empty() {
                self.losses.push(Loss { records, had: ready + 1, span: now..Timestamp::MAX });
            }
        }
        for loss in self.losses.iter_mut().filter(|loss| ready >= loss.had.min(wanted)) {
            loss.span.end = loss.span.end.min(now);
        }
    }
}

/// Begins or ends a span, so that the last one lasts only while the condition holds.
fn mark(spans: &mut Spans, holds: bool, now: Timestamp) {
    match spans.last_mut().filter(|last| last.end == Timestamp::MAX) {
        Some(last) if !holds => last.end = now,
        None if holds => spans.push(now..Timestamp::MAX),
        _ => {}
    }
}

fn lasts(spans: &Spans) -> bool {
    spans.iter().any(|span| span.end == Timestamp::MAX)
}

fn span(stored: &Value) -> Range<Timestamp> {
    time(&stored["start"]).unwrap_or_default()..time(&stored["end"]).unwrap_or(Timestamp::MAX)
}

/// The parts of `spans` that are in none of `others`.
fn without(spans: Spans, others: &Spans) -> Spans {
    others.iter().fold(spans, |spans, other| {
        let sides = |span: Range<Timestamp>| {
            [span.start..span.end.min(other.start), span.start.max(other.end)..span.end]
        };
        spans.into_iter().flat_map(sides).filter(|side| !side.is_empty()).collect()
    })
}

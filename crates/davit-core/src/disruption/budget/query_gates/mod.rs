//! Gates: PromQL queries that must return nothing before voluntary work starts.
//!
//! A gate holds work where a closed window does, and so never stops a drain that is under way. That drain may well be
//! what raises the alert. `settings.rs` has the flags, with the query for alerts, and `answers.rs` what Prometheus said.

mod answers;
mod settings;

use std::collections::BTreeSet;

pub use answers::GateAnswer;
pub(crate) use answers::GateAnswers;
use jiff::SignedDuration;
pub use settings::{AlertFilter, GateSettings};

use super::wait::Wait;
use crate::{
    disruption::{
        Plan, Situation,
        action::DisruptionAction,
        record::{QueueReason, Record, Rules},
    },
    kernel::{
        CallId, Name, PlanOf, Timer, clean, digest,
        time::{after, seconds},
    },
};

/// How long Prometheus gets to answer. It must be less than `ASK_EVERY`, so that each answer earns a pause.
pub const GATE_TIMEOUT: SignedDuration = seconds(4);
/// How often each query is asked while work waits.
const ASK_EVERY: SignedDuration = seconds(5);
/// Work starts only on an empty answer that was asked for this recently. With less than `ASK_EVERY` and `GATE_TIMEOUT`
/// together, a slow gate would shut between two answers.
const OPEN_FOR: SignedDuration = seconds(10);

/// One gate that binds a node.
struct Gate<'a> {
    /// The gate, as a status names it.
    title: String,
    query: &'a str,
    /// What comes between the title and the series that hold the gate closed.
    lead_in: &'static str,
}

/// Looks at the gates for one plan, and gathers what that plan must ask and count.
#[derive(Clone, Default)]
pub(super) struct GateCheck {
    /// The queries whose answers are missing or getting old.
    due: BTreeSet<Name>,
    /// The titles of the gates that hold work.
    closed: BTreeSet<String>,
    failing: BTreeSet<String>,
}

impl GateCheck {
    /// The gate that the record waits for. A scale-down takes only a machine that is one too many, and another tool's
    /// evictions cannot wait for as long as a gate may be closed.
    pub fn obstacle(&mut self, rules: &Rules<'_>, record: &Record, timer: &mut Timer) -> Option<Wait> {
        let is_scale_down = record.spec.rollout.as_ref().is_some_and(|origin| origin.scale_down);
        if is_scale_down || record.spec.eviction.is_some() {
            return None;
        }
        Some(Wait::new(QueueReason::Gate, self.first_hold(rules, timer)?))
    }

    /// Adds the questions and the counts to the queue's plan.
    pub fn finish(self, plan: &mut Plan) {
        (plan.summary.closed_gates, plan.summary.failing_gates) = (self.closed.len(), self.failing.len());
        plan.actions.extend(self.questions("queue"));
    }

    /// What holds work on the node, in words that follow "Waiting for". Every gate is looked at, so that all their
    /// answers are fresh when the last one opens.
    fn first_hold(&mut self, rules: &Rules<'_>, timer: &mut Timer) -> Option<String> {
        let Situation { view, settings, now, .. } = rules.situation;
        let (mut held, mut unanswered) = (None, None);
        for Gate { title, query, lead_in } in gates(rules) {
            if matches!(settings.gates, GateSettings::NoPrometheus) {
                held.get_or_insert_with(|| {
                    format!("{title}, which needs davit to run with --prometheus-url")
                });
                self.failing.insert(title);
                continue;
            }
            let last = view.gate_answers.get(query, now);
            if last.is_none_or(|(_, asked_at)| timer.set(after(asked_at, ASK_EVERY)).is_due()) {
                self.due.insert(query.into());
            }
            match last {
                Some((GateAnswer::Empty, asked_at)) if now < after(asked_at, OPEN_FOR) => {}
                Some((GateAnswer::Series(names), _)) => {
                    held.get_or_insert_with(|| format!("{title}, {lead_in} {names}"));
                    self.closed.insert(title);
                }
                Some((GateAnswer::Error(error), _)) => {
                    held.get_or_insert_with(|| format!("{title}, whose query fails: {error}"));
                    self.failing.insert(title);
                }
                Some((GateAnswer::Empty, _)) | None => {
                    unanswered.get_or_insert_with(|| format!("Prometheus to answer {title}"));
                }
            }
        }
        held.or(unanswered)
    }

    fn questions(self, asker: &str) -> impl Iterator<Item = DisruptionAction> {
        self.due.into_iter().map(move |query| DisruptionAction::QueryGate {
            requester: CallId::from(format!("{asker}/{}", digest(&query))),
            query,
        })
    }
}

impl Rules<'_> {
    /// The gate that a job's own work on the node waits for, in words that follow "Waiting for". `asker` names the
    /// subject, whose plan gets the questions.
    pub(crate) fn closed_gate<A, S>(&self, asker: &str, plan: &mut PlanOf<A, S>) -> Option<String>
    where
        A: From<DisruptionAction> + PartialEq,
    {
        let mut check = GateCheck::default();
        let hold = check.first_hold(self, &mut plan.timer);
        for action in check.questions(asker).map(A::from) {
            if !plan.actions.contains(&action) {
                plan.actions.push(action);
            }
        }
        hold
    }
}

/// Whether a plan that cannot ask Prometheus has the controller's word that a gate holds the record.
pub(super) fn is_reported_held(situation: Situation<'_>, record: &Record) -> bool {
    matches!(situation.settings.gates, GateSettings::Unchecked)
        && record.status.queue.as_ref().is_some_and(|queue| queue.reason == QueueReason::Gate)
}

/// The gates of the node's policies, and then the one for alerts.
fn gates<'a>(rules: &Rules<'a>) -> Vec<Gate<'a>> {
    let alerts = match &rules.situation.settings.gates {
        GateSettings::Unchecked => return Vec::new(),
        GateSettings::NoPrometheus => None,
        GateSettings::Prometheus { alerts_query } => alerts_query.as_deref(),
    };
    let own = rules.policies.iter().flat_map(|policy| {
        policy.spec.gates.iter().flatten().map(|gate| Gate {
            title: format!("gate {:?} of DisruptionPolicy {}", gate.name, policy.meta.key),
            query: clean(&gate.query),
            lead_in: "whose query returns",
        })
    });
    let alerts =
        alerts.map(|query| Gate { title: "the alerts gate".into(), query, lead_in: "which is closed by" });
    own.chain(alerts).collect()
}

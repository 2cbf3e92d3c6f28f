//! A `DisruptionPolicy`, checked and ready for use.

use super::{
    repair_steps::check_steps,
    spec::{BudgetCause, BudgetSpec, PolicySpec, PolicyStatus, WindowSpec},
    window::Window,
};
use crate::kernel::{Amount, Cause, Meta, Selector, Span, WeeklyWindow, clean, is_label_key, objects};

/// A DisruptionPolicy. One that is invalid has an `error`, and holds voluntary work on the nodes that it selects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// Its name, UID, resourceVersion and creation time.
    pub meta: Meta,
    /// Its `metadata.generation`, which changes with the spec.
    pub generation: i64,
    /// The nodes that it binds. It is every node if the selector cannot be read.
    pub selector: Selector,
    /// The spec as it was written, or an empty one if the policy is invalid.
    pub spec: PolicySpec,
    /// The spec's budgets, checked and in the same order. An invalid policy has none.
    pub budgets: Vec<NodeBudget>,
    /// The spec's windows, checked. An invalid policy has none.
    pub windows: Vec<WeeklyWindow>,
    /// Why the policy cannot be used.
    pub error: Option<String>,
    /// The status as it is stored.
    pub status: PolicyStatus,
}

/// One of a policy's budgets, checked.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeBudget {
    /// How many nodes may be down.
    pub nodes: Amount,
    /// The label whose values each get a budget of their own.
    pub per: Option<String>,
    /// The causes that keep to it. `None` is every cause.
    pub causes: Option<Vec<BudgetCause>>,
    /// When it is in force. `None` is always.
    pub window: Option<Window>,
}

impl Policy {
    /// Checks the spec. A policy that cannot be read is kept all the same, since dropping it would lift its limits.
    pub fn new(meta: Meta, generation: i64, spec: Result<PolicySpec, String>, status: PolicyStatus) -> Self {
        let mut policy = Self { meta, generation, status, ..Self::default() };
        policy.error = spec.and_then(|spec| policy.adopt(spec)).err();
        policy
    }

    fn adopt(&mut self, spec: PolicySpec) -> Result<(), String> {
        let selector = Selector::from(spec.node_selector.clone().unwrap_or_default());
        // Which nodes were meant cannot be told, so the policy keeps the selector that matches all.
        if let Some(text) = selector.flaw() {
            return Err(format!("nodeSelector has {text:?}, which no label can hold"));
        }
        self.selector = selector;
        for (field, span) in spans(&spec) {
            length(field, span)?;
        }
        if let Some(share) = spec.repair.as_ref().and_then(|repair| repair.max_unhealthy.as_ref()) {
            check_amount("repair.maxUnhealthy", share)?;
        }
        if let Some(index) = spec.gates.iter().flatten().position(|gate| clean(&gate.query).is_empty()) {
            return Err(format!("gates[{index}].query is blank"));
        }
        for (index, rule) in spec.repair.iter().flat_map(|repair| &repair.rules).enumerate() {
            check_steps(rule).map_err(|error| format!("repair.rules[{index}].{error}"))?;
        }
        let budgets = spec.budgets.iter().flatten().enumerate().map(|(index, budget)| {
            NodeBudget::new(budget).map_err(|error| format!("budgets[{index}].{error}"))
        });
        let windows = spec.windows.iter().flatten().enumerate().map(|(index, window)| {
            let WindowSpec { days, start, end, time_zone } = window;
            let days = days.as_deref().unwrap_or_default();
            WeeklyWindow::new(days, start.as_deref(), end.as_deref(), time_zone.as_deref())
                .map_err(|error| format!("windows[{index}].{error}"))
        });
        (self.budgets, self.windows) =
            (budgets.collect::<Result<_, _>>()?, windows.collect::<Result<_, _>>()?);
        self.spec = spec;
        Ok(())
    }
}

impl NodeBudget {
    fn new(spec: &BudgetSpec) -> Result<Self, String> {
        check_amount("nodes", &spec.nodes)?;
        let per = spec.per.as_deref().map(str::trim);
        if let Some(per) = per.filter(|per| !is_label_key(per)) {
            return Err(format!("per is {per:?}, which is not a label's key"));
        }
        let window = match (&spec.schedule, &spec.duration) {
            (None, None) => None,
            (Some(schedule), Some(span)) => {
                Some(Window::new(schedule, length("duration", span)?, spec.time_zone.as_deref())?)
            }
            _ => return Err("schedule and duration go together".into()),
        };
        Ok(Self { nodes: spec.nodes.clone(), per: per.map(Into::into), causes: spec.causes.clone(), window })
    }

    /// Whether work for this cause must keep to the budget.
    pub fn binds(&self, cause: Cause) -> bool {
        self.causes.as_ref().is_none_or(|causes| causes.iter().any(|it| it.as_str() == cause.as_str()))
    }

    /// Whether the budget holds resizes back. A resize takes no node down, so only a budget that allows none does.
    pub(crate) fn stops_resizes(&self) -> bool {
        self.nodes.of(1) == Some(0)
            && self.causes.as_ref().is_none_or(|causes| causes.contains(&BudgetCause::Resize))
    }
}

fn spans(spec: &PolicySpec) -> impl Iterator<Item = (&'static str, &Span)> {
    let drain = spec.drain.iter().flat_map(|drain| {
        [
            ("drain.waitForJobs", &drain.wait_for_jobs),
            ("drain.stuckTimeout", &drain.stuck_timeout),
            ("drain.maxDeferral", &drain.max_deferral),
            ("drain.volumeDetachTimeout", &drain.volume_detach_timeout),
            ("drain.loadBalancerDelay", &drain.load_balancer_delay),
        ]
    });
    let causes = spec.causes.iter().flatten().flat_map(|rule| {
        [("causes[].leadTime", &rule.lead_time), ("causes[].giveBackAfter", &rule.give_back_after)]
    });
    let evictions = spec.evictions.iter().flat_map(|rules| {
        [("evictions.maxHold", &rules.max_hold), ("evictions.undoAfter", &rules.undo_after)]
    });
    let repair = spec.repair.iter().flat_map(|repair| {
        [
            ("repair.healthyDelay", &repair.healthy_delay),
            ("repair.stormCooldown", &repair.storm_cooldown),
            ("repair.stormInterval", &repair.storm_interval),
        ]
    });
    let all =
        drain.chain(causes).chain(evictions).chain(repair).chain([("settleTimeout", &spec.settle_timeout)]);
    let repairs =
        spec.repair.iter().flat_map(|repair| &repair.rules).map(|rule| ("repair.rules[].after", &rule.after));
    all.filter_map(|(field, span)| Some((field, span.as_ref()?))).chain(repairs)
}

fn length(field: &str, span: &Span) -> Result<jiff::SignedDuration, String> {
    span.parse().map_err(|advice| format!("{field} is {:?}; {advice}", span.0))
}

fn check_amount(field: &str, amount: &Amount) -> Result<(), String> {
    match amount.of(0) {
        Some(_) => Ok(()),
        None => {
            Err(format!("{field} is {:?}; write a count, or a percentage up to 100%", amount.to_string()))
        }
    }
}

objects!(Policy);

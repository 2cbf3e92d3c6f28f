//! Every decision: pure functions of the view, this leader's history and the time.

mod admission;
mod agent;
mod census;
mod completion;
mod deadline;
mod departure;
mod drain;
mod effect;
mod fence;
mod forecast;
mod health;
mod holds;
mod hook;
mod intake;
mod karpenter;
mod late_pods;
mod lifecycle;
mod limit;
mod live_reads;
mod losses;
mod machine_release;
mod marks;
mod node;
mod notify;
mod overlap;
mod policy_status;
mod posting;
mod preview;
mod recommend;
mod release;
mod removal;
mod repair;
mod report;
mod resize;
mod rollout;
mod rules;
mod selection;
mod slots;
mod surge;
mod turn;

use crate::timer::Timer;
use std::collections::BTreeMap;

pub use agent::{AgentPlan, plan_agent};
pub use deadline::{Deadline, Disruption};
pub use forecast::forecast;
pub use health::{HealthMode, HealthSettings, ZoneHealth};
pub use hook::HookSettings;
pub use intake::JOIN_WAIT;
pub(crate) use intake::store_notice;
use jiff::{SignedDuration, Timestamp};
pub use karpenter::Karpenter;
pub use notify::Outbox;
pub use preview::{PdbOutlook, Preview, Verdict, WorkloadOutlook, preview};
pub use recommend::RecommendationSummary;
pub use release::{Release, release};
pub use resize::{
    AdmissionSettings, Decision, InitialResources, PodOutlook, ResizeCounts, ResizeSettings, plan_resizes,
    size_new_pod,
};

use crate::{
    action::Action,
    event::Event,
    history::History,
    model::{Cause, Key, Name, Node, Object, Phase, Readiness, Record, Response, RolloutPhase, VpaScope},
    recommend::RecommendSettings,
    selector::Selector,
    time::{after, seconds},
    view::{Subject, Table, Unknown, VIEW_AGE_MAX, View, Watched},
};

/// How long a new leader holds urgent work back for the first list of policies, which may say to leave it alone.
const POLICY_WAIT: SignedDuration = seconds(3);

#[derive(Clone, Debug)]
pub struct Settings {
    pub node_selector: Selector,
    pub exclude_from_load_balancers: bool,
    pub overrides_pdbs: bool,
    pub drain_on_rebalance: bool,
    pub own_pod: Option<Key>,
    /// How long before scheduled maintenance its node is drained.
    pub maintenance_lead_time: SignedDuration,
    /// Act on a queue's notice only if its instance has `managed_tag`.
    pub checks_tag: bool,
    pub managed_tag: Name,
    /// Only ever for an instance that is known to be this cluster's.
    pub completes_hooks_without_node: bool,
    pub hooks: HookSettings,
    pub karpenter: Karpenter,
    /// Fence a node for a cloud's notice, and remove no pod.
    pub cordon_only: bool,
    pub cordon_on_rebalance: bool,
    pub taint_node: bool,
    pub taint_effect: &'static str,
    pub out_of_service_taint: bool,
    /// In place of each pod's own.
    pub pod_grace: Option<SignedDuration>,
    /// How long a drain may take before it is reported.
    pub node_grace: Option<SignedDuration>,
    pub ignores_daemon_sets: bool,
    pub deletes_local_data: bool,
    pub emits_events: bool,
    pub event_annotations: BTreeMap<String, String>,
    /// Name taints, labels and Events as aws-node-termination-handler does.
    pub nth_names: bool,
    /// Without this no work is voluntary, and a drain ends with its last pod.
    pub heeds_policies: bool,
    /// The ConfigMap that admissions are written to.
    pub ledger: Key,
    pub surges: bool,
    pub rolls_out: bool,
    /// `None` without `--resize`.
    pub resize: Option<ResizeSettings>,
    pub recommend: Option<RecommendSettings>,
    pub admission: Option<AdmissionSettings>,
    pub vpa_scope: VpaScope,
    /// It looks after VPAs alone, and so watches no node and no record.
    pub is_sizing_only: bool,
    pub health: HealthSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            node_selector: Selector::default(),
            exclude_from_load_balancers: true,
            overrides_pdbs: true,
            drain_on_rebalance: false,
            own_pod: None,
            maintenance_lead_time: seconds(1800),
            checks_tag: false,
            managed_tag: "aws-node-termination-handler/managed".into(),
            completes_hooks_without_node: false,
            hooks: HookSettings::default(),
            karpenter: Karpenter::Off,
            cordon_only: false,
            cordon_on_rebalance: false,
            taint_node: true,
            taint_effect: "NoSchedule",
            out_of_service_taint: false,
            pod_grace: None,
            node_grace: None,
            ignores_daemon_sets: true,
            deletes_local_data: true,
            emits_events: true,
            event_annotations: BTreeMap::new(),
            nth_names: false,
            heeds_policies: true,
            ledger: Key::new("davit", "davit-ledger"),
            surges: false,
            rolls_out: false,
            resize: None,
            recommend: None,
            admission: None,
            vpa_scope: VpaScope::default(),
            is_sizing_only: false,
            health: HealthSettings::default(),
        }
    }
}

impl Settings {
    pub fn selects(&self, node: &Node) -> bool {
        self.node_selector.matches(&node.labels)
    }
}

/// Everything that a decision may depend on.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub view: &'a View,
    pub history: &'a History,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

impl Situation<'_> {
    fn heeds_policies(self) -> bool {
        self.settings.heeds_policies && !self.view.stands_alone()
    }

    /// Whether a record that fences its node also takes the pods off it.
    fn evicts_for(self, record: &Record) -> bool {
        let node = record.node_name().and_then(|name| self.view.nodes().named(name));
        rules::Rules::of(self, node).response(record) == Response::Drain
    }

    /// The same, for the two kinds that every plan has.
    fn current_nodes_and_records(self, timer: &mut Timer) -> Result<(), Unknown> {
        let (nodes, records) = (self.view.nodes(), self.view.records());
        for (kind, time, failure) in [
            ("nodes", nodes.current_as_of(), nodes.failure()),
            ("NodeDisruptions", records.current_as_of(), records.failure()),
        ] {
            if !timer.require_recent(&[time.filter(|_| failure.is_none())]) {
                let reason = failure.cloned().unwrap_or_else(|| "the watch has stalled".into());
                return Err(Unknown { kind, reason });
            }
        }
        Ok(())
    }

    fn has_been_unready_for(self, node: &Node, span: SignedDuration, timer: &mut Timer) -> bool {
        node.readiness != Readiness::Ready
            && timer.set(after(self.view.heartbeats().readiness_since(node), span)).is_due()
    }

    fn awaits_policies(self, timer: &mut Timer) -> bool {
        self.settings.heeds_policies
            && !self.view.is_partial()
            && self.view.policies().current_as_of().is_none()
            && timer.set(after(self.history.began, POLICY_WAIT)).is_pending()
    }
}

#[derive(Debug)]
pub struct Plan {
    /// They replace whatever an earlier plan of the subject has left unsent.
    pub actions: Vec<Action>,
    /// Repeats are expected: the executor tells each once.
    pub events: Vec<Event>,
    /// When the plan must be made again, if nothing changes before.
    pub timer: Timer,
    /// The history still matters, though nothing is under way.
    pub keeps_history: bool,
    /// The message has left the queue, or is no longer davit's to delete.
    pub forgets_message: bool,
    pub summary: Summary,
}

/// What the subject adds to the gauges.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub live_records: Vec<(Cause, Phase)>,
    pub blocked_pods: usize,
    /// Past half of its notice, with pods that are not yet leaving.
    pub is_at_risk: bool,
    /// When the record that has been Queued the longest joined the queue.
    pub queued_since: Option<Timestamp>,
    pub slots_held: usize,
    /// How many workloads and machines voluntary work waits for, and how many of those have halted it.
    pub missing: usize,
    pub halts: usize,
    pub invalid_policies: usize,
    pub is_surged: bool,
    pub halted_repairs: usize,
    pub zones: Vec<ZoneHealth>,
    pub rollout: Option<RolloutPhase>,
    pub resizes: Option<Box<ResizeCounts>>,
    pub recommendation: Option<RecommendationSummary>,
}

impl Plan {
    /// A plan that does nothing and waits for nothing.
    pub fn new(now: Timestamp) -> Self {
        Self {
            actions: Vec::new(),
            events: Vec::new(),
            timer: Timer::new(now),
            keeps_history: false,
            forgets_message: false,
            summary: Summary::default(),
        }
    }

    /// Nothing is under way, so the subject's history can go.
    pub fn is_idle(&self) -> bool {
        self.actions.is_empty()
            && self.summary.live_records.is_empty()
            && !self.timer.awaits_view
            && !self.keeps_history
    }
}

pub fn plan(situation: Situation<'_>, subject: &Subject) -> Plan {
    let mut plan = Plan::new(situation.now);
    if situation.settings.is_sizing_only {
        if !matches!(subject, Subject::Vpa(_)) {
            return plan;
        }
    } else if situation.view.trusted_until().is_none() || situation.awaits_policies(&mut plan.timer) {
        plan.timer.awaits_view = true;
        return plan;
    }
    match subject {
        Subject::Message(id) => intake::plan_message(situation, id, &mut plan),
        Subject::Node(name) => {
            node::plan_node(situation, subject, situation.view.nodes().named(name), &mut plan)
        }
        Subject::Instance(instance) => node::plan_instance(situation, subject, instance, &mut plan),
        Subject::Queue => admission::plan_queue(situation, &mut plan),
        Subject::Surge(deployment) => surge::plan_restore(situation, deployment, &mut plan),
        Subject::Health(name) => health::plan_health(situation, name, &mut plan),
        Subject::Zones => health::plan_zones(situation, &mut plan),
        Subject::Rollout(key) => rollout::plan_rollout(situation, key, &mut plan),
        Subject::Resize(workload) => drop(plan_resizes(situation, workload, &mut plan)),
        Subject::Vpa(key) => recommend::plan_vpa(situation, key, &mut plan),
    }
    plan.events.iter_mut().for_each(|event| event.options.is_withheld |= !situation.settings.emits_events);
    plan
}

/// The writes that take every mark of davit's off a node and its pods, and restore what it changed.
pub(crate) fn lift_marks(view: &View, node: &Node) -> Vec<Action> {
    let unfence = fence::lift(node).into_iter();
    unfence.chain(report::clear_conditions(node)).chain(removal::clear_warnings(view, node)).collect()
}

/// The drain that a node is under, if any, as the controller sees it.
pub fn disruption_of<'a>(situation: Situation<'a>, name: &Name) -> Option<Disruption<'a>> {
    let node = situation.view.nodes().named(name);
    let records = situation.view.records_of(&Subject::Node(name.clone()));
    let draining = records.filter(|record| {
        lifecycle::standing(situation, record, node, &mut Timer::new(situation.now))
            == lifecycle::Standing::Draining
    });
    Disruption::under(situation, &draining.collect::<Vec<_>>())
}

#[cfg(test)]
mod tests;

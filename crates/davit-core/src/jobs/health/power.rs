//! `out-of-service`: set on proof that a machine is off, and lifted when it is back and clean.
//!
//! The taint has Kubernetes detach the node's volumes. davit then force-deletes the pods that do not tolerate it,
//! without waiting for the next pass of pod GC:
//! <https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/podgc/gc_controller.go>

use jiff::{SignedDuration, Timestamp};

use super::{
    NodeMonitor, Situation,
    action::{HealthAction, HealthChange},
    eviction, taints,
};
use crate::{
    cluster::{HealthNote, Node, OUT_OF_SERVICE_TAINT_KEY, Readiness, Taint},
    disruption::{departure, proves_off},
    jobs::{Action, Plan},
    kernel::{
        EventReason, HealthStep, Subject, Timer,
        time::{after, seconds},
    },
};

/// How long the cloud's answer proves that a machine is off. A stopped machine can be started again, so with a higher
/// value davit could detach the volumes of one that is running. It must exceed `LOOK_UP_INTERVAL`, or the proof would
/// lapse between two answers.
const LOOK_UP_FRESH: SignedDuration = seconds(5);
/// The seconds between two look-ups of a machine that has lately become unready, or is off.
const LOOK_UP_INTERVAL: i64 = 2;
/// A node that has been unready this long is asked about less often, until a notice or a replacement prompts it.
const WATCHFUL_TIME: SignedDuration = seconds(600);
/// The seconds between two look-ups once `WATCHFUL_TIME` has passed.
const SLOW_LOOK_UP_INTERVAL: i64 = 30;

/// What the cloud says of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    /// Stopped or terminated.
    Off,
    /// Running, on its way up or down, or not known.
    MaybeOn,
}

impl NodeMonitor<'_> {
    /// Sets or lifts the taint, by adding to `change`. Returns whether the machine is proved off now.
    pub(super) fn plan_out_of_service(&self, change: &mut HealthChange, plan: &mut Plan) -> bool {
        let (view, node) = (self.situation.view, self.node);
        if node.readiness == Readiness::Ready {
            if node.health_note.out_of_service.is_some() && self.is_clean(&mut plan.timer) {
                *change = lifting(node);
                let message = format!("Node {} is back and clean: lifting out-of-service.", node.name());
                plan.events.push(self.event(&node.meta, EventReason::BackInService, self.episode(), message));
            }
            return false;
        }
        let is_tainted = node.taints.iter().any(is_out_of_service);
        if let Some(proof) = &node.health_note.out_of_service
            && is_tainted
            && self.was_applied(HealthStep::Update, &node.meta)
        {
            let message = format!(
                "Node {} is out of service, because {proof}. Its pods and volumes can move.",
                node.name()
            );
            plan.events.push(self.event(&node.meta, EventReason::OutOfService, self.episode(), message));
        }
        if is_tainted && !view.pods_on(&node.name()).any(|pod| eviction::must_go_at_once(pod, node)) {
            return false;
        }
        let Some(proof) = self.proof(plan) else { return false };
        if !is_tainted {
            let taint = taints::stamped(OUT_OF_SERVICE_TAINT_KEY, "NoExecute", self.situation.now);
            change.taints =
                Some([&node.taints[..], &[Taint { value: "nodeshutdown".into(), ..taint }]].concat());
            change.owners = node.taint_ownership.to_note();
            change.note = Some(HealthNote { out_of_service: Some(proof.into()), ..node.health_note.clone() });
        }
        true
    }

    /// What proves that the machine is off, as a clause. Nothing less will do: the taint detaches volumes by force,
    /// which would corrupt them under a machine that still writes.
    fn proof(&self, plan: &mut Plan) -> Option<&'static str> {
        let (view, node) = (self.situation.view, self.node);
        let is_for_this_boot = |word: &String| {
            let boot = node.boot_id.as_deref().map(|boot| format!("{}/{boot}", node.meta.uid));
            boot.is_some_and(|boot| word.trim().eq_ignore_ascii_case(&boot))
        };
        let mut records = view.records_of(&Subject::Node(node.name()));
        if node.powered_off.as_ref().is_some_and(is_for_this_boot) {
            Some("davit.dev/powered-off names this boot")
        } else if records.any(|record| proves_off(record, node)) {
            Some("the queue says that its instance is terminated")
        } else {
            self.look_up(plan).then_some("EC2 says that its instance is stopped or terminated")
        }
    }

    /// Whether EC2 has just said that the machine is off, with no heartbeat since. It asks again when that is due.
    fn look_up(&self, plan: &mut Plan) -> bool {
        let Situation { view, now, .. } = self.situation;
        let node = self.node;
        if !node.is_on_aws() {
            return false;
        }
        let Some(instance) = node.instance() else { return false };
        let answer = view.power_of(&instance, now);
        if answer.is_none_or(|(power, asked_at)| plan.timer.set(self.next_look_up(power, asked_at)).is_due())
        {
            plan.actions.push(HealthAction::ReadPower { node: node.meta.clone(), instance }.into());
        }
        answer.is_some_and(|(power, asked_at)| {
            power == Power::Off
                && view.heartbeats().last_heartbeat(&node.name()) < Some(asked_at)
                && plan.timer.set(after(asked_at, LOOK_UP_FRESH)).is_pending()
        })
    }

    /// When to ask EC2 again. The times fall on a common beat, so that the nodes of one outage share their calls.
    fn next_look_up(&self, power: Power, asked_at: Timestamp) -> Timestamp {
        let records = self.situation.view.records_of(&Subject::Node(self.node.name()));
        let prompts = records.flat_map(|record| [Some(record.meta.created), record.status.replaced_at]);
        let prompted_at =
            prompts.chain([self.node.readiness_since]).flatten().max().unwrap_or(self.node.meta.created);
        let is_watchful = power == Power::Off || asked_at < after(prompted_at, WATCHFUL_TIME);
        let interval = if is_watchful { LOOK_UP_INTERVAL } else { SLOW_LOOK_UP_INTERVAL };
        Timestamp::from_second((asked_at.as_second() / interval + 1) * interval).unwrap_or(Timestamp::MAX)
    }

    /// Whether the evicted pods are gone and their volumes detached. Lifting the taint sooner would let the old pods
    /// run on, beside their replacements and on their volumes.
    fn is_clean(&self, timer: &mut Timer) -> bool {
        let (view, node) = (self.situation.view, self.node);
        timer.require_current(view.pods()).is_ok()
            && !view.pods_on(&node.name()).any(|pod| eviction::must_go_at_once(pod, node))
            && departure::attached_volume(self.situation.shared(), node, timer).is_none()
    }
}

fn is_out_of_service(taint: &Taint) -> bool {
    taint.key == OUT_OF_SERVICE_TAINT_KEY
}

fn lifting(node: &Node) -> HealthChange {
    HealthChange {
        taints: Some(node.taints.iter().filter(|taint| !is_out_of_service(taint)).cloned().collect()),
        note: Some(HealthNote { out_of_service: None, ..node.health_note.clone() }),
        clears_powered_off: node.powered_off.is_some(),
        owners: node.taint_ownership.to_note(),
        ..HealthChange::default()
    }
}

/// The write with which `davit release` clears the node's health note. A machine that has not come back stays out of
/// service.
pub(crate) fn give_back_health(node: &Node) -> Option<Action> {
    let is_out = node.health_note.out_of_service.is_some();
    if node.health_note == HealthNote::default() || (is_out && node.readiness != Readiness::Ready) {
        return None;
    }
    let change = if is_out { lifting(node) } else { HealthChange::default() };
    let change = HealthChange { note: Some(HealthNote::default()), ..change };
    Some(HealthAction::Update { node: node.meta.clone(), change }.into())
}

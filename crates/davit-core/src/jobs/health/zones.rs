//! How fast unready nodes get their NoExecute taint, zone by zone, and the brake for when every zone is down.
//!
//! Kubernetes waits one interval after a zone's rate changes. davit counts from the zone's last taint.
//!
//! Upstream's are `handleDisruption` and `ComputeZoneState`:
//! <https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/nodelifecycle/node_lifecycle_controller.go>

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{
    Situation,
    action::HealthAction,
    settings::{HealthMode, HealthSettings},
    taints,
};
use crate::{
    cluster::{NODE_LEASE_NAMESPACE, Node, Readiness},
    jobs::Plan,
    kernel::{
        Attempt, HealthStep, Key, Name, Refusal, Step,
        time::{after, is_future, seconds},
    },
};

/// How soon the plan is made again while a taint waits for other nodes' heartbeats, which outdate no plan.
const RECHECK: SignedDuration = seconds(1);

/// One zone's counts, for the gauges.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ZoneHealth {
    /// The region and zone, as kube-controller-manager writes them in its metrics.
    pub name: Name,
    /// How many nodes count towards the zone's health.
    pub size: usize,
    /// How many of those are not Ready.
    pub unready: usize,
}

#[derive(Default)]
struct Zone<'a> {
    size: usize,
    unready: usize,
    /// How many nodes are Ready, but overdue with their heartbeats.
    overdue: usize,
    members: Vec<&'a Node>,
}

/// The plan for the NoExecute taints of every zone.
pub(crate) fn plan_zones(situation: Situation<'_>, plan: &mut Plan) {
    let Situation { view, disruption, settings, .. } = situation;
    if settings.mode != HealthMode::Replace {
        return;
    }
    let mut zones = BTreeMap::<_, Zone<'_>>::new();
    for node in view.nodes().iter().filter(|node| disruption.selects(node)) {
        let zone = zones.entry(zone_of(node)).or_default();
        zone.members.push(node);
        if is_counted(situation, node) {
            let is_ready = node.readiness == Readiness::Ready;
            zone.size += 1;
            zone.unready += usize::from(!is_ready);
            zone.overdue += usize::from(is_ready && is_overdue(situation, node));
        }
    }
    let is_all_down =
        zones.values().all(|zone| zone.unready == zone.size) && zones.values().any(|zone| zone.size > 0);
    let is_current = plan.timer.require_recent(&[view.nodes().current_as_of()]);
    for (labels, zone) in zones {
        let name = Name::from(if labels == ("", "") {
            String::new()
        } else {
            format!("{}:\0:{}", labels.0, labels.1)
        });
        match (is_current, is_all_down) {
            (false, _) => {}
            (true, true) => {
                plan.actions.extend(zone.members.iter().copied().filter_map(lift_no_execute).map(Into::into))
            }
            (true, false) => zone.taint_next(situation, &name, plan),
        }
        plan.summary.zones.push(ZoneHealth { name, size: zone.size, unready: zone.unready });
    }
}

/// The node's region and zone. The deprecated labels win, as in Kubernetes:
/// <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/component-helpers/node/topology/helpers.go>
fn zone_of(node: &Node) -> (&str, &str) {
    let label = |old, new| node.labels.get(old).or_else(|| node.labels.get(new)).unwrap_or_default();
    (
        label("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
        label("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    )
}

fn is_counted(situation: Situation<'_>, node: &Node) -> bool {
    situation.disruption.selects(node) && node.labels.get("node.kubernetes.io/exclude-disruption").is_none()
}

/// Whether the node has had no heartbeat for half its grace. Nodes that lose the API server together are called
/// silent up to one renewal apart, so counting these keeps the first from being taken for the only one.
fn is_overdue(situation: Situation<'_>, node: &Node) -> bool {
    let Situation { view, settings, now, .. } = situation;
    let heartbeats = view.heartbeats();
    // A process that has just started has only the kubelet's own word, which here can only hold a taint back.
    let by_its_own_clock = || {
        let lease = view.node_leases().last_seen().get(&Key::new(NODE_LEASE_NAMESPACE, node.name()));
        let latest = lease.and_then(|lease| lease.renewed_at).max(node.reported_at);
        latest.unwrap_or(Timestamp::MAX).min(heartbeats.quiet_since(node))
    };
    after(heartbeats.last_heartbeat(&node.name()).unwrap_or_else(by_its_own_clock), settings.grace / 2) < now
}

/// Whether another, healthy node shows that this one's trouble is its own. A node that has only just come back does
/// not show that, as the rest may be about to follow it.
pub(super) fn has_healthy_peer(situation: Situation<'_>, unready: &Node) -> bool {
    let Situation { view, settings, now, .. } = situation;
    let is_healthy = |node: &Node| {
        let is_steady = node.readiness_since <= unready.readiness_since
            || node
                .readiness_since
                .is_some_and(|since| after(since, settings.grace) <= now || is_future(since, now));
        node.readiness == Readiness::Ready && is_steady && !is_overdue(situation, node)
    };
    view.nodes().iter().any(|node| is_counted(situation, node) && is_healthy(node))
}

/// How many of the zone's nodes may be tainted in a second. As upstream, it takes three unready nodes to slow a zone.
fn rate(settings: &HealthSettings, size: usize, unready: usize) -> f64 {
    let is_partly_down =
        unready < size && unready >= 3 && unready as f64 / size as f64 >= settings.unhealthy_zone_share;
    match is_partly_down {
        false => settings.eviction_rate,
        true if size > settings.large_zone_size => settings.secondary_eviction_rate,
        true => 0.0,
    }
}

/// The write that takes the node's built-in NoExecute taints off. As upstream, none stays while no node is Ready.
fn lift_no_execute(node: &Node) -> Option<HealthAction> {
    let taints: Vec<_> =
        node.taints.iter().filter(|taint| !taints::is_built_in_no_execute(taint)).cloned().collect();
    (taints != node.taints).then(|| HealthAction::Retaint { node: node.meta.clone(), taints, zone: None })
}

impl Zone<'_> {
    /// The node that has been unready the longest goes first, unless its own write keeps failing.
    fn taint_next(&self, situation: Situation<'_>, name: &Name, plan: &mut Plan) {
        let Situation { view, history, settings, now, .. } = situation;
        let attempt = |node: &Node| history.last(Step::Health(HealthStep::Retaint), &node.meta.uid);
        let rate_with = |unready| rate(settings, self.size, unready);
        let interval =
            |rate: f64| SignedDuration::try_from_secs_f64(rate.recip()).unwrap_or(SignedDuration::MAX);
        let last_turn =
            self.members.iter().filter_map(|node| last_turn(situation, node, attempt(node))).max();
        let is_waiting = |rate, plan: &mut Plan| {
            last_turn.is_some_and(|time| plan.timer.set(after(time, interval(rate))).is_pending())
        };
        // A node may recover, and take with it the only other trace of the turn that it had.
        plan.keeps_history |= is_waiting(settings.eviction_rate.max(f64::MIN_POSITIVE), plan);

        let untainted =
            self.members.iter().filter(|node| !node.taints.iter().any(taints::is_built_in_no_execute));
        let queue = untainted.filter_map(|node| Some((*node, taints::no_execute_key(node)?)));
        let setbacks =
            |node| attempt(node).filter(|it| !it.was_refused(Refusal::Outdated)).map_or(0, |it| it.failures);
        let Some((node, key)) = queue.min_by_key(|(node, _)| (setbacks(node), node.readiness_since)) else {
            return;
        };
        plan.keeps_history = true;
        let rate = rate_with(self.unready).min(rate_with(self.unready + self.overdue));
        if rate_with(self.unready) > 0.0
            && (rate <= 0.0 || self.overdue > 0 || !has_healthy_peer(situation, node))
        {
            plan.timer.set(after(now, RECHECK));
        }
        let has_no_peers = !view.nodes().iter().any(|node| is_counted(situation, node));
        if rate > 0.0 && !is_waiting(rate, plan) && (has_no_peers || has_healthy_peer(situation, node)) {
            let taints = [&node.taints[..], &[taints::stamped(key, "NoExecute", now)]].concat();
            let retaint = HealthAction::Retaint { node: node.meta.clone(), taints, zone: Some(name.clone()) };
            plan.actions.push(retaint.into());
        }
    }
}

/// When the node last used its zone's turn. A write whose reply was lost may have used it, and so may a
/// predecessor's, of which only the taint tells.
fn last_turn(situation: Situation<'_>, node: &Node, attempt: Option<&Attempt>) -> Option<Timestamp> {
    let own = attempt.filter(|attempt| attempt.outcome.refusal().is_none()).map(|attempt| attempt.at);
    let stamped = node
        .taints
        .iter()
        .filter(|taint| taints::is_built_in_no_execute(taint))
        .filter_map(|taint| taint.added_at());
    own.into_iter().chain(stamped.filter(|time| *time <= situation.now)).max()
}

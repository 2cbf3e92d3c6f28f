//! How fast unready nodes get their NoExecute taint, zone by zone, and the brake for when every zone is down.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{
    Situation,
    action::HealthAction,
    settings::{HealthMode, HealthSettings},
    upkeep,
};
use crate::{
    cluster::{NODE_LEASE_NAMESPACE, Node, Readiness},
    jobs::{Action, Plan},
    kernel::{
        Attempt, HealthStep, Key, Name, Refusal, Step,
        time::{after, is_future, seconds},
    },
};

/// How soon a turn that waits for other nodes' heartbeats is looked at again.
const RECHECK: SignedDuration = seconds(1);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ZoneHealth {
    /// As kube-controller-manager writes it in its metrics.
    pub name: Name,
    pub size: usize,
    pub unready: usize,
}

#[derive(Default)]
struct Zone<'a> {
    size: usize,
    unready: usize,
    /// Ready, but overdue with their heartbeats.
    fading: usize,
    members: Vec<&'a Node>,
}

/// The deprecated labels win, as in Kubernetes.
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

/// Nodes that lose the API server together are called silent up to one renewal apart. Counting those that are
/// halfway there keeps the first from being taken for the only one.
fn is_fading(situation: Situation<'_>, node: &Node) -> bool {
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

/// Whether another node shows that this one's trouble is its own. One that has only just come back does not, as the
/// rest may be about to.
pub(crate) fn has_witness(situation: Situation<'_>, fallen: &Node) -> bool {
    let Situation { view, settings, now, .. } = situation;
    let is_witness = |node: &Node| {
        let is_steady = node.readiness_since <= fallen.readiness_since
            || node
                .readiness_since
                .is_some_and(|since| after(since, settings.grace) <= now || is_future(since, now));
        node.readiness == Readiness::Ready && is_steady && !is_fading(situation, node)
    };
    view.nodes().iter().any(|node| is_counted(situation, node) && is_witness(node))
}

fn rate(settings: &HealthSettings, size: usize, unready: usize) -> f64 {
    let is_partly_down =
        unready < size && unready >= 3 && unready as f64 / size as f64 >= settings.unhealthy_zone_share;
    match is_partly_down {
        false => settings.eviction_rate,
        true if size > settings.large_zone_size => settings.secondary_eviction_rate,
        true => 0.0,
    }
}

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
            zone.fading += usize::from(is_ready && is_fading(situation, node));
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
            (true, true) => plan.actions.extend(zone.members.iter().copied().filter_map(spare)),
            (true, false) => zone.taint_next(situation, &name, plan),
        }
        plan.summary.zones.push(ZoneHealth { name, size: zone.size, unready: zone.unready });
    }
}

fn spare(node: &Node) -> Option<Action> {
    let taints: Vec<_> =
        node.taints.iter().filter(|taint| !upkeep::is_built_in_no_execute(taint)).cloned().collect();
    (taints != node.taints)
        .then(|| Action::Health(HealthAction::Retaint { node: node.meta.clone(), taints, zone: None }))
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
            self.members.iter().filter(|node| !node.taints.iter().any(upkeep::is_built_in_no_execute));
        let queue = untainted.filter_map(|node| Some((*node, upkeep::no_execute_key(node)?)));
        let setbacks =
            |node| attempt(node).filter(|it| !it.was_refused(Refusal::Outdated)).map_or(0, |it| it.failures);
        let Some((node, key)) = queue.min_by_key(|(node, _)| (setbacks(node), node.readiness_since)) else {
            return;
        };
        plan.keeps_history = true;
        let rate = rate_with(self.unready).min(rate_with(self.unready + self.fading));
        if rate_with(self.unready) > 0.0 && (rate <= 0.0 || self.fading > 0 || !has_witness(situation, node))
        {
            plan.timer.set(after(now, RECHECK));
        }
        let has_no_peers = !view.nodes().iter().any(|node| is_counted(situation, node));
        if rate > 0.0 && !is_waiting(rate, plan) && (has_no_peers || has_witness(situation, node)) {
            let taints = [&node.taints[..], &[upkeep::stamped(key, "NoExecute", now)]].concat();
            plan.actions.push(Action::Health(HealthAction::Retaint {
                node: node.meta.clone(),
                taints,
                zone: Some(name.clone()),
            }));
        }
    }
}

/// A write whose reply was lost may have had its turn. So may a predecessor's, which only its taint tells of.
fn last_turn(situation: Situation<'_>, node: &Node, attempt: Option<&Attempt>) -> Option<Timestamp> {
    let own = attempt.filter(|attempt| attempt.outcome.refusal().is_none()).map(|attempt| attempt.at);
    let stamped = node
        .taints
        .iter()
        .filter(|taint| upkeep::is_built_in_no_execute(taint))
        .filter_map(|taint| taint.added_at());
    own.into_iter().chain(stamped.filter(|time| *time <= situation.now)).max()
}

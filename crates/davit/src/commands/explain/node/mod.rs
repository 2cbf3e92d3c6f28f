//! What is happening to one node and why, in sentences.

mod records;

use std::collections::BTreeMap;

use davit_core::{
    cluster::{Node, Pod},
    disruption::{
        BlockerReason, Phase, QueueReason, Record, WorkloadTotal, disruption_of, short_now, workload_totals,
    },
    jobs::{Situation, View},
    kernel::{History, NodeName},
};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    obstacle::{Obstacle, gives_way, needs_override},
    queued::Wait,
};
use crate::commands::{
    apps::{self, Hurt},
    leader::Controllers,
    output::{Phrase, Style, Tone},
    settings::InForce,
    summary::{Summary, is_halted, is_stuck, target, unknown_kind, waits_for},
    words::{count, few, moment},
};

/// The explanation as `-o json` shows it. These fields are public, and never change.
#[derive(Serialize)]
pub struct Data<'a> {
    node: &'a str,
    controllers: &'a Controllers,
    disruptions: Vec<Summary>,
    blockers: &'a [Obstacle],
    queued: Vec<Wait>,
    workloads: Vec<Hurt>,
}

/// One node's NodeDisruptions, and the pods that its drain waits for.
pub struct NodeExplanation<'a> {
    name: &'a NodeName,
    node: Option<&'a Node>,
    controllers: &'a Controllers,
    in_force: &'a InForce,
    live: Vec<&'a Record>,
    /// The records that have ended, the latest first.
    ended: Vec<&'a Record>,
    obstacles: Vec<Obstacle>,
    /// What the node's current or latest disruption has done to the apps.
    workloads: Vec<WorkloadTotal>,
    /// The pods that must leave and that nothing holds.
    free: Vec<&'a Pod>,
    tolerating: Vec<String>,
    /// When pods are evicted even from a node that could not be fenced.
    halfway: Option<Timestamp>,
    now: Timestamp,
}

impl<'a> NodeExplanation<'a> {
    /// Works out the explanation from the view. The node need not exist.
    pub fn of(
        view: &'a View,
        name: &'a NodeName,
        controllers: &'a Controllers,
        in_force: &'a InForce,
        now: Timestamp,
    ) -> Self {
        let node = view.nodes().named(name);
        let instance = node.and_then(Node::instance);
        let is_about = |record: &&Record| {
            *target(record) == **name
                || (record.node_name().is_none() && instance.is_some() && record.instance() == instance)
        };
        let (mut ended, live): (Vec<_>, Vec<_>) =
            view.records().iter().filter(is_about).partition(|record| record.has_ended());
        ended.sort_by_key(|record| std::cmp::Reverse(record.status.ended_at));

        // The policies and the ledger are not read, because the phases show which records the controller drains.
        let draining: Vec<_> = live.iter().filter(|record| is_under_way(record)).collect();
        let history = History::new(now);
        let mut settings = in_force.settings.clone();
        settings.disruption.causes.drain_on_rebalance = true;
        settings.disruption.heeds_policies = false;
        let disruption = disruption_of(Situation::new(view, &history, &settings, now).shared(), name);
        let reported: Vec<_> =
            draining.iter().flat_map(|record| record.status.blockers.iter().flatten()).collect();
        let tolerating =
            draining.iter().find_map(|record| record.status.tolerating_pods.clone()).unwrap_or_default();

        let mut obstacles = Vec::new();
        let mut free = Vec::new();
        let has_pods_to_move = draining.iter().any(|record| record.status.phase != Some(Phase::Drained));
        for pod in view.pods_on(name) {
            let key = pod.meta.key.to_string();
            let reported = reported.iter().copied().find(|blocker| blocker.pod == key);
            if !has_pods_to_move || tolerating.contains(&key) || !(pod.is_drainable() || reported.is_some()) {
                continue;
            }
            match Obstacle::of(view, pod, reported, disruption.as_ref()) {
                Some(obstacle)
                    if !settings.disruption.drain.overrides_pdbs && needs_override(obstacle.reason) =>
                {
                    obstacles.push(Obstacle { override_at: None, ..obstacle })
                }
                Some(obstacle) => obstacles.push(obstacle),
                None => free.push(pod),
            }
        }
        let halfway = disruption.and_then(|disruption| disruption.halfway());
        // An earlier disruption counts too, for as long as an app has not recovered from it.
        let latest = usize::from(live.is_empty());
        let is_told =
            |(place, record): &(usize, &&Record)| *place < latest || !short_now([**record]).is_empty();
        let told = ended.iter().enumerate().filter(is_told).map(|(_, record)| record);
        let workloads =
            workload_totals(live.iter().chain(told).copied(), Timestamp::MIN..Timestamp::MAX, now);
        Self {
            name,
            node,
            controllers,
            in_force,
            live,
            ended,
            obstacles,
            workloads,
            free,
            tolerating,
            halfway,
            now,
        }
    }

    /// The part that JSON and YAML show.
    pub fn data(&self) -> Data<'_> {
        let disruptions = self.live.iter().map(|record| Summary::of(record)).collect();
        let workloads = self.workloads.iter().map(Hurt::of).collect();
        Data {
            node: self.name,
            controllers: self.controllers,
            disruptions,
            blockers: &self.obstacles,
            queued: self.live.iter().filter_map(|record| Wait::of(record, self.node)).collect(),
            workloads,
        }
    }

    /// Whether the command should exit with 3.
    pub fn needs_attention(&self) -> bool {
        let shortages = short_now(self.live.iter().chain(&self.ended).copied());
        self.controllers.lack_leader()
            || shortages.iter().any(|shortage| apps::needs_attention(shortage, self.now))
            || !self.obstacles.is_empty()
            || self.live.iter().any(|record| is_stuck(record, self.now))
    }

    /// The explanation as paragraphs of text.
    pub fn render(&self, style: Style) -> String {
        let mut paragraphs = vec![[vec![self.headline()], self.controllers.describe(self.now)].concat()];
        paragraphs.extend(self.live.iter().map(|record| self.record(record)));
        paragraphs.push(self.node.map(|node| self.fence(node)).unwrap_or_default());
        paragraphs.extend(self.obstacles());
        paragraphs.push(self.other_pods());
        let shown = if style.is_wide { usize::MAX } else { usize::from(self.live.is_empty()) };
        paragraphs.push(self.ended.iter().take(shown).map(|record| self.past(record)).collect());
        paragraphs.push(apps::accounts(&self.workloads, style));
        paragraphs.retain(|lines| !lines.is_empty());
        paragraphs.iter().map(|lines| style.lines(lines)).collect::<Vec<_>>().join("\n")
    }

    fn is_in(&self, phase: Phase) -> bool {
        self.live.iter().any(|record| record.status.phase == Some(phase) && record.spec.eviction.is_none())
    }

    fn headline(&self) -> Phrase {
        let is_fenced = self.node.and_then(Node::fence).is_some();
        let is_draining = self.is_in(Phase::Draining);
        let state = if self.node.is_none() {
            "is not in the cluster".into()
        } else if self.live.is_empty() {
            "is not being drained: it has no live NodeDisruption".into()
        } else if self.live.iter().all(|record| record.spec.eviction.is_some()) {
            let is_held =
                |record: &&Record| record.status.queue.is_some() || record.status.blockers.is_some();
            let held = if self.live.iter().any(is_held) { ", and is held up" } else { "" };
            format!("is not being drained by davit: another tool has asked to evict its pods{held}")
        } else if self.is_in(Phase::Drained) && !is_draining {
            "is drained".into()
        } else if self.controllers.have_stopped() {
            "is not draining: davit has no leader".into()
        } else if is_draining && !is_fenced {
            "is not draining: it could not be fenced".into()
        } else if let Some(kind) = self.live.iter().find_map(|record| unknown_kind(record)) {
            format!("is not draining: it is waiting for a current list of {kind}")
        } else if is_draining && self.obstacles.is_empty() {
            "is draining".into()
        } else if is_draining {
            format!("is draining, and is held up by {}", count(self.obstacles.len(), "pod"))
        } else if self.live.iter().any(|record| record.status.phase.is_none()) {
            "is not draining: no controller has picked up its NodeDisruption".into()
        } else if self.live.iter().any(|record| is_halted(record)) {
            "is not draining: voluntary work is halted".into()
        } else if self.live.iter().any(|record| waits_for(record, QueueReason::NoRoom)) {
            "is not draining: a pod would have nowhere to go".into()
        } else if self.live.iter().any(|record| waits_for(record, QueueReason::Retrying)) {
            "is not draining now: its drain could not finish, and will be tried again".into()
        } else if self.is_in(Phase::Queued) {
            "is not draining yet: it is waiting for its turn".into()
        } else if self.is_in(Phase::Scheduled) {
            "is not draining yet: its drain is scheduled for later".into()
        } else {
            "is not draining: its disruption is only noted".into()
        };
        (Tone::Heading, format!("Node {} {state}.", self.name))
    }

    /// Pods that are held in the same way share a paragraph.
    fn obstacles(&self) -> Vec<Vec<Phrase>> {
        let mut groups = BTreeMap::<_, Vec<&Obstacle>>::new();
        for obstacle in &self.obstacles {
            groups
                .entry((&obstacle.message, &obstacle.remedy, obstacle.override_at))
                .or_default()
                .push(obstacle);
        }
        let paragraph = |group: Vec<&Obstacle>| {
            let pods: Vec<_> = group.iter().map(|obstacle| obstacle.pod.as_str()).collect();
            vec![
                (Tone::Bad, format!("Blocked: {}", pods.join(", "))),
                (Tone::Plain, format!("  {}", group[0].message)),
                (Tone::Plain, format!("  To unblock: {}", group[0].remedy)),
                (Tone::Plain, format!("  {}", self.outlook(group[0]))),
            ]
        };
        groups.into_values().map(paragraph).collect()
    }

    fn outlook(&self, obstacle: &Obstacle) -> String {
        match obstacle.override_at {
            Some(time) if obstacle.reason == BlockerReason::EvictionFailing => {
                format!("For the deadline, davit deletes it at {}.", moment(time, self.now))
            }
            Some(time) if obstacle.budgets.is_empty() => {
                format!("For the deadline, davit stops waiting at {}.", moment(time, self.now))
            }
            Some(time) if time > self.now => {
                format!("Otherwise davit deletes it past the budget at {}.", moment(time, self.now))
            }
            Some(time) => format!(
                "It was due to be deleted past the budget at {}. That needs a leader, and permission to delete pods.",
                moment(time, self.now)
            ),
            None if needs_override(obstacle.reason)
                && !self.in_force.settings.disruption.drain.overrides_pdbs =>
            {
                "The controller runs with --override-pdbs=false, so no deadline overrides this.".into()
            }
            None if !gives_way(obstacle.reason) => "No deadline overrides this.".into(),
            None => "No deadline is in force, so davit waits for as long as it takes.".into(),
        }
    }

    fn other_pods(&self) -> Vec<Phrase> {
        let names = |is_stopping: bool| -> Vec<_> {
            let pods = self.free.iter().filter(|pod| pod.grace_ends.is_some() == is_stopping);
            pods.map(|pod| pod.meta.key.to_string()).collect()
        };
        let last_grace = self.free.iter().filter_map(|pod| pod.grace_ends).max().unwrap_or(self.now);
        let lists = [
            (format!("Stopping, with grace until {}", moment(last_grace, self.now)), names(true)),
            ("Free to go, and not yet evicted (critical pods and davit's own go last)".into(), names(false)),
            (
                "Left alone until a deadline, because they tolerate the fence and came after it".into(),
                self.tolerating.clone(),
            ),
        ];
        let listed = lists.into_iter().filter(|(_, pods)| !pods.is_empty());
        listed.map(|(title, pods)| (Tone::Plain, format!("{title}: {}.", few(&pods)))).collect()
    }
}

/// A record that nobody has picked up counts, so that its obstacles are known before they bite.
fn is_under_way(record: &Record) -> bool {
    !record.spec.cancelled
        && record.spec.eviction.is_none()
        && matches!(record.status.phase, None | Some(Phase::Draining | Phase::Drained))
}

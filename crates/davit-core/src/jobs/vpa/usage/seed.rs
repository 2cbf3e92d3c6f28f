//! Gives a container that has no checkpoint the history that Prometheus has of it.
//!
//! Until that has come, no checkpoint is stored, so that a new leader asks again.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{VpaUsage, matches};
use crate::{
    jobs::{
        View,
        vpa::{
            checkpoint::Snapshot,
            past::{HistoryRequest, PastOfWorkload},
            recommend::{Aggregate, RecommendSettings, Terms},
        },
    },
    kernel::{Key, Name, Subject},
};

/// How far one VPA has come with Prometheus.
#[derive(Clone, Debug, Default)]
pub(super) struct Seeding {
    /// The containers that have had their history, from a checkpoint or from Prometheus.
    pub done: BTreeSet<Name>,
    /// Whether Prometheus has answered for this VPA.
    is_answered: bool,
    /// Why it did not, the last time that it was asked.
    failure: Option<String>,
}

impl VpaUsage {
    /// Whether the container's history has yet to come. Once its own is as long, it needs no other.
    pub fn awaits_history(&self, settings: &RecommendSettings, container: &Name) -> bool {
        let is_long = self.aggregates.get(container).is_some_and(|it| it.length() >= settings.history_length);
        settings.seeds && !self.seeding.done.contains(container) && !is_long
    }

    /// The containers that wait. Those of a workload with no pod are not known until Prometheus names them.
    fn awaited<'a>(&'a self, settings: &'a RecommendSettings) -> impl Iterator<Item = &'a Name> {
        self.running.keys().chain(self.aggregates.keys()).filter(|name| self.awaits_history(settings, name))
    }

    /// Whether Prometheus is to be asked.
    pub fn needs_history(&self, settings: &RecommendSettings) -> bool {
        let is_blank = settings.seeds && self.seeding.done.is_empty() && !self.seeding.is_answered;
        self.selector.is_some() && (is_blank || self.awaited(settings).next().is_some())
    }
}

impl super::Usage {
    /// The VPAs for which Prometheus is to be asked.
    pub fn unseeded(&self) -> &BTreeSet<Key> {
        &self.unseeded
    }

    /// Why the VPA's history has not come, if an attempt has failed.
    pub(crate) fn history_failure<'a>(&'a self, usage: &'a VpaUsage) -> Option<&'a str> {
        self.history_failure.as_deref().or(usage.seeding.failure.as_deref())
    }
}

impl View {
    /// What to ask Prometheus for these VPAs, which must be of one namespace.
    pub fn history_requests(&self, settings: &RecommendSettings, keys: &[&Key]) -> Vec<HistoryRequest> {
        let known = keys.iter().filter_map(|key| self.vpa.vpas.get(key).zip(self.vpa.usage.of(key)));
        let (vpas, usages): (Vec<_>, Vec<_>) = known.unzip();
        let Some(first) = vpas.first() else { return Vec::new() };
        let pods = matches(&usages, self.shared.pods.in_namespace(&first.meta.key.namespace));
        let mut requests = Vec::new();
        for ((vpa, usage), pods) in vpas.into_iter().zip(usages).zip(pods) {
            let selector = usage.selector.as_ref().map(|(_, selector)| selector.clone());
            requests.push(HistoryRequest::new(
                vpa.clone(),
                selector,
                &pods,
                usage.awaited(settings).cloned().collect(),
            ));
        }
        requests
    }

    /// Notes that Prometheus answers nothing, and why, or with `None` that it does.
    pub fn note_history_failure(&mut self, why: Option<String>) {
        if why != self.vpa.usage.history_failure {
            self.vpa.usage.history_failure = why;
            self.outdated.extend(self.vpa.usage.unseeded.iter().cloned().map(Subject::Vpa));
        }
    }

    /// Takes in what Prometheus had for one request.
    pub fn take_history(
        &mut self,
        settings: &RecommendSettings,
        request: &HistoryRequest,
        answer: PastOfWorkload,
        now: Timestamp,
    ) {
        let key = &request.vpa.meta.key;
        // The VPA may have been replaced, or aimed at another workload, meanwhile.
        let is_same = self.vpa.vpas.get(key).is_some_and(|vpa| vpa.target == request.vpa.target);
        let Some(usage) = self.vpa.usage.by_vpa.get_mut(key).filter(|_| is_same) else { return };
        match answer {
            Err(why) => usage.seeding.failure = Some(why),
            Ok(all) => {
                // With no pod to say which containers there are, a short history may be an init container's.
                let all = all.into_iter().map(|(name, past)| (name, past.aggregate));
                let all =
                    all.filter(|(name, it)| request.containers.contains(name) || it.is_enough(settings));
                usage.seed(settings, request, all.collect(), now);
            }
        }
        if !usage.needs_history(settings) {
            self.vpa.usage.unseeded.remove(key);
        }
        self.vpa.usage.due.insert(key.clone());
        self.outdated.insert(Subject::Vpa(key.clone()));
    }
}

impl VpaUsage {
    fn seed(
        &mut self,
        settings: &RecommendSettings,
        request: &HistoryRequest,
        histories: BTreeMap<Name, Aggregate>,
        now: Timestamp,
    ) {
        let (stamp, nothing) = (self.next_stamp(now), Aggregate::load(settings, &Snapshot::default()));
        for (name, mut history) in histories {
            if self.seeding.done.insert(name.clone()) && !history.is_empty() {
                let terms = Terms { settings, policy: request.vpa.policy(&name), stamp };
                history.merge(self.aggregates.get(&name).unwrap_or(&nothing), terms);
                self.aggregates.insert(name, history);
            }
        }
        self.seeding.done.extend(request.containers.iter().cloned());
        (self.seeding.is_answered, self.seeding.failure) = (true, None);
    }
}

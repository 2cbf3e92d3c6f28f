//! The guard is never the outage, and gives up on a pod only when it must.
//!
//! `budgets-hold`, `outages-are-not-deepened` and `surge-keeps-pods-ready` judge what it lets through.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    cluster::{
        facts::{is_serving, original_replicas, skew},
        names::{DO_NOT_DISRUPT, OWN_APP, SURGE_NOTE},
    },
    disruption::facts::{has_ended, pinned_node},
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::{Actor, State},
    },
    jobs::guard::facts::{HOLD_MAX, UNDO_AFTER, guarded_loss, is_eviction},
    server::{Change, Kind, Object, list, text, time},
};

/// The bounds on a hold where no policy gives one: of a caller that is not known, and of any other.
const DEFAULT_HOLD_MIN: Duration = Duration::from_secs(12 * 60);
const DEFAULT_HOLD_MAX: Duration = Duration::from_secs(60 * 60);
/// How long a new replica may take to list the cluster.
const START_MAX: Duration = Duration::from_secs(2);
/// The longest that an answer is on its way.
const ANSWER_MAX: Duration = Duration::from_secs(3);

/// A denial is a 429, of a pod that has served, and within the bound on its hold. An eviction passes unprotected only
/// once that bound is reached, or within 45 s of a fault or of a kind that cannot be listed. A pod that must not be disrupted is held for its node's
/// share of the bound. Other tools never get more than one extra pod for each of an app's own. A record ends only
/// when its node is empty or gone or its caller silent, and in the end none is live.
///
/// After a fault the bound may count anew, since a hold that could not be stored is lost with its replica.
#[derive(Default)]
pub struct EvictionsAreGuarded {
    /// By UID, when each pod was first asked for. A hold may begin and end within that call.
    asked_since: BTreeMap<String, Timestamp>,
    /// By UID, when each was first held since its caller last paused for long enough to be forgotten, and last.
    held_lately: BTreeMap<String, (Timestamp, Timestamp)>,
    /// When davit's first request left it.
    started_at: Option<Timestamp>,
    /// When a kind could last be listed again.
    relisted_at: Timestamp,
}

impl EvictionsAreGuarded {
    fn held(&mut self, state: &State, pod: &Object, response: &Value) -> CheckResult {
        let (key, now) = (&pod.key, state.now());
        require!(response["status"]["code"] == 429, "the denial of {key} is no 429: {response}");
        let mut versions = state.store().held_since(Kind::Pod, now - WINDOW);
        require!(
            pod.label("app") != Some(OWN_APP) && versions.any(|it| it.uid() == pod.uid() && is_serving(it)),
            "the guard holds {key}, which is davit's or serves nobody"
        );
        let (first, last) = self.held_lately.entry(pod.uid().to_owned()).or_insert((now, now));
        if *last + UNDO_AFTER / 2 + ANSWER_MAX < now {
            *first = now;
        }
        *last = now;
        let bound = if state.settings.policy.is_some() { HOLD_MAX } else { DEFAULT_HOLD_MAX };
        let ends = (*first).max(state.faults_end_at) + bound + skew(state) * 2 + ANSWER_MAX;
        require!(now <= ends, "the guard has held {key} since {first}, which is past its bound");
        Ok(())
    }

    /// Whether the pod was first asked for at least this share of the bound ago.
    fn has_waited(&self, state: &State, pod: &Object, thirds: u32) -> bool {
        let bound = if state.settings.policy.is_some() { HOLD_MAX } else { DEFAULT_HOLD_MIN };
        let since = self.asked_since.get(pod.uid());
        since.is_some_and(|at| *at + bound * thirds / 3 <= state.now() + skew(state) * 2 + ANSWER_MAX)
    }

    fn passed(&self, state: &State, pod: &Object, response: Option<&Value>) -> CheckResult {
        let warning = response.map(|it| list(&it["warnings"]).first().map_or("", text));
        if warning.is_none_or(|it| it.contains("not guarded")) {
            let is_starting = self.started_at.is_none_or(|at| state.now() < at + START_MAX);
            require!(
                is_starting
                    || state.lasting.unlisted.is_some()
                    || state.now() < state.faults_end_at.max(self.relisted_at) + WINDOW,
                "{} passed unprotected with no fault to excuse it: {warning:?}",
                pod.key
            );
        } else if warning.is_some_and(|it| it.contains("as long as it may")) {
            require!(self.has_waited(state, pod, 3), "the hold of {} ran out too soon", pod.key);
        }
        Ok(())
    }
}

fn record_changed(state: &State, change: &Change) -> CheckResult {
    let (record, name) = (&change.object, &change.object.key);
    let had_ended = change.before.as_deref().is_some_and(has_ended);
    require!(!change.removed || had_ended, "davit deleted {name} before its end");
    require!(!had_ended || has_ended(record), "{name} came back to life");
    if had_ended || !has_ended(record) || record.spec()["cancelled"] == true {
        return Ok(());
    }
    let asked_at = time(&record.spec()["eviction"]["askedAt"]).unwrap_or_default();
    let is_silent = asked_at + UNDO_AFTER <= state.now() + skew(state) * 2;
    let is_kept = |held: &Value| {
        state.store().all(Kind::Pod).any(|pod| held["uid"] == pod.uid() && !pod.is_terminating())
    };
    let is_empty = !list(&record.spec()["eviction"]["pods"]).iter().any(is_kept);
    require!(
        is_silent || is_empty || pinned_node(state, record).is_none(),
        "{name} has ended while its caller still asks"
    );
    Ok(())
}

fn surge_changed(deployment: &Object) -> CheckResult {
    let note: Value = deployment.annotation(SURGE_NOTE).and_then(|it| it.parse().ok()).unwrap_or_default();
    let extra = list(&note["pods"]).iter().filter(|entry| entry["eviction"].is_string()).count();
    require!(
        extra <= original_replicas(deployment),
        "evictions have got {} {extra} extra pods",
        deployment.key
    );
    Ok(())
}

impl Check for EvictionsAreGuarded {
    fn name(&self) -> &'static str {
        "evictions-are-guarded"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        if let Observation::Reviewed { pod, .. } = observation {
            self.asked_since.entry(pod.uid().to_owned()).or_insert(state.now());
        }
        match *observation {
            Observation::ListingResumes { .. } => self.relisted_at = state.now(),
            Observation::Sent { .. } => _ = self.started_at.get_or_insert(state.now()),
            Observation::Reviewed { pod, response: Some(response) } if response["allowed"] != true => {
                return self.held(state, pod, response);
            }
            Observation::Reviewed { pod, response } => return self.passed(state, pod, response),
            Observation::Changed { actor: Actor::Davit(_), change } if is_eviction(&change.object) => {
                return record_changed(state, change);
            }
            Observation::Changed { actor: Actor::Davit(_), change }
                if change.object.kind == Kind::Deployment =>
            {
                return surge_changed(&change.object);
            }
            Observation::Changed { change, .. } if guarded_loss(state, observation).is_some() => {
                let pod = &change.object;
                require!(
                    pod.annotation(DO_NOT_DISRUPT).is_none() || self.has_waited(state, pod, 1),
                    "the guard let {} go, which must not be disrupted",
                    pod.key
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        match state.store().all(Kind::Record).find(|record| is_eviction(record) && !has_ended(record)) {
            Some(record) => Err(format!("{} is {:?}, and nobody asks", record.key, record.phase())),
            None => Ok(()),
        }
    }
}

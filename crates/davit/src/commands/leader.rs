//! Whether a controller is alive. A Lease's own time is on its holder's clock, so it never proves a death.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use davit_api::{keys::NAME_LABEL, request, wire::Lease};
use davit_controller::call;
use davit_core::{
    jobs::Settings,
    kernel::{Key, Refusal, time::seconds},
};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{
    output::{Phrase, Tone, remark},
    session::{Session, advice},
    words,
};

/// The controller's own lease duration, which it also applies to a Lease that states less. With a shorter one here,
/// `davit release` could write while a leader still does.
const LEASE_DURATION: SignedDuration = seconds(10);
/// A leader renews twice in this time, and a standby takes a free Lease well within it.
const QUIET: SignedDuration = seconds(5);
const POLL: Duration = Duration::from_millis(500);

/// How sure the answer must be.
#[derive(Clone, Copy, PartialEq)]
pub enum Proof {
    /// The renewal time alone decides, so nothing is waited for. A davit that publishes its settings writes that time
    /// by the API server's clock.
    Glance,
    /// A recent renewal time is taken at its word.
    Quick,
    /// What a standby needs before it writes: a whole lease duration with no renewal.
    Strict,
}

/// What a Lease says of its controller: it is renewed, it is no longer renewed, or nobody holds it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum State {
    Alive,
    Stale,
    Vacant,
}

/// One installation of davit, as `-o json` shows it. These fields are public, and never change.
#[derive(Clone, Debug, Serialize)]
pub struct Controller {
    pub lease: String,
    pub holder: Option<String>,
    pub state: State,
    #[serde(skip)]
    pub renewed_at: Option<Timestamp>,
    /// What the holder has published.
    #[serde(skip)]
    pub settings: Option<Box<Settings>>,
}

/// One controller for each Lease, or `None` if the user may not see the Leases.
#[derive(Clone, Debug, Serialize)]
pub struct Controllers(pub Option<Vec<Controller>>);

impl Controllers {
    /// The first controller that is known to be alive.
    pub fn alive(&self) -> Option<&Controller> {
        self.0.iter().flatten().find(|controller| controller.state == State::Alive)
    }

    /// Whether the Leases could be read, and show no leader.
    pub fn lack_leader(&self) -> bool {
        self.0.is_some() && self.alive().is_none()
    }

    /// Whether there was a leader, and is none now. With no Lease at all, davit may be running with no election.
    pub fn have_stopped(&self) -> bool {
        self.lack_leader() && self.0.as_ref().is_some_and(|all| !all.is_empty())
    }

    /// A line for each controller, or one that says why none is known.
    pub fn describe(&self, now: Timestamp) -> Vec<Phrase> {
        let unknown = |why: &str| vec![(Tone::Warning, why.to_owned())];
        match self.0.as_deref() {
            None => unknown("Controller: unknown, because you may not list Leases."),
            Some([]) => unknown(
                "Controller: no Lease found. davit is not running, or runs with --leader-elect=false or --dry-run, or may not create its Lease.",
            ),
            Some(all) => all.iter().map(|controller| controller.describe(now)).collect(),
        }
    }
}

impl Controller {
    fn describe(&self, now: Timestamp) -> Phrase {
        let lease = &self.lease;
        let holder = self.holder.as_deref().unwrap_or_default();
        let namespace = lease.split('/').next().unwrap_or_default();
        let advice = format!(
            "Unless davit now runs with --leader-elect=false, its drains stand still: see `kubectl -n {namespace} get pods`."
        );
        let renewed = self
            .renewed_at
            .map(|time| format!(" It last did {}, by its own clock.", words::relative(time, now)));
        match self.state {
            State::Alive => (Tone::Good, format!("Controller: alive. {holder} holds the Lease {lease}.")),
            State::Vacant => (
                Tone::Bad,
                format!(
                    "Controller: no leader. The Lease {lease} was given up, and nobody has taken it. {advice}"
                ),
            ),
            State::Stale => (
                Tone::Bad,
                format!(
                    "Controller: no leader. {holder} has stopped renewing the Lease {lease}.{} {advice}",
                    renewed.unwrap_or_default()
                ),
            ),
        }
    }
}

#[derive(Clone, Copy)]
struct SeenVersion {
    version: u64,
    /// When this version was first seen.
    since: Timestamp,
    /// Whether an earlier version was seen too.
    is_renewal: bool,
}

/// The state of a Lease's controller, or `None` while only more watching can tell.
fn judge(lease: &Lease, seen: SeenVersion, proof: Proof, now: Timestamp) -> Option<State> {
    let quiet = now.duration_since(seen.since);
    let duration = seconds(lease.duration_seconds.into()).max(LEASE_DURATION);
    if lease.holder.is_none() {
        return (proof != Proof::Strict || quiet >= QUIET).then_some(State::Vacant);
    }
    let looks_fresh = lease.renewed_at.is_some_and(|time| now.duration_since(time).abs() < duration);
    match proof {
        _ if quiet >= duration => Some(State::Stale),
        _ if seen.is_renewal => Some(State::Alive),
        Proof::Glance | Proof::Quick if looks_fresh => Some(State::Alive),
        Proof::Glance => Some(State::Stale),
        Proof::Quick if quiet >= QUIET => Some(State::Stale),
        _ => None,
    }
}

/// Remembers the Leases from one poll to the next, so that it can see them being renewed.
#[derive(Default)]
pub struct LeaseWatcher {
    versions: BTreeMap<Key, SeenVersion>,
}

impl LeaseWatcher {
    /// Polls the Leases until each has a verdict, which can take a whole lease duration.
    pub async fn controllers(&mut self, session: &Session, proof: Proof) -> Result<Controllers> {
        let mut has_remarked = false;
        loop {
            // Quiet is counted from after one reply to before a later request, so a slow call adds none.
            let asked_at = session.now();
            let Some(leases) = list(session).await? else { return Ok(Controllers(None)) };
            let verdicts: Vec<_> = leases
                .into_iter()
                .map(|lease| {
                    let state = judge(&lease, self.observe(&lease, session.now()), proof, asked_at)?;
                    let Lease { meta, holder, renewed_at, settings, .. } = lease;
                    let published = settings.as_deref().zip(holder.as_deref());
                    let settings = published.and_then(|(text, holder)| Settings::published(text, holder));
                    let settings = settings.map(Box::new);
                    Some(Controller { lease: meta.key.to_string(), holder, state, renewed_at, settings })
                })
                .collect();
            let found = Controllers(Some(verdicts.iter().flatten().cloned().collect()));
            if verdicts.iter().all(Option::is_some) || (proof == Proof::Strict && found.alive().is_some()) {
                return Ok(found);
            }
            if !has_remarked {
                has_remarked = true;
                remark("Watching davit's Lease for a few seconds, to see whether anyone renews it.");
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn observe(&mut self, lease: &Lease, now: Timestamp) -> SeenVersion {
        let first = SeenVersion { version: lease.meta.version, since: now, is_renewal: false };
        let known = self.versions.entry(lease.meta.key.clone()).or_insert(first);
        if known.version != first.version {
            *known = SeenVersion { is_renewal: true, ..first };
        }
        *known
    }
}

async fn list(session: &Session) -> Result<Option<Vec<Lease>>> {
    let labelled = request::all::<Lease>().with("labelSelector", &format!("{NAME_LABEL}=davit"));
    match call::list(&session.client, &labelled).await {
        Ok(listing) => Ok(Some(listing.items)),
        Err(failure)
            if failure.code == Some(403) && failure.outcome.refusal() == Some(Refusal::Forbidden) =>
        {
            Ok(None)
        }
        Err(failure) => Err(advice::<Lease>(&failure)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::fixtures::{NOW, at};

    fn verdict(proof: Proof, renewed: i64, watched: i64, is_renewal: bool) -> Option<State> {
        let lease = Lease {
            holder: Some("a".into()),
            duration_seconds: 10,
            renewed_at: Some(at(renewed)),
            ..Lease::default()
        };
        judge(&lease, SeenVersion { version: 1, since: at(-watched), is_renewal }, proof, NOW)
    }

    #[test]
    fn a_leader_whose_clock_is_off_is_alive_once_it_is_seen_to_renew() {
        for (proof, renewed) in [(Proof::Quick, -3600), (Proof::Quick, 3600), (Proof::Strict, -3600)] {
            assert_eq!(verdict(proof, renewed, 0, false), None);
            assert_eq!(verdict(proof, renewed, 0, true), Some(State::Alive));
        }
    }

    #[test]
    fn quick_proof_believes_a_fresh_lease_and_watches_an_old_one() {
        assert_eq!(verdict(Proof::Quick, -2, 0, false), Some(State::Alive));
        assert_eq!(verdict(Proof::Quick, -60, 4, false), None);
        assert_eq!(verdict(Proof::Quick, -60, 5, false), Some(State::Stale));
        assert_eq!(verdict(Proof::Quick, 0, 10, true), Some(State::Stale));
    }

    #[test]
    fn a_glance_never_waits() {
        assert_eq!(verdict(Proof::Glance, -2, 0, false), Some(State::Alive));
        assert_eq!(verdict(Proof::Glance, -60, 0, false), Some(State::Stale));
    }

    #[test]
    fn strict_proof_takes_a_whole_lease_duration_whatever_the_lease_says() {
        assert_eq!(verdict(Proof::Strict, -86_400, 9, false), None);
        assert_eq!(verdict(Proof::Strict, 0, 10, false), Some(State::Stale));
    }
}

//! Leader election on a Lease. Only monotonic time decides, so clocks may disagree by any amount.

use std::time::Duration;

use davit_api::{request, wire::Lease};
use davit_core::kernel::{Refusal, Update};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until, timeout},
};

use crate::{
    Election, Environment,
    backoff::backoff,
    call::{self, Failure},
    watch::Watches,
};

/// A standby takes over when it has seen no renewal for this long.
pub const LEASE_DURATION: Duration = Duration::from_secs(10);
/// A leader stops writing this long after it sent its last good renewal, before any standby can start.
const TENURE: Duration = Duration::from_secs(7);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// Leaves time for a second try within the tenure.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(1);
const PROBLEM: &str = "election";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leadership {
    Standby,
    /// `term` changes whenever another process may have led in between.
    Leading {
        term: u64,
        until: Instant,
    },
    Unopposed,
}

impl Leadership {
    pub fn term(self) -> Option<u64> {
        match self {
            Self::Standby => None,
            Self::Leading { term, until } => (Instant::now() < until).then_some(term),
            Self::Unopposed => Some(0),
        }
    }
}

/// The Lease's watch, less whatever is older than a reply that has overtaken it.
pub struct LeaseUpdates {
    updates: mpsc::Receiver<Update<Lease>>,
    /// The next list counts, however old its version looks.
    is_rewound: bool,
}

pub enum LeaseNews {
    Is(Option<Lease>),
    WatchIsCurrent,
}

impl LeaseUpdates {
    pub fn new(updates: mpsc::Receiver<Update<Lease>>) -> Self {
        Self { updates, is_rewound: false }
    }

    /// The Lease as it is first listed.
    pub async fn first(&mut self) -> Option<Lease> {
        loop {
            if let LeaseNews::Is(lease) = self.next(None).await {
                return lease;
            }
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self, held: Option<&Lease>) -> LeaseNews {
        let held_version = held.map_or(0, |lease| lease.meta.version);
        while let Some(update) = self.updates.recv().await {
            match update {
                Update::Rewound => self.is_rewound = true,
                Update::Listed { items, version } if self.is_rewound || version >= held_version => {
                    self.is_rewound = false;
                    return LeaseNews::Is(items.into_iter().next());
                }
                Update::Changed(lease) if lease.meta.version > held_version => {
                    return LeaseNews::Is(Some(lease));
                }
                Update::Deleted(meta) if meta.version >= held_version => return LeaseNews::Is(None),
                Update::Current(_) => return LeaseNews::WatchIsCurrent,
                _ => {}
            }
        }
        std::future::pending().await
    }
}

pub struct Elector<'a> {
    election: Election,
    env: &'a Environment,
    lease: Option<Lease>,
    /// When this version of the Lease, or its absence, was first seen.
    seen_at: Instant,
    /// The Lease was deleted or restored under another holder, who is still within its tenure until this time.
    vacant_from: Instant,
    has_claimed: bool,
}

impl<'a> Elector<'a> {
    pub fn new(election: Election, env: &'a Environment) -> Self {
        Self {
            election,
            env,
            lease: None,
            seen_at: Instant::now(),
            vacant_from: Instant::now(),
            has_claimed: false,
        }
    }

    pub async fn campaign(&mut self, watches: &Watches, leadership: &watch::Sender<Leadership>) {
        let (watcher, updates) = watches.lease(self.env, &self.election.lease);
        futures::join!(watcher, self.contend(watches, LeaseUpdates::new(updates), leadership));
    }

    async fn contend(
        &mut self,
        watches: &Watches,
        mut updates: LeaseUpdates,
        leadership: &watch::Sender<Leadership>,
    ) {
        let mut rng = fastrand::Rng::with_seed(self.env.seed);
        let (mut not_before, mut failures, mut term) = (Instant::now(), 0, 0);
        self.see(updates.first().await);
        loop {
            tokio::select! {
                biased;
                news = updates.next(self.lease.as_ref()) => if let LeaseNews::Is(lease) = news {
                    self.see(lease);
                },
                () = sleep_until(self.claimable_at().max(not_before)) => {
                    let (sent, held) = (Instant::now(), self.lease.clone());
                    let claimed = self.claim().await;
                    watches.compare_leases(held.as_ref(), self.lease.as_ref());
                    match claimed {
                        Ok(()) => {
                            term += u64::from(leadership.borrow().term().is_none());
                            leadership.send_replace(Leadership::Leading { term, until: sent + TENURE });
                            self.env.telemetry.health.resolve(PROBLEM);
                            (not_before, failures) = (sent + RENEW_INTERVAL, 0);
                        }
                        Err(failure) => {
                            failures += 1;
                            self.complain(&failure, failures);
                            not_before = Instant::now() + backoff(failures, RETRY_PAUSE_MAX, &mut rng);
                        }
                    }
                }
            }
            if self.is_held_by_another() {
                failures = 0;
                self.env.telemetry.health.resolve(PROBLEM);
            }
            // A process that has never seen the Lease takes its absence for a vacancy, and does not wait.
            if self.is_held_by_another() || self.lease.is_none() {
                leadership.send_if_modified(|leadership| {
                    std::mem::replace(leadership, Leadership::Standby) != Leadership::Standby
                });
            }
        }
    }

    fn complain(&self, failure: &Failure, failures: u32) {
        let (health, lease) = (&self.env.telemetry.health, &self.election.lease);
        match failure.remedy() {
            Some(remedy) => health.report(PROBLEM, remedy),
            None if failures >= 5 => {
                health.report(PROBLEM, format!("Cannot hold the Lease {lease}: {}.", failure.message()))
            }
            None => tracing::debug!(error = failure.message(), "Could not write the Lease."),
        }
    }

    fn holder(&self) -> Option<&str> {
        self.lease.as_ref()?.holder.as_deref()
    }

    fn is_held_by_another(&self) -> bool {
        self.holder().is_some_and(|holder| holder != self.election.identity)
    }

    fn claimable_at(&self) -> Instant {
        let stated =
            Duration::from_secs(self.lease.as_ref().map_or(0, |lease| lease.duration_seconds).into());
        if self.is_held_by_another() { self.seen_at + stated.max(LEASE_DURATION) } else { self.vacant_from }
    }

    fn see(&mut self, lease: Option<Lease>) {
        if lease == self.lease {
            return;
        }
        let has_gone_back =
            lease.as_ref().map(|it| it.meta.version) < self.lease.as_ref().map(|it| it.meta.version);
        if has_gone_back && self.is_held_by_another() {
            self.vacant_from = Instant::now() + LEASE_DURATION;
        }
        let holder = lease.as_ref().and_then(|lease| lease.holder.as_deref());
        if let Some(leader) =
            holder.filter(|&holder| Some(holder) != self.holder() && holder != self.election.identity)
        {
            tracing::info!(leader, "Standing by.");
        }
        (self.lease, self.seen_at) = (lease, Instant::now());
    }

    async fn claim(&mut self) -> Result<(), Failure> {
        let Election { lease, identity, is_for_sizing } = &self.election;
        let request =
            request::hold_lease(lease, self.lease.as_ref(), identity, LEASE_DURATION, self.env.clock.now());
        let request = if *is_for_sizing { request.for_sizing() } else { request };
        self.has_claimed = true;
        match call::send(&self.env.client, request, CALL_TIMEOUT).await {
            Ok(body) => self.see(Some(call::decode(&body)?)),
            Err(failure) => {
                if failure.code == Some(404) {
                    self.see(None);
                } else if failure.outcome.refusal() == Some(Refusal::Outdated) {
                    self.read().await?;
                }
                return Err(failure);
            }
        }
        Ok(())
    }

    async fn read(&mut self) -> Result<(), Failure> {
        let lease = call::read(&self.env.client, &self.election.lease, CALL_TIMEOUT).await?;
        self.see(lease);
        Ok(())
    }

    /// Frees the Lease, so that a standby need not wait for it to run out. Writing must have stopped.
    pub async fn resign(&mut self) {
        let release = async {
            for _ in 0..8 {
                // A claim may have been in flight, so what was last seen is only a first guess.
                if let Some(lease) =
                    self.lease.as_ref().filter(|_| self.holder() == Some(&self.election.identity))
                    && call::send(&self.env.client, request::release_lease(lease), RETRY_PAUSE_MAX)
                        .await
                        .is_ok()
                {
                    tracing::info!("Released the Lease.");
                    return;
                }
                if !self.has_claimed
                    || (self.read().await.is_ok() && self.holder() != Some(&self.election.identity))
                {
                    return;
                }
            }
        };
        if timeout(CALL_TIMEOUT, release).await.is_err() {
            tracing::warn!("Could not release the Lease; a standby takes over when it runs out.");
        }
    }
}

//! Leader election on a Lease. Only monotonic time decides, so clocks may disagree by any amount.

mod fallback;

use std::time::Duration;

use davit_api::{request, wire::Lease};
use davit_core::kernel::Update;
pub(crate) use fallback::lead_while_vacant;
use futures::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until, timeout},
};

use crate::{
    Election, Environment,
    runtime::{
        backoff::backoff,
        call::{self, Failure},
        watch::Watches,
    },
};

/// A standby takes over when it has seen no renewal for this long. A higher value leaves notices unhandled for
/// longer after a crash, and one near `RENEW_DEADLINE` lets two processes write at once.
pub const LEASE_DURATION: Duration = Duration::from_secs(10);
/// A leader stops writing this long after it sent its last good renewal. It must stay below `LEASE_DURATION`, so
/// that the leader stops before any standby can start. With a lower value, one slow renewal would end the term.
const RENEW_DEADLINE: Duration = Duration::from_secs(7);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// This leaves time for a second try before `RENEW_DEADLINE`.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(1);
const PROBLEM: &str = "election";

/// Whether this process may write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leadership {
    Standby,
    /// `term` changes whenever another process may have led in between.
    Leading {
        term: u64,
        until: Instant,
    },
    /// There is no election, so this process always leads.
    Unopposed,
}

impl Leadership {
    /// The number of the current term, or `None` if this process may not write now.
    pub fn term(self) -> Option<u64> {
        match self {
            Self::Standby => None,
            Self::Leading { term, until } => (Instant::now() < until).then_some(term),
            Self::Unopposed => Some(0),
        }
    }
}

/// Checks the leadership once more before a request leaves. A call that is held back here is dropped with its term.
pub fn while_leading<'a, T>(
    leadership: watch::Receiver<Leadership>,
    call: impl Future<Output = T> + Send + 'a,
) -> BoxFuture<'a, T> {
    let term = leadership.borrow().term();
    async move {
        if term.is_none() || leadership.borrow().term() != term {
            std::future::pending::<()>().await;
        }
        call.await
    }
    .boxed()
}

/// The Lease's watch, less whatever is older than a reply that has overtaken it.
pub struct LeaseUpdates {
    updates: mpsc::Receiver<Update<Lease>>,
    /// The next list counts, however old its version looks.
    is_rewound: bool,
}

pub enum LeaseEvent {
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
            if let LeaseEvent::Is(lease) = self.next(None).await {
                return lease;
            }
        }
    }

    /// Waits for the next change that is newer than `held`. It is safe to cancel.
    pub async fn next(&mut self, held: Option<&Lease>) -> LeaseEvent {
        let held_version = held.map_or(0, |lease| lease.meta.version);
        while let Some(update) = self.updates.recv().await {
            match update {
                Update::Rewound => self.is_rewound = true,
                Update::Listed { items, version } if self.is_rewound || version >= held_version => {
                    self.is_rewound = false;
                    return LeaseEvent::Is(items.into_iter().next());
                }
                Update::Changed(lease) if lease.meta.version > held_version => {
                    return LeaseEvent::Is(Some(lease));
                }
                Update::Deleted(meta) if meta.version >= held_version => return LeaseEvent::Is(None),
                Update::Current(_) => return LeaseEvent::WatchIsCurrent,
                _ => {}
            }
        }
        std::future::pending().await
    }
}

/// Competes for the Lease, and renews it while it leads.
pub struct Elector<'a> {
    election: Election,
    /// What this process publishes on the Lease, for the commands.
    settings: String,
    env: &'a Environment,
    lease: Option<Lease>,
    /// When this version of the Lease, or its absence, was first seen.
    seen_at: Instant,
    /// The Lease was deleted or restored under another holder, who may still be writing until this time.
    vacant_from: Instant,
    has_written: bool,
}

impl<'a> Elector<'a> {
    pub fn new(election: Election, settings: String, env: &'a Environment) -> Self {
        Self {
            election,
            settings,
            env,
            lease: None,
            seen_at: Instant::now(),
            vacant_from: Instant::now(),
            has_written: false,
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
        let mut not_before = Instant::now();
        let mut failures = 0;
        let mut term = 0;
        self.see(updates.first().await);
        loop {
            tokio::select! {
                biased;
                event = updates.next(self.lease.as_ref()) => if let LeaseEvent::Is(lease) = event {
                    self.see(lease);
                },
                () = sleep_until(self.acquirable_at().max(not_before)) => {
                    let sent = Instant::now();
                    let held = self.lease.clone();
                    let acquired = self.acquire().await;
                    watches.compare_leases(held.as_ref(), self.lease.as_ref());
                    match acquired {
                        Ok(()) => {
                            term += u64::from(leadership.borrow().term().is_none());
                            leadership.send_replace(Leadership::Leading { term, until: sent + RENEW_DEADLINE });
                            self.env.telemetry.probes.resolve(PROBLEM);
                            not_before = sent + RENEW_INTERVAL;
                            failures = 0;
                        }
                        Err(failure) => {
                            failures += 1;
                            self.report_failure(&failure, failures);
                            not_before = Instant::now() + backoff(failures, RETRY_PAUSE_MAX, &mut rng);
                        }
                    }
                }
            }
            if self.is_held_by_another() {
                failures = 0;
                self.env.telemetry.probes.resolve(PROBLEM);
            }
            // A process that has never seen the Lease takes its absence for a vacancy, and does not wait.
            if self.is_held_by_another() || self.lease.is_none() {
                leadership.send_if_modified(|leadership| {
                    std::mem::replace(leadership, Leadership::Standby) != Leadership::Standby
                });
            }
        }
    }

    fn report_failure(&self, failure: &Failure, failures: u32) {
        let probes = &self.env.telemetry.probes;
        let lease = &self.election.lease;
        match failure.remedy() {
            Some(remedy) => probes.report(PROBLEM, remedy),
            None if failures >= 5 => {
                probes.report(PROBLEM, format!("Cannot hold the Lease {lease}: {}.", failure.message()))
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

    fn acquirable_at(&self) -> Instant {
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
        self.lease = lease;
        self.seen_at = Instant::now();
    }

    async fn acquire(&mut self) -> Result<(), Failure> {
        let Election { lease, identity, is_for_sizing } = &self.election;
        let request =
            request::hold_lease(lease, self.lease.as_ref(), identity, LEASE_DURATION, self.env.clock.now());
        let request = if *is_for_sizing { request.for_sizing() } else { request };
        let is_published = self.lease.as_ref().and_then(|it| it.settings.as_ref()) == Some(&self.settings);
        let request = if is_published { request } else { request.publishing(&self.settings) };
        self.has_written = true;
        match call::send(&self.env.client, request, CALL_TIMEOUT).await {
            Ok(body) => self.see(Some(call::decode(&body)?)),
            Err(failure) => {
                if failure.code == Some(404) {
                    self.see(None);
                } else if failure.is_outdated() {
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
                // A write to the Lease may have been in flight, so what was last seen is only a first guess.
                if let Some(lease) = &self.lease
                    && self.holder() == Some(&self.election.identity)
                    && call::send(&self.env.client, request::release_lease(lease), RETRY_PAUSE_MAX)
                        .await
                        .is_ok()
                {
                    tracing::info!("Released the Lease.");
                    return;
                }
                if !self.has_written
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

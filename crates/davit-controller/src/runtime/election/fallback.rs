//! An agent leads for its own node while no controller holds the Lease. The agent never writes the Lease.

use std::time::Duration;

use davit_api::wire::Lease;
use davit_core::{jobs::Observation, kernel::Key};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{
    Environment,
    runtime::{
        call,
        election::{LEASE_DURATION, Leadership, LeaseEvent, LeaseUpdates},
        watch::Watches,
    },
};

/// A standby controller gets this head start on a Lease that has come free.
const HEAD_START: Duration = Duration::from_secs(3);
/// Each round of the Lease's watch renews the term, and this allows for one that stalls.
const TERM: Duration = Duration::from_secs(25);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Sets `leadership` whenever the Lease falls vacant or is taken. Never returns.
pub async fn lead_while_vacant(
    key: &Key,
    env: &Environment,
    watches: &Watches,
    leadership: &watch::Sender<Leadership>,
) {
    let (watcher, updates) = watches.lease(env, key);
    futures::join!(watcher, follow(key, env, watches, LeaseUpdates::new(updates), leadership));
}

async fn follow(
    key: &Key,
    env: &Environment,
    watches: &Watches,
    mut updates: LeaseUpdates,
    leadership: &watch::Sender<Leadership>,
) {
    let mut lease = updates.first().await;
    watches.add(Observation::ControllerLease(lease.is_some())).await;
    let mut vacant_at =
        Instant::now() + if lease.is_some() { vacant_after(lease.as_ref()) } else { Duration::ZERO };
    let mut term = 0;
    loop {
        let leads_until = match *leadership.borrow() {
            leading @ Leadership::Leading { until, .. } if leading.term().is_some() => Some(until),
            _ => None,
        };
        let seen = tokio::select! {
            biased;
            event = updates.next(lease.as_ref()) => match event {
                LeaseEvent::Is(seen) => seen,
                // After a pause the term may have run out, with this left waiting from before.
                LeaseEvent::WatchIsCurrent if leadership.borrow().term().is_some() => {
                    leadership.send_replace(Leadership::Leading { term, until: Instant::now() + TERM });
                    continue;
                }
                LeaseEvent::WatchIsCurrent => continue,
            },
            () = sleep_until(leads_until.unwrap_or(vacant_at)) => {
                // A stalled watch looks just like a dead leader.
                let asked_at = Instant::now();
                let Ok(live) = call::read::<Lease>(&env.client, key, call::TIMEOUT).await else {
                    vacant_at = Instant::now() + RETRY_PAUSE;
                    continue;
                };
                watches.compare_leases(lease.as_ref(), live.as_ref());
                if live == lease {
                    term += 1;
                    leadership.send_replace(Leadership::Leading { term, until: asked_at + TERM });
                }
                live
            }
        };
        if seen != lease {
            if seen.is_some() != lease.is_some() {
                watches.add(Observation::ControllerLease(seen.is_some())).await;
            }
            leadership.send_if_modified(|leadership| {
                std::mem::replace(leadership, Leadership::Standby) != Leadership::Standby
            });
            vacant_at = Instant::now() + vacant_after(seen.as_ref());
            lease = seen;
        }
    }
}

/// How long the Lease must stay as it is to count as vacant.
fn vacant_after(lease: Option<&Lease>) -> Duration {
    let held = lease.filter(|lease| lease.holder.is_some());
    let stated = held.map(|lease| Duration::from_secs(lease.duration_seconds.into()).max(LEASE_DURATION));
    stated.unwrap_or_default() + HEAD_START
}

//! An agent leads for its own node while no controller holds the Lease. It never writes the Lease.

use std::time::Duration;

use davit_api::{request, wire::Lease};
use davit_core::{
    model::Key,
    view::{Observation, Update},
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use crate::{
    Environment, call,
    election::{LEASE_DURATION, Tenure},
    watch::{Signals, Watcher, Watches},
};

/// A standby controller gets this head start on a Lease that has come free.
const HEAD_START: Duration = Duration::from_secs(3);
/// Each round of the Lease's watch renews the term, and this allows for one that stalls.
const TERM: Duration = Duration::from_secs(25);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub async fn deputise(key: &Key, env: &Environment, watches: &Watches, tenure: &watch::Sender<Tenure>) {
    let (output, updates) = mpsc::channel(16);
    let signals = Signals::default();
    let watcher = Watcher::new(env, request::only::<Lease>(key), &signals, &output, |update| update);
    futures::join!(watcher.run(), follow(key, env, watches, updates, tenure));
}

async fn follow(
    key: &Key,
    env: &Environment,
    watches: &Watches,
    mut updates: mpsc::Receiver<Update<Lease>>,
    tenure: &watch::Sender<Tenure>,
) {
    let Some(Update::Listed { items, .. }) = updates.recv().await else { return };
    let mut lease = items.into_iter().next();
    watches.add(Observation::ControllerLease(lease.is_some())).await;
    let mut vacant_at =
        Instant::now() + if lease.is_some() { patience(lease.as_ref()) } else { Duration::ZERO };
    let mut term = 0;
    loop {
        let leads_until = match *tenure.borrow() {
            leading @ Tenure::Leading { until, .. } if leading.term().is_some() => Some(until),
            _ => None,
        };
        let held_version = lease.as_ref().map_or(0, |lease| lease.meta.version);
        let seen = tokio::select! {
            biased;
            Some(update) = updates.recv() => match update {
                Update::Listed { items, version } if version >= held_version => items.into_iter().next(),
                Update::Changed(changed) if changed.meta.version > held_version => Some(changed),
                Update::Deleted(meta) if meta.version >= held_version => None,
                // After a pause the term may have run out, with this left waiting from before.
                Update::Current(_) if tenure.borrow().term().is_some() => {
                    tenure.send_replace(Tenure::Leading { term, until: Instant::now() + TERM });
                    continue;
                }
                _ => continue,
            },
            () = sleep_until(leads_until.unwrap_or(vacant_at)) => {
                // A stalled watch looks just like a dead leader.
                let asked_at = Instant::now();
                let Ok(live) = call::read::<Lease>(&env.client, key, call::TIMEOUT).await else {
                    vacant_at = Instant::now() + RETRY_PAUSE;
                    continue;
                };
                if live == lease {
                    term += 1;
                    tenure.send_replace(Tenure::Leading { term, until: asked_at + TERM });
                }
                live
            }
        };
        if seen != lease {
            if seen.is_some() != lease.is_some() {
                watches.add(Observation::ControllerLease(seen.is_some())).await;
            }
            tenure.send_if_modified(|tenure| std::mem::replace(tenure, Tenure::Standby) != Tenure::Standby);
            (vacant_at, lease) = (Instant::now() + patience(seen.as_ref()), seen);
        }
    }
}

/// How long the Lease must stay as it is to count as vacant.
fn patience(lease: Option<&Lease>) -> Duration {
    let held = lease.filter(|lease| lease.holder.is_some());
    let stated = held.map(|lease| Duration::from_secs(lease.duration_seconds.into()).max(LEASE_DURATION));
    stated.unwrap_or_default() + HEAD_START
}

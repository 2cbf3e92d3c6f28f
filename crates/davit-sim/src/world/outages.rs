//! Stories in which something that davit itself depends on is away or wrong.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use davit_lab::sqs::Outage;
use tokio::time::sleep;

use super::Stage;
use crate::{
    checks::Happening, faults::Fault, replicas::Signal, server::Kind, state::Actor, troubles::Webhook,
};

impl Stage {
    pub(super) fn restart_server(&self, length: Duration) {
        self.note_outage(Fault::ServerRestarts, length);
        self.world.lock().restart_server(length, None);
    }

    pub(super) async fn restore_etcd(&self, backup_age: Duration, length: Duration) {
        let backup = self.world.lock().server.store.back_up();
        sleep(backup_age).await;
        self.note_outage(Fault::EtcdRestored, length);
        self.world.lock().restart_server(length, Some(&backup));
    }

    pub(super) async fn refuse_to_list(&self, kind: Kind, code: u16, length: Duration) {
        {
            let state = &mut *self.world.lock();
            state.note_inexcusable(Fault::KindUnlisted, Actor::Other("world"), kind.shape().name);
            // Without one of these, davit cannot know what is to be drained.
            if matches!(kind, Kind::Node | Kind::Pod | Kind::Record) {
                state.troubled_for(length);
            }
            state.troubles.unlisted = Some((kind, code));
            state.wake(kind);
        }
        sleep(length).await;
        let state = &mut *self.world.lock();
        state.observe(&Happening::ListingResumes { kind });
        state.troubles.unlisted = None;
    }

    pub(super) fn step_clock(&self, seconds: i64) {
        let state = &mut *self.world.lock();
        state.note_inexcusable(Fault::ClockSteps, Actor::Other("world"), format_args!("by {seconds} s"));
        state.troubles.clock_step.fetch_add(seconds, Relaxed);
    }

    pub(super) async fn guard_evictions(&self, webhook: Webhook, length: Duration) {
        let name = &self.machine.name;
        self.world.lock().note_inexcusable(webhook.fault(), Actor::Other("world"), name);
        self.world.lock().troubles.webhooks.insert(name.clone(), webhook);
        sleep(length).await;
        self.world.lock().troubles.webhooks.remove(name);
    }

    pub(super) async fn cut_off_queue(&self, length: Duration) {
        self.note_outage(Fault::QueueUnreachable, length);
        self.world.lock().cloud.queue.outage = Some(Outage::Unreachable);
        sleep(length).await;
        self.world.lock().cloud.queue.outage = None;
    }

    pub(super) fn kill_leader(&self) {
        self.note_outage(Fault::LeaderKilled, Duration::ZERO);
        let state = &mut *self.world.lock();
        let holder =
            state.store().get(Kind::Lease, "davit/davit").map(|lease| &lease.spec()["holderIdentity"]);
        let is_leader = |process: &usize| holder.is_some_and(|it| *it == Actor::Davit(*process).to_string());
        if let Some(leader) = (0..state.processes.len()).find(is_leader) {
            state.signal(leader, Signal::Crash);
        }
    }

    fn note_outage(&self, fault: Fault, length: Duration) {
        let state = &mut *self.world.lock();
        state.note_fault(fault, Actor::Other("world"), format_args!("for {length:?}"));
        state.troubled_for(length);
    }
}

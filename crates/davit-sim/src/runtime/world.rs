//! Stories in which something that davit itself depends on is away or wrong.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use davit_lab::sqs::Outage;
use tokio::time::sleep;

use crate::{
    cluster::{names::LEADER_LEASE, node::SimNode},
    engine::{
        check::Observation, faults::Fault, lasting_faults::EvictionWebhook, processes::Signal, state::Actor,
    },
    server::{Backup, Kind},
};

/// What goes wrong with something that davit itself depends on.
#[derive(Clone, Debug)]
pub enum RuntimeStory {
    /// The API server is away for a while, and comes back with no watch history.
    ServerRestarts { length: Duration },
    /// davit cannot reach the queue for a while.
    QueueUnreachable { length: Duration },
    /// The holder of the Lease crashes.
    LeaderKilled,
    /// A backup is taken now, and restored when it is this old. The server is then away for `length`.
    EtcdRestored { backup_age: Duration, length: Duration },
    /// davit's lists and watches of one kind fail.
    Unlisted { kind: Kind, code: u16, length: Duration },
    /// The wall clock of every davit process jumps.
    ClockSteps { seconds: i64 },
    /// An admission webhook stands in front of the evictions of the node's pods.
    EvictionWebhook { webhook: EvictionWebhook, length: Duration },
}

impl RuntimeStory {
    /// Plays the story to its end.
    pub async fn play(self, node: &SimNode) {
        match self {
            Self::ServerRestarts { length } => node.restart_server(length),
            Self::QueueUnreachable { length } => node.cut_off_queue(length).await,
            Self::LeaderKilled => node.kill_leader(),
            Self::EtcdRestored { backup_age, length } => node.restore_etcd(backup_age, length).await,
            Self::Unlisted { kind, code, length } => node.refuse_to_list(kind, code, length).await,
            Self::ClockSteps { seconds } => node.step_clock(seconds),
            Self::EvictionWebhook { webhook, length } => node.guard_evictions(webhook, length).await,
        }
    }
}

impl SimNode {
    fn restart_server(&self, length: Duration) {
        self.note_outage(Fault::ServerRestarts, length);
        self.world.lock().restart_server(length, None);
    }

    async fn restore_etcd(&self, backup_age: Duration, length: Duration) {
        let backup = self.world.lock().server.store.back_up();
        sleep(backup_age).await;
        self.restore_from(&backup, length);
    }

    /// Restores etcd now. The API server is then away for `length`.
    pub fn restore_from(&self, backup: &Backup, length: Duration) {
        self.note_outage(Fault::EtcdRestored, length);
        self.world.lock().restart_server(length, Some(backup));
    }

    async fn refuse_to_list(&self, kind: Kind, code: u16, length: Duration) {
        {
            let state = &mut *self.world.lock();
            state.note_fault_without_excuse(Fault::KindUnlisted, Actor::Other("world"), kind.shape().name);
            // Without one of these, davit cannot know what is to be drained.
            if matches!(kind, Kind::Node | Kind::Pod | Kind::Record) {
                state.extend_faults_by(length);
            }
            state.lasting.unlisted = Some((kind, code));
            state.wake(kind);
        }
        sleep(length).await;
        let state = &mut *self.world.lock();
        state.observe(&Observation::ListingResumes { kind });
        state.lasting.unlisted = None;
    }

    fn step_clock(&self, seconds: i64) {
        let state = &mut *self.world.lock();
        state.note_fault_without_excuse(
            Fault::ClockSteps,
            Actor::Other("world"),
            format_args!("by {seconds} s"),
        );
        state.lasting.clock_step.fetch_add(seconds, Relaxed);
    }

    async fn guard_evictions(&self, webhook: EvictionWebhook, length: Duration) {
        let name = &self.machine.name;
        self.world.lock().note_fault_without_excuse(webhook.fault(), Actor::Other("world"), name);
        self.world.lock().lasting.webhooks.insert(name.clone(), webhook);
        sleep(length).await;
        self.world.lock().lasting.webhooks.remove(name);
    }

    async fn cut_off_queue(&self, length: Duration) {
        self.note_outage(Fault::QueueUnreachable, length);
        self.world.lock().cloud.queue.outage = Some(Outage::Unreachable);
        sleep(length).await;
        self.world.lock().cloud.queue.outage = None;
    }

    fn kill_leader(&self) {
        self.note_outage(Fault::LeaderKilled, Duration::ZERO);
        let state = &mut *self.world.lock();
        let holder =
            state.store().get(Kind::Lease, LEADER_LEASE).map(|lease| &lease.spec()["holderIdentity"]);
        let is_leader = |process: &usize| holder.is_some_and(|it| *it == Actor::Davit(*process).to_string());
        if let Some(leader) = (0..state.processes.len()).find(is_leader) {
            state.signal(leader, Signal::Crash);
        }
    }

    fn note_outage(&self, fault: Fault, length: Duration) {
        let state = &mut *self.world.lock();
        state.note_fault(fault, Actor::Other("world"), format_args!("for {length:?}"));
        state.extend_faults_by(length);
    }
}

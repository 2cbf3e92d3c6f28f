//! Stories in which something that davit itself depends on is away.

use std::time::Duration;

use davit_lab::sqs::Outage;
use tokio::time::sleep;

use super::Stage;
use crate::faults::Fault;
use crate::replicas::Signal;
use crate::server::Kind;
use crate::state::Actor;

impl Stage {
    pub(super) fn restart_server(&self, length: Duration) {
        self.note_outage(Fault::ServerRestarts, length);
        self.world.lock().restart_server(length);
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

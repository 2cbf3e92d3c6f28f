//! The cloud: its queue, its machines and their groups.

pub mod fleet;
pub mod queue;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use davit_cloud::CloudError;
use davit_lab::{Machine, fleet::Fleet, sqs, sqs::Quirks};
use jiff::Timestamp;
use tokio::{sync::Notify, time::sleep};

use crate::{
    cloud::queue::Message,
    engine::{
        faults::Fault,
        state::{Actor, World},
    },
};

/// What the cloud holds, and what the checks must know of its past.
pub struct Cloud {
    pub queue: sqs::Queue,
    pub fleet: Fleet,
    /// When each machine that was stopped came back, by providerID.
    pub restarts: BTreeMap<String, Timestamp>,
    /// The providerIDs of the machines that are known to be off for good.
    pub terminated: BTreeSet<String>,
    /// By providerID, until when each machine that was stopped stayed so.
    pub off_until: BTreeMap<String, Timestamp>,
    /// The names of the machines that need no replacement, or have been given one.
    pub written_off: BTreeSet<String>,
    /// The group of every machine that no rollout is about.
    pub pool: Pool,
    /// By how many machines an autoscaler has made the group smaller.
    pub shrunk_by: usize,
    /// The group has launched a machine for an autoscaler or a frozen replica, whatever was still shutting down.
    pub has_unplanned_launch: bool,
    /// The instances that a replica was about to terminate when it froze.
    pub frozen_terminates: Vec<String>,
    /// How often one of those has lowered the group's size a second time.
    pub second_decrements: usize,
    pub throttled_until: Timestamp,
    /// When cluster-autoscaler last read the group, and its desired capacity then.
    pub cached_size: (Timestamp, usize),
    /// By message id.
    messages: BTreeMap<String, Message>,
    /// The message id of each receipt.
    receipts: BTreeMap<String, String>,
    sent: Arc<Notify>,
}

impl Cloud {
    /// An empty cloud. `quirks` are the queue's.
    pub fn new(seed: u64, quirks: Quirks) -> Self {
        Self {
            queue: sqs::Queue::new(seed, quirks),
            fleet: Fleet { hook_timeout: Duration::from_secs(40), ..Fleet::default() },
            restarts: BTreeMap::new(),
            terminated: BTreeSet::new(),
            off_until: BTreeMap::new(),
            written_off: BTreeSet::new(),
            pool: Pool::default(),
            shrunk_by: 0,
            has_unplanned_launch: false,
            frozen_terminates: Vec::new(),
            second_decrements: 0,
            throttled_until: Timestamp::MIN,
            cached_size: (Timestamp::MIN, 0),
            messages: BTreeMap::new(),
            receipts: BTreeMap::new(),
            sent: Arc::default(),
        }
    }
}

/// An Auto Scaling group that only answers look-ups.
#[derive(Default)]
pub struct Pool {
    pub desired: usize,
    /// Every instance that it has ever had.
    pub instances: BTreeSet<String>,
}

impl Pool {
    /// Makes the new machine a member if the old one was.
    pub fn note_successor(&mut self, old: &Machine, new: &Machine) {
        if self.instances.contains(&old.instance_id) {
            self.instances.insert(new.instance_id.clone());
        }
    }
}

/// The cloud as one davit process reaches it.
pub struct Connection {
    pub world: World,
    pub process: usize,
}

/// An error that a retry may cure.
pub fn transient_error(error: impl ToString) -> CloudError {
    CloudError { message: error.to_string(), needs_fixing: false, is_throttled: false }
}

impl Connection {
    /// Lets a call or its reply travel, and offers the fault its chance.
    pub async fn cross(&self, fault: Fault, what: &str) -> Result<(), CloudError> {
        let delay = self.world.lock().millis(1..=20);
        sleep(delay).await;
        if self.world.lock().strikes(fault, self.actor(), what) {
            Err(transient_error("the connection was reset"))
        } else {
            Ok(())
        }
    }

    /// Who makes the calls.
    pub fn actor(&self) -> Actor {
        Actor::Davit(self.process)
    }
}

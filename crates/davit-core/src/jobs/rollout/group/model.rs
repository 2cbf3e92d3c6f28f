//! An Auto Scaling group, as one call to AWS described it.

use jiff::Timestamp;

use crate::{
    disruption::PoolSnapshot,
    kernel::{InstanceId, Name},
};

/// What a rollout needs to know about an Auto Scaling group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    /// `DesiredCapacity`, which includes davit's surge.
    pub desired: u32,
    /// `MinSize`, at which AWS refuses a decrement.
    pub min: u32,
    /// `MaxSize`, which caps the surge.
    pub max: u32,
    /// What it launches machines from now. Only a change to this matters.
    pub revision: String,
    /// Its instances, except those that are on standby, detaching or retained.
    pub instances: Vec<Instance>,
    /// The availability zones that it launches into.
    pub zones: Vec<Name>,
    /// The instances in `Terminating:Retained`. They take no room, and stay until someone terminates them.
    pub retained: Vec<InstanceId>,
    /// What davit could not find out about it, in a sentence.
    pub caveat: Option<String>,
    /// Its AZRebalance process is suspended, by davit or by anyone else.
    pub is_rebalancing_suspended: bool,
    /// Its tags say that cluster-autoscaler sets its size.
    pub is_autoscaled: bool,
    /// Why it cannot be rolled, in words that follow its name.
    pub hazard: Option<String>,
    /// What its latest scaling activity said, if that failed.
    pub launch_failure: Option<String>,
}

/// An EC2 instance, as its group lists it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    /// The instance id, by which its Node is found.
    pub id: InstanceId,
    /// The availability zone that it runs in.
    pub zone: Name,
    /// Its lifecycle state and its health, taken together.
    pub state: InstanceState,
    /// It is not what the group would launch now.
    pub has_drifted: bool,
    /// It is protected from scale-in, and davit honours that too.
    pub is_protected: bool,
}

/// What an instance counts for in its group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InstanceState {
    /// It is in service, and healthy.
    #[default]
    Serving,
    /// It counts towards the group's size, but is pending or unhealthy.
    Idle,
    /// It is on its way out. It takes room, and no longer counts towards the size.
    Terminating,
}

impl Group {
    /// The group under this name, as the account of lost machines needs it.
    pub fn as_pool(&self, name: Name) -> PoolSnapshot {
        let serving = self.instances.iter().filter(|instance| instance.state == InstanceState::Serving);
        PoolSnapshot::Group {
            name,
            desired: self.desired,
            in_service: serving.map(|it| it.id.clone()).collect(),
        }
    }
}

/// A snapshot of a group: the answer to one request to describe it.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupSnapshot {
    /// `None` if there is no such group.
    pub group: Option<Group>,
    /// The rollout's state when it asked, so that no snapshot from before a change is taken for one after it.
    pub dedup_key: String,
    /// It took in instance refreshes and failed launches.
    pub is_thorough: bool,
    /// When the request was made. The snapshot is at least as new as that.
    pub asked_at: Timestamp,
}

//! An Auto Scaling group, as one look at it showed it.

use jiff::Timestamp;

use crate::{
    disruption::PoolLook,
    kernel::{InstanceId, Name},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub desired: u32,
    pub min: u32,
    pub max: u32,
    pub instances: Vec<Instance>,
    pub zones: Vec<Name>,
    /// Those in `Terminating:Retained`. They take no room, and stay until someone terminates them.
    pub retained: Vec<InstanceId>,
    /// What davit could not find out about it, in a sentence.
    pub caveat: Option<String>,
    pub is_rebalancing_suspended: bool,
    /// Its tags say that cluster-autoscaler sets its size.
    pub is_autoscaled: bool,
    /// Why it cannot be rolled, in words that follow its name.
    pub hazard: Option<String>,
    /// What its latest scaling activity said, if that failed.
    pub launch_failure: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub id: InstanceId,
    pub zone: Name,
    pub state: InstanceState,
    /// It is not what the group would launch now.
    pub has_drifted: bool,
    pub is_protected: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InstanceState {
    /// In service, and healthy.
    #[default]
    Serving,
    /// It counts towards the group's size, but is pending or unhealthy.
    Idle,
    Terminating,
}

impl Group {
    /// The group under this name, as the account of lost machines needs it.
    pub fn as_pool(&self, name: Name) -> PoolLook {
        let serving = self.instances.iter().filter(|instance| instance.state == InstanceState::Serving);
        PoolLook::Group { name, desired: self.desired, in_service: serving.map(|it| it.id.clone()).collect() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupLook {
    /// `None` if there is no such group.
    pub group: Option<Group>,
    /// The rollout's state when it asked, so that no look from before a change is taken for one after it.
    pub dedup_key: String,
    /// It took in instance refreshes and failed launches.
    pub is_thorough: bool,
    pub asked_at: Timestamp,
}

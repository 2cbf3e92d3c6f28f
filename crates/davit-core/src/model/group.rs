//! An Auto Scaling group, as one look at it showed it.

use jiff::SignedDuration;

use super::Name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub desired: u32,
    pub min: u32,
    pub max: u32,
    pub instances: Vec<Instance>,
    pub zones: Vec<Name>,
    /// Those in `Terminating:Retained`. They take no room, and stay until someone terminates them.
    pub retained: Vec<Name>,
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
    pub id: Name,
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

/// A lifecycle hook, as its group describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HookLook {
    /// How long it holds a machine after each heartbeat.
    pub timeout: SignedDuration,
    /// The group has other hooks for the same transition.
    pub has_siblings: bool,
}

/// The Auto Scaling group that an instance is or was in, for telling whether a lost machine is still owed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PoolLook {
    /// The instance was in none, or its group has been deleted.
    NoGroup,
    Group {
        name: Name,
        desired: u32,
        in_service: Vec<Name>,
    },
}

impl PoolLook {
    pub fn of(name: Name, group: &Group) -> Self {
        let serving = group.instances.iter().filter(|instance| instance.state == InstanceState::Serving);
        Self::Group { name, desired: group.desired, in_service: serving.map(|it| it.id.clone()).collect() }
    }
}

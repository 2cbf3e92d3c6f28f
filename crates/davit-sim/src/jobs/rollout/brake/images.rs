//! The version of the image that each machine runs, one of which may be bad.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{
    engine::{
        faults::Fault,
        state::{Actor, State},
    },
    jobs::rollout::{in_place::world::ask_for_reboots, world::edit_deployment},
    server::{Kind, text},
};

/// The version that every machine begins with.
const FIRST: u32 = 1;
/// The version that a rollout begins with. It is bad where the settings say so.
pub const NEXT: u32 = 2;
/// The version with which a person answers a bad one.
pub const FIXED: u32 = 4;

/// What has been shipped, and what has come of it in place.
#[derive(Default)]
pub struct Images {
    /// Each version that a person has asked for, and when.
    pub shipped: Vec<(u32, Timestamp)>,
    /// By node, the version that its last reboot gave it.
    pub booted: BTreeMap<String, u32>,
}

impl Images {
    /// The version that a machine gets if it is launched or rebooted now.
    pub fn wanted(&self) -> u32 {
        self.shipped.last().map_or(FIRST, |(version, _)| *version)
    }
}

/// The version as a Machine names it.
fn kubernetes_version(version: u32) -> String {
    format!("v1.{}.0", 32 + version)
}

/// Notes that machines get this version from now on.
pub fn publish(state: &mut State, version: u32) {
    let now = state.now();
    state.images.shipped.push((version, now));
    if is_bad(state, version) {
        state.note_fault_without_excuse(Fault::BadImage, Actor::Other("person"), version);
    }
}

/// Has the run's rollout, of whatever kind, bring its machines to this version.
pub fn ship(state: &mut State, version: u32) {
    publish(state, version);
    state.cloud.fleet.group.iter_mut().for_each(|group| group.version = version);
    edit_deployment(state, |it| {
        it["spec"]["template"]["spec"]["version"] = kubernetes_version(version).into()
    });
    if state.settings.in_place.is_some() {
        ask_for_reboots(state);
    }
}

/// Whether every pod that starts on this version keeps crashing.
pub fn is_bad(state: &State, version: u32) -> bool {
    state.settings.has_bad_image && version == NEXT
}

/// The version that the node runs. `None` unless it is one of the rollout's.
pub fn version_of(state: &State, node: &str) -> Option<u32> {
    if let Some(setup) = state.settings.in_place {
        let is_member = setup.members().any(|name| name == node);
        return is_member.then(|| state.images.booted.get(node).copied().unwrap_or(FIRST));
    }
    if let Some(group) = &state.cloud.fleet.group {
        return group.instances.iter().find(|it| it.machine.name == node).map(|it| it.version);
    }
    let machine = state.store().all(Kind::Machine).find(|it| it.name() == node)?;
    (FIRST..=FIXED).find(|version| kubernetes_version(*version) == text(&machine.spec()["version"]))
}

/// Whether the node runs the bad version.
pub fn has_bad_image(state: &State, node: &str) -> bool {
    state.settings.has_bad_image && version_of(state, node) == Some(NEXT)
}

//! The names under which davit stores things on other objects. They are public, and never change.

pub use davit_core::cluster::{EXCLUSION_LABEL, EXCLUSION_VALUE, TAINT_KEY};

/// On a Node: what davit changed, as JSON.
pub(crate) const FENCE_ANNOTATION: &str = "davit.dev/fence";
/// On a pod that reads its annotations: why it is being stopped.
pub(crate) const CAUSE_ANNOTATION: &str = "davit.dev/cause";
/// On a pod that reads its annotations: when its node goes.
pub(crate) const DEADLINE_ANNOTATION: &str = "davit.dev/deadline";
/// A Node condition has no owner, so davit's are known by how their message begins.
pub(crate) const CONDITION_PREFIX: &str = "davit: ";
/// On the Lease, with the value `davit`, so that commands can find it in any namespace.
pub const NAME_LABEL: &str = "app.kubernetes.io/name";
/// On the Lease: its holder's settings, as JSON.
pub(crate) const SETTINGS_ANNOTATION: &str = "davit.dev/settings";
/// On a NodeDisruption that davit creates: its node's name, or a digest of one that is too long for a label.
pub(crate) const NODE_LABEL: &str = "davit.dev/node";
/// On an agent's Eviction, so that the chart's admission policy need look at no other.
pub(crate) const AGENT_LABEL: &str = "davit.dev/agent";
/// On a Deployment or its HorizontalPodAutoscaler: what davit changed, as JSON.
pub(crate) const SURGE_ANNOTATION: &str = "davit.dev/surge-state";
/// Vouches for [`SURGE_ANNOTATION`], of which `kubectl rollout undo` can bring back an old copy.
pub(crate) const SURGED_LABEL: &str = "davit.dev/surged";
/// On a Node: davit's proof for `out-of-service`, and when it first saw each undated taint, as JSON.
pub(crate) const HEALTH_ANNOTATION: &str = "davit.dev/health";
/// On a Node, by whoever has switched its machine off: its UID and boot ID, with a slash between.
pub(crate) const POWERED_OFF_ANNOTATION: &str = "davit.dev/powered-off";
/// The reason of the DisruptionTarget condition on a pod that davit deletes past its PDB.
pub(crate) const DELETION_REASON: &str = "DeletionByDavit";

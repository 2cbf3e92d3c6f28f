//! How davit names its own VPAs, and tells them from everybody else's.

use serde::{Deserialize, Serialize};

use super::model::{MARKED_KINDS, kind_of};
use crate::kernel::{Key, Reference, digest};

/// On each of davit's own VPAs: the [`seal`] of its namespace and name.
pub const MANAGED_LABEL: &str = "davit.dev/managed";
/// On the same VPAs: a [`Written`], as JSON.
pub const WRITTEN_ANNOTATION: &str = "davit.dev/managed-spec";
/// The longest name that an object can have.
const NAME_MAX: usize = 253;

/// What davit last wrote to a VPA of its own. This is a stored format: only add to it.
///
/// An older CRD drops fields and a webhook may add some, so the stored spec need not be the one that was sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Written {
    /// The digest of the spec that was sent.
    pub spec: String,
    /// The generation that the write gave the VPA, if it changed the spec.
    pub generation: i64,
}

/// The value of [`MANAGED_LABEL`]. It does not fit a copy that has another name or namespace.
pub fn seal(vpa: &Key) -> String {
    digest(&vpa.to_string())
}

/// Whether a VPA with this value of [`MANAGED_LABEL`] is davit's. One that a person has given another target is theirs.
pub fn is_own(vpa: &Key, target: &Reference, label: &str) -> bool {
    label == seal(vpa) && kind_of(target).is_some() && names(target).any(|it| it == *vpa)
}

/// Whether a VPA that has gone had a name such as davit gives its own.
pub(super) fn is_named_as_own(vpa: &Key) -> bool {
    let kind = vpa.name.strip_prefix("davit-").and_then(|rest| rest.split_once('-'));
    kind.is_some_and(|(kind, _)| MARKED_KINDS[1..].iter().any(|(_, known)| known.eq_ignore_ascii_case(kind)))
}

/// The names that the workload's VPA may have, the best first. The last is for a name that is taken or too long.
pub(super) fn names(workload: &Reference) -> impl Iterator<Item = Key> {
    let plain = format!("davit-{}-{}", workload.kind.to_ascii_lowercase(), workload.name);
    let suffix = digest(&plain);
    let stem: String = plain.chars().take(NAME_MAX - suffix.len() - 1).collect();
    // Each part of a name between dots must begin and end with a letter or a digit.
    let spare = format!("{}-{suffix}", stem.trim_end_matches('.'));
    let fitting = [plain, spare].into_iter().filter(|name| name.len() <= NAME_MAX);
    fitting.map(|name| Key::new(workload.namespace.clone(), name))
}

//! The parts that objects of every kind have: metadata, annotations, owners and conditions.

use std::collections::{BTreeMap, BTreeSet};

use davit_core::{
    cluster::OWN_MARKER,
    kernel::{Key, Labels, Meta, Name, Share, Uid, clean, time::seconds},
};
use jiff::{SignedDuration, Timestamp};
use serde::{
    Deserialize, Deserializer,
    de::{Error as _, IgnoredAny},
};

use super::lenient::read;

/// An object's `metadata`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub namespace: Name,
    pub name: Name,
    pub uid: Uid,
    #[serde(deserialize_with = "version")]
    pub resource_version: u64,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: Labels,
    pub annotations: Option<Annotations>,
    pub owner_references: Option<Vec<Owner>>,
}

impl Metadata {
    pub fn meta(&self) -> Meta {
        Meta {
            key: Key { namespace: self.namespace.clone().share(), name: self.name.clone() },
            uid: self.uid.clone(),
            version: self.resource_version,
            created: self.creation_timestamp.unwrap_or_default(),
        }
    }
}

/// Every annotation that davit reads, on any kind. The others are skipped without being allocated.
#[derive(Default, Deserialize)]
pub(crate) struct Annotations {
    #[serde(rename = "davit.dev/fence")]
    pub fence: Option<String>,
    #[serde(rename = "davit.dev/settings")]
    pub settings: Option<String>,
    #[serde(rename = "davit.dev/accept")]
    pub accept: Option<Name>,
    #[serde(rename = "davit.dev/cause")]
    pub cause: Option<String>,
    #[serde(rename = "davit.dev/deadline")]
    pub deadline: Option<String>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<String>,
    #[serde(rename = "davit.dev/surge")]
    pub surge: Option<String>,
    #[serde(rename = "davit.dev/surge-state")]
    pub surge_state: Option<String>,
    #[serde(rename = "evictionSurgeReplicas")]
    pub foreign_surge: Option<String>,
    #[serde(rename = "davit.dev/do-not-disrupt")]
    pub do_not_disrupt: Option<String>,
    #[serde(rename = "davit.dev/window")]
    pub window: Option<String>,
    #[serde(rename = "davit.dev/not-now")]
    pub not_now: Option<String>,
    #[serde(rename = "davit.dev/unguarded")]
    pub unguarded: Option<String>,
    #[serde(rename = "karpenter.sh/nodeclaim-termination-timestamp")]
    pub karpenter_deadline: Option<IgnoredAny>,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    pub karpenter_do_not_disrupt: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    pub safe_to_evict: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes")]
    pub safe_local_volumes: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/enable-ds-eviction")]
    pub daemon_eviction: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/scale-down-disabled")]
    pub scale_down_disabled: Option<String>,
    #[serde(rename = "weave.works/kured-reboot-in-progress")]
    pub kured_reboot: Option<String>,
    #[serde(rename = "davit.dev/field-owners")]
    pub field_owners: Option<IgnoredAny>,
    #[serde(rename = "davit.dev/health")]
    pub health: Option<String>,
    #[serde(rename = "davit.dev/powered-off")]
    pub powered_off: Option<String>,
    #[serde(rename = "cluster.x-k8s.io/machine")]
    pub machine: Option<Name>,
    #[serde(rename = "cluster.x-k8s.io/cluster-namespace")]
    pub machine_namespace: Option<Name>,
    #[serde(rename = "davit.dev/rollout-state")]
    pub rollout_state: Option<String>,
    #[serde(rename = "davit.dev/maintenance")]
    pub work_order: Option<String>,
    #[serde(rename = "davit.dev/maintained")]
    pub receipts: Option<String>,
    #[serde(rename = "davit.dev/reboot-agent")]
    pub reboot_agent: Option<String>,
    #[serde(rename = "davit.dev/resize-state")]
    pub resize_state: Option<String>,
    #[serde(rename = "davit.dev/managed-spec")]
    pub managed_spec: Option<String>,
    #[serde(rename = "vpaObservedContainers")]
    pub observed_containers: Option<String>,
    #[serde(rename = "vpaInPlaceUpdated")]
    pub updated_in_place: Option<String>,
    #[serde(rename = "davit.dev/memory-windows")]
    pub memory_windows: Option<String>,
    #[serde(rename = "davit.dev/memory-peaks")]
    pub memory_peaks: Option<String>,
    pub offending_containers: Option<String>,
    pub offending_containers_usage: Option<String>,
    pub starved_resource: Option<String>,
}

impl Annotations {
    /// The key of davit's do-not-disrupt annotation, if it is set. Any value but a plain no protects, since a slip must
    /// not cost a pod its protection.
    pub fn own_marker(&self) -> Option<&'static str> {
        let is_set = self.do_not_disrupt.is_some() && switch(&self.do_not_disrupt) != Some(false);
        is_set.then_some(OWN_MARKER)
    }
}

/// An annotation that is a list of names, with commas.
pub(crate) fn listed(names: &str) -> BTreeSet<&str> {
    names.split(',').map(str::trim).filter(|name| !name.is_empty()).collect()
}

/// An annotation that says yes or no.
pub(crate) fn switch(value: &Option<String>) -> Option<bool> {
    davit_core::kernel::switch(clean(value.as_deref()?))
}

/// One of `metadata.ownerReferences`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub controller: bool,
}

/// One of `status.conditions`, of any kind.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WireCondition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
    pub last_heartbeat_time: Option<Timestamp>,
    pub observed_generation: i64,
}

/// The condition of this type, if it is True.
pub(crate) fn holds<'a>(conditions: &'a [WireCondition], kind: &str) -> Option<&'a WireCondition> {
    conditions.iter().find(|condition| condition.r#type == kind && condition.status == "True")
}

/// Reads a resourceVersion as the number that it is, so that versions can be ordered.
pub(crate) fn version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse().map_err(|_| D::Error::custom(format!("resourceVersion {text:?} is not a number")))
}

/// A count of seconds, kept to 68 years: no sum of a few of these overflows, here or in the API server.
pub(crate) fn span(count: i64) -> SignedDuration {
    seconds(count.clamp(0, i32::MAX.into()))
}

/// Reads `null` as the default. Go writes an empty list as `null` in some places and leaves it out in others.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// An object of the usual shape. A kind that needs no spec or no status puts `IgnoredAny` there.
#[derive(Deserialize)]
pub(crate) struct Wire<Spec: Default, Status: Default> {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

/// The annotations whose keys begin so, by the rest of their keys. That takes a second reading, which few objects need.
pub(crate) fn annotations_under(prefix: &str, json: &str) -> BTreeMap<String, String> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Annotated,
    }
    #[derive(Deserialize)]
    struct Annotated {
        #[serde(default)]
        annotations: BTreeMap<String, String>,
    }
    if !json.contains(prefix) {
        return BTreeMap::new();
    }
    let Ok(object) = read::<Object>(json) else { return BTreeMap::new() };
    let all = object.metadata.annotations.into_iter();
    all.filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.into(), value))).collect()
}

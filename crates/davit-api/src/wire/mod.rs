//! API objects become domain types here, once. Only the fields that a decision needs are ever allocated.

mod affinity;
mod budget;
mod claim;
mod cluster_api;
mod deployment;
mod lease;
mod ledger;
mod lenient;
mod metrics;
mod node;
mod owner;
mod pod;
mod policy;
mod quota;
mod record;
mod rollout;
mod service;
mod sizing;
mod time;
mod usage;
mod volume;
mod vpa;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use davit_core::{
    cluster::KARPENTER_MARKER,
    kernel::{Key, Labels, Meta, Name, Share, Uid, time::seconds},
};
use jiff::{SignedDuration, Timestamp};
pub use lease::Lease;
pub(crate) use lenient::read;
pub use metrics::UsageReader;
pub use owner::{decode_owner, scalable_plural};
use serde::{
    Deserialize, Deserializer,
    de::{Error as _, IgnoredAny},
};
use serde_json::value::RawValue;
pub(crate) use usage::checkpoint_status;
pub(crate) use vpa::{Verdict, judge_vpa};

/// A kind that davit reads.
pub trait Kind: Sized {
    /// Up to the version, as in `/apis/policy/v1`.
    const API: &'static str;
    const PLURAL: &'static str;
    /// What logs and metrics call its watch.
    const LABEL: &'static str = Self::PLURAL;
    /// Another project's kind, which most clusters do not have.
    const IS_OPTIONAL: bool = false;
    /// What to say when it is not installed, if davit has work that waits for it.
    const ABSENCE: Option<&'static str> = None;
    /// No decision needs proof that its watch is current, so that is renewed less often.
    const MAY_LAG: bool = false;
    /// It lives in the management cluster, if there is one.
    const IS_CLUSTER_API: bool = false;

    fn decode(json: &str) -> serde_json::Result<Self>;

    fn decode_list(json: &str) -> serde_json::Result<List<Result<Self, Undecodable>>> {
        List::one_by_one(json)
    }
}

/// An object that could not be read, and for which no reading would be safe. It stops no other from being read.
#[derive(Debug, thiserror::Error)]
#[error("{key}: {source}")]
pub struct Undecodable {
    pub key: Key,
    pub source: serde_json::Error,
}

#[derive(Deserialize)]
pub struct List<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMeta {
    #[serde(deserialize_with = "version")]
    resource_version: u64,
    r#continue: Option<String>,
}

impl<T> List<T> {
    fn map<U>(self, convert: impl FnMut(T) -> U) -> List<U> {
        List { metadata: self.metadata, items: Some(self.items.into_iter().flatten().map(convert).collect()) }
    }
}

impl<T: Kind> List<Result<T, Undecodable>> {
    fn one_by_one(json: &str) -> serde_json::Result<Self> {
        Ok(serde_json::from_str::<List<&RawValue>>(json)?.map(|item| {
            T::decode(item.get())
                .map_err(|source| Undecodable { key: meta_of(item).unwrap_or_default().key, source })
        }))
    }
}

pub struct Page<T> {
    pub items: Vec<Result<T, Undecodable>>,
    pub version: u64,
    pub next: Option<String>,
}

pub fn decode_page<T: Kind>(body: &[u8]) -> serde_json::Result<Page<T>> {
    let List { metadata, items } = T::decode_list(&lossy(body))?;
    let next = metadata.r#continue.filter(|token| !token.is_empty());
    Ok(Page { items: items.unwrap_or_default(), version: metadata.resource_version, next })
}

pub enum WatchEvent<T> {
    Changed(T),
    Undecodable(Undecodable, Meta),
    Deleted(Meta),
    Bookmark(u64),
    /// The stream ends with this status code and message.
    Error(u16, String),
}

pub fn decode_event<T: Kind>(line: &[u8]) -> serde_json::Result<WatchEvent<T>> {
    #[derive(Deserialize)]
    struct Line<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let line = lossy(line);
    let Line { r#type, object } = serde_json::from_str(&line)?;
    Ok(match r#type {
        "ADDED" | "MODIFIED" => match T::decode(object.get()) {
            Ok(item) => WatchEvent::Changed(item),
            Err(source) => {
                let meta = meta_of(object)?;
                WatchEvent::Undecodable(Undecodable { key: meta.key.clone(), source }, meta)
            }
        },
        "DELETED" => WatchEvent::Deleted(meta_of(object)?),
        "BOOKMARK" => WatchEvent::Bookmark(meta_of(object)?.version),
        _ => {
            let status: crate::reply::Status = serde_json::from_str(object.get())?;
            WatchEvent::Error(status.code, status.message)
        }
    })
}

/// The server passes raw JSON, such as `managedFields`, on unchecked. Valid text is far quicker to check than to replace.
pub(crate) fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

fn meta_of(object: &RawValue) -> serde_json::Result<Meta> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    read::<Object>(object.get()).map(|object| object.metadata.meta())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: Name,
    name: Name,
    uid: Uid,
    #[serde(deserialize_with = "version")]
    resource_version: u64,
    generation: i64,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: Option<i64>,
    labels: Labels,
    annotations: Option<Annotations>,
    owner_references: Option<Vec<Owner>>,
}

impl Metadata {
    fn meta(&self) -> Meta {
        Meta {
            key: Key { namespace: self.namespace.clone().share(), name: self.name.clone() },
            uid: self.uid.clone(),
            version: self.resource_version,
            created: self.creation_timestamp.unwrap_or_default(),
        }
    }
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "davit.dev/fence")]
    fence: Option<String>,
    #[serde(rename = "davit.dev/cause")]
    cause: Option<String>,
    #[serde(rename = "davit.dev/deadline")]
    deadline: Option<String>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<String>,
    #[serde(rename = "davit.dev/surge")]
    surge: Option<String>,
    #[serde(rename = "davit.dev/surge-state")]
    surge_state: Option<String>,
    #[serde(rename = "evictionSurgeReplicas")]
    foreign_surge: Option<String>,
    #[serde(rename = "davit.dev/do-not-disrupt")]
    do_not_disrupt: Option<String>,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    karpenter_do_not_disrupt: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    safe_to_evict: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes")]
    safe_local_volumes: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/enable-ds-eviction")]
    daemon_eviction: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/scale-down-disabled")]
    scale_down_disabled: Option<String>,
    #[serde(rename = "weave.works/kured-reboot-in-progress")]
    kured_reboot: Option<String>,
    #[serde(rename = "davit.dev/field-owners")]
    field_owners: Option<IgnoredAny>,
    #[serde(rename = "davit.dev/health")]
    health: Option<String>,
    #[serde(rename = "davit.dev/powered-off")]
    powered_off: Option<String>,
    #[serde(rename = "cluster.x-k8s.io/machine")]
    machine: Option<Name>,
    #[serde(rename = "cluster.x-k8s.io/cluster-namespace")]
    machine_namespace: Option<Name>,
    #[serde(rename = "davit.dev/rollout-state")]
    rollout_state: Option<String>,
    #[serde(rename = "davit.dev/resize-state")]
    resize_state: Option<String>,
    #[serde(rename = "vpaObservedContainers")]
    observed_containers: Option<String>,
    #[serde(rename = "vpaInPlaceUpdated")]
    updated_in_place: Option<String>,
    #[serde(rename = "davit.dev/memory-windows")]
    memory_windows: Option<String>,
    offending_containers: Option<String>,
    offending_containers_usage: Option<String>,
    starved_resource: Option<String>,
}

impl Annotations {
    /// Any value but a plain no protects, since a slip must not cost a pod its protection.
    fn own_marker(&self) -> Option<&'static str> {
        let is_set = self.do_not_disrupt.is_some() && switch(&self.do_not_disrupt) != Some(false);
        is_set.then_some("davit.dev/do-not-disrupt")
    }
}

/// An annotation that is a list of names, with commas.
fn listed(names: &str) -> BTreeSet<&str> {
    names.split(',').map(str::trim).filter(|name| !name.is_empty()).collect()
}

/// An annotation that says yes or no.
fn switch(value: &Option<String>) -> Option<bool> {
    davit_core::kernel::switch(value.as_deref()?)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Owner {
    api_version: String,
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Timestamp>,
    last_heartbeat_time: Option<Timestamp>,
    observed_generation: i64,
}

fn holds<'a>(conditions: &'a [WireCondition], kind: &str) -> Option<&'a WireCondition> {
    conditions.iter().find(|condition| condition.r#type == kind && condition.status == "True")
}

fn version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse().map_err(|_| D::Error::custom(format!("resourceVersion {text:?} is not a number")))
}

/// A count of seconds, kept to 68 years: no sum of a few of these overflows, here or in the API server.
fn span(count: i64) -> SignedDuration {
    seconds(count.clamp(0, i32::MAX.into()))
}

/// Go writes an empty list as `null` in some places and leaves it out in others.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[derive(Deserialize)]
struct Wire<Spec: Default, Status: Default> {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

/// The annotations whose keys begin so, by the rest of their keys. That takes a second reading, which few objects need.
fn annotations_under(prefix: &str, json: &str) -> BTreeMap<String, String> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Annotated,
    }
    #[derive(Deserialize)]
    struct Annotated {
        #[serde(default)]
        annotations: BTreeMap<String, String>,
    }
    let object = Some(json).filter(|json| json.contains(prefix)).and_then(|json| read::<Object>(json).ok());
    let all = object.into_iter().flat_map(|object| object.metadata.annotations);
    all.filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.into(), value))).collect()
}

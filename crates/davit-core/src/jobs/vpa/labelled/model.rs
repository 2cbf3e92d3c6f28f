//! Namespaces and workloads, as far as their labels and annotations ask for VPAs.

use serde_json::Value;

use crate::{
    jobs::vpa::model::UpdateMode,
    kernel::{Meta, Name, Object, Reference},
};

/// The API version and the kind of each `KIND` of [`MarkedAs`].
pub const MARKED_KINDS: [(&str, &str); 5] = [
    ("v1", "Namespace"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("batch/v1", "CronJob"),
];

/// What one object's labels and annotations say, under davit's keys or Goldilocks'.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// Whether it asks for VPAs, or declines them.
    pub is_enabled: Option<bool>,
    /// The mode that it asks for.
    pub mode: Option<UpdateMode>,
    /// The `containerPolicies` of its resource policy. Each is an object with a `containerName`.
    pub policies: Option<Vec<Value>>,
    /// The `minReplicas` that it asks for.
    pub min_replicas: Option<u32>,
    /// The containers that are not to be sized.
    pub excluded: Vec<Name>,
    /// The first value that makes no sense, and why.
    pub flaw: Option<String>,
}

/// A namespace or a workload. A cluster may have tens of thousands, so what most of them lack is boxed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marked {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// `None` if it says nothing about VPAs.
    pub marks: Option<Box<Marks>>,
    /// The object that controls it, such as an operator's resource.
    pub controller: Option<Box<Reference>>,
}

impl Marked {
    /// The marks of a namespace that asks for VPAs.
    pub(super) fn asking(&self) -> Option<&Marks> {
        self.marks.as_deref().filter(|marks| marks.is_enabled == Some(true))
    }
}

/// A [`Marked`] object whose kind is at this place in [`MARKED_KINDS`]. Each watch needs a type of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct MarkedAs<const KIND: usize>(pub Marked);

impl<const KIND: usize> Object for MarkedAs<KIND> {
    type Name = Name;

    fn meta(&self) -> &Meta {
        &self.0.meta
    }
}

/// A Namespace's marks.
pub type MarkedNamespace = MarkedAs<0>;
/// A Deployment's marks.
pub type MarkedDeployment = MarkedAs<1>;
/// A StatefulSet's marks.
pub type MarkedStatefulSet = MarkedAs<2>;
/// A DaemonSet's marks.
pub type MarkedDaemonSet = MarkedAs<3>;
/// A CronJob's marks.
pub type MarkedCronJob = MarkedAs<4>;

/// What has become of a workload in a labelled namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelledState {
    /// It has the VPA that the labels ask for.
    Managed,
    /// Its VPA is `Off`, since a value makes no sense or the API server refuses it.
    Invalid,
    /// Somebody else's VPA has it.
    Covered,
    /// It has opted out, is davit's own, or belongs to an owner that a VPA must target instead.
    Excluded,
    /// Its VPA has yet to be written.
    Pending,
}

impl LabelledState {
    /// The value of the metric's label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Managed => "managed",
            Self::Invalid => "invalid",
            Self::Covered => "covered",
            Self::Excluded => "excluded",
            Self::Pending => "pending",
        }
    }
}

/// The entry in [`MARKED_KINDS`] for a workload that can get a VPA.
pub(super) fn kind_of(workload: &Reference) -> Option<(&'static str, &'static str)> {
    let is_meant = |(_, kind): &(&str, &str)| workload.api_version.is_none() && **kind == *workload.kind;
    MARKED_KINDS.into_iter().skip(1).find(is_meant)
}

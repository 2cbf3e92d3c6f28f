//! What a namespace allows its pods: LimitRanges and ResourceQuotas.

use std::{collections::BTreeMap, fmt};

use crate::kernel::{Meta, Name, Quantity, Selector, objects};

/// The least and the most that a namespace lets a container or a pod ask for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LimitRange {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// The bounds on each container, by the name of the resource.
    pub container: BTreeMap<Name, Bounds>,
    /// The bounds on a pod's sum, by the name of the resource.
    pub pod: BTreeMap<Name, Bounds>,
}

/// What LimitRanges say of one resource. Zero stands for nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bounds {
    /// The least that may be requested.
    pub min: Quantity,
    /// The highest limit that may be set.
    pub max: Quantity,
    /// The limit of a container that sets none.
    pub default: Quantity,
    /// The request of a container that sets none.
    pub default_request: Quantity,
    /// The most that the limit may be, as a multiple of the request.
    pub max_limit_request_ratio: Quantity,
}

impl Bounds {
    /// The bounds under which both hold. The later default wins.
    pub fn and(self, later: Self) -> Self {
        let least = |one: Quantity, other: Quantity| {
            one.if_set().into_iter().chain(other.if_set()).min().unwrap_or_default()
        };
        Self {
            min: self.min.max(later.min),
            max: least(self.max, later.max),
            default: later.default.if_set().unwrap_or(self.default),
            default_request: later.default_request.if_set().unwrap_or(self.default_request),
            max_limit_request_ratio: least(self.max_limit_request_ratio, later.max_limit_request_ratio),
        }
    }
}

/// What a namespace's pods may still ask for in all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceQuota {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// The pods that the quota covers. A pod's scopes are read as labels, each with an empty value but for
    /// `PriorityClass`.
    pub scopes: Selector,
    /// One entry for each thing that the quota limits.
    pub entries: Vec<QuotaEntry>,
}

/// One limit of a ResourceQuota.
#[derive(Clone, Debug, PartialEq)]
pub struct QuotaEntry {
    /// What is limited.
    pub counts: Counted,
    /// What is not in use, in thousandths. It is negative if the quota was lowered below its use.
    pub left: i128,
}

/// What an entry of a ResourceQuota adds up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Counted {
    /// The number of pods.
    Pods,
    /// The requests for the resource of this name.
    Requests(Name),
    /// The limits on the resource of this name.
    Limits(Name),
}

impl fmt::Display for Counted {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pods => out.write_str("pods"),
            Self::Requests(resource) => write!(out, "requests.{resource}"),
            Self::Limits(resource) => write!(out, "limits.{resource}"),
        }
    }
}

objects!(LimitRange, ResourceQuota);

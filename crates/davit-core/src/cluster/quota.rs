//! What a namespace allows its pods: LimitRanges and ResourceQuotas.

use std::collections::BTreeMap;

use crate::kernel::{Meta, Name, Quantity, Selector, objects};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LimitRange {
    pub meta: Meta,
    /// By the name of the resource.
    pub container: BTreeMap<Name, Bounds>,
    pub pod: BTreeMap<Name, Bounds>,
}

/// What LimitRanges say of one resource. Zero stands for nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bounds {
    pub min: Quantity,
    pub max: Quantity,
    pub default: Quantity,
    pub default_request: Quantity,
    pub max_limit_request_ratio: Quantity,
}

impl Bounds {
    /// Both hold, and the later default wins.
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceQuota {
    pub meta: Meta,
    /// A pod's scopes are read as its labels, each with an empty value but for `PriorityClass`.
    pub scopes: Selector,
    pub entries: Vec<QuotaEntry>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QuotaEntry {
    pub counts: Counted,
    /// What is not in use, in thousandths. It is negative if the quota was lowered below its use.
    pub left: i128,
}

/// Each resource is given by its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Counted {
    Pods,
    Requests(Name),
    Limits(Name),
}

objects!(LimitRange, ResourceQuota);

//! What a namespace allows its pods: LimitRanges and ResourceQuotas.

use serde::Deserialize;

use super::{Amounts, Meta, Resource};
use crate::selector::Selector;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LimitRange {
    pub meta: Meta,
    pub limits: Vec<RangeLimit>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RangeLimit {
    /// `Pod` or `Container`.
    pub r#type: String,
    pub min: Amounts,
    pub max: Amounts,
    pub default: Amounts,
    pub max_limit_request_ratio: Amounts,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    Pods,
    Requests(Resource),
    Limits(Resource),
}

//! A pod's QoS class, which no resize in place may change.
//!
//! Upstream: <https://github.com/kubernetes/kubernetes/blob/master/pkg/apis/core/v1/helper/qos/qos.go>

use super::size::{Resource, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Qos {
    BestEffort,
    Burstable,
    Guaranteed,
}

impl Qos {
    pub fn of(sizes: &[Size]) -> Self {
        let is_pinned = |size: &Size| {
            size.requests == size.limits && Resource::ALL.iter().all(|it| size.limits[*it].if_set().is_some())
        };
        if sizes.iter().all(|size| *size == Size::default()) {
            Self::BestEffort
        } else if sizes.iter().all(is_pinned) {
            Self::Guaranteed
        } else {
            Self::Burstable
        }
    }
}

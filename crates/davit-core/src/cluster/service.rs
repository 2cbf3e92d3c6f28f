//! A Service, as far as it depends on one node.

use super::pod::Pod;
use crate::kernel::{Meta, Selector, objects};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub meta: Meta,
    /// Its selector, if it has `externalTrafficPolicy: Local`: only a node with one of its pods can serve it.
    pub local_pods: Option<Selector>,
}

impl Service {
    /// A pod that is terminating still gets traffic while its node has no other.
    pub(crate) fn is_served_locally_by(&self, pod: &Pod) -> bool {
        pod.ready
            && pod.meta.key.namespace == self.meta.key.namespace
            && self.local_pods.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

objects!(Service);

//! A Service, as far as it depends on one node.

use super::pod::Pod;
use crate::kernel::{Meta, Selector, objects};

/// A Service, of which a drain needs to know only whether it depends on a node's own pods.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// Its selector, if it has `externalTrafficPolicy: Local`: only a node with one of its pods can serve it.
    pub local_pods: Option<Selector>,
}

impl Service {
    /// Whether the pod serves the Service on its node. One that is terminating still gets traffic while its node has no
    /// other.
    pub(crate) fn is_served_locally_by(&self, pod: &Pod) -> bool {
        pod.ready
            && pod.meta.key.namespace == self.meta.key.namespace
            && self.local_pods.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

objects!(Service);

//! A world of several nodes, `n0`, `n1` and so on, in two zones.

use serde_json::Value;

use super::{World, at, meta, pod, record};
use crate::{
    cluster::{Node, Owner, Pod, Readiness},
    disruption::{Policy, PolicyStatus},
    jobs::{Observation, Observed},
    kernel::{
        Cause, Meta, Update,
        time::{after, seconds},
    },
};

impl World {
    pub fn pool(size: usize) -> Self {
        let mut world = Self::new();
        world.view.observe(Observation::Node(Update::Missing(meta("", "n"))));
        for number in 0..size {
            world.put_node(Node {
                meta: meta("", &format!("n{number}")),
                labels: [("pool", "web"), ("zone", ["a", "b"][number % 2])].into_iter().collect(),
                provider_id: Some(format!("aws:///zone/i-{number}")),
                readiness: Readiness::Ready,
                was_ever_ready: true,
                ..Node::default()
            });
        }
        world
    }

    pub fn put<T: Observed>(&mut self, namespace: &str, name: &str, make: impl FnOnce(Meta) -> T) {
        let meta = Meta { version: self.next_version(), ..meta(namespace, name) };
        self.view.observe(T::observed(Update::Changed(make(meta))));
    }

    pub fn delete<T: Observed>(&mut self, namespace: &str, name: &str) {
        let meta = Meta { version: self.next_version(), ..meta(namespace, name) };
        self.view.observe(T::observed(Update::Deleted(meta)));
    }

    pub(crate) fn put_policy(&mut self, name: &str, spec: Value) {
        let spec = serde_json::from_value(spec).map_err(|error| error.to_string());
        self.put("", name, |meta| {
            Policy::new(meta.clone(), meta.version as i64, spec, PolicyStatus::default())
        });
    }

    pub fn policy(&self, name: &str) -> &PolicyStatus {
        &self.view.policies().last_seen().named(&name.into()).unwrap().status
    }

    pub(crate) fn numbered(&self, number: usize) -> &Node {
        self.view.nodes().named(&format!("n{number}").into()).unwrap()
    }

    pub fn change(&mut self, number: usize, edit: impl FnOnce(&mut Node)) {
        let mut node = self.numbered(number).clone();
        edit(&mut node);
        self.put_node(node);
    }

    /// Makes the record `r<number>`, a second ago.
    pub fn ask(&mut self, number: usize, cause: Cause, deadline: Option<i64>) {
        let mut record = record(&format!("r{number}"), cause, deadline);
        record.meta.created = after(self.now, seconds(-1));
        record.spec.force = deadline.is_some();
        record.spec.node_name = Some(format!("n{number}").into());
        record.spec.node_uid = Some(format!("uid-n{number}").into());
        self.put_record(record);
    }

    pub fn cancel(&mut self, number: usize) {
        self.edit_record(&format!("r{number}"), |spec| spec.cancelled = true);
    }

    /// The numbers of the nodes that are fenced once it has settled.
    pub fn fenced(&mut self) -> Vec<usize> {
        self.settle();
        let fenced = self.view.nodes().iter().filter(|node| node.note.is_some());
        fenced.map(|node| node.name()[1..].parse().unwrap()).collect()
    }

    /// Lets this many seconds pass.
    pub fn pass(&mut self, count: i64) {
        self.advance_to(self.now.duration_since(at(0)).as_secs() + count);
    }

    /// What the record says a moment after it has settled, as details are not written at once.
    pub fn told(&mut self, number: usize) -> String {
        self.settle();
        self.pass(1);
        self.settle();
        self.record(&format!("r{number}")).status.message.clone().unwrap()
    }
}

/// A Ready pod of the Deployment `web`.
pub fn replica(name: &str, node: usize) -> Pod {
    Pod {
        node: Some(format!("n{node}").into()),
        labels: [("app", "web")].into_iter().collect(),
        owner: Some(Owner::new("app", "Deployment", "web").into()),
        ..pod(name)
    }
}

pub const NONE: [usize; 0] = [];

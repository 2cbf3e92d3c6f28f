//! Tests of what is kept about the apps.

mod restarts;
mod totals;
mod tracking;
mod writes;

use std::sync::Arc;

use crate::{
    cluster::{Owner, Pod},
    disruption::{Record, Span, WorkloadImpact},
    jobs::{Action, Observation},
    kernel::{Key, Meta, Outcome, Subject, Update},
    testing::*,
};

/// A Ready pod of the Deployment `app`, on the node `n` or on one that nothing disrupts.
fn replica(app: &str, number: u32, node: &str) -> Pod {
    let owner = Some(Arc::new(Owner::new("app", "Deployment", app)));
    Pod { owner, node: Some(node.into()), ready_since: at(-1000), ..pod(&format!("{app}-{number}")) }
}

/// A record whose node `n` is fenced at second 0, and these pods.
fn fenced(record: Record, pods: impl IntoIterator<Item = Pod>) -> World {
    let mut world = World::with(record, pods);
    world.put_node(crate::cluster::Node { meta: meta("", "other"), ..world.node().clone() });
    let holds_pods =
        |action: &Action| pod_steps(std::slice::from_ref(action)).pop().map(|_| Outcome::Unknown("".into()));
    world.settle_with(holds_pods);
    assert!(world.node().note.is_some());
    world
}

impl World {
    fn edit_pod(&mut self, second: i64, name: &str, edit: impl FnOnce(&mut Pod)) {
        self.advance_to(second);
        let mut pod = self.view.pods().last_seen().get(&Key::new("app", name)).unwrap().clone();
        edit(&mut pod);
        self.put_pod(pod);
    }

    fn evict_at(&mut self, second: i64, name: &str) {
        self.edit_pod(second, name, |pod| *pod = terminating(pod.clone(), second));
    }

    fn remove_at(&mut self, second: i64, name: &str) {
        self.advance_to(second);
        let meta = Meta { version: self.next_version(), ..meta("app", name) };
        self.view.observe(Observation::Pod(Update::Deleted(meta)));
    }

    fn create_at(&mut self, second: i64, app: &str, number: u32) {
        self.advance_to(second);
        self.put_pod(Pod { ready: false, ..replacement(app, number, second, second) });
    }

    fn ready_at(&mut self, second: i64, name: &str) {
        self.edit_pod(second, name, |pod| (pod.ready, pod.ready_since) = (true, at(second)));
    }

    /// Makes the writes that are due for the node, and returns how many those were.
    fn write_impact(&mut self, node: &str) -> usize {
        let actions = self.plan_for(&Subject::Impact(node.into())).actions;
        for action in &actions {
            self.finish(action, Outcome::Applied);
        }
        actions.len()
    }

    /// What the record says, once this second has come and what is due by then has been written.
    fn stored_at(&mut self, second: i64, record: &str) -> Vec<String> {
        self.advance_to(second);
        let node = self.record(record).node_name().unwrap().clone();
        self.write_impact(&node);
        assert_eq!(self.write_impact(&node), 0, "it is written again");
        self.record(record).status.workloads.iter().map(describe).collect()
    }
}

fn terminating(pod: Pod, second: i64) -> Pod {
    Pod { grace_ends: Some(at(second + 30)), grace_given: 30, is_disruption_target: true, ..pod }
}

fn replacement(app: &str, number: u32, created: i64, ready: i64) -> Pod {
    let mut pod = Pod { ready_since: at(ready), ..replica(app, number, "other") };
    pod.meta.created = at(created);
    pod
}

/// As in "web short 1-9 down 2-", in whole seconds.
fn describe(impact: &WorkloadImpact) -> String {
    let second = |time: jiff::Timestamp| time.duration_since(at(0)).as_secs().to_string();
    let span = |word: &str, span: &Span| {
        format!(" {word} {}-{}", second(span.start), span.end.map(second).unwrap_or_default())
    };
    let marks =
        [(impact.is_gone_for_good(), " gone"), (impact.pdb_overridden, " pdb"), (impact.grace_cut, " grace")];
    let mut text = impact.name.to_string();
    text.extend(
        impact
            .degraded
            .iter()
            .map(|it| span("short", it))
            .chain(impact.down.iter().map(|it| span("down", it))),
    );
    text.extend(marks.iter().filter(|(is_set, _)| *is_set).map(|(_, word)| *word));
    text
}

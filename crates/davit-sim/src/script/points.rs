//! The named points that a script waits for or expects.

use std::{fmt, ops::Not};

use crate::{
    cluster::{
        facts::original_replicas,
        names::{NAMESPACE, POOL},
    },
    disruption::facts::has_fence_note,
    engine::state::State,
    server::{Kind, Object},
};

/// A statement about the state. `!point` is its opposite.
pub struct Point {
    what: String,
    is_negated: bool,
    test: Box<dyn Fn(&State) -> bool>,
}

impl Point {
    /// `what` is a clause, such as "node-0 is fenced".
    pub fn new(what: impl Into<String>, test: impl Fn(&State) -> bool + 'static) -> Self {
        Self { what: what.into(), is_negated: false, test: Box::new(test) }
    }

    /// Whether the statement is true now.
    pub fn holds(&self, state: &State) -> bool {
        (self.test)(state) != self.is_negated
    }
}

impl Not for Point {
    type Output = Self;

    fn not(self) -> Self {
        Self { is_negated: !self.is_negated, ..self }
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_negated { "it is untrue that " } else { "" }, self.what)
    }
}

/// The Node exists, and passes the test.
pub fn node_is(node: usize, what: &str, test: fn(&Object) -> bool) -> Point {
    let name = format!("{POOL}-{node}");
    Point::new(format!("{name} is {what}"), move |state| {
        state.store().get(Kind::Node, &name).is_some_and(|it| test(it))
    })
}

/// The Node bears davit's fence.
pub fn node_is_fenced(node: usize) -> Point {
    node_is(node, "fenced", has_fence_note)
}

/// The Node has the condition Drained.
pub fn node_is_drained(node: usize) -> Point {
    node_is(node, "drained", |it| it.is("Drained"))
}

/// The Node has been deleted.
pub fn node_is_gone(node: usize) -> Point {
    !node_is(node, "registered", |_| true)
}

/// A pod of the app is on the node, and is not terminating.
pub fn app_runs_on(app: &'static str, node: usize) -> Point {
    let name = format!("{POOL}-{node}");
    Point::new(format!("{app} runs on {name}"), move |state| {
        state.store().pods_on(&name).any(|pod| pod.label("app") == Some(app) && !pod.is_terminating())
    })
}

/// The app's Deployment asks for more pods than its owner does.
pub fn app_is_surged(app: &'static str) -> Point {
    Point::new(format!("{app} is surged"), move |state| {
        let deployment = state.store().get(Kind::Deployment, &format!("{NAMESPACE}/{app}"));
        deployment.is_some_and(|it| it.spec()["replicas"] != original_replicas(it))
    })
}

/// There are at least this many records.
pub fn records_exist(count: usize) -> Point {
    Point::new(format!("{count} records exist"), move |state| {
        state.store().all(Kind::Record).count() >= count
    })
}

/// The cloud has taken an order to replace a machine.
pub fn machine_is_replaced() -> Point {
    Point::new("a machine is replaced", |state| !state.cloud.fleet.replaced.is_empty())
}

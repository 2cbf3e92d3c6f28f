//! The guard's answers, with the leader's plans played beside them.

mod answers;
mod records;
mod surges;
mod turns;

use serde_json::json;

use super::*;
use crate::{
    cluster::{Deferral, Marker, NodeClaim, NotNow, OWN_MARKER, Pod, Readiness, Taint},
    disruption::{EvictionReason, Exemption, Ledger, Phase, Record, Tool},
    jobs::{Observation, Situation},
    kernel::{Cause, Key, Outcome, Step, Update, WeeklyWindow},
    testing::*,
};

/// Four nodes, with the pod `p<i>` on node `i`.
fn pool() -> World {
    let mut world = World::pool(4);
    for number in 0..4 {
        world.put_pod(Pod { node: Some(format!("n{number}").into()), ..pod(&format!("p{number}")) });
    }
    world
}

fn asking_for(name: &str) -> Ask {
    Ask { pod: Key::new("app", name), user: "jane".into(), ..Ask::default() }
}

impl World {
    /// One answer, which is remembered and not stored.
    fn answer(&mut self, ask: &Ask) -> Verdict {
        let settings = GuardSettings { is_on: true };
        let situation = Situation::new(&self.view, &self.history, &self.settings, self.now);
        let answer = review(situation.for_job(&settings), ask);
        self.view.note_answer(ask, &answer, self.now);
        answer.verdict
    }

    fn store(&mut self) -> usize {
        let situation = Situation::new(&self.view, &self.history, &self.settings, self.now);
        let writes = unstored(situation.for_job(&self.settings.guard));
        for (_, action) in &writes {
            self.finish(action, Outcome::Applied);
        }
        writes.len()
    }

    /// One call, as the webhook handles it. Returns the reason for the answer.
    fn call(&mut self, name: &str) -> &'static str {
        let mut verdict = self.answer(&asking_for(name));
        self.store();
        self.settle();
        if matches!(verdict, Verdict::Hold { is_undecided: true, .. }) {
            verdict = self.answer(&asking_for(name));
            self.store();
            self.settle();
        }
        reason(&verdict)
    }

    /// Calls every 10 s for this long, and returns the last answer.
    fn keep_calling(&mut self, name: &str, seconds: i64) -> &'static str {
        (0..seconds / 10).fold("", |_, _| {
            self.pass(10);
            self.call(name)
        })
    }

    fn evictions(&self, node: usize) -> &Record {
        self.view.evictions_on(&format!("n{node}").into()).max_by_key(|it| it.meta.created).unwrap()
    }

    fn replicas(&self) -> u32 {
        self.view.deployments().last_seen().iter().next().unwrap().scale.value
    }

    fn close(&mut self, node: usize, key: &str) {
        self.change(node, |node| node.taints.push(Taint::no_schedule(key, "")));
    }

    fn change_pod(&mut self, name: &str, edit: impl FnOnce(Pod) -> Pod) {
        self.put_pod(edit(self.view.pods().last_seen().get(&Key::new("app", name)).unwrap().clone()));
    }
}

fn reason(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Pass { reason, .. } => reason.as_str(),
        Verdict::Hold { reason, .. } => reason.as_str(),
    }
}

fn paused() -> World {
    let mut world = pool();
    world.put_policy("all", json!({"paused": true}));
    world
}

//! A rollout of an image on which pods crash halts.

use std::collections::BTreeSet;

use davit_lab::Kubelets;

use crate::{
    disruption::facts::has_fence_note,
    engine::{
        check::{Check, CheckResult, Observation, require},
        state::State,
    },
    jobs::rollout::brake::{
        facts::{brake_of, halt_of},
        images::{has_bad_image, is_bad, version_of},
    },
    server::{Kind, Object},
};

/// A pod that begins to crash on the bad image leads to a halt, if davit has begun the rollout and has a node left to
/// drain.
///
/// It excuses a pod that goes, or whose node is fenced, and a revision that is replaced first. It also excuses an app
/// that has had an unready pod on one of the rollout's old nodes, since that app may have been failing already.
#[derive(Default)]
pub struct BadImagesHalt {
    /// The UIDs of those pods.
    witnesses: BTreeSet<String>,
    doubtful_apps: BTreeSet<String>,
    has_begun: bool,
    has_halted: bool,
}

fn is_old(state: &State, node: &str) -> bool {
    version_of(state, node).is_some_and(|version| !is_bad(state, version))
}

fn is_crashing(pod: &Object) -> bool {
    pod.condition("Ready").is_some_and(|ready| ready["reason"] == Kubelets::CRASH_REASON)
}

impl Check for BadImagesHalt {
    fn name(&self) -> &'static str {
        "bad-images-halt"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let Observation::Changed { change, .. } = observation else { return Ok(()) };
        if !is_bad(state, state.images.wanted()) {
            return Ok(());
        }
        let object = &change.object;
        self.has_begun |= brake_of(object).is_some();
        self.has_halted |= halt_of(object).is_some();
        if object.kind != Kind::Pod || object.is("Ready") || object.is_terminating() {
            return Ok(());
        }
        let is_left = |node: &Object| is_old(state, &node.key) && !has_fence_note(node);
        if is_old(state, object.node_name()) {
            self.doubtful_apps.extend(object.label("app").map(str::to_owned));
        } else if self.has_begun
            && is_crashing(object)
            && state.store().all(Kind::Node).any(|node| is_left(node))
        {
            self.witnesses.insert(object.uid().to_owned());
        }
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        if self.has_halted || !is_bad(state, state.images.wanted()) {
            return Ok(());
        }
        for pod in state.store().all(Kind::Pod).filter(|pod| self.witnesses.contains(pod.uid())) {
            let (name, app) = (pod.node_name(), pod.label("app").unwrap_or_default());
            let is_open = state.store().get(Kind::Node, name).is_some_and(|node| !has_fence_note(node));
            require!(
                !is_open || !has_bad_image(state, name) || self.doubtful_apps.contains(app),
                "{} crashes on the new image of {name}, and the rollout has not halted",
                pod.key
            );
        }
        Ok(())
    }
}

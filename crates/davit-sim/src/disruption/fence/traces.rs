//! Promise 13: undoing leaves no trace, so a server-side apply works as if davit had never been there.

use crate::{
    cluster::names::{FENCE_NOTE, HEALTH_NOTE, OWNERS_NOTE, ROLLOUT_NOTE, SURGE_NOTE},
    engine::{
        check::{Check, CheckResult, Observation, require},
        state::State,
    },
    scenario::settings::HealthMode,
    server::{
        Kind, Object, list,
        ownership::{DAVIT, applier, owners, shared_field},
    },
};

/// Where davit has no work left, it manages no field and has left no mark, and counts and taints are their applier's
/// again. Under `--node-health=replace`, davit may stay a manager of taints.
pub struct UndoingLeavesNoTrace;

/// davit has work on the object that is not undone yet.
fn is_in_use(state: &State, object: &Object) -> bool {
    let has = |key: &str| object.annotation(key).is_some();
    let mut deployments = state.store().all(Kind::MachineDeployment);
    match object.kind {
        Kind::Node => {
            has(FENCE_NOTE)
                || has(ROLLOUT_NOTE)
                || object.annotation(HEALTH_NOTE).is_some_and(|note| note.contains("outOfService"))
        }
        Kind::MachineSet => deployments.any(|it| it.annotation("cluster.x-k8s.io/paused") == Some(DAVIT)),
        _ => has(SURGE_NOTE),
    }
}

impl Check for UndoingLeavesNoTrace {
    fn name(&self) -> &'static str {
        "undoing-leaves-no-trace"
    }

    fn observe(&mut self, _: &State, _: &Observation) -> CheckResult {
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        let kinds = Kind::ALL.into_iter().filter_map(|kind| Some((kind, shared_field(kind)?)));
        for (kind, field) in kinds {
            for object in state.store().all(kind).filter(|it| !is_in_use(state, it)) {
                let key = &object.key;

                let mark = object.annotation(OWNERS_NOTE).map(|_| OWNERS_NOTE);
                let mark = mark.or(object.label("davit.dev/surged").map(|_| "davit.dev/surged"));
                require!(mark.is_none(), "{key} is left with {}", mark.unwrap_or_default());
                let set = state.store().get(Kind::ReplicaSet, &format!("{key}-hash"));
                let has_copy = set.is_some_and(|set| {
                    [SURGE_NOTE, OWNERS_NOTE].iter().any(|note| set.annotation(note).is_some())
                });
                require!(!has_copy, "the ReplicaSet of {key} is left with a copy of davit's notes");
                // In place of Kubernetes' node controllers, davit is a rightful manager of taints, as they would be.
                if kind == Kind::Node && state.settings.health == HealthMode::Replace {
                    continue;
                }
                let mut managers = list(&object.metadata()["managedFields"]).iter();
                require!(managers.all(|it| it["manager"] != DAVIT), "davit is left as a manager of {key}");
                let owners = owners(kind, &object.value);
                require!(
                    object.spec()[field].is_null() || owners == [(&applier(kind).into(), &"Apply".into())],
                    "the {field} of {key} are left to {owners:?}, and not to their applier"
                );
            }
        }
        Ok(())
    }
}

//! A labelled namespace has the VPAs that it asks for, and nobody else's VPA is touched.

use std::collections::BTreeSet;

use crate::{
    engine::{
        check::{Check, CheckResult, Observation, require},
        state::{Actor, State},
    },
    jobs::vpa::world::labels::{BOUNDS, FICKLE, LABEL, POLICY, STEADY, WORKLOADS},
    server::{Kind, Object, text},
};

/// davit deletes, or changes the spec of, only a VPA that it created, and deletes none in the namespace that never
/// changes. None of its VPAs is ever active without its bounds. In the end, each workload that is to have one has
/// exactly one, in the label's mode.
#[derive(Default)]
pub struct VpasFollowLabels {
    /// The UIDs of the VPAs that davit has created.
    created: BTreeSet<String>,
}

fn mode(vpa: &Object) -> &str {
    text(&vpa.spec()["updatePolicy"]["updateMode"])
}

fn wanted_mode(namespace: &Object) -> Option<&str> {
    let label = namespace.label(LABEL)?;
    let is_off = matches!(label, "true" | "often") || namespace.annotation(POLICY) != Some(BOUNDS);
    Some(if is_off { "Off" } else { label })
}

impl Check for VpasFollowLabels {
    fn name(&self) -> &'static str {
        "vpas-follow-labels"
    }

    fn observe(&mut self, _: &State, observation: &Observation) -> CheckResult {
        let Observation::Changed { actor: Actor::Davit(_), change } = observation else { return Ok(()) };
        let vpa = &change.object;
        if vpa.kind != Kind::Vpa {
            return Ok(());
        }
        if change.before.is_none() {
            self.created.insert(vpa.uid().into());
        }
        if !self.created.contains(vpa.uid()) {
            let is_intact =
                !change.removed && change.before.as_ref().is_some_and(|it| it.spec() == vpa.spec());
            require!(is_intact, "davit changed or deleted {}, which is a person's", vpa.key);
            return Ok(());
        }
        require!(
            !change.removed || vpa.namespace() != STEADY,
            "davit deleted {}, which was still wanted",
            vpa.key
        );
        let bound = &vpa.spec()["resourcePolicy"]["containerPolicies"][0]["maxAllowed"];
        require!(mode(vpa) == "Off" || bound.is_object(), "{} is active without its bounds", vpa.key);
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        let store = state.store();
        for namespace in [STEADY, FICKLE].into_iter().filter_map(|name| store.get(Kind::Namespace, name)) {
            for kind in WORKLOADS {
                let (name, shape) = (namespace.name(), kind.shape());
                let vpas = store
                    .all(Kind::Vpa)
                    .filter(|it| it.namespace() == name && it.spec()["targetRef"]["kind"] == shape.name);
                let (own, others): (Vec<_>, Vec<_>) = vpas.partition(|it| self.created.contains(it.uid()));
                let needs_one = others.is_empty() && store.get(kind, &format!("{name}/work")).is_some();
                let wanted = Vec::from_iter(wanted_mode(namespace).filter(|_| needs_one));
                let found: Vec<_> = own.iter().map(|it| mode(it)).collect();
                require!(
                    found == wanted,
                    "davit's VPAs for the {} in {name} are {found:?}, and not {wanted:?}",
                    shape.name
                );
            }
        }
        Ok(())
    }
}

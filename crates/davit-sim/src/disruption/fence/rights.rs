//! Which parts of a Node davit may change. All the rest is someone else's.

use serde_json::Value;

use crate::{
    cluster::{
        names::{
            AGENT_NOTE, CONDITIONS, EXCLUSION, FENCE_NOTE, HEALTH_NOTE, NTH, ORDER_NOTE, OUT_OF_SERVICE,
            OUTDATED_TAINT, OWNERS_NOTE, RECEIPTS_NOTE, ROLLOUT_NOTE, SUSPECT_TAINT,
        },
        taints::BUILT_IN,
    },
    disruption::facts::is_fence_taint,
    engine::check::{CheckResult, require},
    scenario::settings::{HealthMode, Settings},
    server::{Object, list, text},
};

/// The annotations that keep an autoscaler from removing a node.
pub const SHIELDS: [&str; 2] =
    ["karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"];

/// The taints that follow from a node's state, after [`BUILT_IN`].
const STATE_TAINTS: [&str; 3] = ["not-ready", "unreachable", "unschedulable"];
/// The conditions that become Unknown when a kubelet falls silent.
const KUBELET_CONDITIONS: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];
/// The labels that Kubernetes' node controller copies from their stable names.
const COPIED_LABELS: [&str; 2] = ["beta.kubernetes.io/os", "beta.kubernetes.io/arch"];

/// What davit may change on one Node. A job's marks are davit's only while a flag has switched that job on.
pub struct Rights<'a> {
    pub settings: &'a Settings,
    /// A record has been pinned to the node.
    pub may_fence: bool,
    /// davit was the last to put up the node's annotation against autoscalers.
    pub owns_shield: bool,
}

impl Rights<'_> {
    /// Fails if the write changed anything that is not davit's.
    pub fn allow(&self, before: &Object, after: &Object) -> CheckResult {
        let name = &after.key;
        require!(
            self.may_fence || before.is_cordoned() == after.is_cordoned(),
            "davit changed the cordon of {name}, which no record names"
        );
        for (one, other, verb) in [(before, after, "dropped"), (after, before, "added")] {
            if let Some(mark) =
                self.others_marks(one).find(|mark| self.others_marks(other).all(|kept| kept != *mark))
            {
                return Err(format!("davit {verb} {mark} on {name}, which is not its own"));
            }
        }
        require!(
            self.others_metadata(before).eq(self.others_metadata(after)),
            "davit changed another's label or annotation on {name}"
        );
        Ok(())
    }

    fn others_marks<'a>(&self, node: &'a Object) -> impl Iterator<Item = &'a Value> {
        let taints = node.taints().iter().filter(|taint| !self.owns_taint(text(&taint["key"])));
        taints.chain(
            list(&node.status()["conditions"]).iter().filter(|it| !self.owns_condition(text(&it["type"]))),
        )
    }

    fn others_metadata<'a>(&self, node: &'a Object) -> impl Iterator<Item = (&'a String, &'a Value)> {
        let maps = ["labels", "annotations"].map(|field| node.metadata()[field].as_object());
        maps.into_iter().flatten().flatten().filter(|(key, value)| !self.owns_metadata(key, text(value)))
    }

    fn replaces_node_controllers(&self) -> bool {
        self.settings.health == HealthMode::Replace
    }

    fn owns_taint(&self, key: &str) -> bool {
        match key {
            OUT_OF_SERVICE => self.settings.frees_volumes(),
            OUTDATED_TAINT | SUSPECT_TAINT => self.settings.rolls_out(),
            _ if is_fence_taint(key) => self.may_fence,
            _ => {
                self.replaces_node_controllers()
                    && key.strip_prefix(BUILT_IN).is_some_and(|it| STATE_TAINTS.contains(&it))
            }
        }
    }

    fn owns_condition(&self, name: &str) -> bool {
        (self.may_fence && CONDITIONS.contains(&name))
            || (self.replaces_node_controllers() && KUBELET_CONDITIONS.contains(&name))
    }

    fn owns_metadata(&self, key: &str, value: &str) -> bool {
        let (has_health, rolls_out) = (self.settings.health != HealthMode::Off, self.settings.rolls_out());
        match key {
            FENCE_NOTE | ORDER_NOTE => self.may_fence,
            EXCLUSION => self.may_fence && ["davit", NTH].contains(&value),
            OWNERS_NOTE => self.may_fence || has_health || rolls_out,
            HEALTH_NOTE => has_health,
            ROLLOUT_NOTE => rolls_out,
            RECEIPTS_NOTE => self.may_fence && self.settings.in_place.is_some(),
            AGENT_NOTE => self.settings.in_place.is_some(),
            _ if SHIELDS.contains(&key) => self.owns_shield && (self.may_fence || rolls_out),
            _ => self.replaces_node_controllers() && COPIED_LABELS.contains(&key),
        }
    }
}

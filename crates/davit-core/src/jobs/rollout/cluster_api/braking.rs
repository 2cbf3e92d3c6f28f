//! The brake on a MachineDeployment. In either mode it holds deleted Machines at their hooks.

use serde_json::json;

use super::{
    family::{Family, Member},
    hook,
    model::{DeploymentMetadata, MachineDeployment},
};
use crate::{
    cluster::Readiness,
    disruption::Record,
    jobs::{
        Plan,
        rollout::brake::{self, BrakeSpec, Pool, Signal},
    },
    kernel::{Amount, Span, clean, digest},
};

/// The settings that a NodeRollout has in its spec, from the deployment's annotations.
fn spec_of(deployment: &MachineDeployment) -> BrakeSpec {
    let text = |name: &str| {
        let value = deployment.annotations.get(&format!("davit.dev/{name}"))?;
        Some(clean(value).to_owned()).filter(|value| !value.is_empty())
    };
    let conditions = text("required-conditions").unwrap_or_default();
    BrakeSpec {
        canary: text("canary").map(Amount::Text),
        soak: text("soak").map(Span),
        node_interval: text("node-interval").map(Span),
        node_timeout: text("node-timeout").map(Span),
        pod_timeout: text("pod-timeout").map(Span),
        required_conditions: conditions
            .split(',')
            .filter(|it| !it.trim().is_empty())
            .map(Into::into)
            .collect(),
    }
}

impl<'a> Family<'a> {
    /// Brings the brake in `metadata` up to date, and says what it allows.
    pub(super) fn review_brake(&self, metadata: &mut DeploymentMetadata, plan: &mut Plan) -> Signal {
        let deployment = self.deployment;
        let nodes = |is_meant: &dyn Fn(&Member<'a>) -> bool| {
            self.members.iter().filter(|it| is_meant(it)).filter_map(|it| it.node).collect()
        };
        let is_undrained =
            |it: &Member<'a>| self.record_of(it).is_none_or(|record| record.status.emptied_at.is_none());
        let pool = Pool {
            rollout: &deployment.meta.key,
            revision: digest(&json!([deployment.template.identity, self.cutoff]).to_string()),
            updated: nodes(&|it| !it.is_outdated && !it.machine.is_deleting),
            outdated: nodes(&|it| it.is_outdated),
            leaving: nodes(&|it| it.is_outdated && it.machine.is_deleting && is_undrained(it)),
            size: deployment.replicas.unwrap_or(0) as usize,
            has_work: self.members.iter().any(|it| it.is_outdated),
            failures: Vec::new(),
        };
        // A deployment that is being deleted needs all its Machines to go.
        if deployment.is_deleting {
            metadata.brake = None.into();
            return Signal::default();
        }
        let mut stored = metadata.brake.value.take();
        let signal = brake::review(self.situation, &pool, &spec_of(deployment), &mut stored, plan);
        metadata.brake = stored.into();
        signal
    }

    pub(super) fn record_of(&self, member: &Member<'a>) -> Option<&'a Record> {
        self.situation.view.records().named(&hook::record_name(member.machine, member.node?))
    }

    /// How many drains of outdated Machines count against the canary. One that waits for its own node's sake does not.
    pub(super) fn drains_under_way(&self) -> usize {
        let records = self.members.iter().filter(|it| it.machine.is_deleting && it.is_braked());
        let counts = |record: &&Record| {
            !record.has_ended()
                && record.status.queue.as_ref().is_none_or(|queue| !queue.reason.is_about_the_node())
        };
        records.filter_map(|it| self.record_of(it)).filter(counts).count()
    }
}

impl Member<'_> {
    /// Whether its deletion is a step of the rollout. A machine that is broken or suspect is better gone.
    pub(super) fn is_braked(&self) -> bool {
        self.is_outdated
            && !self.machine.is_unhealthy
            && self.node.is_some_and(|node| node.readiness == Readiness::Ready && !node.is_suspect())
    }
}

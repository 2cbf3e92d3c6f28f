//! What a user sets for the brake, and what it stores. The comments on stored fields are the CRD's descriptions.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::ConditionStatus,
    kernel::{Amount, NodeName, Span, clean, is_label_key, named_variants, time::seconds},
};

/// Longer than the kubelet's first back-off, so that a container which crashes as it starts has done so twice.
const SOAK: SignedDuration = seconds(15);

/// How carefully a rollout goes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrakeSpec {
    /// How many nodes go at a time until pods have run well on that many: a count, or a percentage rounded up. By default 1. With 0 the rollout starts at its limits, and still halts on harm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<Amount>,
    /// How long pods must run well on the canary before the rollout widens. By default 15s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<Span>,
    /// How long after one node is done the next may start. By default at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_interval: Option<Span>,
    /// How long a node gets to be Ready with its required conditions, and a Job to finish. By default the policy's settleTimeout if it has one, and otherwise 15m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_timeout: Option<Span>,
    /// How long a pod on an updated node gets to be Ready. By default the policy's settleTimeout, which is 5m. One that is crashing gets at most 1m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_timeout: Option<Span>,
    /// The conditions that an updated node must have besides Ready, such as GPUReady or KernelDeadlock=False. At most 16.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(min = 1, max = 330)))]
    pub required_conditions: Vec<String>,
}

/// A [`BrakeSpec`], checked.
#[derive(Clone, Debug)]
pub(crate) struct Pace {
    pub canary: Amount,
    pub soak: SignedDuration,
    pub node_interval: SignedDuration,
    pub node_timeout: Option<SignedDuration>,
    pub pod_timeout: Option<SignedDuration>,
    pub conditions: Vec<(String, ConditionStatus)>,
}

impl BrakeSpec {
    /// The settings, or a sentence that says which is wrong.
    pub(crate) fn check(&self) -> Result<Pace, String> {
        let span = |field: &str, span: &Option<Span>| {
            let parse = |it: &Span| it.parse().map_err(|advice| format!("{field} is {:?}; {advice}.", it.0));
            span.as_ref().map(parse).transpose()
        };
        let canary = self.canary.clone().unwrap_or(Amount::Count(1));
        if canary.of(0).is_none() {
            return Err(format!(
                "canary is {:?}; write a count, or a percentage up to 100%.",
                canary.to_string()
            ));
        }
        Ok(Pace {
            canary,
            soak: span("soak", &self.soak)?.unwrap_or(SOAK),
            node_interval: span("nodeInterval", &self.node_interval)?.unwrap_or_default(),
            node_timeout: span("nodeTimeout", &self.node_timeout)?,
            pod_timeout: span("podTimeout", &self.pod_timeout)?,
            conditions: self
                .required_conditions
                .iter()
                .map(|text| condition(text))
                .collect::<Result<_, _>>()?,
        })
    }
}

fn condition(text: &str) -> Result<(String, ConditionStatus), String> {
    let (kind, status) = text.split_once('=').unwrap_or((text, "True"));
    let status = ConditionStatus::ALL.iter().find(|it| it.as_str().eq_ignore_ascii_case(clean(status)));
    let kind = clean(kind);
    (status.filter(|_| is_label_key(kind)).map(|status| (kind.to_owned(), *status))).ok_or_else(|| {
        format!("requiredConditions has {text:?}; write a type such as GPUReady, or KernelDeadlock=False.")
    })
}

/// How far the rollout of one revision is trusted.
// Nothing is skipped when empty, since a merge patch removes only what it names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Brake {
    /// A digest of what the nodes are being brought to. Another one ends a halt, and begins with a canary.
    pub revision: String,
    /// When this revision's rollout began.
    pub since: Timestamp,
    /// Since when pods have run well on the canary.
    pub soaking_since: Option<Timestamp>,
    /// The canary has passed, so the rollout goes at its own limits.
    pub widened: bool,
    /// Why the rollout has halted.
    pub halt: Option<Halt>,
    /// The nodes that repel new pods. They do until davit resume, or until they are updated again.
    pub suspects: Vec<NodeName>,
    /// The nodes on which pods have failed, with no halt yet or before davit resume. A new revision suspects those where pods still fail.
    pub doubted: Vec<NodeName>,
    /// The workloads whose failing pods prove nothing: they were failing before they moved, or a person has accepted them. At most 200.
    pub excused: Vec<Excuse>,
    /// The nodes whose faults a person has accepted, with davit resume.
    pub accepted: Vec<NodeName>,
}

impl Brake {
    /// What is left once a person has looked at the halt. The rollout starts again with a canary.
    pub fn resumed(&self) -> Self {
        let mut rest =
            Self { halt: None, suspects: Vec::new(), soaking_since: None, widened: false, ..self.clone() };
        let Some(halt) = &self.halt else { return self.clone() };
        rest.doubted.extend(self.suspects.iter().filter(|name| !self.doubted.contains(name)).cloned());
        rest.accepted.extend(halt.nodes.iter().map(|it| it.node.clone()));
        for FailedPod { workload, .. } in &halt.pods {
            if rest.excused.iter().all(|it| it.workload != *workload) {
                rest.excused.push(Excuse { workload: workload.clone(), ready: None });
            }
        }
        rest
    }

    /// Whether only the canary may go.
    pub(crate) fn is_canary(&self) -> bool {
        !self.widened && self.halt.is_none()
    }
}

/// A workload that is not held against the updated nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Excuse {
    /// Its kind, namespace and name.
    pub workload: String,
    /// How many Ready pods it had. It counts again once it has more, and none that is not Ready. With none, a person has accepted it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub ready: Option<u32>,
}

/// A stop to a rollout, with its evidence.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Halt {
    /// When it halted.
    pub since: Timestamp,
    /// The first sign of harm, in a sentence.
    pub message: String,
    /// The pods that fail on updated nodes and not on old ones: the first 50.
    pub pods: Vec<FailedPod>,
    /// The nodes that have failed: the first 50.
    pub nodes: Vec<FailedNode>,
    /// The webhook has been told, or given up on.
    pub notified: bool,
}

/// A pod that fails on an updated node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FailedPod {
    /// The pod, as namespace/name.
    pub pod: String,
    /// Its workload's kind, namespace and name.
    pub workload: String,
    /// The node that it is on.
    pub node: NodeName,
    /// Since when it has not been Ready.
    pub since: Timestamp,
    /// One of its containers keeps crashing, as in CrashLoopBackOff.
    pub crashing: bool,
}

/// A node that an update has left unwell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FailedNode {
    /// The node.
    pub node: NodeName,
    /// What is wrong.
    pub reason: NodeFault,
    /// The same, in words that follow the node's name.
    pub message: String,
    /// Since when.
    pub since: Timestamp,
}

named_variants!(NodeFault {
    #[default]
    NotReady,
    ConditionMissing,
    NotBack,
    WorkFailed
});

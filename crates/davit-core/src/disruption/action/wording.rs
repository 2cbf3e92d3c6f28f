//! An action in words, for logs, statuses and dry runs.

use std::fmt;

use super::{DisruptionAction, Revision};
use crate::kernel::{FencePart, HookCall, RemediationCall};

/// Completes "davit would ..." and "could not ...".
impl fmt::Display for DisruptionAction {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreateRecord { name, .. } => write!(out, "create NodeDisruption {name}"),
            Self::SetStatus { record, status, .. } => {
                write!(out, "set NodeDisruption {} to {}", record.key, status.phase.unwrap_or_default())
            }
            Self::SetImpact { record, .. } => {
                write!(out, "note what NodeDisruption {} did to the apps", record.key)
            }
            Self::ReviseRecord { record, revision: Revision::Cancel, .. } => {
                write!(out, "cancel NodeDisruption {}", record.key)
            }
            Self::ReviseRecord { record, revision: Revision::Limit { .. }, .. } => {
                write!(out, "change the terms of NodeDisruption {}", record.key)
            }
            Self::ReviseRecord { record, revision: Revision::Asked(_), .. } => {
                write!(out, "note a caller's evictions in NodeDisruption {}", record.key)
            }
            Self::ReviseRecord { record, .. } => {
                write!(out, "move the deadline of NodeDisruption {}", record.key)
            }
            Self::DeleteNodeClaim { claim } => write!(out, "delete NodeClaim {}", claim.key),
            Self::Hook { call, instance, hook, .. } => {
                let verb = match call {
                    HookCall::Describe => "look up",
                    HookCall::Heartbeat => "extend",
                    HookCall::Complete => "complete",
                };
                write!(out, "{verb} lifecycle hook {:?} of {instance}", hook.name)
            }

            Self::ReadPool { instance, .. } => write!(out, "read the Auto Scaling group of {instance}"),
            Self::QueryGate { query, .. } => write!(out, "ask Prometheus for {query:?}"),
            Self::WriteLedger { slots, .. } => {
                write!(
                    out,
                    "write the ledger, with {} slots held",
                    slots.iter().filter(|slot| slot.ended_at.is_none()).count()
                )
            }
            Self::CreatePlaceholder(pod) => {
                write!(out, "ask for room for pod {} with placeholder {}", pod.original, pod.key)
            }
            Self::DeletePlaceholder { pod, .. } => write!(out, "delete placeholder {}", pod.key),
            Self::SetPolicyStatus { policy, .. } => {
                write!(out, "set the status of DisruptionPolicy {}", policy.key)
            }
            Self::Scale { kind, object, value: Some(value), .. } => {
                write!(out, "set {kind} {} to {value}", object.key)
            }
            Self::Scale { kind, object, .. } => write!(out, "update davit's note on {kind} {}", object.key),
            Self::ReplaceMachine { instance, .. } => {
                write!(out, "have its Auto Scaling group replace {instance}")
            }
            Self::DeleteRecord { record } => write!(out, "collect NodeDisruption {}", record.key),

            Self::Fence { node, part: FencePart::Whole, .. } => write!(out, "fence node {}", node.key),
            Self::Fence { node, part: FencePart::Cordon, .. } => write!(out, "cordon node {}", node.key),
            Self::Fence { node, part: FencePart::Taint, .. } => write!(out, "taint node {}", node.key),
            Self::Fence { node, part: FencePart::Exclusion, .. } => {
                write!(out, "exclude node {} from load balancers", node.key)
            }
            Self::Disown { kind, object } => write!(out, "give up the ownership of {kind} {}", object.key),
            Self::Maintain { what, .. } => out.write_str(what),
            Self::Unfence { node, .. } => write!(out, "lift the fence from node {}", node.key),
            Self::SetConditions { node, set, .. } if set.is_empty() => {
                write!(out, "remove davit's conditions from node {}", node.key)
            }
            Self::SetConditions { node, .. } => write!(out, "set the conditions of node {}", node.key),
            Self::Annotate { pod, warning, .. } if warning.cause.is_none() => {
                write!(out, "remove davit's annotations from pod {}", pod.key)
            }
            Self::Annotate { pod, .. } => write!(out, "annotate pod {}", pod.key),
            Self::Evict { pod, .. } => write!(out, "evict pod {}", pod.key),
            Self::MarkTarget { pod, .. } => write!(out, "set DisruptionTarget on pod {}", pod.key),
            Self::DeletePod { pod, .. } => write!(out, "delete pod {} past its PodDisruptionBudget", pod.key),
            Self::Remediate { machine, .. } => write!(out, "ask Cluster API to remediate Machine {machine}"),
            Self::Remediation { call, node, template, .. } => {
                let verb = match call {
                    RemediationCall::Create => "create",
                    RemediationCall::Read => "read",
                    RemediationCall::TimeOut => "time out",
                    RemediationCall::Delete => "delete",
                };
                write!(out, "{verb} {} {}/{node}", template.made_kind(), template.namespace)
            }
            Self::ReadOwner { owner, .. } => write!(out, "read {owner}"),
            Self::ReadNode { name, .. } => write!(out, "read node {name}"),
            Self::ReadCause { record, .. } => write!(out, "read NodeDisruption {} and its node", record.key),
            Self::ListPods { node, .. } => write!(out, "list the pods of node {node}"),
            Self::Announce(event) => write!(out, "create a {} Event for {}", event.reason(), event.about.key),
        }
    }
}

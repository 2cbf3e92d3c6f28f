//! Why one pod cannot leave, what would let it, and whether the deadline will.

use davit_core::{
    cluster::{Pdb, Pod},
    disruption::{Blocker, BlockerReason, Disruption},
    jobs::View,
};
use jiff::Timestamp;
use serde::Serialize;

use crate::commands::words::{count, few};

/// A pod that cannot leave, as `-o json` shows it. These fields are public, and never change.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Obstacle {
    pub pod: String,
    pub reason: BlockerReason,
    /// The PDBs that select the pod.
    pub budgets: Vec<String>,
    /// Why the pod cannot leave.
    pub message: String,
    /// What a person can do about it.
    pub remedy: String,
    /// When a deadline ends the wait, if one does.
    pub override_at: Option<Timestamp>,
}

impl Obstacle {
    /// What holds the pod, if anything does. PDBs are read afresh, which needs no controller, but only a controller
    /// knows how an eviction was answered.
    pub fn of(
        view: &View,
        pod: &Pod,
        reported: Option<&Blocker>,
        disruption: Option<&Disruption<'_>>,
    ) -> Option<Self> {
        let pdbs = view.pdbs_covering(pod);
        let names: Vec<_> = pdbs.iter().map(|pdb| pdb.meta.key.to_string()).collect();
        let (reason, (message, remedy)) = match pdbs.as_slice() {
            _ if !Pdb::would_refuse(&pdbs, pod)
                || reported.is_some_and(|blocker| is_before_eviction(blocker.reason)) =>
            {
                return Self::reported(pod, reported?, disruption);
            }
            [pdb] => (BlockerReason::DisruptionBudget, (arithmetic(pdb), way_out(view, pdb, pod))),
            _ => (
                BlockerReason::SeveralBudgets,
                (
                    format!(
                        "Kubernetes evicts no pod that several PodDisruptionBudgets select, whatever they allow: {}.",
                        names.join(", ")
                    ),
                    "Change their selectors, or delete some, so that only one selects the pod.".into(),
                ),
            ),
        };
        let override_at = disruption.and_then(|disruption| disruption.delete_at(pod));
        Some(Self { pod: pod.meta.key.to_string(), reason, budgets: names, message, remedy, override_at })
    }

    fn reported(pod: &Pod, blocker: &Blocker, disruption: Option<&Disruption<'_>>) -> Option<Self> {
        // The status is from before the pod began to stop.
        if pod.grace_ends.is_some() != (blocker.reason == BlockerReason::StuckTerminating) {
            return None;
        }
        let drain = format!("davit drain {}", pod.node.as_deref().unwrap_or("NODE"));
        let (preface, remedy): (_, &str) = match blocker.reason {
            BlockerReason::DisruptionBudget | BlockerReason::SeveralBudgets => {
                ("At the last try: ", "Nothing: there is room now, and a running controller tries again.")
            }
            BlockerReason::EvictionRefused => (
                "The API server refuses the eviction: ",
                "Have the admission webhook or policy named there allow it, or give davit the permission named there.",
            ),
            BlockerReason::EvictionFailing => (
                "The eviction keeps failing: ",
                "Check the API server, and any admission webhook on pods/eviction. davit keeps trying.",
            ),
            BlockerReason::Protected => {
                ("davit may not remove it. ", "Remove the pod yourself, or turn that setting on.")
            }
            BlockerReason::DoNotDisrupt => (
                "A voluntary drain waits for it. ",
                &format!(
                    "Let it finish, remove the marker or change the policy. Or evict it with `{drain} --ignore-do-not-disrupt`, which leaves PodDisruptionBudgets in force."
                ),
            ),
            BlockerReason::Deferred => (
                "It has put the drain off, for at most its policy's drain.maxDeferral. ",
                &format!("Wait until it lets go. Or evict it with `{drain} --ignore-do-not-disrupt`."),
            ),
            BlockerReason::AwaitingReplacement => (
                "It must have a Ready replacement first. ",
                "Put right what is named there, or annotate the Deployment davit.dev/surge=false to go without. After a reset, undrain the node and drain it again.",
            ),
            BlockerReason::Recreated => (
                "davit has stopped evicting it. ",
                "Have its owner place it elsewhere, then delete the pod. Or label it cluster.x-k8s.io/drain=skip to leave it running.",
            ),
            BlockerReason::WorkloadShort => (
                "Evicting it would deepen an outage. ",
                "Get the workload's other pods Ready. Once `davit status` shows a halt, `davit resume` goes on without them.",
            ),
            BlockerReason::NoRoom => (
                "A voluntary drain waits for room. ",
                &format!(
                    "Add a node that it fits on, or free room on one. Or evict it all the same with `{drain} --ignore-room`."
                ),
            ),
            BlockerReason::StuckTerminating => (
                "The pod was told to stop, and is still there. ",
                "Have the owner of its finalizers finish, or repair the kubelet. davit never force-deletes a pod.",
            ),
        };
        let override_at = match disruption {
            Some(disruption) if gives_way(blocker.reason) => disruption.delete_at(pod),
            _ => None,
        };
        Some(Self {
            pod: blocker.pod.clone(),
            reason: blocker.reason,
            budgets: blocker.budgets.clone(),
            message: format!("{preface}{}", blocker.message),
            remedy: remedy.into(),
            override_at,
        })
    }
}

/// Whether a deadline ends the wait.
pub fn gives_way(reason: BlockerReason) -> bool {
    !matches!(
        reason,
        BlockerReason::EvictionRefused | BlockerReason::Protected | BlockerReason::StuckTerminating
    )
}

/// Whether only a delete, which `--override-pdbs` allows, ends the wait.
pub fn needs_override(reason: BlockerReason) -> bool {
    matches!(
        reason,
        BlockerReason::DisruptionBudget | BlockerReason::SeveralBudgets | BlockerReason::EvictionFailing
    )
}

/// Whether davit is not yet trying to evict the pod, so that no PDB can be the reason.
fn is_before_eviction(reason: BlockerReason) -> bool {
    matches!(
        reason,
        BlockerReason::DoNotDisrupt
            | BlockerReason::Deferred
            | BlockerReason::AwaitingReplacement
            | BlockerReason::Recreated
            | BlockerReason::WorkloadShort
            | BlockerReason::NoRoom
    )
}

fn arithmetic(pdb: &Pdb) -> String {
    let Pdb { healthy, required, expected, allowed, .. } = pdb;
    let name = &pdb.meta.key;
    match &pdb.sync_error {
        Some(error) => format!(
            "PodDisruptionBudget {name} allows nothing, because Kubernetes cannot work it out: {error}"
        ),
        None if pdb.outdated => {
            format!("PodDisruptionBudget {name} allows nothing until Kubernetes has counted its pods.")
        }
        None => format!(
            "PodDisruptionBudget {name} has {healthy} of {} healthy and requires {required}, so it allows {}.",
            count(*expected, "pod"),
            count(*allowed, "disruption"),
        ),
    }
}

fn way_out(view: &View, pdb: &Pdb, pod: &Pod) -> String {
    let key = &pdb.meta.key;
    let edit = format!("`kubectl -n {} edit pdb {}`", key.namespace, key.name);
    if pdb.sync_error.is_some() {
        return format!("Give it a whole number as minAvailable, which works for pods of any owner: {edit}.");
    }
    if pdb.outdated {
        return "Wait a moment. If this lasts, check kube-controller-manager.".into();
    }
    // A pod that is not Ready costs the PDB nothing, and goes once the PDB is met.
    let wanted = i64::from(pdb.required) + i64::from(pod.ready);
    let lacking = count((wanted - i64::from(pdb.healthy)).max(1), "more healthy pod");
    let mut advice = if wanted > pdb.expected.into() {
        format!(
            "The budget needs every pod that there is. Unless an operator opens it after the cordon, scale up for {lacking}, or relax it: {edit}."
        )
    } else {
        format!("Get {lacking}, or relax the budget: {edit}.")
    };
    let others =
        view.pods().last_seen().in_namespace(&key.namespace).filter(|other| other.meta.uid != pod.meta.uid);
    let unready = others.filter(|other| {
        pdb.covers(other) && other.is_drainable() && !other.ready && other.grace_ends.is_none()
    });
    let unready: Vec<_> = unready
        .map(|other| {
            format!(
                "{} ({})",
                other.meta.key.name,
                other.node.as_ref().map_or("not scheduled".into(), |node| format!("on {node}"))
            )
        })
        .collect();
    if !unready.is_empty() {
        advice += &format!(" Not Ready: {}.", few(&unready));
    }
    if !pod.ready {
        advice +=
            " This pod is not Ready itself, so unhealthyPodEvictionPolicy: AlwaysAllow would let it go.";
    }
    advice
}

//! How often each fault struck and each rare branch was taken. A zero is a hole in the testing.

use std::fmt;

use crate::{
    cluster::{
        facts::is_out_of_service,
        names::{HEALTH_NOTE, POD_CAUSE, SURGE_NOTE},
        taints::is_evicting,
    },
    disruption::facts::{has_ended, has_fence_note, has_fence_taint},
    engine::{check::Observation, faults::Fault, state::Actor},
    jobs::{
        guard::facts::is_eviction,
        rollout::{
            brake::facts::{halt_of, is_suspect},
            in_place::facts::order_of,
        },
    },
    server::{Call, Change, Kind, Object, Reply, Store, Verb, list, text},
};

/// A branch is known by its effect, so the controller carries no probes.
type Branch = (&'static str, fn(&Write) -> bool);

const BRANCHES: &[Branch] = &[
    ("a node is fenced", |w| w.gains(Kind::Node, has_fence_note)),
    ("a fence is lifted", |w| w.gains(Kind::Node, |node| !has_fence_note(node))),
    ("a fence is lifted, leaving another's cordon", |w| {
        w.gains(Kind::Node, |node| !has_fence_note(node) && node.is_cordoned())
    }),
    ("an overwritten taint is put back", |w| {
        w.gains(Kind::Node, has_fence_taint) && !w.gains(Kind::Node, has_fence_note)
    }),
    ("a node is cordoned though its taint is refused", |w| {
        w.gains(Kind::Node, |node| has_fence_note(node) && !has_fence_taint(node))
    }),
    ("a node is put out of service", |w| w.gains(Kind::Node, is_out_of_service)),
    ("a write to a node conflicts", |w| w.call.kind == Kind::Node && w.reply.code == 409),
    ("a record is created twice", |w| {
        w.call.kind == Kind::Record && w.call.verb == Verb::Create && w.reply.code == 409
    }),
    ("a write lands with nobody waiting", |w| w.abandoned && !w.changes.is_empty()),
    ("a fence lands with no live record", |w| {
        let is_live = |record: &Object| !has_ended(record) && record.spec()["cancelled"] != true;
        w.gains(Kind::Node, has_fence_note)
            && !w.store.all(Kind::Record).any(|record| record.node_name() == w.call.key && is_live(record))
    }),
    ("a pod is told its cause", |w| w.gains(Kind::Pod, |pod| pod.annotation(POD_CAUSE).is_some())),
    ("a pod that stays has its cause removed", |w| {
        w.gains(Kind::Pod, |pod| pod.annotation(POD_CAUSE).is_none())
    }),
    ("a pod is evicted", |w| w.call.verb == Verb::Evict && !w.changes.is_empty() && w.reply.is_success()),
    ("a PDB refuses an eviction", |w| w.says(429, "has no room")),
    ("two PDBs select one pod", |w| w.says(500, "more than one")),
    ("an eviction finds its pod gone", |w| w.call.verb == Verb::Evict && w.reply.code == 404),
    ("a UID spares a successor pod", |w| {
        w.call.removes_pod() && w.reply.code == 409 && !w.says(409, "budgets")
    }),
    ("grace is cut", |w| w.gains(Kind::Pod, has_cut_grace)),
    ("a PDB is overridden", |w| w.call.verb == Verb::Delete && w.gains(Kind::Pod, Object::is_terminating)),
    ("a blocker is named", |w| {
        w.gains(Kind::Record, |record| !list(&record.status()["blockers"]).is_empty())
    }),
    ("a tolerating pod is reported", |w| {
        w.gains(Kind::Record, |record| !list(&record.status()["toleratingPods"]).is_empty())
    }),
    ("a pod is named as stuck terminating", |w| {
        w.gains(Kind::Record, |record| {
            list(&record.status()["blockers"]).iter().any(|b| b["reason"] == "StuckTerminating")
        })
    }),
    ("a record is Drained", |w| w.gains(Kind::Record, |record| record.phase() == "Drained")),
    ("a late pod reopens a drain", |w| {
        w.gains(Kind::Record, |record| record.phase() != "Drained")
            && w.gains(Kind::Record, |record| record.phase() == "Draining")
    }),
    ("a record is Scheduled", |w| w.gains(Kind::Record, |record| record.phase() == "Scheduled")),
    ("a record queues for a budget", |w| w.gains(Kind::Record, |record| waits_for(record) == "Budget")),
    ("a record queues for displaced pods", |w| {
        w.gains(Kind::Record, |record| waits_for(record) == "Settling")
    }),
    ("a record queues for room", |w| w.gains(Kind::Record, |record| waits_for(record) == "NoRoom")),
    ("a drain under way waits for room", |w| {
        w.gains(Kind::Record, |record| {
            list(&record.status()["blockers"]).iter().any(|it| it["reason"] == "NoRoom")
        })
    }),
    ("a placeholder asks for room", |w| {
        w.call.kind == Kind::Pod && w.call.verb == Verb::Create && w.reply.is_success()
    }),
    ("a stuck drain gives way", |w| w.gains(Kind::Record, |record| waits_for(record) == "Retrying")),
    ("a record is halted", |w| w.gains(Kind::Record, |record| waits_for(record) == "Halted")),
    ("a record queues for a list", |w| {
        w.gains(Kind::Record, |record| record.phase() == "Queued" && tells(record, "a current list of"))
    }),
    ("a record queues in a pause", |w| w.gains(Kind::Record, |record| waits_for(record) == "Paused")),
    ("a queued record gets its turn", |w| {
        w.edits(Kind::Record).any(|(old, new)| old.phase() == "Queued" && new.phase() == "Draining")
    }),
    ("an admission loses to another", |w| w.call.kind == Kind::ConfigMap && w.reply.code == 409),
    ("a checkpoint is saved", |w| w.call.kind == Kind::Checkpoint && !w.changes.is_empty()),
    ("a pod is resized", |w| w.call.verb == Verb::Resize && !w.changes.is_empty()),
    ("a resize conflicts", |w| w.call.verb == Verb::Resize && w.reply.code == 409),
    ("a resize is withdrawn", |w| {
        w.call.verb == Verb::Resize && w.edits(Kind::Pod).any(|(old, _)| old.is("PodResizePending"))
    }),
    ("a pod is evicted for its size", |w| w.call.evicts_for_size() && w.reply.is_success()),
    ("a Deployment is surged", |w| w.gains(Kind::Deployment, |it| it.annotation(SURGE_NOTE).is_some())),
    ("a Deployment is restored", |w| w.gains(Kind::Deployment, |it| it.annotation(SURGE_NOTE).is_none())),
    ("a reverted surge is named", |w| w.gains(Kind::Record, |record| tells(record, "has reset it"))),
    ("an eviction is stored", |w| w.call.body["spec"]["cause"] == "Eviction" && w.reply.is_success()),
    ("an eviction queues", |w| w.gains(Kind::Record, |it| is_eviction(it) && it.phase() == "Queued")),
    ("an eviction gets a surge", |w| {
        w.gains(Kind::Deployment, |it| {
            it.annotation(SURGE_NOTE).is_some_and(|note| note.contains("eviction"))
        })
    }),
    ("an evictor falls silent", |w| w.gains(Kind::Record, |it| is_eviction(it) && it.phase() == "Noted")),
    ("a volume is waited for", |w| w.gains(Kind::Record, |record| tells(record, "to detach"))),
    ("a node is given back", |w| w.gains(Kind::Record, |record| tells(record, "node is given back"))),
    ("a machine is replaced", |w| w.gains(Kind::Record, |record| record.status()["replacedAt"].is_string())),
    ("a node is called silent", |w| {
        w.gains(Kind::Node, |node| node.condition("Ready").is_some_and(|it| it["status"] == "Unknown"))
    }),
    ("a pod is marked not Ready", |w| w.gains(Kind::Pod, |pod| !pod.is("Ready"))),
    ("a node is tainted in its zone's turn", |w| w.gains(Kind::Node, is_evicting)),
    ("not-ready is swapped for unreachable", |w| {
        w.edits(Kind::Node)
            .any(|(old, new)| has_no_execute(old, "not-ready") && has_no_execute(new, "unreachable"))
    }),
    ("a taint's first sighting is stored", |w| {
        w.gains(Kind::Node, |node| {
            node.annotation(HEALTH_NOTE).is_some_and(|note| note.contains("taintsSeen"))
        })
    }),
    ("a pod is deleted for a taint", |w| {
        w.gains(Kind::Pod, |pod| {
            pod.condition("DisruptionTarget").is_some_and(|it| it["reason"] == "DeletionByTaintManager")
        })
    }),
    ("a pod is force-deleted", |w| w.call.body["gracePeriodSeconds"] == 0 && w.reply.is_success()),
    ("a node is back in service", |w| w.gains(Kind::Node, |node| !is_out_of_service(node))),
    ("a repaired node recovers first", |w| w.gains(Kind::Record, |record| tells(record, "has recovered"))),
    ("repair halts", |w| w.gains(Kind::Policy, |policy| policy.is("RepairHalted"))),
    ("a MachineSet is made", |w| (w.call.kind, w.reply.code) == (Kind::MachineSet, 201)),
    ("a MachineSet is deleted", |w| (w.call.kind, w.call.verb) == (Kind::MachineSet, Verb::Delete)),
    ("an order loses to another write", |w| (w.call.kind, w.reply.code) == (Kind::MachineDeployment, 409)),
    ("a group is surged", |w| w.gains(Kind::Rollout, |it| it.status()["groups"][0]["surge"] == 1)),
    ("a NodeRollout halts", |w| w.gains(Kind::Rollout, |it| halt_of(it).is_some())),
    ("a MachineDeployment halts", |w| w.gains(Kind::MachineDeployment, |it| halt_of(it).is_some())),
    ("a node is closed as suspect", |w| w.gains(Kind::Node, is_suspect)),
    ("an agent claims an order", |w| {
        w.gains(Kind::Node, |node| order_of(node).is_some_and(|it| it["claimedBy"].is_string()))
    }),
    ("an order is given again", |w| {
        w.gains(Kind::Node, |node| order_of(node).is_some_and(|it| it["attempt"] == 1))
    }),
    ("a notice is withdrawn", |w| w.gains(Kind::Record, |record| record.spec()["cancelled"] == true)),
    ("a hook is over", |w| w.gains(Kind::Record, |record| record.status()["releasedAt"].is_string())),
    ("a NodeClaim is deleted", |w| w.call.kind == Kind::NodeClaim && w.reply.is_success()),
    ("a record is Finished", |w| w.gains(Kind::Record, |record| record.phase() == "Finished")),
    ("a record is Cancelled", |w| w.gains(Kind::Record, |record| record.phase() == "Cancelled")),
    ("an agent stores a notice first", |w| {
        w.call.body["spec"]["notice"]["channel"] == "imds" && w.reply.is_success()
    }),
    ("an agent evicts a pod", |w| {
        w.call.body["metadata"]["labels"]["davit.dev/agent"].is_string() && w.reply.is_success()
    }),
    ("the Lease is released", |w| w.gains(Kind::Lease, |lease| holder(lease).is_empty())),
    ("the Lease is taken from its holder", |w| {
        w.edits(Kind::Lease).any(|(old, new)| {
            holder(old) != holder(new) && !holder(old).is_empty() && !holder(new).is_empty()
        })
    }),
];

/// A write of davit's that reached the server.
struct Write<'a> {
    store: &'a Store,
    call: &'a Call,
    reply: &'a Reply,
    changes: &'a [Change],
    abandoned: bool,
}

impl Write<'_> {
    fn edits(&self, kind: Kind) -> impl Iterator<Item = (&Object, &Object)> {
        let changes = self.changes.iter().filter(move |change| change.object.kind == kind);
        changes.filter_map(|change| Some((change.before.as_deref()?, &*change.object)))
    }

    fn gains(&self, kind: Kind, quality: fn(&Object) -> bool) -> bool {
        self.edits(kind).any(|(old, new)| quality(new) && !quality(old))
    }

    fn says(&self, code: u16, words: &str) -> bool {
        self.reply.code == code && self.reply.says(words)
    }
}

fn has_no_execute(node: &Object, key: &str) -> bool {
    node.taints().iter().any(|taint| taint["effect"] == "NoExecute" && text(&taint["key"]).ends_with(key))
}

fn waits_for(record: &Object) -> &str {
    text(&record.status()["queue"]["reason"])
}

fn tells(record: &Object, words: &str) -> bool {
    text(&record.status()["message"]).contains(words)
}

fn has_cut_grace(pod: &Object) -> bool {
    let given = pod.metadata()["deletionGracePeriodSeconds"].as_u64();
    given.is_some() && given < pod.spec()["terminationGracePeriodSeconds"].as_u64()
}

fn holder(lease: &Object) -> &str {
    text(&lease.spec()["holderIdentity"])
}

/// The counts of one run or of many.
#[derive(Clone, Debug)]
pub struct Coverage {
    faults: [u64; Fault::ALL.len()],
    branches: [u64; BRANCHES.len()],
}

impl Default for Coverage {
    fn default() -> Self {
        Self { faults: [0; Fault::ALL.len()], branches: [0; BRANCHES.len()] }
    }
}

impl Coverage {
    pub(crate) fn count_fault(&mut self, fault: Fault) {
        self.faults[fault as usize] += 1;
    }

    pub(crate) fn observe(&mut self, store: &Store, observation: &Observation) {
        if let &Observation::Arrived { actor: Actor::Davit(_), call, reply, changes, abandoned } = observation
            && call.is_write()
        {
            let write = Write { store, call, reply, changes, abandoned };
            for (count, (_, is_taken)) in self.branches.iter_mut().zip(BRANCHES) {
                *count += u64::from(is_taken(&write));
            }
        }
    }

    /// Adds another run's counts.
    pub fn add(&mut self, other: &Self) {
        let counts = self.faults.iter_mut().chain(&mut self.branches);
        counts.zip(other.faults.iter().chain(&other.branches)).for_each(|(count, more)| *count += more);
    }

    /// The faults that never struck, and the branches that were never taken.
    pub fn unreached(&self) -> Vec<&'static str> {
        self.faults().chain(self.branches()).filter(|(_, count)| *count == 0).map(|(name, _)| name).collect()
    }

    fn faults(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Fault::ALL.iter().map(|fault| fault.describe()).zip(self.faults)
    }

    fn branches(&self) -> impl Iterator<Item = (&'static str, u64)> {
        BRANCHES.iter().map(|(name, _)| *name).zip(self.branches)
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Faults")?;
        self.faults().try_for_each(|(name, count)| writeln!(f, "{count:>10}  {name}"))?;
        writeln!(f, "Branches")?;
        self.branches().try_for_each(|(name, count)| writeln!(f, "{count:>10}  {name}"))
    }
}

//! What PodDisruptionBudgets would do to a drain.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    cluster::{Pdb, Pod},
    jobs::View,
};

/// What one PodDisruptionBudget would do to the drains.
#[derive(Debug, Serialize)]
pub struct PdbOutlook {
    /// The PDB's namespace and name.
    pub name: String,
    /// Whether it would let the pods go.
    pub verdict: Verdict,
    /// The pods on the nodes that it covers.
    pub pods: Vec<String>,
    /// The numbers behind the verdict, in a sentence.
    pub message: String,
}

/// Whether a PDB would let its pods go, from the worst answer to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Verdict {
    /// The pods cannot go while the PDB and its workload stay as they are. An operator may change either on seeing the cordon.
    Never,
    /// No pod may go now, but that can change.
    Blocks,
    /// The pods must go a few at a time.
    Slows,
    /// All of the pods may go at once.
    Allows,
}

/// A pod that a drain would evict.
pub(super) struct Leaving<'a> {
    pub pod: &'a Pod,
    /// It gets a replacement first.
    pub is_surged: bool,
    /// Why it gets none, if its Deployment has opted in.
    pub objection: Option<String>,
}

/// The PDBs that cover these pods. The worst verdicts come first.
pub(super) fn pdbs(view: &View, leaving: &[Leaving<'_>]) -> Vec<PdbOutlook> {
    let keys: BTreeSet<_> =
        leaving.iter().flat_map(|leaving| view.pdbs_covering(leaving.pod)).map(|pdb| &pdb.meta.key).collect();
    let outlook = |pdb: &Pdb| {
        let own: Vec<_> = leaving.iter().filter(|leaving| pdb.covers(leaving.pod)).collect();
        let (verdict, message) = judge(view, pdb, &own);
        let pods = own.iter().map(|leaving| leaving.pod.meta.key.to_string()).collect();
        PdbOutlook { name: pdb.meta.key.to_string(), verdict, pods, message }
    };
    let mut all: Vec<_> =
        keys.into_iter().filter_map(|key| view.pdbs().last_seen().get(key)).map(outlook).collect();
    all.sort_by_key(|outlook| outlook.verdict);
    all
}

fn judge(view: &View, pdb: &Pdb, leaving: &[&Leaving<'_>]) -> (Verdict, String) {
    let Pdb { healthy, required, expected, allowed, .. } = *pdb;
    let refused = |leaving: &&&Leaving<'_>| Pdb::would_refuse(&view.pdbs_covering(leaving.pod), leaving.pod);
    let shared = leaving.iter().filter(refused).find(|leaving| view.pdbs_covering(leaving.pod).len() > 1);
    let needs_room = |leaving: &&&Leaving<'_>| !leaving.is_surged || pdb.is_relative || healthy < required;
    let is_refusing = leaving.iter().filter(needs_room).any(|leaving| refused(&leaving));
    let charged = leaving.iter().filter(needs_room).filter(|leaving| leaving.pod.ready).count();
    let count = format!("It requires {required} of {expected} healthy, and has {healthy}");
    match &pdb.sync_error {
        _ if let Some(shared) = shared => (
            Verdict::Never,
            format!(
                "Kubernetes evicts no pod that several budgets select, as they do {}.",
                shared.pod.meta.key
            ),
        ),
        Some(error) if is_refusing => (Verdict::Never, format!("Kubernetes cannot work it out: {error}")),
        _ if is_refusing && pdb.outdated => (Verdict::Blocks, "Kubernetes has yet to count its pods.".into()),
        _ if is_refusing && pdb.has_no_slack() => (
            Verdict::Never,
            format!("{count}, so none may go unless it changes, as some operators see to after a cordon."),
        ),
        _ if is_refusing => (Verdict::Blocks, format!("{count}, so none may go until more are.")),
        _ if charged > usize::try_from(allowed).unwrap_or(0) => {
            (Verdict::Slows, format!("{count}, so {allowed} may go at a time."))
        }
        _ => (Verdict::Allows, format!("{count}.")),
    }
}

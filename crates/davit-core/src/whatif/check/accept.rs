//! Findings that a person knows of, and has accepted with `--accept` or the annotation `davit.dev/accept`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{
    apps::Apps,
    finding::{Finding, FindingKind, Owner},
};
use crate::kernel::clean;

const FLAG: &str = "--accept";

/// An accept that matches no finding. Its fields are public through `-o json`, and never change.
#[derive(Debug, PartialEq, Serialize)]
pub struct UnusedAccept {
    /// The id or the kind, in lower case.
    pub accept: String,
    /// `--accept`, or the object with the annotation.
    pub source: String,
}

impl UnusedAccept {
    /// Whether it was given with the flag.
    pub fn is_flag(&self) -> bool {
        self.source == FLAG
    }

    /// Whether it names no kind of finding, so that it could never match.
    pub fn is_misspelt(&self) -> bool {
        let kind = self.accept.split(':').next();
        FindingKind::ALL.iter().all(|known| Some(known.as_str()) != kind)
    }
}

/// What one flag or one object accepts, and whether each accept has matched.
struct Source {
    name: String,
    accepts: BTreeMap<String, bool>,
}

impl Source {
    /// Reads lists of ids and kinds, with commas or spaces between them.
    fn of<'a>(lists: impl Iterator<Item = &'a str>, name: impl FnOnce() -> String) -> Option<Self> {
        let words =
            lists.flat_map(|list| clean(list).split(|letter: char| letter == ',' || letter.is_whitespace()));
        let accepts: BTreeMap<_, _> =
            words.filter(|word| !word.is_empty()).map(|word| (word.to_lowercase(), false)).collect();
        (!accepts.is_empty()).then(|| Self { name: name(), accepts })
    }

    fn apply(&mut self, finding: &mut Finding) {
        for word in [&*finding.id, finding.kind.as_str()] {
            if let Some(is_used) = self.accepts.get_mut(word) {
                *is_used = true;
                finding.accepted_by.get_or_insert_with(|| self.name.clone());
            }
        }
    }
}

/// Marks the findings that are accepted, and returns the accepts that match none.
///
/// An annotation speaks only for its own app: on the workload, on its pods, or on a PDB that selects them.
pub(super) fn mark(apps: &Apps<'_>, flags: &[String], findings: &mut [Finding]) -> Vec<UnusedAccept> {
    let mut by_flag = Source::of(flags.iter().map(String::as_str), || FLAG.into());
    let mut by_app = BTreeMap::new();
    for app in apps.all.iter().filter(|app| app.is_in_scope) {
        let on_pods = apps.these(&app.members).filter_map(|member| member.pod.template.accepts.as_deref());
        let lists: BTreeSet<_> = on_pods.chain(app.accepts.map(|list| &**list)).collect();
        by_app.extend(Source::of(lists.into_iter(), || app.workload.to_string()).map(|it| (app.place, it)));
    }
    let mut by_pdb = BTreeMap::new();
    for budget in apps.budgets.iter().filter(|it| it.apps.keys().any(|app| apps.all[*app].is_in_scope)) {
        let name = || format!("PodDisruptionBudget {}", budget.pdb.meta.key);
        by_pdb
            .extend(Source::of(budget.pdb.accepts.as_deref().into_iter(), name).map(|it| (budget.place, it)));
    }
    for finding in findings {
        let (app, pdbs): (_, BTreeSet<usize>) = match finding.owner {
            Owner::Cluster => (None, BTreeSet::new()),
            Owner::App(app) => {
                (Some(app), apps.these(&apps.all[app].members).flat_map(|it| &it.pdbs).copied().collect())
            }
            // One app cannot speak for the others that share its PDB.
            Owner::Pdb(pdb) => match apps.budgets[pdb].apps.keys().collect::<Vec<_>>()[..] {
                [app] => (Some(*app), [pdb].into()),
                _ => (None, [pdb].into()),
            },
        };
        for source in by_flag.iter_mut().chain(app.and_then(|app| by_app.get_mut(&app))) {
            source.apply(finding);
        }
        for pdb in pdbs {
            if let Some(source) = by_pdb.get_mut(&pdb) {
                source.apply(finding);
            }
        }
    }
    let sources = by_flag.into_iter().chain(by_app.into_values()).chain(by_pdb.into_values());
    let unused = |Source { name, accepts }| {
        let unused = accepts.into_iter().filter(|(_, is_used)| !is_used);
        unused.map(move |(accept, _)| UnusedAccept { accept, source: name.clone() })
    };
    sources.flat_map(unused).collect()
}

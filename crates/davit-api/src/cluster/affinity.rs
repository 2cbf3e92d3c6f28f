//! Which nodes a pod asks for.

use davit_core::{
    cluster::NodeTerm,
    kernel::{Labels, Requirement, Selector},
};
use serde::Deserialize;

use super::constraints::WirePodTerm;

/// Each term of a pod's affinity gets a copy of its node selector, and these must not multiply without bound.
const REPEATED_LABELS_MAX: usize = 4096;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Affinity {
    node_affinity: Option<NodeAffinity>,
    pub pod_affinity: Option<PodAffinity>,
    pub pod_anti_affinity: Option<PodAffinity>,
}

#[derive(Deserialize)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeTerms>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeTerms {
    node_selector_terms: Option<Vec<WireTerm>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireTerm {
    match_expressions: Option<Vec<Expression>>,
    match_fields: Option<Vec<Expression>>,
}

#[derive(Deserialize)]
pub(super) struct Expression {
    #[serde(alias = "scopeName")]
    pub key: String,
    operator: String,
    values: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(super) struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<Vec<WirePodTerm>>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Option<Vec<Preference>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Preference {
    pod_affinity_term: Option<WirePodTerm>,
}

impl Affinity {
    pub(super) fn crosses_namespaces(&self) -> bool {
        self.pod_affinity.iter().chain(&self.pod_anti_affinity).any(|it| {
            let preferred = it.preferred.iter().flatten().filter_map(|it| it.pod_affinity_term.as_ref());
            it.required.iter().flatten().chain(preferred).any(WirePodTerm::crosses_namespaces)
        })
    }

    pub(super) fn take_node_terms(&mut self) -> Option<NodeTerms> {
        self.node_affinity.take()?.required
    }
}

pub(super) fn nothing() -> Requirement {
    Requirement::In(String::new(), Vec::new())
}

impl Expression {
    /// An expression that davit does not understand matches nothing, so that davit never counts on a node that the pod
    /// may refuse. That is a guess, and is noted as one.
    pub(super) fn read(self, is_guess: &mut bool) -> Requirement {
        let (key, values) = (self.key, self.values.unwrap_or_default());
        let bound = if let [only] = &values[..] { only.parse().ok() } else { None };
        match (self.operator.as_str(), bound) {
            ("In", _) => Requirement::In(key, values),
            ("NotIn", _) => Requirement::NotIn(key, values),
            ("Exists", _) => Requirement::Exists(key),
            ("DoesNotExist", _) => Requirement::Absent(key),
            ("Gt", Some(bound)) => Requirement::Greater(key, bound),
            ("Lt", Some(bound)) => Requirement::Less(key, bound),
            _ => {
                *is_guess = true;
                nothing()
            }
        }
    }
}

/// The terms of which a node must match one, each with the pod's node selector added. The rules are the scheduler's:
/// <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/component-helpers/scheduling/corev1/nodeaffinity/nodeaffinity.go>
pub(super) fn node_terms(
    node_selector: &Labels,
    required: Option<NodeTerms>,
    is_guess: &mut bool,
) -> Box<[NodeTerm]> {
    let own: Vec<_> =
        node_selector.iter().map(|(key, value)| Requirement::In(key.into(), vec![value.into()])).collect();
    let terms = required.and_then(|it| it.node_selector_terms).unwrap_or_default();
    if terms.is_empty() {
        if own.is_empty() {
            return Box::default();
        }
        return Box::new([NodeTerm { labels: Selector(own), ..NodeTerm::default() }]);
    }
    // With fewer terms the pod fits fewer nodes, so davit never counts on room that it does not have.
    let most = (REPEATED_LABELS_MAX / own.len().max(1)).max(1);
    *is_guess |= terms.len() > most;
    let with_own = |term: WireTerm| {
        let [mut labels, fields] = [term.match_expressions, term.match_fields]
            .map(|all| Selector(all.into_iter().flatten().map(|it| it.read(is_guess)).collect()));
        // To the scheduler, an empty term matches no node.
        if labels.0.is_empty() && fields.0.is_empty() {
            labels.0.push(nothing());
        }
        labels.0.extend(own.clone());
        NodeTerm { labels, fields }
    };
    terms.into_iter().take(most).map(with_own).collect()
}

//! Which nodes a pod asks for.

use davit_core::{
    cluster::NodeTerm,
    kernel::{Labels, Requirement, Selector},
};
use serde::{Deserialize, de::IgnoredAny};

/// Each term of a pod's affinity gets a copy of its node selector, and these must not multiply without bound.
const REPEATED_LABELS_MAX: usize = 4096;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Affinity {
    node_affinity: Option<NodeAffinity>,
    pod_affinity: Option<PodAffinity>,
    pod_anti_affinity: Option<PodAffinity>,
}

#[derive(Deserialize)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeTerms>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeTerms {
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
struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<Vec<PodTerm>>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Option<Vec<PodTerm>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodTerm {
    namespaces: Option<Vec<IgnoredAny>>,
    namespace_selector: Option<IgnoredAny>,
    /// A preferred term is one level down.
    pod_affinity_term: Option<Box<PodTerm>>,
}

impl Affinity {
    pub(super) fn crosses_namespaces(&self) -> bool {
        let both = self.pod_affinity.iter().chain(&self.pod_anti_affinity);
        let terms = both.flat_map(|it| it.required.iter().chain(&it.preferred).flatten());
        terms.map(|term| term.pod_affinity_term.as_deref().unwrap_or(term)).any(|term| {
            term.namespace_selector.is_some() || term.namespaces.iter().flatten().next().is_some()
        })
    }
}

fn nothing() -> Requirement {
    Requirement::In(String::new(), Vec::new())
}

impl From<Expression> for Requirement {
    /// An expression that davit does not understand matches nothing, so that davit never counts on a node that the pod
    /// may refuse.
    fn from(Expression { key, operator, values }: Expression) -> Self {
        let values = values.unwrap_or_default();
        let bound = if let [only] = &values[..] { only.parse().ok() } else { None };
        match (operator.as_str(), bound) {
            ("In", _) => Self::In(key, values),
            ("NotIn", _) => Self::NotIn(key, values),
            ("Exists", _) => Self::Exists(key),
            ("DoesNotExist", _) => Self::Absent(key),
            ("Gt", Some(bound)) => Self::Greater(key, bound),
            ("Lt", Some(bound)) => Self::Less(key, bound),
            _ => nothing(),
        }
    }
}

/// The terms of which a node must match one, each with the pod's node selector added. The rules are the scheduler's:
/// <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/component-helpers/scheduling/corev1/nodeaffinity/nodeaffinity.go>
pub(super) fn node_terms(node_selector: &Labels, affinity: Option<Affinity>) -> Box<[NodeTerm]> {
    let own: Vec<_> =
        node_selector.iter().map(|(key, value)| Requirement::In(key.into(), vec![value.into()])).collect();
    let terms = affinity.and_then(|it| it.node_affinity?.required?.node_selector_terms).unwrap_or_default();
    if terms.is_empty() {
        if own.is_empty() {
            return Box::default();
        }
        return Box::new([NodeTerm { labels: Selector(own), ..NodeTerm::default() }]);
    }
    let with_own = |term: WireTerm| {
        let [mut labels, fields] = [term.match_expressions, term.match_fields]
            .map(|all| Selector(all.into_iter().flatten().map(Requirement::from).collect()));
        // To the scheduler, an empty term matches no node.
        if labels.0.is_empty() && fields.0.is_empty() {
            labels.0.push(nothing());
        }
        labels.0.extend(own.clone());
        NodeTerm { labels, fields }
    };
    // With fewer terms the pod fits fewer nodes, so davit never counts on room that it does not have.
    let most = (REPEATED_LABELS_MAX / own.len().max(1)).max(1);
    terms.into_iter().take(most).map(with_own).collect()
}

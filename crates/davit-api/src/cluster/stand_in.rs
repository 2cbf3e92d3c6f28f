//! The spec of a pod that asks for the same room as another.

use std::collections::BTreeMap;

use davit_core::{
    cluster::{HostPort, NodeTerm, PodTerm, StandIn, Toleration},
    kernel::{Name, Quantity, Requirement, Selector},
};
use serde_json::{Value, json};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// The fields of a pod's spec that say where it can be scheduled. Its one container still needs a name and an image,
/// and [`StandIn::apart_by`] is left to whoever labels the pod.
pub fn stand_in_spec(stand_in: &StandIn) -> Value {
    let resources = json!({"requests": amounts(&stand_in.requests), "limits": amounts(&stand_in.limits)});
    let mut spec = json!({
        "containers": [{"resources": resources, "ports": each(&stand_in.host_ports, port)}],
        "tolerations": each(&stand_in.tolerations, toleration),
    });
    if !stand_in.node_terms.is_empty() {
        spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"] =
            each(&stand_in.node_terms, node_term);
    }
    for (field, terms) in [("podAffinity", &stand_in.affinity), ("podAntiAffinity", &stand_in.anti_affinity)]
    {
        if !terms.is_empty() {
            spec["affinity"][field][REQUIRED] = each(terms, pod_term);
        }
    }
    if let Some(class) = &stand_in.priority_class {
        spec["priorityClassName"] = json!(class);
    }
    spec
}

fn each<T>(all: &[T], write: fn(&T) -> Value) -> Value {
    all.iter().map(write).collect()
}

fn amounts(all: &BTreeMap<Name, Quantity>) -> Value {
    let is_bytes =
        |name: &str| ["memory", "ephemeral-storage"].contains(&name) || name.starts_with("hugepages-");
    let print =
        |name: &str, amount: &Quantity| if is_bytes(name) { amount.binary() } else { amount.decimal() };
    all.iter().map(|(name, amount)| (name.to_string(), print(name, amount))).collect()
}

fn port(HostPort { port, protocol, address }: &HostPort) -> Value {
    let address = address.as_deref().unwrap_or_default();
    json!({"containerPort": port, "hostPort": port, "protocol": protocol, "hostIP": address})
}

fn toleration(Toleration { key, operator, value, effect, .. }: &Toleration) -> Value {
    json!({"key": key, "operator": operator, "value": value, "effect": effect})
}

fn expression(requirement: &Requirement) -> Value {
    let (operator, values) = match requirement {
        Requirement::In(_, values) => ("In", values.clone()),
        Requirement::NotIn(_, values) => ("NotIn", values.clone()),
        Requirement::Exists(_) => ("Exists", Vec::new()),
        Requirement::Absent(_) => ("DoesNotExist", Vec::new()),
        Requirement::Greater(_, bound) => ("Gt", vec![bound.to_string()]),
        Requirement::Less(_, bound) => ("Lt", vec![bound.to_string()]),
    };
    json!({"key": requirement.key(), "operator": operator, "values": values})
}

fn node_term(NodeTerm { labels, fields }: &NodeTerm) -> Value {
    let mut term = json!({"matchExpressions": each(&labels.0, expression)});
    if !fields.0.is_empty() {
        term["matchFields"] = each(&fields.0, expression);
    }
    term
}

fn pod_term(term: &PodTerm) -> Value {
    let selector = |selector: &Selector| json!({"matchExpressions": each(&selector.0, expression)});
    let mut written = json!({
        "labelSelector": selector(&term.selector),
        "namespaces": term.namespaces,
        "topologyKey": term.topology_key,
    });
    if let Some(namespaces) = &term.namespace_selector {
        written["namespaceSelector"] = selector(namespaces);
    }
    written
}

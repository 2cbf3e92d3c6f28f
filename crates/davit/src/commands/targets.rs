//! The nodes that a command is about, as a person names them.

use std::collections::BTreeSet;

use anyhow::{Error, Result, anyhow, ensure};
use davit_core::{
    cluster::{Node, instance_of},
    kernel::{Requirement, Selector},
};

use super::words::few;
use crate::args::values::{self, cleaned};

/// Either names of nodes or a selector, and never both.
#[derive(clap::Args)]
#[group(id = "targets", required = true, multiple = false)]
pub struct Targets {
    /// Names of nodes. Instance ids work too
    #[arg(value_name = "NODE", value_parser = cleaned(node_name), value_delimiter = ',')]
    nodes: Vec<String>,
    /// Every node that this label selector matches
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = cleaned(selector))]
    selector: Option<Selector>,
}

/// Reads a node's name. It also takes what `kubectl get -o name` prints, and a providerID.
pub fn node_name(value: &str) -> Result<String, String> {
    values::object_name(value.rsplit('/').next().unwrap_or_default().trim())
}

/// An unset variable in a script must not come to mean the whole cluster.
fn selector(value: &str) -> Result<Selector, String> {
    let selector: Selector = value.parse()?;
    if selector.0.is_empty() {
        return Err("it is empty; for every node, write kubernetes.io/hostname".into());
    }
    Ok(selector)
}

impl Targets {
    /// The nodes that are meant, each once and in the order given. One unknown name fails them all.
    pub fn among(&self, nodes: &[Node]) -> Result<Vec<Node>> {
        let mut found: Vec<Node> = Vec::new();
        for typed in &self.nodes {
            let node = find(typed, nodes).ok_or_else(|| no_such_node(typed, nodes))?;
            if found.iter().all(|other| other.name() != node.name()) {
                found.push(node.clone());
            }
        }
        if let Some(selector) = &self.selector {
            found.extend(nodes.iter().filter(|node| selector.matches(&node.labels)).cloned());
            ensure!(!found.is_empty(), "The selector matches no node; {}.", alternatives(selector, nodes));
        }
        Ok(found)
    }

    /// A selector for the nodes that are meant. Named nodes are selected by their hostname label.
    pub fn as_selector(&self, nodes: &[Node]) -> Result<Selector> {
        const HOSTNAME: &str = "kubernetes.io/hostname";
        let meant = self.among(nodes)?;
        if let Some(selector) = &self.selector {
            return Ok(selector.clone());
        }
        let hosts: BTreeSet<_> =
            meant.iter().filter_map(|node| node.labels.get(HOSTNAME)).map(str::to_owned).collect();
        let is_whole = hosts.len() == meant.len();
        let selector = Selector(vec![Requirement::In(HOSTNAME.into(), hosts.into_iter().collect())]);
        ensure!(
            is_whole && nodes.iter().filter(|node| selector.matches(&node.labels)).count() == meant.len(),
            "The label {HOSTNAME} does not tell these nodes from the others; label them, and use --selector."
        );
        Ok(selector)
    }
}

/// The values that nodes do have for the selector's labels.
fn alternatives(selector: &Selector, nodes: &[Node]) -> String {
    let of_key = |requirement: &Requirement| {
        let Requirement::In(key, _) = requirement else { return None };
        let values: BTreeSet<_> =
            nodes.iter().filter_map(|node| node.labels.get(key)).map(str::to_owned).collect();
        (!values.is_empty()).then(|| format!("{key} is {}", few(&Vec::from_iter(values))))
    };
    match selector.0.iter().filter_map(of_key).collect::<Vec<_>>() {
        known if known.is_empty() => "`kubectl get nodes --show-labels` lists their labels".into(),
        known => format!("on the nodes that there are, {}", known.join(", and ")),
    }
}

/// Finds a node by its name, or else by its instance's id.
pub fn find<'a>(typed: &str, nodes: &'a [Node]) -> Option<&'a Node> {
    let instance = Some(instance_of(typed));
    let by_name = nodes.iter().find(|node| *node.name() == *typed);
    by_name.or_else(|| nodes.iter().find(|node| node.instance() == instance))
}

/// The error for an unknown node, which suggests a name that is close.
pub fn no_such_node(typed: &str, nodes: &[Node]) -> Error {
    // People leave the domain off a name such as ip-10-0-1-2.ec2.internal.
    let distance = |name: &str| {
        let host = name.split('.').next().unwrap_or(name);
        strsim::damerau_levenshtein(typed, name).min(strsim::damerau_levenshtein(typed, host))
    };
    match nodes.iter().map(|node| (distance(&node.name()), node.name())).min() {
        Some((distance, name)) if distance <= (typed.len() / 3).max(1) => {
            anyhow!("There is no node {typed}; did you mean {name}?")
        }
        _ => anyhow!("There is no node {typed}; `kubectl get nodes` lists them."),
    }
}

//! The nodes that a command is about, as a person names them.

use anyhow::{Error, Result, anyhow, ensure};
use davit_core::{
    cluster::{Node, instance_of},
    kernel::Selector,
};

use crate::args::values::{self, cleaned};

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

/// Also takes what `kubectl get -o name` prints, and a providerID.
pub fn node_name(value: &str) -> Result<String, String> {
    values::object_name(value.rsplit('/').next().unwrap_or_default().trim())
}

/// An unset variable in a script must not come to mean the whole cluster.
fn selector(value: &str) -> Result<Selector, String> {
    let selector: Selector = value.parse()?;
    match selector.0.is_empty() {
        true => Err("it is empty; for every node, write kubernetes.io/hostname".into()),
        false => Ok(selector),
    }
}

impl Targets {
    /// All of them or none, each once, in the order given.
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
            ensure!(
                !found.is_empty(),
                "The selector matches no node; `kubectl get nodes --show-labels` lists their labels."
            );
        }
        Ok(found)
    }
}

pub fn find<'a>(typed: &str, nodes: &'a [Node]) -> Option<&'a Node> {
    let instance = Some(instance_of(typed));
    let by_name = nodes.iter().find(|node| **node.name() == *typed);
    by_name.or_else(|| nodes.iter().find(|node| node.instance() == instance))
}

pub fn no_such_node(typed: &str, nodes: &[Node]) -> Error {
    // People leave the domain off a name such as ip-10-0-1-2.ec2.internal.
    let distance = |name: &str| {
        let host = name.split('.').next().unwrap_or(name);
        strsim::damerau_levenshtein(typed, name).min(strsim::damerau_levenshtein(typed, host))
    };
    match nodes.iter().map(|node| (distance(node.name()), node.name())).min() {
        Some((distance, name)) if distance <= (typed.len() / 3).max(1) => {
            anyhow!("There is no node {typed}; did you mean {name}?")
        }
        _ => anyhow!("There is no node {typed}; `kubectl get nodes` lists them."),
    }
}

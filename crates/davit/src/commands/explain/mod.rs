//! `davit explain`: finds the node or the pod that is meant, and says what is happening to it.

mod node;
mod obstacle;
mod queued;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anyhow::Result;
use davit_api::request;
use davit_core::{
    cluster::{Node, Pdb, Pod, instance_of},
    disruption::Record,
    jobs::{Observation, View},
    kernel::{Key, NodeName, Update},
};
use node::NodeExplanation;

use super::{
    leader::{LeaseWatcher, Proof},
    output::{self, OutputArgs},
    resizes,
    session::{Session, view_of},
    settings::InForce,
    summary::target,
    targets::{self, node_name},
};
use crate::args::values::{self, cleaned};

/// The arguments of `davit explain`.
#[derive(clap::Args)]
#[group(id = "explain")]
pub struct Args {
    /// The node's name, or pod/NAME. A node's instance id, or the name of one of its NodeDisruptions, works too
    #[arg(value_name = "NODE", value_parser = cleaned(subject))]
    subject: Asked,
    /// The pod's namespace. By default the context's
    #[arg(short, long, value_name = "NAME", value_parser = cleaned(values::object_name))]
    namespace: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Clone)]
enum Asked {
    Node(String),
    /// A pod's namespace, if one was typed, and its name.
    Pod(Option<String>, String),
}

fn subject(value: &str) -> Result<Asked, String> {
    let is_pod = |kind: &str| ["pod", "pods", "po"].iter().any(|it| it.eq_ignore_ascii_case(kind));
    Ok(match value.split('/').collect::<Vec<_>>()[..] {
        [kind, name] if is_pod(kind) => Asked::Pod(None, values::object_name(name.trim())?),
        [kind, namespace, name] if is_pod(kind) => {
            Asked::Pod(Some(values::object_name(namespace.trim())?), values::object_name(name.trim())?)
        }
        _ => Asked::Node(node_name(value)?),
    })
}

/// Returns whether the node or the pod needs attention.
pub async fn run(session: &Session, args: Args) -> Result<bool> {
    let typed = match args.subject {
        Asked::Node(typed) => typed,
        Asked::Pod(namespace, name) => {
            let namespace =
                namespace.or(args.namespace).unwrap_or_else(|| session.client.default_namespace().into());
            return explain_pod(session, Key::new(namespace, name), &args.output).await;
        }
    };
    let (nodes, records) = tokio::try_join!(session.all::<Node>(), session.all::<Record>())?;
    let name = resolve(&typed, &nodes, &records)?;
    let controllers = LeaseWatcher::default().controllers(session, Proof::Quick).await?;
    let on_node = request::pods_on(&name);
    let (pods, pdbs) = tokio::try_join!(session.list::<Pod>(&on_node), session.all::<Pdb>())?;
    let mut view = view_of(nodes, records, pods, pdbs);
    add_neighbours(session, &mut view).await?;

    let in_force = InForce::among(&controllers, view.nodes().named(&name));
    in_force.remark();
    let explanation = NodeExplanation::of(&view, &name, &controllers, &in_force, session.now());
    output::print(&args.output.render(&explanation.data(), |style| explanation.render(style))?)?;
    Ok(explanation.needs_attention())
}

async fn explain_pod(session: &Session, pod: Key, output: &OutputArgs) -> Result<bool> {
    let controllers = LeaseWatcher::default().controllers(session, Proof::Glance).await?;
    let node = match session.list::<Pod>(&request::only::<Pod>(&pod)).await?.pop().and_then(|pod| pod.node) {
        Some(name) => session.list::<Node>(&request::only::<Node>(&Key::cluster(name))).await?.pop(),
        None => None,
    };
    let in_force = InForce::for_resizes(&controllers, Some(&pod.namespace), node.as_ref());
    let is_blocked = resizes::explain(session, pod, output, in_force.settings.clone()).await?;
    in_force.remark();
    if in_force.lacks_resize() {
        output::remark("The controller runs without --resize, so this is only what it would decide with it.");
    }
    Ok(is_blocked)
}

/// Adds the other pods of each namespace in which a PDB holds a pod, because what a PDB waits for is usually on
/// another node.
async fn add_neighbours(session: &Session, view: &mut View) -> Result<()> {
    let held = view.pods().last_seen().iter().filter(|pod| Pdb::would_refuse(&view.pdbs_covering(pod), pod));
    for namespace in held.map(|pod| pod.meta.key.namespace.clone()).collect::<BTreeSet<_>>() {
        let selected =
            request::all::<Pod>().with("fieldSelector", &format!("metadata.namespace={namespace}"));
        for pod in session.list(&selected).await? {
            view.observe(Observation::Pod(Update::Fetched(pod)));
        }
    }
    Ok(())
}

/// A record may outlive its node, or come before it, so a name that only a record knows is found too.
fn resolve(typed: &str, nodes: &[Node], records: &[Record]) -> Result<NodeName> {
    let instance = Some(instance_of(typed));
    if let Some(node) = targets::find(typed, nodes) {
        return Ok(node.name());
    }
    let is_meant = |record: &&Record| {
        target(record) == typed || *record.meta.key.name == *typed || record.instance() == instance
    };
    let record = records.iter().find(is_meant).ok_or_else(|| targets::no_such_node(typed, nodes))?;
    Ok(target(record).into())
}

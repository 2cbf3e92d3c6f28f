//! `davit check`: what the cluster would not survive.

mod table;
#[cfg(test)]
mod tests;

use anyhow::{Error, Result};
use davit_api::wire::{DeclaredDeployment, DeclaredStatefulSet};
use davit_core::{
    cluster::{Deployment, Node, NodeClaim, Pdb, Pod},
    disruption::Policy,
    jobs::Situation,
    kernel::History,
    whatif::check::{Loss, Question, Severity, check},
};

use super::{
    output::{self, OutputArgs},
    placement::add_placement,
    session::{Session, add, view_of},
    settings::{InForce, Source},
    targets::Targets,
};
use crate::args::values::cleaned;

/// The arguments of `davit check`.
#[derive(clap::Args)]
#[group(id = "check")]
#[command(mut_group("targets", |group| group.required(false)))]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    /// Lose this zone. Each that is given is lost in turn
    #[arg(long, value_name = "ZONE", value_parser = cleaned(not_blank), value_delimiter = ',')]
    zone: Vec<String>,
    /// Lose each zone in turn
    #[arg(long)]
    each_zone: bool,
    /// Lose all spot nodes at once
    #[arg(long)]
    spot: bool,
    /// Accept a known finding, by its id or its kind. The annotation davit.dev/accept does so for one app
    #[arg(long, value_name = "FINDING", value_parser = cleaned(not_blank))]
    accept: Vec<String>,
    /// Exit with 3 for a warning too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: OutputArgs,
}

fn not_blank(value: &str) -> Result<String, &'static str> {
    if value.is_empty() { Err("it is empty") } else { Ok(value.to_owned()) }
}

impl Args {
    fn losses(&self, named: &[Node]) -> Vec<Loss> {
        let mut losses: Vec<_> = self.zone.iter().cloned().map(Loss::Zone).collect();
        losses.extend(self.each_zone.then_some(Loss::EachZone));
        losses.extend(self.spot.then_some(Loss::Spot));
        if !named.is_empty() {
            losses.push(Loss::Nodes(named.iter().map(Node::name).collect()));
        }
        losses
    }
}

/// Prints the findings, and returns whether any of them fails the check. It writes nothing to the cluster.
pub async fn run(session: &Session, args: Args) -> Result<bool> {
    let nodes = session.needed::<Node>().await?;
    let named = args.targets.among(&nodes.items)?;
    let losses = args.losses(&named);
    let (pods, pdbs, policies, node_claims, deployments, stateful_sets) = tokio::try_join!(
        session.needed::<Pod>(),
        session.any::<Pdb>(),
        session.any::<Policy>(),
        session.any::<NodeClaim>(),
        session.any::<DeclaredDeployment>(),
        session.any::<DeclaredStatefulSet>(),
    )?;
    // Of several controllers, the one that counts is that of the nodes which were asked about.
    let asked_about = if matches!(losses[..], [Loss::Nodes(_)]) { &named } else { &nodes.items };
    let in_force = InForce::read(session, asked_about).await?;
    // With nothing installed the defaults are no news, and cron mails every line.
    if in_force.source != Source::NoLeader {
        in_force.remark();
    }
    let settings = in_force.settings;
    let mut view = view_of(nodes, Vec::new(), pods, pdbs);
    add(&mut view, policies);
    add(&mut view, node_claims);
    if settings.disruption.drain.surges {
        add(&mut view, session.any::<Deployment>().await?);
    }
    add_placement(session, &mut view, |pod| !pod.belongs_to_node).await?;
    let deployments = deployments.items.into_iter().map(|it| it.0);
    let workloads = deployments.chain(stateful_sets.items.into_iter().map(|it| it.0)).collect();
    let question = Question { losses, accepts: args.accept, workloads };

    let now = session.now();
    view.assume_current(now);
    let checkup =
        check(Situation::new(&view, &History::new(now), &settings, now), &question).map_err(Error::msg)?;
    table::unused_accepts(&checkup).iter().for_each(|warning| output::remark(warning));
    let was_asked = !question.losses.is_empty();
    output::print(&args.output.render(&checkup, |style| table::render(&checkup, was_asked, style))?)?;
    let bar = if args.strict { Severity::Warning } else { Severity::Critical };
    Ok(checkup.findings.iter().any(|finding| finding.counts_as(bar)))
}

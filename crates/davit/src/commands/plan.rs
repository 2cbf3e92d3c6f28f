//! `davit plan`: what would happen if some nodes went now.

use std::collections::BTreeSet;

use anyhow::Result;
use davit_core::{
    cluster::{Autoscaler, Deployment, Fit, Node},
    disruption::Policy,
    kernel::{Cause, NodeName, time::seconds},
    whatif::{PodOutlook, Preview, Verdict, WorkloadOutlook, preview},
};

use super::{
    output::{self, OutputArgs, Phrase, Style, Tone},
    placement::add_placement,
    session::{Session, add, view_of},
    settings::InForce,
    targets::Targets,
    words::{count, few, span},
};
use crate::args::values::cleaned;

/// The arguments of `davit plan`.
#[derive(clap::Args)]
#[group(id = "plan")]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    /// Whose budgets to go by, such as Rebalance or Rollout
    #[arg(long, value_name = "CAUSE", default_value = "Manual", value_parser = cleaned(cause))]
    cause: Cause,
    /// Assume --surge, even if the running controller lacks it or none runs
    #[arg(long)]
    surge: bool,
    #[command(flatten)]
    output: OutputArgs,
}

fn cause(value: &str) -> Result<Cause, String> {
    let is_meant = |cause: &Cause| cause.as_str().eq_ignore_ascii_case(value);
    let own = || Cause::ALL.iter().copied().filter(|cause| *cause != Cause::Eviction);
    let names = || own().map(Cause::as_str).collect::<Vec<_>>().join(", ");
    own().find(is_meant).ok_or_else(|| format!("write one of {}", names()))
}

/// Prints the preview. It writes nothing to the cluster.
pub async fn run(session: &Session, args: Args) -> Result<()> {
    let nodes = session.all().await?;
    let names: Vec<_> = args.targets.among(&nodes)?.iter().map(|node| node.name()).collect();
    let preview = what_if(session, nodes, &names, args.cause, args.surge).await?;
    output::print(&args.output.render(&preview, |style| render(&preview, &names, style))?)
}

/// Reads the rest of the cluster, and asks the controller's own planner what draining `names` would do.
pub async fn what_if(
    session: &Session,
    nodes: Vec<Node>,
    names: &[NodeName],
    cause: Cause,
    surges: bool,
) -> Result<Preview> {
    let (pods, pdbs, records, policies) =
        tokio::try_join!(session.all(), session.all(), session.any(), session.any::<Policy>())?;
    let is_named: BTreeSet<_> = names.iter().collect();
    let in_force =
        InForce::read(session, nodes.iter().filter(|node| is_named.contains(&node.name()))).await?;
    in_force.remark();
    let mut settings = in_force.settings;
    settings.disruption.drain.surges |= surges;
    // Whoever asks about this cause wants to know what its drain would do.
    settings.disruption.causes.drain_on_rebalance |= cause == Cause::Rebalance;
    let mut view = view_of(nodes, records, pods, pdbs);
    add(&mut view, policies);
    add_placement(session, &mut view, |pod| pod.node.as_ref().is_some_and(|name| is_named.contains(name)))
        .await?;
    if settings.disruption.drain.surges {
        add(&mut view, session.any::<Deployment>().await?);
        add(&mut view, session.any::<Autoscaler>().await?);
    }
    Ok(preview(view, &settings, names, cause, session.now()))
}

/// The preview as text.
pub fn render(preview: &Preview, nodes: &[NodeName], style: Style) -> String {
    let heading = vec![(Tone::Heading, format!("If {} went now:", listed(nodes, style)))];
    let sections = [
        heading,
        workloads(preview, style),
        placements(preview, style),
        pdbs(preview, style),
        held(preview),
        order(preview, style),
    ];
    let shown = sections.iter().filter(|lines| !lines.is_empty()).map(|lines| style.lines(lines));
    shown.collect::<Vec<_>>().join("\n")
}

fn listed(names: &[impl ToString], style: Style) -> String {
    let names: Vec<_> = names.iter().map(ToString::to_string).collect();
    if style.is_wide { names.join(", ") } else { few(&names) }
}

fn workloads(preview: &Preview, style: Style) -> Vec<Phrase> {
    let is_lost = |workload: &&WorkloadOutlook| workload.down_seconds != Some(0) && &*workload.kind != "Job";
    let title = match preview.workloads.iter().filter(is_lost).count() {
        0 => (Tone::Good, "No workload would lose every Ready pod.".into()),
        lost => (Tone::Bad, format!("{} would have no Ready pod.", count(lost, "workload"))),
    };
    let line = |workload: &WorkloadOutlook| {
        let WorkloadOutlook { kind, name, ready, leaving, .. } = workload;
        let (tone, fate) = match ready.saturating_sub(*leaving) {
            _ if workload.surged => (Tone::Good, format!("keeps {ready} Ready, with a replacement first")),
            _ if &**kind == "Job" => {
                (Tone::Warning, format!("has the work of {} interrupted", count(*leaving, "pod")))
            }
            0 if &**kind == "Pod" => {
                (Tone::Bad, "is gone for good, as no controller would replace it".into())
            }
            0 if is_lost(&workload) => (
                Tone::Bad,
                format!("is down: 0 of {ready} Ready{}", how_long(workload, workload.down_seconds)),
            ),
            0 => {
                let time = how_long(workload, workload.degraded_seconds);
                (Tone::Warning, format!("is reduced, a few pods at a time by its PodDisruptionBudget{time}"))
            }
            left => {
                let time = how_long(workload, workload.degraded_seconds);
                (Tone::Warning, format!("is reduced: {left} of {ready} Ready{time}"))
            }
        };
        let why = workload.not_surged_because.as_ref().map(|why| format!(" No replacement first: {why}."));
        (tone, format!("  {kind} {name} {fate}.{}", why.unwrap_or_default()))
    };
    const LINES_MAX: usize = 50;
    let shown = if style.is_wide {
        usize::MAX
    } else {
        preview.workloads.iter().filter(is_lost).count().max(LINES_MAX)
    };
    let hidden = preview.workloads.len().saturating_sub(shown);
    let mut lines = vec![title];
    lines.extend(preview.workloads.iter().take(shown).map(line));
    if hidden > 0 {
        lines.push((Tone::Plain, format!("  And {hidden} more that keep a Ready pod; -o wide lists them.")));
    }
    lines
}

fn how_long(workload: &WorkloadOutlook, time: Option<i64>) -> String {
    match time {
        Some(time) => format!(", for about {}", span(seconds(time))),
        None if workload.lacks_room => ", until there is room".into(),
        None => String::new(),
    }
}

fn placements(preview: &Preview, style: Style) -> Vec<Phrase> {
    const LINES_MAX: usize = 20;
    let all = &preview.placements;
    let lacking = all.iter().filter(|it| it.verdict == Fit::DoesNotFit || it.contended).count();
    let doubtful = all.iter().filter(|it| it.verdict != Fit::Fits).count();
    let title = match (lacking, doubtful) {
        _ if all.is_empty() => return Vec::new(),
        (0, 0) => (Tone::Good, "Every pod would have room on another node.".into()),
        (0, _) => {
            (Tone::Warning, format!("davit cannot tell whether {} would have room:", count(doubtful, "pod")))
        }
        _ => (Tone::Bad, "Some pods would have no room:".into()),
    };
    let line = |it: &PodOutlook| {
        let (tone, verdict) = match it.verdict {
            Fit::Fits => (Tone::Plain, "fits"),
            Fit::DoesNotFit => (Tone::Bad, "fits nowhere"),
            Fit::Unknown if it.contended => (Tone::Bad, "may be left out"),
            Fit::Unknown => (Tone::Warning, "is in doubt"),
        };
        (tone, format!("  {} {verdict}. {}", it.pod, it.reason))
    };
    let shown = if style.is_wide { all.len() } else { doubtful.min(LINES_MAX) };
    let mut lines = vec![title];
    lines.extend(all.iter().take(shown).map(line));
    if doubtful > shown {
        lines.push((Tone::Plain, format!("  And {} more; -o wide lists them.", doubtful - shown)));
    }
    lines
}

fn pdbs(preview: &Preview, style: Style) -> Vec<Phrase> {
    let lines = preview.pod_disruption_budgets.iter().filter_map(|pdb| {
        let (tone, verdict) = match pdb.verdict {
            Verdict::Never => (Tone::Bad, "blocks the drain"),
            Verdict::Blocks => (Tone::Bad, "blocks the drain for now"),
            Verdict::Slows => (Tone::Warning, "slows the drain"),
            Verdict::Allows if style.is_wide => (Tone::Plain, "has room"),
            Verdict::Allows => return None,
        };
        Some((tone, format!("  {} {verdict}. {} Pods: {}.", pdb.name, pdb.message, listed(&pdb.pods, style))))
    });
    match lines.collect::<Vec<_>>() {
        lines if lines.is_empty() => vec![(Tone::Good, "No PodDisruptionBudget is in the way.".into())],
        lines => [vec![(Tone::Heading, "PodDisruptionBudgets:".into())], lines].concat(),
    }
}

fn held(preview: &Preview) -> Vec<Phrase> {
    if preview.held_pods.is_empty() {
        return Vec::new();
    }
    let title = (Tone::Heading, "Pods that a voluntary drain waits for:".to_owned());
    let lines =
        preview.held_pods.iter().map(|held| (Tone::Warning, format!("  {}: {}", held.pod, held.message)));
    [title].into_iter().chain(lines).collect()
}

fn order(preview: &Preview, style: Style) -> Vec<Phrase> {
    let title = match preview.rounds.len() {
        0 => "No node could go now:",
        1 => "The budgets would let these go at once:",
        _ => "The budgets would let them go in rounds, each once the last is back in service or replaced:",
    };
    let rounds = preview.rounds.iter().zip(1..);
    let rounds = rounds.map(|(nodes, number)| (Tone::Plain, format!("  {number}. {}", listed(nodes, style))));
    let waiting = preview.waiting.iter().map(|(node, why)| (Tone::Warning, format!("  {node} stays. {why}")));
    [(Tone::Heading, title.to_owned())].into_iter().chain(rounds).chain(waiting).collect()
}

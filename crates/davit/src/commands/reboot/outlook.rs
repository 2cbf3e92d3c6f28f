//! The plan that `davit reboot` shows before it asks.

use davit_core::{
    jobs::rollout::{Prospect, RolloutSpec},
    kernel::Amount,
    whatif::{Preview, Verdict},
};

use crate::commands::{
    output::{Phrase, Tone},
    words::{count, few},
};

/// The most lines of each kind.
const LINES_MAX: usize = 10;

/// `preview` is of all the nodes at once, so only what holds for each of them alone is taken from it.
pub fn describe(nodes: &[Prospect<'_>], preview: &Preview, spec: &RolloutSpec) -> Vec<Phrase> {
    let names: Vec<_> = nodes.iter().map(|it| it.node.name().to_string()).collect();
    let mut lines =
        vec![(Tone::Heading, format!("This reboots {}: {}.", count(names.len(), "node"), few(&names)))];
    let of_all = |amount: &Option<Amount>| amount.as_ref().and_then(|amount| amount.of(names.len()));
    let by_budgets = preview.rounds.iter().map(Vec::len).max().unwrap_or(1);
    let width = of_all(&spec.max_unavailable).unwrap_or(1).min(by_budgets).max(1);
    let pace = match of_all(&spec.brake.canary).unwrap_or(1).min(width) {
        _ if names.len() == 1 => "It is drained first, and given back once it is Ready.".into(),
        0 => format!("Each is drained first, up to {width} at a time."),
        canary if canary == width => format!("Each is drained first, {width} at a time."),
        canary => format!(
            "Each is drained first: {canary} at a time until pods run well on a rebooted node, then up to {width}."
        ),
    };
    lines.push((Tone::Plain, pace));
    lines.push((
        Tone::Plain,
        "It halts if a node does not come back, or pods fail on rebooted nodes and not on the others.".into(),
    ));

    let waiting =
        nodes.iter().filter_map(|it| Some(format!("{} {}.", it.node.name(), it.obstacle.as_ref()?)));
    section(&mut lines, "Nodes that cannot start now:", waiting);
    let lone = preview.workloads.iter().filter(|it| it.ready == 1 && !it.surged).map(|it| match &*it.kind {
        "Pod" => format!("Pod {} is gone for good, as no controller would replace it.", it.name),
        "Job" => format!("Job {} is interrupted.", it.name),
        kind => format!("{kind} {} has one Ready pod, and is down while that moves.", it.name),
    });
    section(&mut lines, "Workloads that will notice:", lone);
    let blocking = preview
        .pod_disruption_budgets
        .iter()
        .filter(|it| matches!(it.verdict, Verdict::Never | Verdict::Blocks));
    let blocking = blocking.map(|pdb| format!("PodDisruptionBudget {}: {}", pdb.name, pdb.message));
    let held = preview.held_pods.iter().map(|held| format!("Pod {}: {}", held.pod, held.message));
    section(&mut lines, "What a drain will wait for:", blocking.chain(held));
    lines
}

fn section(lines: &mut Vec<Phrase>, title: &str, items: impl Iterator<Item = String>) {
    let items: Vec<_> = items.collect();
    lines.extend((!items.is_empty()).then(|| (Tone::Heading, title.to_owned())));
    lines.extend(items.iter().take(LINES_MAX).map(|item| (Tone::Warning, format!("  {item}"))));
    lines.extend(
        (items.len() > LINES_MAX).then(|| (Tone::Plain, format!("  And {} more.", items.len() - LINES_MAX))),
    );
}

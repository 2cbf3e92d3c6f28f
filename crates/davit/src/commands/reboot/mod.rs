//! `davit reboot`: shows what a reboot of some nodes would do, asks, and writes the NodeRollout that does it.

mod follow;
mod outlook;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, anyhow, bail, ensure};
use davit_api::request;
use davit_controller::call;
use davit_core::{
    cluster::{Node, Work},
    disruption::Policy,
    jobs::{
        Settings, Situation,
        rollout::{BrakeSpec, InPlaceSpec, NodeRollout, RolloutSpec, prospects},
    },
    kernel::{Amount, Cause, History, Key, Selector, Span, digest, time::whole_millis},
};
use jiff::SignedDuration;

use super::{
    output::{Style, agree, print, remark},
    plan,
    session::{Session, TIMEOUT, add, advice, view_of},
    targets::Targets,
    words::{count, plain},
};
use crate::args::values::{self, cleaned};

/// The arguments of `davit reboot`.
#[derive(clap::Args)]
#[group(id = "reboot")]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    /// Show progress until every node is back. It exits with 3 if the rollout halts, or is blocked for a minute
    #[arg(long)]
    wait: bool,
    /// Start over if these nodes' rollout is under way or has halted, as after fixing a bad kernel. Suspect nodes go first
    #[arg(long)]
    again: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Print the plan and the NodeRollout, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// The NodeRollout's name. By default it is made from the selector, so that running the command again follows the same rollout
    #[arg(long, value_name = "NAME", value_parser = cleaned(values::object_name))]
    name: Option<String>,
    /// How many nodes may be down at once, as a count or a percentage. By default as many as the budgets allow
    #[arg(long, visible_alias = "max-unavailable", value_name = "AMOUNT", value_parser = cleaned(concurrency))]
    concurrency: Option<Amount>,
    /// How many nodes go at a time until pods have run well on that many. By default 1
    #[arg(long, value_name = "AMOUNT", value_parser = cleaned(amount))]
    canary: Option<Amount>,
    /// How long pods must run well on the canary. By default 15s
    #[arg(long, value_name = "DURATION", value_parser = cleaned(values::duration))]
    soak: Option<SignedDuration>,
    /// The pause after each node
    #[arg(long, visible_alias = "lock-release-delay", value_name = "DURATION", value_parser = cleaned(values::duration))]
    node_interval: Option<SignedDuration>,
    /// How long a node gets to come back. By default 15m, or the policy's settleTimeout
    #[arg(long, value_name = "DURATION", value_parser = cleaned(values::positive))]
    node_timeout: Option<SignedDuration>,
    /// How long a pod gets to be Ready on a rebooted node. By default 5m, or the policy's settleTimeout
    #[arg(long, value_name = "DURATION", value_parser = cleaned(values::positive))]
    pod_timeout: Option<SignedDuration>,
    /// A condition that a node must have before it is given back, such as GPUReady or KernelDeadlock=False
    #[arg(long, value_name = "CONDITION", value_delimiter = ',', value_parser = cleaned(values::parsed::<String>))]
    required_conditions: Vec<String>,
    /// The days on which a node may start, such as sat,sun or Mon-Fri
    #[arg(long, value_name = "DAYS", value_delimiter = ',', value_parser = cleaned(values::parsed::<String>))]
    reboot_days: Vec<String>,
    /// From when a node may start, such as 22:00
    #[arg(long, value_name = "TIME", value_parser = cleaned(values::parsed::<String>))]
    start_time: Option<String>,
    /// Until when
    #[arg(long, value_name = "TIME", value_parser = cleaned(values::parsed::<String>))]
    end_time: Option<String>,
    /// The time zone of those, such as Europe/Berlin. By default UTC
    #[arg(long, value_name = "ZONE", value_parser = cleaned(values::parsed::<String>))]
    time_zone: Option<String>,
    /// A node waits while it has a pod that matches this selector. It may be given several times
    #[arg(long, value_name = "SELECTOR", value_parser = cleaned(values::parsed::<String>))]
    blocking_pod_selector: Vec<String>,
}

fn amount(value: &str) -> Result<Amount, &'static str> {
    let text = value.replace(' ', "");
    let amount = text.parse().map_or(Amount::Text(text), Amount::Count);
    amount.of(0).map(|_| amount).ok_or("write a count, or a percentage up to 100%")
}

fn concurrency(value: &str) -> Result<Amount, &'static str> {
    Some(amount(value)?).filter(|amount| amount.of(100) > Some(0)).ok_or("write at least 1")
}

impl Args {
    /// The spec, less the time from which it asks.
    fn spec(&self, selector: Selector) -> RolloutSpec {
        let written = |time: Option<SignedDuration>| time.map(|time| Span(format!("{}s", time.as_secs())));
        let in_place = InPlaceSpec {
            method: Work::Reboot,
            job: None,
            // The rollout stays once it is done, and must not go on to act on sentinels.
            on_sentinel: Some(false),
            reboot_days: self.reboot_days.clone(),
            start_time: self.start_time.clone(),
            end_time: self.end_time.clone(),
            time_zone: self.time_zone.clone(),
            blocking_pod_selector: self.blocking_pod_selector.clone(),
        };
        let brake = BrakeSpec {
            canary: self.canary.clone(),
            soak: written(self.soak),
            node_interval: written(self.node_interval),
            node_timeout: written(self.node_timeout),
            pod_timeout: written(self.pod_timeout),
            required_conditions: self.required_conditions.clone(),
        };
        RolloutSpec {
            node_selector: Some(selector.into()),
            in_place: Some(Box::new(in_place)),
            max_unavailable: self.concurrency.clone(),
            brake,
            ..RolloutSpec::default()
        }
    }
}

/// Asks for the reboots, and returns whether the rollout needs a person.
pub async fn run(session: &Session, args: Args) -> Result<bool> {
    let all = session.all::<Node>().await?;
    let mut spec = args.spec(args.targets.as_selector(&all)?);
    let by_selector =
        || format!("reboot-{}", &digest(&serde_json::json!(spec.node_selector).to_string())[8..]);
    let key = Key::cluster(args.name.clone().unwrap_or_else(by_selector));
    let stored: Option<NodeRollout> = call::read(&session.client, &key, TIMEOUT)
        .await
        .map_err(|failure| advice::<NodeRollout>(&failure))?;
    if let Some(stored) = &stored {
        let is_same = stored.spec.node_selector == spec.node_selector && !stored.is_deleting;
        let is_one_off = stored
            .spec
            .in_place
            .as_ref()
            .is_some_and(|it| it.method == Work::Reboot && it.on_sentinel == Some(false));
        ensure!(
            is_same && is_one_off,
            "NodeRollout {key} exists, and is for something else or being deleted; pass another --name."
        );
        if !follow::is_done(stored) && !args.again {
            print(&match stored.status.halt() {
                Some(_) => format!("NodeRollout {key} has halted. Once the cause is fixed, pass --again.\n"),
                None => format!(
                    "NodeRollout {key} is rebooting these nodes already, so nothing is asked twice. `kubectl edit noderollout {key}` changes its settings.\n"
                ),
            })?;
            return if args.dry_run { Ok(false) } else { follow::follow(session, &key, args.wait).await };
        }
    }

    let nodes = show_plan(session, all, &mut spec).await?;
    spec.after = Some(whole_millis(session.now()));
    if args.dry_run {
        print(&format!("---\n{}", serde_saphyr::to_string(&request::node_rollout(&key.name, &spec))?))?;
        return Ok(false);
    }
    if !args.yes {
        agree(&format!("Reboot {}?", count(nodes, "node")), "Nothing was rebooted")?;
    }
    let write = request::write_node_rollout(&key.name, stored.as_ref(), &spec);
    let written = call::send(&session.client, write, TIMEOUT).await;
    written.map_err(|failure| anyhow!(plain(failure.message()))).with_context(|| {
        format!("Could not write NodeRollout {key}; running the command again reboots no node twice")
    })?;
    remark(&format!(
        "The controller does the work, so it goes on if you close this. `kubectl delete noderollout {key}` stops it."
    ));
    follow::follow(session, &key, args.wait).await
}

/// Prints the plan, and returns how many nodes it is for. A spec with no limit gets that of the budgets.
async fn show_plan(session: &Session, all: Vec<Node>, spec: &mut RolloutSpec) -> Result<usize> {
    let mut view = view_of(all.clone(), Vec::new(), Vec::new(), Vec::new());
    add(&mut view, session.any::<Policy>().await?);
    let (rollout, settings) =
        (NodeRollout { spec: spec.clone(), ..NodeRollout::default() }, Settings::default());
    let history = History::new(session.now());
    let nodes = prospects(Situation::new(&view, &history, &settings, session.now()), &rollout)
        .map_err(|why| anyhow!(why))?;
    if !nodes.iter().any(|it| it.node.maintenance.agent.reboots) {
        bail!(
            "None of these nodes has an agent that reboots; set the chart's agent.reboot.enabled, and wait for its pods."
        );
    }
    let names: Vec<_> = nodes.iter().map(|it| it.node.name()).collect();
    let preview = plan::what_if(session, all, &names, Cause::Rollout, false).await?;
    let by_budgets = preview.rounds.iter().map(Vec::len).max();
    if spec.max_unavailable.is_none() {
        spec.max_unavailable = by_budgets.map(|nodes| Amount::Count(nodes as i64));
    }
    print(&Style::default().lines(&outlook::describe(&nodes, &preview, spec)))?;
    Ok(nodes.len())
}

//! `davit explain pod/NAME`, and the resizes' part of `davit status`. Both ask the controller's own planner.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use davit_api::request;
use davit_controller::perform;
use davit_core::{
    cluster::{Amounts, Autoscaler, Deployment, LimitRange, Pod, Role, Size},
    disruption::Policy,
    jobs::{
        Action, Plan, Settings, Situation, View,
        vpa::{Decision, PodOutlook, Vpa, plan_resizes},
    },
    kernel::{History, Key, Name, Reference},
};
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    leader::Controllers,
    output::{self, OutputArgs, Phrase, Style, Tone},
    placement, resume,
    session::{Found, Session, TIMEOUT, add, view_of},
};

/// Each round reads one more level of owners.
const ROUNDS_MAX: usize = 12;
const CALLS_IN_FLIGHT: usize = 16;

struct Snapshot {
    view: View,
    settings: Settings,
}

impl Snapshot {
    /// Reads all that the planner needs. That includes every pod, because whether one would fit depends on all the
    /// others.
    async fn take(session: &Session, vpas: Found<Vpa>, mut settings: Settings) -> Result<Self> {
        let (nodes, records, pods, pdbs) =
            tokio::try_join!(session.any(), session.any(), session.any(), session.any())?;
        let mut view = view_of(nodes, records, pods, pdbs);
        add(&mut view, session.any::<LimitRange>().await?);
        placement::add_kinds(session, &mut view).await?;
        add(&mut view, session.any::<Policy>().await?);
        // Few people may read the ledger. The others are still told of every other reason to wait.
        let mut ledgers = resume::ledgers(session, &Controllers(None)).await?.unwrap_or_default();
        ledgers.retain(|ledger| !ledger.losses.workloads.is_empty() || !ledger.turns.is_empty());
        add(&mut view, ledgers);
        let surges = settings.disruption.drain.surges
            || vpas.items.iter().flat_map(|vpa| &vpa.note.turns).any(|turn| turn.surges);
        if surges {
            add(&mut view, session.any::<Deployment>().await?);
            add(&mut view, session.any::<Autoscaler>().await?);
        }
        add(&mut view, vpas);
        settings.vpa.resize.get_or_insert_default();
        settings.disruption.drain.surges = surges;
        Ok(Self { view, settings })
    }

    /// Makes the reads that the planner asks for, and no write, and then shows each pod's outlook.
    async fn decide(
        mut self,
        session: &Session,
        workloads: &BTreeSet<Reference>,
        mut show: impl FnMut(PodOutlook<'_>),
    ) {
        let history = History::new(session.now());
        for round in 1.. {
            let now = session.now();
            let mut plan = Plan::new(now);
            self.view.assume_current(now);
            let situation = Situation::new(&self.view, &history, &self.settings, now);
            let outlooks: Vec<_> = workloads
                .iter()
                .flat_map(|it| plan_resizes(situation.for_job(&situation.settings.vpa), it, &mut plan))
                .collect();
            plan.actions.retain(Action::is_look_up);
            if plan.actions.is_empty() || round == ROUNDS_MAX {
                for outlook in outlooks {
                    show(outlook);
                }
                return;
            }
            let replies =
                stream::iter(&plan.actions).map(|action| perform(&session.client, action, now, TIMEOUT));
            for reply in replies.buffered(CALLS_IN_FLIGHT).collect::<Vec<_>>().await {
                for observation in reply.observations {
                    self.view.observe(observation);
                }
            }
        }
    }
}

/// How many of the pods that VPAs have are at each decision.
#[derive(Clone, Default, Serialize)]
#[serde(transparent)]
pub struct Counts {
    pods: BTreeMap<Decision, usize>,
    /// Why a workload's memory is no longer lowered, for each that a kill has halted.
    #[serde(skip)]
    pub halts: Vec<String>,
}

impl Counts {
    /// Counts by planning every workload in a namespace that has a VPA.
    pub async fn read(session: &Session, settings: Settings) -> Result<Self> {
        let vpas = session.any::<Vpa>().await?;
        let mut counts = Self::default();
        let namespaces: BTreeSet<Name> =
            vpas.items.iter().map(|vpa| vpa.meta.key.namespace.clone()).collect();
        if namespaces.is_empty() {
            return Ok(counts);
        }
        let snapshot = Snapshot::take(session, vpas, settings).await?;
        counts.halts = snapshot.view.vpas().last_seen().iter().filter_map(Vpa::halt).collect();
        let pods =
            namespaces.iter().flat_map(|namespace| snapshot.view.pods().last_seen().in_namespace(namespace));
        let workloads = pods.filter_map(Pod::workload).collect();
        let count = |it: PodOutlook<'_>| {
            if it.vpa.is_some() {
                *counts.pods.entry(it.decision).or_default() += 1;
            }
        };
        snapshot.decide(session, &workloads, count).await;
        Ok(counts)
    }

    /// A line for each halt, and then what a person can do.
    pub fn halt_lines(&self) -> impl Iterator<Item = Phrase> {
        let advice =
            "Raise the VPA's minAllowed, or run `davit resume` to let one pod try less memory again.";
        let halts = self.halts.iter().map(|halt| (Tone::Bad, format!("Halted: {halt}")));
        halts.chain(self.halts.first().map(|_| (Tone::Warning, advice.into())))
    }

    /// The counts in one line, or `None` if no pod has a VPA.
    pub fn line(&self) -> Option<Phrase> {
        let part = |(decision, count): (&Decision, &usize)| {
            let words = match decision {
                Decision::Keep => "left as they are",
                Decision::Resize => "being resized",
                Decision::Withdraw => "being put back",
                Decision::Evict => "being evicted",
                Decision::Wait => "waiting",
                Decision::Blocked => "blocked",
            };
            format!("{count} {words}")
        };
        let is_held = self.pods.keys().any(|decision| *decision >= Decision::Wait);
        let hint = if is_held { " For a reason, run `davit explain pod/NAME`." } else { "" };
        let parts: Vec<_> = self.pods.iter().map(part).collect();
        let tone = if self.pods.contains_key(&Decision::Blocked) { Tone::Warning } else { Tone::Plain };
        (!parts.is_empty()).then(|| (tone, format!("Pods under a VPA: {}.{hint}", parts.join(", "))))
    }
}

struct Explanation {
    pod: Key,
    vpa: Option<(Key, &'static str)>,
    /// Each container, with its current size and its target.
    containers: Vec<(Name, Size, Size)>,
    decision: Decision,
    reason: String,
}

/// Prints what size a pod is to have and why, and returns whether the pod needs attention.
pub async fn explain(session: &Session, key: Key, output: &OutputArgs, settings: Settings) -> Result<bool> {
    let found = session.list::<Pod>(&request::only::<Pod>(&key)).await?.pop();
    let pod = found.with_context(|| {
        format!("There is no pod {} in the namespace {}; name another with -n.", key.name, key.namespace)
    })?;
    let specs: Vec<_> = pod.sizing.containers.iter().map(|it| it.spec).collect();
    let reason = match &pod.owner {
        _ if !pod.is_active() => "It has finished, or is terminating.",
        _ if !settings.vpa.scope.covers(&key.namespace) => {
            "The controller's flags leave out the VPAs of its namespace."
        }
        Some(_) => "Its owner could not be read.",
        None => "It has no controller, so no VerticalPodAutoscaler can target it.",
    };
    let unknown = PodOutlook {
        pod: &pod,
        vpa: None,
        current: specs.clone(),
        target: specs,
        decision: Decision::Keep,
        reason: reason.into(),
    };
    let mut explanation = Explanation::of(unknown);
    let snapshot = Snapshot::take(session, session.any().await?, settings).await?;
    let take = |it: PodOutlook<'_>| {
        if it.pod.meta.key == key {
            explanation = Explanation::of(it);
        }
    };
    snapshot.decide(session, &pod.workload().into_iter().collect(), take).await;
    output::print(&output.render(&explanation.data(), |style| explanation.render(style))?)?;
    Ok(explanation.decision == Decision::Blocked)
}

impl Explanation {
    fn of(outlook: PodOutlook<'_>) -> Self {
        let containers =
            outlook.pod.sizing.containers.iter().zip(outlook.current.into_iter().zip(outlook.target));
        Self {
            pod: outlook.pod.meta.key.clone(),
            vpa: outlook.vpa.map(|vpa| (vpa.meta.key.clone(), vpa.mode.as_str())),
            containers: containers
                .filter(|(it, _)| it.role != Role::Init)
                .map(|(it, (now, to))| (it.name.clone(), now, to))
                .collect(),
            decision: outlook.decision,
            reason: outlook.reason.into(),
        }
    }

    fn data(&self) -> Value {
        let size =
            |size: &Size| json!({"requests": size.requests.to_json(), "limits": size.limits.to_json()});
        let containers = self
            .containers
            .iter()
            .map(|(name, now, to)| json!({"name": name, "current": size(now), "target": size(to)}));
        json!({
            "pod": self.pod.to_string(),
            "vpa": self.vpa.as_ref().map(|(key, _)| key.to_string()),
            "updateMode": self.vpa.as_ref().map(|(_, mode)| mode),
            "containers": containers.collect::<Vec<_>>(),
            "decision": self.decision,
            "reason": self.reason,
        })
    }

    fn render(&self, style: Style) -> String {
        let under = self
            .vpa
            .as_ref()
            .map(|(key, mode)| format!(", under VerticalPodAutoscaler {} ({mode})", key.name));
        let tone = if self.decision == Decision::Blocked { Tone::Bad } else { Tone::Plain };
        let lines = [
            (Tone::Heading, format!("Pod {}{}", self.pod, under.unwrap_or_default())),
            (tone, format!("{}: {}", self.decision, self.reason)),
        ];
        let titles = ["CONTAINER", "REQUESTS", "LIMITS", "TARGET REQUESTS", "TARGET LIMITS"]
            .map(|it| (Tone::Heading, it.to_owned()));
        let row = |(name, now, to): &(Name, Size, Size)| {
            let cells = [now.requests, now.limits, to.requests, to.limits].map(|it: Amounts| it.to_string());
            [name.to_string()].into_iter().chain(cells).map(|cell| (Tone::Plain, cell)).collect()
        };
        let rows: Vec<_> = [titles.to_vec()].into_iter().chain(self.containers.iter().map(row)).collect();
        style.lines(&lines) + "\n" + &style.table(&rows)
    }
}

//! Keeps the node's records in step with the findings. The recorder watches nothing, and with no notice it makes no
//! call.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use davit_cloud::metadata;
use davit_core::{
    cluster::Node,
    disruption::Record,
    jobs::{
        Action,
        notices::{Findings, Topic, plan_agent},
    },
    kernel::{Key, Outcome, Refusal, Subject},
};
use futures::future::{join, join_all};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::{metadata_client::MetadataClient, metrics::metadata_called};
use crate::{
    Environment,
    disruption::OwnNode,
    perform,
    runtime::{
        backoff::backoff,
        call::{self, Failure},
    },
};

const TICK: Duration = Duration::from_secs(15);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(3);
const FAILURES_TO_REPORT: u32 = 5;
const PROBLEM: &str = "notices";

pub struct Recorder<'a> {
    env: &'a Environment,
    service: &'a MetadataClient,
    own: &'a OwnNode,
    is_dry_run: bool,
    failures: u32,
    /// What a dry run has said that it would do.
    logged: BTreeSet<String>,
    approved: BTreeSet<String>,
}

impl<'a> Recorder<'a> {
    pub fn new(
        env: &'a Environment,
        service: &'a MetadataClient,
        own: &'a OwnNode,
        is_dry_run: bool,
    ) -> Self {
        Self {
            env,
            service,
            own,
            is_dry_run,
            failures: 0,
            logged: BTreeSet::new(),
            approved: BTreeSet::new(),
        }
    }

    pub async fn run(mut self, mut latest: watch::Receiver<BTreeMap<Topic, Findings>>) {
        let probes = &self.env.telemetry.probes;
        let mut rng = fastrand::Rng::with_seed(self.env.seed);
        let mut due = None::<Instant>;
        let mut settled = BTreeMap::new();
        loop {
            probes.beat();
            let tick = Instant::now() + TICK;
            tokio::select! {
                biased;
                Ok(()) = latest.changed() => {}
                () = sleep_until(due.map_or(tick, |due| due.min(tick))) => {}
            }
            let mut findings = latest.borrow_and_update().clone();
            findings.retain(|_, findings| findings.is_complete || !findings.sightings.is_empty());
            if findings == settled && due.is_none_or(|due| Instant::now() < due) {
                continue;
            }
            let pause = match self.reconcile(&findings).await {
                Ok(pause) => {
                    self.failures = 0;
                    probes.resolve(PROBLEM);
                    pause
                }
                Err(problem) => {
                    self.failures += 1;
                    if self.failures >= FAILURES_TO_REPORT {
                        probes.report(PROBLEM, problem);
                    }
                    Some(backoff(self.failures, RETRY_PAUSE_MAX, &mut rng))
                }
            };
            due = pause.map(|pause| Instant::now() + pause);
            settled = findings;
        }
    }

    /// Writes the records that the findings call for. Returns how soon to check again, should the findings stay as they
    /// are.
    async fn reconcile(&mut self, findings: &BTreeMap<Topic, Findings>) -> Result<Option<Duration>, String> {
        let limit = call::TIMEOUT * (1 << self.failures.min(2));
        let (node, records) = self.read(limit).await.map_err(|failure| {
            let unread = || format!("Cannot read the node and its records: {}.", failure.message());
            failure.remedy_for::<Record>().unwrap_or_else(unread)
        })?;
        self.env.telemetry.probes.beat();
        let node = node.ok_or_else(|| format!("The Node {} no longer exists.", self.own.name))?;
        let plan = plan_agent(findings, &node, &records);
        if self.is_dry_run {
            for write in plan.writes.iter().filter(|write| self.logged.insert(write.to_string())) {
                self.env.telemetry.metrics.calls.action_ended(write.key().step, "dry_run");
                tracing::info!(node = &*self.own.name, "Dry run: would {write}.");
            }
            return Ok(None);
        }
        let written = join_all(plan.writes.iter().map(|write| self.write(write, limit))).await;
        for id in plan.approvals {
            self.approve(id).await?;
        }
        written.into_iter().collect::<Result<(), _>>()?;
        Ok(plan.recheck_in.map(|pause| pause.unsigned_abs()))
    }

    async fn read(&self, limit: Duration) -> Result<(Option<Node>, Vec<Record>), Failure> {
        let client = &self.env.client;
        let key = Key::cluster(self.own.name.clone());
        let both = join(call::read(client, &key, limit), call::list(client, &self.own.records));
        let (node, records) = timeout(limit, both).await.map_err(|_| Failure::timed_out(limit))?;
        Ok((node?, records?.items))
    }

    async fn write(&self, action: &Action, limit: Duration) -> Result<(), String> {
        let reply = perform(&self.env.client, action, self.env.clock.now(), limit).await;
        let subject = Subject::Node(self.own.name.clone());
        self.env.telemetry.action_ended(
            action,
            Some(&subject),
            &reply.outcome,
            reply.remedy,
            self.failures + 1,
        );
        match &reply.outcome {
            Outcome::Applied => {
                tracing::info!(node = &*self.own.name, "Done: {action}.");
                Ok(())
            }
            Outcome::Refused(Refusal::Outdated, _) => Err(format!("Cannot {action}: it keeps changing.")),
            Outcome::Refused(_, error) | Outcome::Unknown(error) => Err(format!("Cannot {action}: {error}.")),
        }
    }

    async fn approve(&mut self, id: String) -> Result<(), String> {
        if self.approved.contains(&id) {
            return Ok(());
        }
        let sent = self.service.post(metadata::path(Topic::AzureEvents), metadata::approval(&id)).await;
        metadata_called(&self.env.telemetry, "approval", sent.is_ok());
        sent.map_err(|error| format!("Cannot approve event {id} at the metadata service: {error}."))?;
        tracing::info!(node = &*self.own.name, event = id, "The node is drained, so its event may start.");
        self.approved.insert(id);
        Ok(())
    }
}

//! Counts the instances that have the managed tag, for two of aws-node-termination-handler's gauges.

use std::time::Duration;

use davit_core::{jobs::View, kernel::InstanceId};
use futures::{FutureExt, future::BoxFuture};
use tokio::time::{sleep, timeout};

use crate::Environment;

const INTERVAL: Duration = Duration::from_secs(30);

pub struct TagPoll<'a> {
    env: &'a Environment,
    tag: &'a str,
    count: BoxFuture<'a, Vec<InstanceId>>,
}

impl<'a> TagPoll<'a> {
    pub fn start(env: &'a Environment, tag: &'a str) -> Self {
        Self { env, tag, count: count(env, tag, Duration::ZERO).boxed() }
    }

    /// Waits for the next count, which starts only once the nodes are listed. It is safe to cancel.
    pub async fn next(&mut self, view: &View) -> Vec<InstanceId> {
        if view.nodes().current_as_of().is_none() {
            return std::future::pending().await;
        }
        let instances = (&mut self.count).await;
        self.count = count(self.env, self.tag, INTERVAL).boxed();
        instances
    }

    pub fn report(&self, instances: &[InstanceId], view: &View) {
        let nodes = instances.iter().filter(|instance| view.node_of(instance).is_some()).count();
        if let Some(nth) = &self.env.telemetry.metrics.notices.nth {
            nth.tagged_counted(instances.len(), nodes);
        }
    }
}

/// Only the leader counts, so that the gauges can be summed over replicas.
impl Drop for TagPoll<'_> {
    fn drop(&mut self) {
        self.report(&[], &View::default());
    }
}

async fn count(env: &Environment, tag: &str, mut pause: Duration) -> Vec<InstanceId> {
    let (Some(fleet), Some(_)) = (&env.fleet, &env.telemetry.metrics.notices.nth) else {
        return std::future::pending().await;
    };
    loop {
        sleep(std::mem::replace(&mut pause, INTERVAL)).await;
        match timeout(INTERVAL, fleet.tagged(tag)).await {
            Ok(Ok(instances)) => return instances,
            Ok(Err(error)) => tracing::warn!(error = error.message, "Could not count the tagged instances."),
            Err(_) => tracing::warn!("EC2 did not list the tagged instances in time."),
        }
    }
}

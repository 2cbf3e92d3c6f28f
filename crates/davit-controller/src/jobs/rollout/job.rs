//! Reads a maintenance Job, and creates it from its template if it is missing.

use davit_api::request::{self, Request};
use davit_core::{
    jobs::{
        Fact,
        rollout::{JobCall, JobState},
    },
    kernel::{Outcome, Refusal},
};
use jiff::Timestamp;
use serde_json::Value;

use crate::runtime::{
    call,
    reply::{ApiCall, Reply},
};

/// A missing permission shows on the rollout, and leaves davit ready for its other work.
pub(super) async fn perform(call: ApiCall<'_>, order: &JobCall, now: Timestamp) -> Reply {
    match (state(&call, order).await, &order.job) {
        (Ok(state), Some(job)) => Reply::learned(Fact::Job { name: job.name.clone(), state }, now),
        (Ok(_), None) => Outcome::Applied.into(),
        (Err(outcome), _) => outcome.into(),
    }
}

async fn state(call: &ApiCall<'_>, JobCall { template, job }: &JobCall) -> Result<JobState, Outcome> {
    if let Some(job) = job {
        match get(call, request::read_job(template, job)).await? {
            Some(found) => return Ok(request::job_state(&found)),
            None if !job.may_create => return Ok(JobState::Running),
            None => {}
        }
    }
    let refused = |why: &str| Outcome::Refused(Refusal::Denied, why.into());
    let cron_job = get(call, request::read_job_template(template)).await?;
    let cron_job = cron_job.ok_or_else(|| refused("there is no such CronJob"))?;
    let found = request::job_template(&cron_job).map_err(refused)?;
    if let Some(job) = job {
        let create = request::create_job(&template.namespace, found, job);
        call::send(call.client, create, call.timeout).await.map_err(|failure| failure.outcome)?;
    }
    Ok(JobState::Running)
}

async fn get(call: &ApiCall<'_>, request: Request) -> Result<Option<Value>, Outcome> {
    match call::send(call.client, request, call.timeout).await {
        Ok(body) => serde_json::from_slice(&body).map(Some).map_err(|error| call::unreadable(error).outcome),
        Err(failure) if failure.code == Some(404) => Ok(None),
        Err(failure) => Err(failure.outcome),
    }
}

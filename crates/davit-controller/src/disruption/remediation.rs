//! Makes, reads, times out and deletes a medik8s remediation. Each call reads first, and touches only the record's own.

use std::time::Duration;

use davit_api::{
    remediation::{Collection, is_leaving, is_owned_by, state_of},
    request::Request,
};
use davit_core::{
    disruption::{RemediationState, TemplateRef},
    jobs::Fact,
    kernel::{CallId, Meta, Outcome, Refusal, RemediationCall},
};
use jiff::Timestamp;
use kube::Client;
use serde_json::Value;

use crate::runtime::{
    call::{self, Failure},
    reply::Reply,
};

/// The remediation of one node for one record.
pub(super) struct Remediation<'a> {
    pub client: &'a Client,
    pub timeout: Duration,
    pub requester: &'a CallId,
    pub record: &'a Meta,
    pub node: &'a str,
    pub template: &'a TemplateRef,
}

impl Remediation<'_> {
    /// Makes the call. Its requests share one time-out, so that a write lands no later than any other action's does.
    /// A missing permission fails only this step, so it gives no remedy and davit stays ready.
    pub async fn perform(&self, call: RemediationCall, discovery: Request, now: Timestamp) -> Reply {
        let result = tokio::time::timeout(self.timeout, self.try_call(call, discovery, now)).await;
        result.unwrap_or_else(|_| Err(Failure::timed_out(self.timeout))).unwrap_or_else(|failure| Reply {
            retry_after: failure.retry_after,
            took: if failure.has_timed_out { self.timeout } else { Duration::ZERO },
            ..failure.outcome.into()
        })
    }

    async fn try_call(
        &self,
        call: RemediationCall,
        discovery: Request,
        now: Timestamp,
    ) -> Result<Reply, Failure> {
        let Self { template, record, .. } = *self;
        let discovered = self.get(discovery).await?.unwrap_or_default();
        let collection = Collection::of(template, template.made_kind(), &discovered);
        let found = match &collection {
            Some(collection) => self.get(collection.read(self.node)).await?,
            None => None,
        };
        let own = collection.as_ref().zip(found.as_ref().filter(|it| is_owned_by(it, record)));
        let write = match (call, own) {
            (RemediationCall::Create, None) => return self.create(&discovered, found.as_ref()).await,
            (RemediationCall::Read, _) => {
                let state = own.map_or(RemediationState::Gone, |(_, seen)| state_of(seen));
                return Ok(Reply::learned(
                    Fact::Remediation { requester: self.requester.clone(), state },
                    now,
                ));
            }
            (RemediationCall::TimeOut, Some((collection, seen))) => collection.time_out(seen, now),
            (RemediationCall::Delete, Some((collection, seen))) => Some(collection.delete(seen)),
            (RemediationCall::Create, Some(_))
            | (RemediationCall::TimeOut | RemediationCall::Delete, None) => None,
        };
        if let Some(request) = write {
            call::send(self.client, request, self.timeout).await?;
        }
        Ok(Outcome::Applied.into())
    }

    /// `other` is the object that has the name already, and is not this record's.
    async fn create(&self, discovered: &Value, other: Option<&Value>) -> Result<Reply, Failure> {
        let Self { template, node, record, .. } = *self;
        let (kind, namespace) = (template.made_kind(), &template.namespace);
        if let Some(other) = other {
            let refusal = if is_leaving(other) { Refusal::Outdated } else { Refusal::Denied };
            let why = format!("{kind} {namespace}/{node} exists, and is not this NodeDisruption's");
            return Ok(Outcome::Refused(refusal, why).into());
        }
        let collections = [kind, &template.kind].map(|kind| Collection::of(template, kind, discovered));
        let [Some(remediations), Some(templates)] = collections else {
            let version = &template.api_version;
            return Ok(Reply::denied(format!("{version} does not serve {kind} and {}", template.kind)));
        };
        let Some(found) = self.get(templates.read(&template.name)).await? else {
            return Ok(Reply::denied(format!("{template} does not exist")));
        };
        let Some(request) = remediations.create(template, &found, node, record) else {
            return Ok(Reply::denied(format!("{template} has no spec.template")));
        };
        call::send(self.client, request, self.timeout).await?;
        Ok(Outcome::Applied.into())
    }

    /// Returns `None` if there is no such object.
    async fn get(&self, request: Request) -> Result<Option<Value>, Failure> {
        match call::send(self.client, request, self.timeout).await {
            Ok(body) => serde_json::from_slice(&body).map(Some).map_err(call::unreadable),
            Err(failure) if failure.code == Some(404) => Ok(None),
            Err(failure) => Err(failure),
        }
    }
}

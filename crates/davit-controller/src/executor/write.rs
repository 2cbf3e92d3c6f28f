//! A write whose reply, or the live read after its conflict, goes into the view.

use std::time::Duration;

use davit_api::{
    ownership,
    request::{self, Request},
    wire::Kind,
};
use davit_core::{
    cluster::{Autoscaler, Deployment, Node},
    disruption::Borrowed,
    jobs::{
        Observation, Observed,
        rollout::{MachineDeployment, MachineSet},
    },
    kernel::{Meta, Outcome, Refusal, Update},
};
use kube::Client;
use serde_json::Value;
use tokio::time::Instant;

use super::perform::{Reply, read};
use crate::call::{self, Failure};

pub(super) struct Write<'a> {
    pub client: &'a Client,
    pub request: Request,
    pub timeout: Duration,
}

impl Write<'_> {
    pub async fn to<T: Kind + Observed>(self, object: &Meta) -> Reply {
        let (began, is_delete) = (Instant::now(), self.request.method == http::Method::DELETE);
        let result = call::send(self.client, self.request, self.timeout).await;
        let took = began.elapsed();
        let seen =
            |update: Option<Update<T>>| update.map(T::observed).into_iter().collect::<Vec<Observation>>();
        match result.and_then(|body| if is_delete { Ok(None) } else { call::decode(&body).map(Some) }) {
            Ok(written) => {
                let update = written.map_or_else(|| Update::Missing(object.clone()), Update::Fetched);
                Reply { observations: seen(Some(update)), ..Outcome::Applied.into() }
            }
            // A missing permission holds up only this work, so davit stays ready for the rest.
            Err(Failure { outcome, retry_after, .. }) => {
                let is_outdated = outcome.refusal() == Some(Refusal::Outdated);
                let update = if is_outdated { read(self.client, object, self.timeout).await } else { None };
                Reply { observations: seen(update), retry_after, took, ..outcome.into() }
            }
        }
    }

    /// The view keeps no `managedFields`, so the request reads them first. The write still names the version that was planned from.
    pub async fn disown(self, kind: Borrowed, object: &Meta) -> Reply {
        let write = match self.prepare_disowning(kind, object).await {
            Ok(request) => Self { request, ..self },
            // Reading it once more shows the view that it has gone.
            Err(failure) if failure.code == Some(404) => self,
            Err(failure) => return Reply { retry_after: failure.retry_after, ..failure.outcome.into() },
        };
        match kind {
            Borrowed::Taints => write.to::<Node>(object).await,
            Borrowed::Replicas => write.to::<Deployment>(object).await,
            Borrowed::MinReplicas => write.to::<Autoscaler>(object).await,
            Borrowed::MachineSet => write.to::<MachineSet>(object).await,
            Borrowed::MachineDeployment => write.to::<MachineDeployment>(object).await,
        }
    }

    async fn prepare_disowning(&self, kind: Borrowed, object: &Meta) -> Result<Request, Failure> {
        let found = self.send(self.request.clone()).await?;
        if kind == Borrowed::Replicas && !ownership::is_being_copied(kind, &found) {
            self.remove_copies(object, &found).await?;
        }
        Ok(request::disown(self.request.clone(), kind, object, &found))
    }

    async fn remove_copies(&self, deployment: &Meta, found: &Value) -> Result<(), Failure> {
        let list = request::replica_sets(&deployment.key, found);
        let sets = self.send(list.clone()).await?;
        for removal in request::remove_copies(&list, &deployment.key, &sets) {
            match self.send(removal).await {
                // An old ReplicaSet may be pruned at any time.
                Err(failure) if failure.code != Some(404) => return Err(failure),
                _ => {}
            }
        }
        Ok(())
    }

    async fn send(&self, request: Request) -> Result<Value, Failure> {
        serde_json::from_slice(&call::send(self.client, request, self.timeout).await?)
            .map_err(call::unreadable)
    }
}

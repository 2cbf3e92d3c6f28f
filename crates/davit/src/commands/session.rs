//! A person's connection to the cluster: its clock, its objects, and its errors in one sentence each.

use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use davit_api::{
    request::{self, Request},
    wire::Kind,
};
use davit_controller::call::{self, Failure};
use davit_core::{
    history::Refusal,
    model::{Node, Pod, PodBudget, Record},
    time::{after, seconds},
    view::{Observed, Update, View},
};
use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use kube::{Client, client::Body};

use super::{output::remark, words};
use crate::cluster::{ClusterArgs, ManagementArgs};

pub const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Session {
    pub client: Client,
    management: Option<Client>,
    management_namespace: String,
    opened: Instant,
    opened_at: Timestamp,
}

impl Session {
    pub async fn open(cluster: &ClusterArgs) -> Result<Self> {
        let client = cluster.connect().await?;
        let request = http::Request::get("/version").body(Body::empty())?;
        let reply = match tokio::time::timeout(TIMEOUT, client.send(request)).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(error)) => return Err(no_answer(&Error::new(error).root_cause().to_string())),
            Err(_) => return Err(no_answer(&format!("no answer in {} s", TIMEOUT.as_secs()))),
        };
        let date = reply.headers().get(http::header::DATE);
        let server = date.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok());
        let (opened, opened_at) = (Instant::now(), choose_time(Timestamp::now(), server));
        Ok(Self { client, management: None, management_namespace: String::new(), opened, opened_at })
    }

    pub async fn with(self, management: &ManagementArgs) -> Result<Self> {
        Ok(Self {
            management: management.connect().await?,
            management_namespace: management.namespace().into(),
            ..self
        })
    }

    pub fn client_for(&self, is_cluster_api: bool) -> &Client {
        self.management.as_ref().filter(|_| is_cluster_api).unwrap_or(&self.client)
    }

    /// The time in the cluster, whatever this machine's clock says.
    pub fn now(&self) -> Timestamp {
        after(self.opened_at, SignedDuration::try_from(self.opened.elapsed()).unwrap_or_default())
    }

    pub async fn list<T: Kind>(&self, collection: &Request) -> Result<Vec<T>> {
        let listing = call::list(&self.client, collection).await.map_err(|failure| advice::<T>(&failure))?;
        for error in &listing.undecodable {
            remark(&format!("warning: one of the {} is unreadable, and is left out: {error}", T::PLURAL));
        }
        Ok(listing.items)
    }

    /// For a kind that a command can do without: none if it is not installed, and a warning if it may not be read.
    pub async fn any<T: Kind>(&self) -> Result<Vec<T>> {
        let namespace = if T::IS_CLUSTER_API { &*self.management_namespace } else { "" };
        match call::list(self.client_for(T::IS_CLUSTER_API), &request::all_in::<T>(namespace)).await {
            Ok(listing) => Ok(listing.items),
            Err(failure) if failure.code == Some(404) => Ok(Vec::new()),
            // RBAC answers before the kind is looked up, and most clusters have no other project's kinds.
            Err(failure) if failure.code == Some(403) && T::IS_OPTIONAL && !self.serves::<T>().await => {
                Ok(Vec::new())
            }
            Err(failure) if failure.code == Some(403) => {
                remark(&format!("warning: you may not list {}, so they are left out.", T::PLURAL));
                Ok(Vec::new())
            }
            Err(failure) => Err(advice::<T>(&failure)),
        }
    }

    async fn serves<T: Kind>(&self) -> bool {
        let answer = call::send(self.client_for(T::IS_CLUSTER_API), request::discovery::<T>(), TIMEOUT).await;
        answer.err().is_none_or(|failure| failure.code != Some(404))
    }

    pub async fn all<T: Kind>(&self) -> Result<Vec<T>> {
        self.list(&request::all::<T>()).await
    }
}

/// The Date header has whole seconds, so this machine's clock is the better one while the two agree.
fn choose_time(local: Timestamp, server: Option<Timestamp>) -> Timestamp {
    server.filter(|server| server.duration_since(local).abs() > seconds(2)).unwrap_or(local)
}

fn no_answer(cause: &str) -> Error {
    let cause = davit_api::reply::one_line(cause);
    anyhow!("The cluster cannot be reached ({cause}); check --context, --kubeconfig and your network.")
}

/// For a failed list of `T`.
pub fn advice<T: Kind>(failure: &Failure) -> Error {
    let message = words::plain(failure.message());
    match (failure.code, failure.outcome.refusal()) {
        (None, _) => no_answer(&message),
        (Some(401), _) => anyhow!("The cluster rejects your credentials; log in again, or check --context."),
        (_, Some(Refusal::Forbidden)) => {
            let denial = message.split_once("forbidden: ").map_or(&*message, |(_, denial)| denial);
            anyhow!("You need permission to list {} ({denial}).", T::PLURAL)
        }
        _ => match failure.remedy_for::<T>() {
            Some(remedy) => anyhow!(remedy),
            None => anyhow!("The API server would not list {}: {message}", T::PLURAL),
        },
    }
}

pub fn view_of(nodes: Vec<Node>, records: Vec<Record>, pods: Vec<Pod>, budgets: Vec<PodBudget>) -> View {
    let mut view = View::default();
    add(&mut view, nodes);
    add(&mut view, records);
    add(&mut view, pods);
    add(&mut view, budgets);
    view
}

pub fn add<T: Observed>(view: &mut View, items: Vec<T>) {
    // No watch follows, so every later reply counts as news.
    view.observe(T::observed(Update::Listed { items, version: 0 }));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::fixtures::{NOW, at};

    #[test]
    fn the_servers_clock_wins_when_this_machines_is_off() {
        assert_eq!(choose_time(at(3600), Some(NOW)), NOW);
        assert_eq!(choose_time(at(-30), Some(NOW)), NOW);
        assert_eq!(choose_time(at(1), Some(NOW)), at(1));
        assert_eq!(choose_time(at(3600), None), at(3600));
    }
}

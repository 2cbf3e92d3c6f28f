//! A person's connection to the cluster: its clock, its objects, and its errors in one sentence each.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use davit_api::{
    request::{self, Request},
    wire::{Kind, Undecodable},
};
use davit_controller::{
    ServerClock,
    call::{self, Failure, Listing},
};
use davit_core::{
    cluster::{Node, Pdb, Pod},
    disruption::Record,
    jobs::{Observed, View},
    kernel::{Refusal, Update},
};
use jiff::Timestamp;
use kube::Client;

use super::{output::remark, words};
use crate::{
    args::cluster::{ClusterArgs, ManagementArgs},
    cluster::SystemClock,
};

/// How long a command waits for one answer from the API server.
pub const TIMEOUT: Duration = Duration::from_secs(15);

/// The clients that a command uses, and the time by the cluster.
pub struct Session {
    pub client: Client,
    management: Option<Client>,
    management_namespace: String,
    clock: ServerClock,
}

impl Session {
    /// Connects, and asks the API server for the time, which also shows that it can be reached.
    pub async fn open(cluster: &ClusterArgs) -> Result<Self> {
        let client = cluster.connect().await?;
        let clock = ServerClock::new(SystemClock);
        clock.ask(&client, TIMEOUT).await.map_err(|failure| no_answer(failure.message()))?;
        Ok(Self { client, management: None, management_namespace: String::new(), clock })
    }

    /// Adds the management cluster, for a command that reads Cluster API's objects.
    pub async fn with(self, management: &ManagementArgs) -> Result<Self> {
        Ok(Self {
            management: management.connect().await?,
            management_namespace: management.namespace().into(),
            ..self
        })
    }

    /// The management cluster's client for Cluster API's objects, if there is one, and otherwise the cluster's own.
    pub fn client_for(&self, is_cluster_api: bool) -> &Client {
        match &self.management {
            Some(management) if is_cluster_api => management,
            _ => &self.client,
        }
    }

    /// The time in the cluster, whatever this machine's clock says.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// Lists a collection. An unreadable object is left out, with a warning.
    pub async fn list<T: Kind>(&self, collection: &Request) -> Result<Vec<T>> {
        let listing = call::list(&self.client, collection).await.map_err(|failure| advice::<T>(&failure))?;
        listing.undecodable.iter().for_each(warn_of::<T>);
        Ok(listing.items)
    }

    /// Lists a kind that a command can do without. A kind that is not installed has no objects, and one that may not
    /// be read gives a warning.
    pub async fn any<T: Kind>(&self) -> Result<Found<T>> {
        self.any_in(if T::IS_CLUSTER_API { &self.management_namespace } else { "" }).await
    }

    /// As [`Self::any`], in one namespace or, with an empty one, in all.
    pub async fn any_in<T: Kind>(&self, namespace: &str) -> Result<Found<T>> {
        let client = self.client_for(T::IS_CLUSTER_API);
        let (items, gap) = match call::list(client, &request::all_in::<T>(namespace)).await {
            Ok(Listing { items, undecodable, .. }) => {
                undecodable.iter().for_each(warn_of::<T>);
                (items, undecodable.first().map(|error| format!("{} cannot be read", error.key)))
            }
            Err(failure) if failure.proves_absent::<T>(client).await => (Vec::new(), None),
            Err(failure) if failure.code == Some(403) => {
                remark(&format!("warning: you may not list {}, so they are left out.", T::PLURAL));
                (Vec::new(), Some("you may not list them".into()))
            }
            Err(failure) => return Err(advice::<T>(&failure)),
        };
        Ok(Found { items, gap })
    }

    /// As [`Self::all`], for a command that must also know whether an object was left out.
    pub async fn needed<T: Kind>(&self) -> Result<Found<T>> {
        let Listing { items, undecodable, .. } =
            call::list(&self.client, &request::all::<T>()).await.map_err(|failure| advice::<T>(&failure))?;
        undecodable.iter().for_each(warn_of::<T>);
        Ok(Found { items, gap: undecodable.first().map(|error| format!("{} cannot be read", error.key)) })
    }

    /// Lists a kind that a command needs, in every namespace.
    pub async fn all<T: Kind>(&self) -> Result<Vec<T>> {
        self.list(&request::all::<T>()).await
    }
}

/// What a list has found of a kind.
pub struct Found<T> {
    pub items: Vec<T>,
    /// Why there may be more. The kind is then unknown to every plan, as it would be in the controller.
    gap: Option<String>,
}

impl<T: Kind> Found<T> {
    /// The objects, or an error if they must be all and may not be.
    pub fn whole_if(self, must_be_whole: bool) -> Result<Vec<T>> {
        match self.gap {
            Some(why) if must_be_whole => Err(anyhow!("This needs all {}, but {why}.", T::PLURAL)),
            _ => Ok(self.items),
        }
    }
}

impl<T> From<Vec<T>> for Found<T> {
    fn from(items: Vec<T>) -> Self {
        Self { items, gap: None }
    }
}

fn warn_of<T: Kind>(error: &Undecodable) {
    remark(&format!("warning: one of the {} is unreadable, and is left out: {error}", T::PLURAL));
}

fn no_answer(cause: &str) -> Error {
    let cause = cause.trim_start_matches("no answer from the API server: ");
    anyhow!("The cluster cannot be reached ({cause}); check --context, --kubeconfig and your network.")
}

/// Turns a failed list of `T` into a sentence that says what to do.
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

/// A view of the four kinds that nearly every command needs.
pub fn view_of(
    nodes: impl Into<Found<Node>>,
    records: impl Into<Found<Record>>,
    pods: impl Into<Found<Pod>>,
    pdbs: impl Into<Found<Pdb>>,
) -> View {
    let mut view = View::default();
    add(&mut view, nodes);
    add(&mut view, records);
    add(&mut view, pods);
    add(&mut view, pdbs);
    view
}

/// Puts a listed kind into the view, or marks it unknown if the list has a gap.
pub fn add<T: Observed>(view: &mut View, found: impl Into<Found<T>>) {
    let Found { items, gap } = found.into();
    // No watch follows, so every later reply counts as newer.
    view.observe(T::observed(Update::Listed { items, version: 0 }));
    if let Some(why) = gap {
        view.observe(T::observed(Update::Failed(why.into())));
    }
}

//! Puts the gates' queries to Prometheus.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use davit_api::reply::one_line;
use davit_core::{
    disruption::{DisruptionAction, GATE_TIMEOUT, GateAnswer},
    jobs::Fact,
    kernel::{Name, Outcome},
};
use futures::future::{BoxFuture, join_all};
use tokio::time::timeout;

use crate::{
    Environment,
    runtime::{cloud::Entry, reply::Reply},
};

/// Whatever evaluates the gates' PromQL.
pub trait Prometheus: Send + Sync {
    /// Names each series that the query returns now. An error says why there is no such list, and holds no secret.
    /// The caller gives up after `limit`.
    fn series<'a>(&'a self, query: &'a str, limit: Duration) -> BoxFuture<'a, Result<Vec<String>, String>>;
}

/// Asks each distinct query once. An error is an answer like any other: it holds only voluntary work, so davit stays
/// ready, and the plan says when to ask again.
pub(crate) async fn query_gates(env: &Environment, actions: &[&DisruptionAction]) -> Vec<Entry> {
    let queries = actions.iter().filter_map(|action| match action {
        DisruptionAction::QueryGate { query, .. } => Some(query),
        _ => None,
    });
    let (distinct, asked_at): (BTreeSet<_>, _) = (queries.clone().collect(), env.clock.now());
    let answers = distinct.into_iter().map(|query| async move { (query, ask(env, query).await) });
    let answers: BTreeMap<_, _> = join_all(answers).await.into_iter().collect();
    let entry = |query: &Name| {
        let answer = answers[query].clone();
        let outcome = match &answer {
            GateAnswer::Error(error) => Outcome::Unknown(error.clone()),
            GateAnswer::Empty | GateAnswer::Series(_) => Outcome::Applied,
        };
        Ok(Reply { outcome, ..Reply::learned(Fact::Gate { query: query.clone(), answer }, asked_at) })
    };
    queries.map(entry).collect()
}

async fn ask(env: &Environment, query: &str) -> GateAnswer {
    let Some(prometheus) = &env.prometheus else {
        return GateAnswer::Error("davit has no --prometheus-url".into());
    };
    let limit = GATE_TIMEOUT.unsigned_abs();
    match timeout(limit, prometheus.series(query, limit)).await {
        Ok(Ok(names)) => GateAnswer::of_series(names.iter().map(|name| one_line(name))),
        Ok(Err(error)) => GateAnswer::Error(one_line(&error)),
        Err(_) => GateAnswer::Error(format!("Prometheus did not answer within {} s", limit.as_secs())),
    }
}

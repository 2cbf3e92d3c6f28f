//! The client for Prometheus' HTTP API, which Thanos, Mimir and VictoriaMetrics also serve.
//!
//! `client.rs` makes the calls and `reply.rs` reads their answers. This file puts them to work for the gates, and
//! `history/` for the past use of containers.

mod client;
mod failure;
pub mod history;
mod reply;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use davit_controller::Prometheus;
use futures::{FutureExt, future::BoxFuture};

pub use self::client::{Access, Client};
use self::reply::Series;
use crate::{args::gates::GateArgs, cluster::TokenFile};

/// A gate's reply is parsed on the control loop's thread, so a much larger one could delay a fence.
const GATE_REPLY_MIB_MAX: usize = 1;

impl GateArgs {
    /// Checks the flags and makes the client, or returns `None` without a URL. It sends nothing.
    pub fn connect(&self) -> Result<Option<Arc<dyn Prometheus>>> {
        self.check()?;
        let Some(url) = self.url() else { return Ok(None) };
        let token = self.token_file().map(TokenFile::open).transpose();
        let access =
            Access { token_file: token.context("Check --prometheus-token-file")?, ..Access::default() };
        Ok(Some(Arc::new(Client::new(url, access).context("Check --prometheus-url")?)))
    }
}

impl Prometheus for Client {
    fn series<'a>(&'a self, query: &'a str, limit: Duration) -> BoxFuture<'a, Result<Vec<String>, String>> {
        async move {
            // Prometheus is told the limit too, so that it does not go on with a query that nobody waits for.
            let parameters = [("query", query), ("timeout", &limit.as_secs().to_string())];
            let response = self.get("query", &parameters, GATE_REPLY_MIB_MAX).await;
            let series = reply::series(&response.map_err(|failure| failure.message)?);
            Ok(series.map_err(|error| self.redacted(&error))?.iter().map(Series::name).collect())
        }
        .boxed()
    }
}

#[cfg(test)]
mod tests;

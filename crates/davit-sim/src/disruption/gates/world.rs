//! A Prometheus that has one answer for every query, and the story that changes it.

use std::time::Duration;

use davit_controller::Prometheus;
use davit_core::disruption::{AlertFilter, GateSettings};
use futures::{FutureExt, future::BoxFuture};
use tokio::time::sleep;

use crate::{
    cluster::node::SimNode,
    engine::state::{Actor, State, World},
    scenario::settings::Settings,
};

/// The query of the policy's gate.
pub const GATE_QUERY: &str = "errors > 0";

/// Why the gate is not open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// The query returns a series.
    Series,
    /// Prometheus answers with an error.
    Error,
    /// Prometheus never answers.
    Silence,
}

/// davit's flags for gates.
pub fn gate_settings(settings: &Settings) -> GateSettings {
    if !settings.has_gate {
        return GateSettings::NoPrometheus;
    }
    GateSettings::Prometheus {
        alerts_query: settings.policy.is_none().then(|| AlertFilter::default().query()),
    }
}

/// Prometheus as one davit process reaches it.
pub struct SimPrometheus {
    pub world: World,
    pub process: usize,
}

impl Prometheus for SimPrometheus {
    fn series<'a>(&'a self, query: &'a str, _: Duration) -> BoxFuture<'a, Result<Vec<String>, String>> {
        async move {
            let (trouble, delay) = {
                let state = &mut *self.world.lock();
                let trouble = state.gate_shut.map(|(trouble, _)| trouble);
                state.trace.say(Actor::Davit(self.process), format_args!("query {query}: {trouble:?}"));
                (trouble, state.millis(1..=1_500))
            };
            sleep(delay).await;
            match trouble {
                None => Ok(Vec::new()),
                Some(Trouble::Series) => Ok(vec!["HighErrorRate".into()]),
                Some(Trouble::Error) => Err("Prometheus answered 503".into()),
                Some(Trouble::Silence) => std::future::pending().await,
            }
        }
        .boxed()
    }
}

impl State {
    /// Shuts the gate, or with `None` opens it.
    pub fn set_gate(&mut self, trouble: Option<Trouble>) {
        let since = self.gate_shut.map_or(self.now(), |(_, since)| since);
        self.gate_shut = trouble.map(|trouble| (trouble, since));
        self.trace.say("prometheus", format_args!("the gate's trouble is {trouble:?}"));
    }
}

impl SimNode {
    /// Gives the gate each trouble in turn, and then opens it.
    pub async fn shut_gate(&self, spells: Vec<(Trouble, Duration)>) {
        for (trouble, length) in spells {
            self.world.lock().set_gate(Some(trouble));
            sleep(length).await;
        }
        self.world.lock().set_gate(None);
    }
}

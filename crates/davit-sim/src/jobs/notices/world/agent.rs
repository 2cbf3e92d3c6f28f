//! The production agent on a machine that is patched in place, or that is being reclaimed and has a metadata service.

use std::sync::{Arc, Mutex, PoisonError};

use davit_controller::{
    Config, Environment,
    agent::{Agent, AgentConfig, Interests, Transport},
};
use davit_lab::{
    Machine, metadata,
    metadata::{Flavor, Service},
};
use futures::future::{BoxFuture, Either, FutureExt, select};
use http::{Request, Response};

use crate::{
    engine::{
        faults::Fault,
        state::{Actor, World},
    },
    jobs::rollout::in_place::hosts::run_reboot_agent,
};

/// Where an agent runs.
#[derive(Clone)]
pub struct AgentHost {
    pub node: String,
    /// `None` where the agent only reboots.
    service: Option<Arc<Mutex<Service>>>,
}

impl AgentHost {
    /// A machine whose metadata service shows this notice.
    pub fn showing(machine: &Machine, spot_notice: String) -> Self {
        let mut service = Service::new(Flavor::Aws, machine);
        service.pages.insert(metadata::SPOT.into(), spot_notice);
        Self { node: machine.name.clone(), service: Some(Arc::new(Mutex::new(service))) }
    }

    /// A machine that is patched in place.
    pub fn rebooting(machine: &Machine) -> Self {
        Self { node: machine.name.clone(), service: None }
    }

    /// Whether its agent only reboots.
    pub fn only_reboots(&self) -> bool {
        self.service.is_none()
    }

    /// `config` and `env` are the controller's.
    pub async fn run(
        &self,
        world: &World,
        process: usize,
        config: Config,
        env: Environment,
        shutdown: impl Future<Output = ()>,
    ) {
        let env = Environment { queue: None, fleet: None, ..env };
        let mut shutdown = std::pin::pin!(shutdown);
        let Some(service) = self.service.clone() else {
            select(std::pin::pin!(run_reboot_agent(world, process, &self.node, &env)), shutdown).await;
            return;
        };
        let own = AgentConfig {
            node: self.node.as_str().into(),
            provider: None,
            transport: Arc::new(Link { world: world.clone(), process, service }),
            preemption_notice: Default::default(),
            tries: 3,
            interests: Interests { spot: true, rebalance: false, maintenance: false, scale_in: false },
            // With no Lease, nothing would say whose turn it is.
            drains: config.election.is_some(),
        };
        let settled = match select(std::pin::pin!(Agent::settle(own, &env)), &mut shutdown).await {
            Either::Left((agent, _)) => agent,
            Either::Right(_) => return,
        };
        settled.run(config, env, shutdown).await;
    }
}

struct Link {
    world: World,
    process: usize,
    service: Arc<Mutex<Service>>,
}

impl Transport for Link {
    fn send(&self, request: Request<String>) -> BoxFuture<'_, Result<Response<String>, String>> {
        let (mut state, actor) = (self.world.lock(), Actor::Davit(self.process));
        let answer =
            self.service.lock().unwrap_or_else(PoisonError::into_inner).answer(&request, state.now());
        match answer {
            Some(response) if !state.strikes(Fault::RequestLost, actor, request.uri()) => {
                std::future::ready(Ok(response)).boxed()
            }
            _ => std::future::pending().boxed(),
        }
    }
}

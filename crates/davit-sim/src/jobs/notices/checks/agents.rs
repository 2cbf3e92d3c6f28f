//! An agent writes only about its own node, and drains it only when no controller is keeping the Lease.

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    cluster::{
        facts::is_leader_lease,
        names::{AGENT_NOTE, ORDER_NOTE},
    },
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::{Actor, State},
    },
    runtime::leader::LEADERSHIP_MAX,
    server::{Kind, Object, Verb, text},
};

/// An agent may always store a notice. It may go on with a drain for 45 s after a controller has taken the Lease.
/// One that reboots needs no turn, and changes nothing but its report and its order on its own Node.
#[derive(Default)]
pub struct AgentsKeepTheirPlace {
    held_until: Option<Timestamp>,
    /// When the Lease was last taken or renewed after a gap.
    held_since: Timestamp,
}

/// All of the object that an agent which only reboots must leave as it is.
fn not_the_agents(object: &Object) -> (Vec<(&String, &Value)>, [&Value; 3]) {
    let annotations = object.metadata()["annotations"].as_object().into_iter().flatten();
    let others = annotations.filter(|(key, _)| ![AGENT_NOTE, ORDER_NOTE].contains(&key.as_str()));
    (others.collect(), [&object.metadata()["labels"], object.spec(), object.status()])
}

impl Check for AgentsKeepTheirPlace {
    fn name(&self) -> &'static str {
        "agents-keep-their-place"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let now = state.now();
        let is_held = self.held_until.is_some_and(|until| now < until);
        let node_of = |process: &usize| {
            state.processes[*process].agent_host.as_ref().map(|agent_host| &agent_host.node)
        };
        let only_reboots = |process: &usize| {
            state.processes[*process].agent_host.as_ref().is_some_and(|it| it.only_reboots())
        };
        match observation {
            Observation::Changed { change, .. } if is_leader_lease(&change.object) => {
                let has_holder = !text(&change.object.spec()["holderIdentity"]).is_empty();
                self.held_until = if has_holder { Some(now + LEADERSHIP_MAX) } else { None };
                if !is_held {
                    self.held_since = now;
                }
            }
            Observation::Changed { actor: Actor::Davit(process), change } => {
                let (Some(own), object) = (node_of(process), &change.object) else { return Ok(()) };
                let node = match object.kind {
                    Kind::Node => object.key.as_str(),
                    Kind::Pod | Kind::Record => text(&object.spec()["nodeName"]),
                    _ => return Ok(()),
                };
                require!(node == own, "the agent of {own} changed {}, of {node}", object.key);
                require!(
                    !only_reboots(process)
                        || change.before.as_deref().map(not_the_agents) == Some(not_the_agents(object)),
                    "the agent of {own} changed more of {} than its report and its order",
                    object.key
                );
            }
            Observation::Sent { process, call } if call.is_write() && only_reboots(process) => {
                let is_own = call.kind == Kind::Node && node_of(process) == Some(&call.key);
                require!(is_own, "an agent that only reboots sent \"{call}\"");
            }
            Observation::Sent { process, call } if call.is_write() && node_of(process).is_some() => {
                let is_notice = (call.kind, call.verb) == (Kind::Record, Verb::Create);
                let has_turn = !is_held || now <= self.held_since + WINDOW;
                require!(
                    call.kind != Kind::Lease && (is_notice || has_turn),
                    "an agent sent \"{call}\" while a controller led"
                );
            }
            _ => {}
        }
        Ok(())
    }
}

//! Promise 1: a message is deleted only after its record is stored, or it is known to need none.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    cloud::queue::{Message, Notice},
    cluster::facts::{created, skew},
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::State,
    },
    server::{Kind, Object, text, time},
};

const JOIN_WAIT: Duration = Duration::from_secs(180);

/// A message is deleted only after its record is stored, or after three minutes with no node. One notice makes one
/// record. In the end, the queue is empty.
#[derive(Default)]
pub struct NoNoticeIsLost {
    recorded: BTreeSet<(String, String, jiff::Timestamp)>,
}

impl Check for NoNoticeIsLost {
    fn name(&self) -> &'static str {
        "no-notice-is-lost"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        match observation {
            Observation::Changed { change, .. }
                if change.object.kind == Kind::Record && change.before.is_none() =>
            {
                self.stored(&change.object)
            }
            Observation::MessageDeleted { message } => match &message.notice {
                Some(notice) => self.deleted(state, message, notice),
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        require!(state.cloud.queue.is_empty(), "the queue still holds {:?}", state.cloud.queue.ids());
        Ok(())
    }
}

impl NoNoticeIsLost {
    fn stored(&mut self, record: &Object) -> CheckResult {
        let spec = record.spec();
        let Some(issued) = time(&spec["notice"]["time"]) else { return Ok(()) };
        let notice = (text(&spec["providerID"]).to_owned(), text(&spec["cause"]).to_owned(), issued);
        require!(self.recorded.insert(notice), "{} is a second record of one notice", record.key);
        Ok(())
    }

    fn deleted(&self, state: &State, message: &Message, notice: &Notice) -> CheckResult {
        let Notice { provider_id, cause, issued } = notice;
        if self.recorded.contains(&(provider_id.clone(), (*cause).to_owned(), *issued)) {
            return Ok(());
        }
        let now = state.now();
        let mut nodes = state.store().all(Kind::Node);
        let has_node = nodes.any(|node| {
            node.spec()["providerID"] == *provider_id
                && state.settings.selects(node)
                && created(node) + WINDOW < now
        });
        let has_waited = message.sent_at + JOIN_WAIT <= now + skew(state);
        require!(
            has_waited && !has_node,
            "the {cause} notice for {provider_id} was deleted with no record stored"
        );
        Ok(())
    }
}

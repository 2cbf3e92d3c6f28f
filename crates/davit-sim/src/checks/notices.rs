//! Promise 1: a message is deleted only after its record is stored, or it is known to need none.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Check, Happening, Verdict, WINDOW,
    facts::{created, skew},
    require,
};
use crate::{
    cloud::{Message, Notice},
    server::{Kind, Object, text, time},
    state::State,
};

const JOIN_WAIT: Duration = Duration::from_secs(180);

#[derive(Default)]
pub struct NoNoticeIsLost {
    recorded: BTreeSet<(String, String, jiff::Timestamp)>,
}

impl Check for NoNoticeIsLost {
    fn name(&self) -> &'static str {
        "no-notice-is-lost"
    }

    fn observe(&mut self, state: &State, happening: &Happening) -> Verdict {
        match happening {
            Happening::Changed { change, .. }
                if change.object.kind == Kind::Record && change.before.is_none() =>
            {
                self.stored(&change.object)
            }
            Happening::MessageDeleted { message } => match &message.notice {
                Some(notice) => self.deleted(state, message, notice),
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }

    fn at_rest(&self, state: &State) -> Verdict {
        require!(state.cloud.queue.is_empty(), "the queue still holds {:?}", state.cloud.queue.ids());
        Ok(())
    }
}

impl NoNoticeIsLost {
    fn stored(&mut self, record: &Object) -> Verdict {
        let spec = record.spec();
        let Some(issued) = time(&spec["notice"]["time"]) else { return Ok(()) };
        let notice = (text(&spec["providerID"]).to_owned(), text(&spec["cause"]).to_owned(), issued);
        require!(self.recorded.insert(notice), "{} is a second record of one notice", record.key);
        Ok(())
    }

    fn deleted(&self, state: &State, message: &Message, notice: &Notice) -> Verdict {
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

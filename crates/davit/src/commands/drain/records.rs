//! The writes of `davit drain` and `davit undrain`. Each is safe to repeat, so a lost reply is sent again.

use std::time::Duration;

use anyhow::{Result, bail};
use davit_controller::perform;
use davit_core::{
    cluster::Node,
    disruption::{DisruptionAction, Record, RecordSpec, Revision},
    jobs::{Action, Observation},
    kernel::{Name, Outcome, Refusal, Update},
};

use crate::commands::{
    session::{Session, TIMEOUT},
    words::plain,
};

const SOURCE: &str = "davit drain";
const TRIES_MAX: u32 = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(300);

/// The writer of NodeDisruptions for one command.
pub struct Records<'a>(pub &'a Session);

impl Records<'_> {
    /// The command's record for the node: the live one, with the terms that are given now, or else a new one.
    pub async fn ensure(&self, node: &Node, stored: &[Record], terms: &RecordSpec) -> Result<Record> {
        let is_own = |record: &&Record| {
            record.spec.source.as_deref() == Some(SOURCE) && record.node_uid() == Some(&node.meta.uid)
        };
        if let Some(live) =
            stored.iter().filter(is_own).find(|record| !record.has_ended() && !record.spec.cancelled)
        {
            let revision = |record: &Record| {
                let (old, new) = (limit(&record.spec, &record.spec), limit(terms, &record.spec));
                (new != old).then_some(new)
            };
            return self.revise(live.clone(), revision).await;
        }
        let spec = RecordSpec {
            node_name: Some(node.name()),
            node_uid: Some(node.meta.uid.clone()),
            source: Some(SOURCE.into()),
            ..terms.clone()
        };
        let name = free_name(node, stored);
        let create = Action::Disruption(DisruptionAction::CreateRecord {
            requester: name.clone().into(),
            name,
            spec: Box::new(spec),
        });
        self.write(Record::default(), |_| Some(create.clone())).await
    }

    /// Changes a live record as `decide` says, and asks it again with the latest version after each conflict.
    pub async fn revise(
        &self,
        record: Record,
        decide: impl Fn(&Record) -> Option<Revision>,
    ) -> Result<Record> {
        let action = |record: &Record| {
            if record.has_ended() || record.spec.cancelled {
                return None;
            }
            let revision = decide(record)?;
            Some(Action::Disruption(DisruptionAction::ReviseRecord {
                requester: record.meta.uid.clone().into(),
                record: record.meta.clone(),
                revision,
            }))
        };
        self.write(record, action).await
    }

    async fn write(&self, mut record: Record, plan: impl Fn(&Record) -> Option<Action>) -> Result<Record> {
        let Self(session) = self;
        for tries in 1.. {
            let Some(action) = plan(&record) else { break };
            let reply = perform(&session.client, &action, session.now(), TIMEOUT).await;
            match reply.observations.into_iter().next() {
                Some(Observation::Record(Update::Fetched(latest))) => record = latest,
                Some(Observation::Record(Update::Missing(_))) => record.spec.cancelled = true,
                _ => {}
            }
            let is_final = matches!(reply.outcome.refusal(), Some(Refusal::Forbidden | Refusal::Denied));
            match reply.outcome {
                Outcome::Applied if !record.meta.uid.is_empty() => break,
                outcome if is_final || tries == TRIES_MAX => {
                    bail!(
                        "Could not {action}: {}.",
                        plain(outcome.error().unwrap_or("it cannot be read back"))
                    )
                }
                _ => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
        Ok(record)
    }
}

/// The terms that are given now, on top of those that are stored.
fn limit(given: &RecordSpec, stored: &RecordSpec) -> Revision {
    Revision::Limit {
        deadline: given.deadline.or(stored.deadline),
        give_up_at: given.give_up_at.or(stored.give_up_at),
        ignores_room: given.ignore_room || stored.ignore_room,
        ignores_do_not_disrupt: given.ignore_do_not_disrupt || stored.ignore_do_not_disrupt,
    }
}

/// A name for a new record. It is the same for two people who drain one node at the same moment, so that they make
/// one record.
fn free_name(node: &Node, stored: &[Record]) -> Name {
    let name = |number: usize| node.record_name("drain", &format!("{number}/{}", node.meta.uid));
    let is_free = |name: &Name| stored.iter().all(|record| record.meta.key.name != *name);
    (0..=stored.len()).map(name).find(is_free).unwrap_or_default()
}

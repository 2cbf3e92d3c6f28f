//! Deletes messages from the queue, and asks EC2 whether instances have the managed tag.

use davit_cloud::CloudError;
use davit_core::{
    jobs::{Fact, notices::NoticeAction},
    kernel::Outcome,
};

use crate::{
    Environment,
    runtime::{
        cloud::{Entry, fleet, unknown_instance},
        reply::Reply,
    },
};

pub(crate) async fn delete_messages(
    env: &Environment,
    actions: &[&NoticeAction],
) -> Result<Vec<Entry>, CloudError> {
    let Some(queue) = &env.queue else { return Ok(Vec::new()) };
    let receipts = actions.iter().filter_map(|action| match action {
        NoticeAction::DeleteMessage { receipt, .. } => Some(receipt.clone()),
        _ => None,
    });
    let results = queue.delete(receipts.collect()).await?;
    Ok(results.into_iter().map(|result| result.map(|()| Outcome::Applied.into())).collect())
}

pub(crate) async fn read_tags(
    env: &Environment,
    actions: &[&NoticeAction],
) -> Result<Vec<Entry>, CloudError> {
    // The tag is a setting, so every action of a batch names the same one.
    let Some(NoticeAction::ReadTags { tag, .. }) = actions.first() else { return Ok(Vec::new()) };
    let instances = actions.iter().filter_map(|action| match action {
        NoticeAction::ReadTags { instance, .. } => Some(instance.clone()),
        _ => None,
    });
    let instances: Vec<_> = instances.collect();
    let found = fleet(env)?.have_tag(&instances, tag).await?;
    let entry = |instance| {
        found
            .get(&instance)
            .map(|&is_tagged| Reply::learned(Fact::Tagged { instance, is_tagged }, env.clock.now()))
            .ok_or_else(unknown_instance)
    };
    Ok(instances.iter().cloned().map(entry).collect())
}

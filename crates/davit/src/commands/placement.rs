//! Reads what a command needs, beside nodes and pods, to tell where pods would be placed.

use std::collections::BTreeSet;

use anyhow::Result;
use davit_controller::read_template;
use davit_core::{
    cluster::{CsiNode, Namespace, OwnerSnapshot, Placer, Pod, ResourceQuota, Volume, VolumeClaim},
    jobs::{Fact, Observation, View},
    kernel::Reference,
};
use futures::{StreamExt, stream};

use super::{
    output::remark,
    session::{Session, TIMEOUT, add},
};

const CALLS_IN_FLIGHT: usize = 16;

/// Adds every kind that placement needs, and the owners' templates for the pods that `may_leave` picks. The view must
/// hold the pods already. What may not be read gives a warning.
pub async fn add_placement(
    session: &Session,
    view: &mut View,
    may_leave: impl Fn(&Pod) -> bool,
) -> Result<()> {
    add_kinds(session, view).await?;
    let leaving = view.pods().last_seen().iter().filter(|pod| pod.is_active() && may_leave(pod));
    let owners: BTreeSet<Reference> = leaving.filter_map(Placer::template_owner).collect();
    let asked_at = session.now();
    let reads = stream::iter(&owners).map(|owner| read_template(&session.client, owner, TIMEOUT));
    let mut unread = 0;
    for answer in reads.buffered(CALLS_IN_FLIGHT).collect::<Vec<_>>().await {
        match answer {
            Ok(Fact::Owner { look, .. }) if matches!(*look, OwnerSnapshot::Unreadable(_)) => unread += 1,
            Ok(fact) => view.observe(Observation::Cloud(fact, asked_at)),
            Err(_) => unread += 1,
        }
    }
    if unread > 0 {
        remark(&format!(
            "warning: {unread} of the pods' owners cannot be read, so their pods are judged as they run now."
        ));
    }
    Ok(())
}

/// Adds the kinds alone.
pub async fn add_kinds(session: &Session, view: &mut View) -> Result<()> {
    let (claims, volumes, csi_nodes, namespaces, quotas) = tokio::try_join!(
        session.any::<VolumeClaim>(),
        session.any::<Volume>(),
        session.any::<CsiNode>(),
        session.any::<Namespace>(),
        session.any::<ResourceQuota>(),
    )?;
    add(view, claims);
    add(view, volumes);
    add(view, csi_nodes);
    add(view, namespaces);
    add(view, quotas);
    Ok(())
}

//! The writes of `--rollouts`.

use anyhow::Result;
use davit_core::{
    jobs::{
        Action,
        rollout::{MachineSet, NodeRollout, REVISION_ANNOTATION, RolloutAction},
    },
    kernel::{Key, Meta, Patched},
};
use serde_json::{Value, json};

use crate::session::{NAMESPACE, Session};

pub async fn play(s: &mut Session) -> Result<()> {
    node_rollouts(s).await?;
    machine_sets(s).await
}

async fn node_rollouts(s: &mut Session) -> Result<()> {
    let (metadata, spec) = (json!({"name": "workers"}), json!({"groups": ["workers"]}));
    s.api
        .create(&json!({"apiVersion": "davit.dev/v1alpha1", "kind": "NodeRollout", "metadata": metadata, "spec": spec}))
        .await?;
    let key = Key::cluster("workers");
    let finalizers = |names: Value| json!({"metadata": {"finalizers": names}});
    let status = |phase: &str| json!({"status": {"phase": phase}});
    let new = s.read::<NodeRollout>(&key).await?.meta;
    s.act("hold a NodeRollout", 200, &patch(Patched::Rollout, &new, finalizers(json!(["example.com/hold"]))))
        .await?;
    s.act("its status from a stale version", 409, &patch(Patched::RolloutStatus, &new, status("Rolling")))
        .await?;
    s.api.delete(&format!("{}/workers", davit_lab::ROLLOUTS)).await?;
    let deleted = s.read::<NodeRollout>(&key).await?.meta;
    s.act("the status of a deleted one", 200, &patch(Patched::RolloutStatus, &deleted, status("Rolling")))
        .await?;
    let last = s.read::<NodeRollout>(&key).await?.meta;
    s.act("let it go", 200, &patch(Patched::Rollout, &last, finalizers(Value::Null))).await?;
    s.act("let it go again", 404, &patch(Patched::Rollout, &last, finalizers(Value::Null))).await.map(drop)
}

async fn machine_sets(s: &mut Session) -> Result<()> {
    let key = Key::new(NAMESPACE, "workers-1");
    // Like every set that davit makes, it has labels and annotations.
    let text = |key: &str| [(key.to_owned(), "1".to_owned())].into_iter().collect();
    let set = Box::new(MachineSet {
        labels: text("machine-template-hash"),
        annotations: text(REVISION_ANNOTATION),
        cluster: "workers".into(),
        replicas: Some(0),
        ..MachineSet::default()
    });
    let create = RolloutAction::CreateSet {
        key: key.clone(),
        set,
        templates: Vec::new(),
        cluster: Default::default(),
    };
    let create = Action::Rollout(create);
    s.act("create a MachineSet", 201, &create).await?;
    s.act("create it again", 409, &create).await?;

    let scale = |set: &Meta, replicas: u32| patch(Patched::Set, set, json!({"spec": {"replicas": replicas}}));
    let delete = |set: &Meta| Action::Rollout(RolloutAction::DeleteSet { set: set.clone() });
    let empty = s.read::<MachineSet>(&key).await?.meta;
    s.act("scale it", 200, &scale(&empty, 1)).await?;
    s.act("scale it from a stale version", 409, &scale(&empty, 2)).await?;
    s.act("delete it as it was when empty", 409, &delete(&empty)).await?;
    let scaled = s.read::<MachineSet>(&key).await?.meta;
    s.act("delete it", 200, &delete(&scaled)).await?;
    s.act("delete it again", 404, &delete(&scaled)).await.map(drop)
}

fn patch(kind: Patched, object: &Meta, patch: Value) -> Action {
    let (requester, object) = (object.uid.clone().into(), object.clone());
    Action::Rollout(RolloutAction::Patch {
        kind,
        requester,
        object,
        patch: patch.into(),
        what: String::new(),
    })
}

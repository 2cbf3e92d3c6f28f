//! The writes for budgets and surges: the ledger, a policy's status and a Deployment's count.

use anyhow::Result;
use davit_core::{
    cluster::{Deployment, SurgeNote},
    disruption::{DisruptionAction, Holder, HolderReason, Ledger, Policy, PolicyStatus, Scaled, Slot},
    jobs::Action,
    kernel::{Key, Meta},
};
use davit_lab::Workload;
use serde_json::json;

use crate::session::{NAMESPACE, Session};

pub async fn play(s: &mut Session) -> Result<()> {
    ledger(s).await?;
    policy(s).await?;
    surge(s).await
}

async fn ledger(s: &mut Session) -> Result<()> {
    let key = Key::new(NAMESPACE, "davit-ledger");
    let write = |ledger: &Meta, node: &str| {
        Action::Disruption(DisruptionAction::WriteLedger {
            ledger: ledger.clone(),
            slots: vec![Slot { node: node.into(), ..Slot::default() }],
            losses: Default::default(),
        })
    };
    let absent = Meta { key: key.clone(), ..Meta::default() };
    s.act("create the ledger", 201, &write(&absent, "a")).await?;
    s.act("create a second ledger", 409, &write(&absent, "b")).await?;
    let first = s.read::<Ledger>(&key).await?.meta;
    s.act("spend a slot", 200, &write(&first, "c")).await?;
    s.act("spend it again", 409, &write(&first, "d")).await.map(drop)
}

async fn policy(s: &mut Session) -> Result<()> {
    let (metadata, spec) = (json!({"name": "pool"}), json!({"paused": true}));
    s.api.create(&json!({"apiVersion": "davit.dev/v1alpha1", "kind": "DisruptionPolicy", "metadata": metadata, "spec": spec})).await?;
    let policy = s.read::<Policy>(&Key::cluster("pool")).await?.meta;
    let holder = Holder { node: "a".into(), reason: HolderReason::Cordoned, disruption: None };
    let status = Box::new(PolicyStatus { holders: Some(vec![holder]), ..PolicyStatus::default() });
    let set = Action::Disruption(DisruptionAction::SetPolicyStatus { policy, status });
    s.act("set a policy's status", 200, &set).await?;
    s.act("a policy's status from a stale version", 409, &set).await.map(drop)
}

async fn surge(s: &mut Session) -> Result<()> {
    s.api.create(&Workload::new(NAMESPACE, "surged").deployment(1)).await?;
    let key = Key::new(NAMESPACE, "surged");
    let scale = |object: &Meta, value, note| {
        Action::Disruption(DisruptionAction::Scale {
            owners: None,
            label: "true".into(),
            requester: "n".into(),
            kind: Scaled::Deployment,
            object: object.clone(),
            value,
            note,
            deadline: None,
        })
    };
    let note = Some(SurgeNote { original: 1, surged: 2, ready: 1, ..SurgeNote::default() });
    let plain = s.read::<Deployment>(&key).await?.meta;
    s.act("surge", 200, &scale(&plain, Some(2), note.clone())).await?;
    s.act("surge from a stale version", 409, &scale(&plain, Some(2), note)).await?;
    let surged = s.read::<Deployment>(&key).await?.meta;
    s.act("remove the note and leave the count", 200, &scale(&surged, None, None)).await.map(drop)
}

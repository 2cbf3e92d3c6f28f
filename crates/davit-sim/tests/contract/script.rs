//! Every kind of request that davit makes, in each state that changes the answer.

use std::time::Duration;

use anyhow::{Context, Result};
use davit_api::{request, wire::Lease};
use davit_core::{
    cluster::{
        ConditionType, EXCLUSION_LABEL, EXCLUSION_VALUE, FenceNote, LifecycleCondition, Node, NodeClaim, Pdb,
        Pod, TAINT_KEY, Taint, Warning,
    },
    disruption::{
        Blocker, BlockerReason, DisruptionAction, Grace, NodeChange, NoticeOrigin, Phase, Record, RecordSpec,
        RecordStatus, Revision,
    },
    jobs::Action,
    kernel::{Cause, Event, EventReason, FencePart, Key, Meta},
};
use davit_lab::{CLAIMS, RECORDS, Workload};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::session::{NAMESPACE, NOW, Session};

const NODE: &str = "node-0";

pub async fn play(mut session: Session) -> Result<Vec<(String, Value)>> {
    let s = &mut session;
    nodes(s).await?;
    records(s).await?;
    claims(s).await?;
    leases(s).await?;
    pod_patches(s).await?;
    removals(s).await?;
    budgets(s).await?;
    crate::admission::play(s).await?;
    crate::health::play(s).await?;
    crate::rollouts::play(s).await?;
    crate::resizes::play(s).await?;
    lists_and_watches(s).await?;
    Ok(session.transcript)
}

async fn nodes(s: &mut Session) -> Result<()> {
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    s.api
        .create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}, "status": ready}))
        .await?;
    // Admission gives a real Node a taint of its own.
    s.api.merge(&format!("/api/v1/nodes/{NODE}"), &json!({"spec": {"taints": null}})).await?;
    let key = Key::cluster(NODE);
    let open = s.read::<Node>(&key).await?.meta;
    let own = Taint::no_schedule(TAINT_KEY, "Manual");
    let foreign = Taint { time_added: Some(NOW.to_string()), ..Taint::no_schedule("example.com/other", "") };
    let exclusion = |value: Option<&str>| [(EXCLUSION_LABEL.to_owned(), value.map(str::to_owned))].into();
    let fence = |node: &Meta, taints| {
        let note = Some(FenceNote { since: NOW, cordoned: true, ..FenceNote::default() });
        let change = NodeChange {
            maintenance: None,
            annotations: Default::default(),
            taints: Some(taints),
            cordoned: Some(true),
            labels: exclusion(Some(EXCLUSION_VALUE)),
            note,
        };
        Action::Disruption(DisruptionAction::Fence { node: node.clone(), part: FencePart::Whole, change })
    };
    s.act("the same taint twice", 422, &fence(&open, vec![own.clone(), own.clone()])).await?;
    s.act("fence", 200, &fence(&open, vec![foreign.clone(), own.clone()])).await?;
    s.act("fence from a stale version", 409, &fence(&open, vec![foreign.clone(), own.clone()])).await?;
    let fenced = s.read::<Node>(&key).await?.meta;
    s.act("a fence that changes nothing", 200, &fence(&fenced, vec![foreign, own])).await?;
    let absent = Meta { key: Key::cluster("absent"), ..fenced.clone() };
    s.act("fence an absent node", 404, &fence(&absent, Vec::new())).await?;
    s.act(
        "read an absent node",
        404,
        &Action::Disruption(DisruptionAction::ReadNode { name: "absent".into(), record: "r".into() }),
    )
    .await?;

    let conditions = |node: &Meta, holds, set: &[ConditionType], remove: &[ConditionType]| {
        let condition = |&kind| LifecycleCondition {
            kind,
            holds,
            cause: Cause::Manual,
            message: "why".into(),
            since: NOW,
        };
        Action::Disruption(DisruptionAction::SetConditions {
            node: node.clone(),
            set: set.iter().map(condition).collect(),
            remove: remove.to_vec(),
        })
    };
    s.act("add conditions", 200, &conditions(&fenced, false, &ConditionType::ALL, &[])).await?;
    s.act("conditions from a stale version", 409, &conditions(&fenced, true, &ConditionType::ALL, &[]))
        .await?;
    let node = s.read::<Node>(&key).await?.meta;
    s.act("change a condition", 200, &conditions(&node, true, &[ConditionType::Drained], &[])).await?;
    let node = s.read::<Node>(&key).await?.meta;
    s.act("remove conditions", 200, &conditions(&node, true, &[], &ConditionType::ALL)).await?;
    let node = s.read::<Node>(&key).await?.meta;
    s.act("remove absent conditions", 200, &conditions(&node, true, &[], &ConditionType::ALL)).await?;
    let change = NodeChange {
        maintenance: None,
        annotations: Default::default(),
        taints: Some(Vec::new()),
        cordoned: Some(false),
        labels: exclusion(None),
        note: None,
    };
    s.act(
        "lift the fence",
        200,
        &Action::Disruption(DisruptionAction::Unfence { node: node.clone(), change }),
    )
    .await?;

    let reason = EventReason::Fenced { noticed_at: NOW };
    announce(s, reason, Meta { uid: "uid".into(), ..node }).await
}

async fn announce(s: &mut Session, reason: EventReason, about: Meta) -> Result<()> {
    let (message, dedup_key) = ("what happened".into(), "1".into());
    let event = Event {
        reason,
        about,
        node: NODE.into(),
        cause: Some(Cause::Manual),
        message,
        dedup_key,
        at: NOW,
        options: Default::default(),
    };
    s.act("create an Event", 201, &Action::Disruption(DisruptionAction::Announce(Box::new(event.clone()))))
        .await?;
    s.act("create it again", 409, &Action::Disruption(DisruptionAction::Announce(Box::new(event))))
        .await
        .map(drop)
}

async fn records(s: &mut Session) -> Result<()> {
    let spec = Box::new(RecordSpec {
        node_name: Some(NODE.into()),
        cause: Cause::SpotInterruption,
        deadline: Some(NOW),
        notice: Some(NoticeOrigin {
            kind: "spot".into(),
            time: NOW,
            action: Some("terminate".into()),
            ..NoticeOrigin::default()
        }),
        ..RecordSpec::default()
    });
    let create = |name: &str| {
        Action::Disruption(DisruptionAction::CreateRecord {
            requester: "m".into(),
            name: name.into(),
            spec: spec.clone(),
        })
    };
    s.act("create a record", 201, &create("spot")).await?;
    s.act("create it again", 409, &create("spot")).await?;
    s.act("a record with a bad name", 422, &create("Spot_")).await?;

    let key = Key::cluster("spot");
    let set = |record: &Meta, phase, blockers| {
        let status =
            RecordStatus { phase: Some(phase), pods_left: Some(0), blockers, ..RecordStatus::default() };
        Action::Disruption(DisruptionAction::SetStatus {
            record: record.clone(),
            status: Box::new(status),
            is_urgent: false,
        })
    };
    let blocker = Blocker {
        pod: "a/b".into(),
        reason: BlockerReason::DisruptionBudget,
        budgets: vec!["a/c".into()],
        message: "held".into(),
    };
    let new = s.read::<Record>(&key).await?.meta;
    s.act("set a status", 200, &set(&new, Phase::Draining, Some(vec![blocker]))).await?;
    s.act("a status from a stale version", 409, &set(&new, Phase::Drained, None)).await?;
    s.api
        .merge(
            &format!("{RECORDS}/spot"),
            &json!({"spec": {"cancelled": true}, "status": {"phase": "Noted"}}),
        )
        .await?;
    let edited = s.read::<Record>(&key).await?.meta;
    s.act("clear a field of the status", 200, &set(&edited, Phase::Cancelled, None)).await?;
    let revise = |record: &Meta, revision| {
        Action::Disruption(DisruptionAction::ReviseRecord {
            requester: "m".into(),
            record: record.clone(),
            revision,
        })
    };
    let postpone =
        Revision::Move { deadline: Some(NOW + SignedDuration::from_hours(1)), window_end: None, as_of: NOW };
    s.act("revise from a stale version", 409, &revise(&edited, Revision::Cancel)).await?;
    let record = s.read::<Record>(&key).await?.meta;
    s.act("move a deadline", 200, &revise(&record, postpone)).await?;
    let record = s.read::<Record>(&key).await?.meta;
    s.act("a status that changes nothing", 200, &set(&record, Phase::Cancelled, None)).await?;
    s.act(
        "delete a record by a stale UID",
        409,
        &Action::Disruption(DisruptionAction::DeleteRecord { record: impostor(&record) }),
    )
    .await?;
    s.act(
        "delete a record",
        200,
        &Action::Disruption(DisruptionAction::DeleteRecord { record: record.clone() }),
    )
    .await?;
    s.act(
        "delete it again",
        404,
        &Action::Disruption(DisruptionAction::DeleteRecord { record: record.clone() }),
    )
    .await?;
    s.act("the status of a deleted record", 404, &set(&record, Phase::Finished, None)).await?;
    s.act("create its successor", 201, &create("spot")).await?;
    s.act("a status meant for its predecessor", 409, &set(&record, Phase::Finished, None)).await.map(drop)
}

async fn claims(s: &mut Session) -> Result<()> {
    let claim = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": NODE}});
    s.api.post(CLAIMS, &claim).await?;
    let claim = s.read::<NodeClaim>(&Key::cluster(NODE)).await?.meta;
    s.act(
        "delete a NodeClaim by a stale UID",
        409,
        &Action::Disruption(DisruptionAction::DeleteNodeClaim { claim: impostor(&claim) }),
    )
    .await?;
    s.act(
        "delete a NodeClaim",
        200,
        &Action::Disruption(DisruptionAction::DeleteNodeClaim { claim: claim.clone() }),
    )
    .await?;
    s.act("delete it again", 404, &Action::Disruption(DisruptionAction::DeleteNodeClaim { claim }))
        .await
        .map(drop)
}

async fn leases(s: &mut Session) -> Result<()> {
    let key = Key::new(NAMESPACE, "davit");
    let hold = |key, seen, holder, second| {
        request::hold_lease(
            key,
            seen,
            holder,
            Duration::from_secs(10),
            NOW + SignedDuration::from_secs(second),
        )
    };
    s.send("read an absent Lease", 404, request::read::<Lease>(&key)).await?;
    let version = list_version(s, "list an absent Lease", &request::only::<Lease>(&key)).await?;
    s.send("create the Lease", 201, hold(&key, None, "a", 0)).await?;
    s.send("create it second", 409, hold(&key, None, "b", 0)).await?;
    let other = Key::new(NAMESPACE, "other");
    s.send("create another Lease", 201, hold(&other, None, "a", 0)).await?;
    let first = s.read::<Lease>(&key).await?;
    s.send("renew", 200, hold(&key, Some(&first), "a", 1)).await?;
    s.send("take over from a stale version", 409, hold(&key, Some(&first), "b", 2)).await?;
    let renewed = s.read::<Lease>(&key).await?;
    s.send("take over", 200, hold(&key, Some(&renewed), "b", 3)).await?;
    s.send("release a Lease that was taken", 409, request::release_lease(&renewed)).await?;
    let taken = s.read::<Lease>(&key).await?;
    s.send("release", 200, request::release_lease(&taken)).await?;
    watch(s, "watch one Lease", &request::only::<Lease>(&key), version).await
}

async fn pod_patches(s: &mut Session) -> Result<()> {
    let pod = add_pod(s, workload("told"), "Running", true).await?;
    let annotate = |pod: &Meta, cause: Option<&str>| {
        let warning = Warning { cause: cause.map(str::to_owned), deadline: None };
        Action::Disruption(DisruptionAction::Annotate {
            pod: pod.clone(),
            warning,
            deadline: None,
            is_delete_due: false,
        })
    };
    let mark = |pod: &Meta| {
        Action::Disruption(DisruptionAction::MarkTarget {
            pod: pod.clone(),
            cause: Cause::Manual,
            deadline: NOW,
        })
    };
    s.act("annotate a pod", 200, &annotate(&pod, Some("Manual"))).await?;
    s.act("annotate from a stale version", 409, &annotate(&pod, None)).await?;
    s.act("mark from a stale version", 409, &mark(&pod)).await?;
    let pod = s.read::<Pod>(&pod.key).await?.meta;
    s.act("remove the annotations", 200, &annotate(&pod, None)).await?;
    let pod = s.read::<Pod>(&pod.key).await?.meta;
    s.act("mark a pod", 200, &mark(&pod)).await?;
    s.act("evict a marked pod", 201, &evict(&pod, 30)).await?;
    s.read::<Pod>(&pod.key).await?;
    announce(s, EventReason::BudgetOverridden, Meta { uid: "uid".into(), ..pod }).await
}

async fn removals(s: &mut Session) -> Result<()> {
    for (verb, remove, success) in
        [("evict", evict as fn(&Meta, i64) -> Action, 201), ("delete", delete, 200)]
    {
        let pod = add_pod(s, workload(verb), "Running", true).await?;
        s.act(&format!("{verb} by a stale UID"), 409, &remove(&impostor(&pod), 300)).await?;
        s.read::<Pod>(&pod.key).await?;
        for (how, grace) in [("with its grace", 600), ("again, for longer", 900), ("again, for less", 300)] {
            s.act(&format!("{verb} {how}"), success, &remove(&pod, grace)).await?;
            s.read::<Pod>(&pod.key).await?;
        }
        finish(s, &pod).await?;
        s.act(&format!("{verb} a pod that is gone"), 404, &remove(&pod, 30)).await?;

        let finished = add_pod(s, workload(verb), "Succeeded", false).await?;
        s.act(&format!("{verb} a finished pod"), success, &remove(&finished, 30)).await?;
        s.send("it goes at once", 404, request::read::<Pod>(&finished.key)).await?;
    }
    let pod = add_pod(s, workload("finalized"), "Running", true).await?;
    s.api.merge(&pod_path(&pod), &json!({"metadata": {"finalizers": ["example.com/hold"]}})).await?;
    s.act("evict a pod with a finalizer", 201, &evict(&pod, 30)).await?;
    finish(s, &pod).await?;
    s.read::<Pod>(&pod.key).await?;
    s.api.merge(&pod_path(&pod), &json!({"metadata": {"finalizers": null}})).await?;
    s.send("it goes with its finalizer", 404, request::read::<Pod>(&pod.key)).await.map(drop)
}

async fn budgets(s: &mut Session) -> Result<()> {
    let room = |healthy: i32| json!({"observedGeneration": 1, "desiredHealthy": 1, "currentHealthy": healthy, "disruptionsAllowed": (healthy - 1).max(0)});
    let cases = [
        ("room", "Running", true, room(2), 201),
        ("no-room", "Running", true, room(1), 429),
        ("lagging", "Running", true, json!({"disruptionsAllowed": 0}), 429),
        ("pending", "Pending", false, room(0), 201),
        ("unready-in-a-whole-app", "Running", false, room(1), 201),
        ("unready-in-a-broken-app", "Running", false, room(0), 429),
        ("two-budgets", "Running", true, room(2), 500),
        ("stale-uid", "Running", true, room(2), 409),
        ("stale-uid-and-no-room", "Running", true, room(1), 429),
    ];
    for (name, phase, is_ready, status, code) in cases {
        let pod = add_pod(s, workload(name), phase, is_ready).await?;
        let mut budget = workload(name).budget(1);
        s.api.create(&budget).await?;
        let path = format!("/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets/{name}/status");
        s.api.merge(&path, &json!({"status": status})).await?;
        if name == "two-budgets" {
            budget["metadata"]["name"] = "second".into();
            s.api.create(&budget).await?;
        }
        let target = if name.starts_with("stale-uid") { impostor(&pod) } else { pod.clone() };
        s.act(&format!("evict under a PDB: {name}"), code, &evict(&target, 30)).await?;
        s.read::<Pdb>(&pod.key).await?;
        s.read::<Pod>(&pod.key).await?;
        if name == "no-room" {
            s.act("delete past a PDB", 200, &delete(&pod, 30)).await?;
            s.act("evict a terminating pod under a PDB", 201, &evict(&pod, 30)).await?;
            s.read::<Pod>(&pod.key).await?;
        }
    }
    Ok(())
}

async fn lists_and_watches(s: &mut Session) -> Result<()> {
    list_version(s, "list nodes", &request::all::<Node>()).await?;
    list_version(s, "list PDBs", &request::all::<Pdb>()).await?;
    let records = list_version(s, "list records", &request::all::<Record>()).await?;
    let pods = list_version(s, "list pods", &request::all::<Pod>()).await?;

    let pages = request::all::<Pod>().with("limit", "6");
    let first = s.send("a first page", 200, pages.clone()).await?;
    let late = add_pod(s, workload("written-between-pages").on("node-1"), "Running", true).await?;
    let told = s.read::<Pod>(&Key::new(NAMESPACE, "told")).await?.meta;
    finish(s, &told).await?;
    let token = first["metadata"]["continue"].as_str().context("a continue token")?;
    s.send("the last page is of the same moment", 200, pages.with("continue", token)).await?;
    s.act(
        "list one node's pods",
        200,
        &Action::Disruption(DisruptionAction::ListPods {
            node: "node-1".into(),
            fence: "f".into(),
            seen: Vec::new(),
            is_pressing: false,
        }),
    )
    .await?;

    s.act("evict a watched pod", 201, &evict(&late, 30)).await?;
    finish(s, &late).await?;
    watch(s, "watch pods", &request::all::<Pod>(), pods).await?;
    s.api.delete(&format!("{RECORDS}/spot")).await?;
    watch(s, "watch records", &request::all::<Record>(), records).await
}

async fn list_version(s: &mut Session, step: &str, collection: &request::Request) -> Result<u64> {
    let list = s.send(step, 200, request::page(collection, None)).await?;
    Ok(list["metadata"]["resourceVersion"].as_str().context("a list's version")?.parse()?)
}

/// Reads to the end, which the server must bring about cleanly.
async fn watch(s: &mut Session, step: &str, collection: &request::Request, version: u64) -> Result<()> {
    s.send(step, 200, request::watch(collection, version, Duration::from_secs(3))).await.map(drop)
}

fn workload(name: &str) -> Workload {
    Workload::new(NAMESPACE, name).on(NODE)
}

async fn add_pod(s: &mut Session, workload: Workload, phase: &str, is_ready: bool) -> Result<Meta> {
    let pod = s.api.create(&workload.pod()).await?;
    let key = Key::new(NAMESPACE, pod["metadata"]["name"].as_str().context("a name")?);
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{}/status", key.name);
    s.api.merge_by_key(&path, &json!({"status": {"phase": phase, "conditions": [ready]}})).await?;
    Ok(s.read::<Pod>(&key).await?.meta)
}

/// What a kubelet does once the containers have stopped.
async fn finish(s: &mut Session, pod: &Meta) -> Result<()> {
    s.api.delete_with(&pod_path(pod), &json!({"gracePeriodSeconds": 0})).await?;
    Ok(())
}

fn pod_path(pod: &Meta) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/pods/{}", pod.key.name)
}

fn impostor(object: &Meta) -> Meta {
    Meta { uid: "00000000-0000-4000-8000-000000000000".into(), ..object.clone() }
}

fn grace(seconds: i64) -> Grace {
    Grace { wanted: SignedDuration::from_secs(seconds), ..Grace::default() }
}

fn evict(pod: &Meta, seconds: i64) -> Action {
    Action::Disruption(DisruptionAction::Evict {
        pod: pod.clone(),
        is_pinned: false,
        grace: grace(seconds),
        pdb: None,
        patience: None,
    })
}

fn delete(pod: &Meta, seconds: i64) -> Action {
    Action::Disruption(DisruptionAction::DeletePod { pod: pod.clone(), grace: grace(seconds) })
}

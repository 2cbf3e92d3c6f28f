//! The writes of `--resize`, and the lists of a labelled namespace's workloads.

use anyhow::Result;
use davit_api::request;
use davit_core::{
    cluster::Pod,
    disruption::{DisruptionAction, Grace},
    jobs::{
        Action,
        vpa::{MarkedCronJob, MarkedDaemonSet, ResizeAction},
    },
    kernel::{Key, Meta},
};
use davit_lab::{Workload, resize};
use jiff::SignedDuration;
use serde_json::json;

use crate::session::{NAMESPACE, Session};

pub async fn play(s: &mut Session) -> Result<()> {
    s.send("list no DaemonSets", 200, request::all_in::<MarkedDaemonSet>(NAMESPACE)).await?;
    s.send("list no CronJobs", 200, request::all_in::<MarkedCronJob>(NAMESPACE)).await?;
    s.api.create(&Workload::new(NAMESPACE, "sized").on("node-0").sized(100).pod()).await?;
    let key = Key::new(NAMESPACE, "sized");
    let resize = |pod: &Meta, millicores| {
        let spec = json!({"containers": [{"name": "main", "resources": resize::resources(millicores)}]});
        Action::Resize(ResizeAction::Resize { attempt: "a".into(), pod: pod.clone(), spec, withdraws: false })
    };
    let evict = |pod: &Meta| {
        let grace = Grace { wanted: SignedDuration::from_secs(30), ..Grace::default() };
        Action::Disruption(DisruptionAction::Evict {
            pod: pod.clone(),
            is_pinned: true,
            grace,
            pdb: None,
            patience: None,
        })
    };
    let small = s.read::<Pod>(&key).await?.meta;
    s.act("resize a pod", 200, &resize(&small, 200)).await?;
    s.act("resize it from a stale version", 409, &resize(&small, 300)).await?;
    s.act("evict the version from before", 409, &evict(&small)).await?;
    let large = s.read::<Pod>(&key).await?;
    assert_eq!(large.sizing.containers[0].spec.requests.to_string(), "cpu 200m");
    s.act("a resize that changes nothing", 200, &resize(&large.meta, 200)).await?;
    s.act("evict this very version", 201, &evict(&large.meta)).await?;
    s.api
        .delete_with(&format!("/api/v1/namespaces/{NAMESPACE}/pods/sized"), &json!({"gracePeriodSeconds": 0}))
        .await?;
    s.act("resize a pod that is gone", 404, &resize(&large.meta, 300)).await.map(drop)
}

//! The recommender, on a stand-in for the metrics API.

use davit_lab::{Fault, object::condition};
use jiff::Timestamp;

use super::*;
use crate::world::in_seconds;

pub(super) fn checkpoints(world: &World) -> String {
    format!("/apis/autoscaling.k8s.io/v1/namespaces/{}/verticalpodautoscalercheckpoints", world.name)
}

pub(super) async fn add_checkpoint(world: &World, vpa: &str, status: Value) -> Result<Value> {
    let (metadata, spec) =
        (json!({"name": format!("{vpa}-main")}), json!({"vpaObjectName": vpa, "containerName": "main"}));
    let checkpoint = json!({"apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscalerCheckpoint", "metadata": metadata, "spec": spec, "status": status});
    Ok(world.api.post(&checkpoints(world), &checkpoint).await?)
}

pub(super) fn holds(vpa: &Value, kind: &str) -> bool {
    condition(vpa, kind).is_some_and(|it| it["status"] == "True")
}

#[tokio::test]
async fn upstreams_checkpoint_gives_its_numbers_and_one_that_is_unreadable_is_left_as_it_is() -> Result<()> {
    let world = world("inherited", 1).await?;
    let deploy = async |name| App::deploy(&world, world.app(name, 0).sized(100), 1, "Initial").await;
    let (app, broken, foreign) = tokio::try_join!(deploy("web"), deploy("broken"), deploy("foreign"))?;
    foreign.edit_vpa(json!({"spec": {"recommenders": [{"name": "other"}]}})).await?;
    let histogram = |total, weights| json!({"referenceTimestamp": in_seconds(0), "totalWeight": total, "bucketWeights": weights});
    let history = json!({
        "version": "v3", "firstSampleStart": in_seconds(-3 * 86_400), "lastSampleStart": in_seconds(-60), "totalSamplesCount": 2880,
        "cpuHistogram": histogram(500, json!({"10": 10000, "20": 4000, "25": 1500, "35": 1000})),
        "memoryHistogram": histogram(6, json!({"22": 10000, "25": 5000, "30": 1000})),
    });
    add_checkpoint(&world, "web", history).await?;
    let unreadable = add_checkpoint(
        &world,
        "broken",
        json!({"version": "v3", "cpuHistogram": histogram(1, json!({"176": 1}))}),
    )
    .await?;
    let metrics = json!([{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}}]);
    let spec = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 1, "metrics": metrics});
    let metadata = json!({"name": "web", "namespace": world.name});
    world.api.create(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec})).await?;
    let sizing = Sizing::install(&world.cluster, world.name).await?;
    let davit = start_sizing(&world, &sizing, "--recommend").await?;

    let vpa = app.await_vpa("to have a recommendation", |vpa| holds(vpa, "RecommendationProvided")).await?;
    let amounts = |cpu, memory| json!({"cpu": cpu, "memory": memory});
    assert_eq!(
        vpa["status"]["recommendation"]["containerRecommendations"],
        json!([{
            "containerName": "main", "lowerBound": amounts("162m", "475974369"), "upperBound": amounts("1651m", "1220623623"),
            "target": amounts("587m", "587804717"), "uncappedTarget": amounts("587m", "587804717"),
        }])
    );
    await_event(&world, "ConflictingHPA", "both act on cpu").await?;
    await_event(&world, "UnreadableCheckpoint", "bucket").await?;
    broken.use_until((500, 5e8 as u64), (587, 587_804_717)).await?;
    linger().await;
    let writes = || world.proxy.calls(|call| call.is_write() && !call.is_for_lease()).len();
    let before = writes();
    linger().await;
    assert_eq!(
        (writes(), world.api.get(&format!("{}/broken-main", checkpoints(&world))).await?),
        (before, unreadable)
    );
    assert!(foreign.await_vpa("to be there", |_| true).await?["status"].is_null());
    assert_eq!(davit.metric("davit_unreadable_checkpoints", "").await?, 1.0);
    Ok(())
}

#[tokio::test]
async fn history_outlasts_a_crash_a_missing_target_and_the_metrics_api_and_takes_in_kills() -> Result<()> {
    let world = world("durable", 1).await?;
    let workload = world.app("web", 0).sized(100);
    let app = App::deploy(&world, workload.clone(), 1, "Off").await?;
    let sizing = Sizing::install(&world.cluster, world.name).await?;
    let first = start_sizing(&world, &sizing, "--recommend --leader-elect=false").await?;
    app.use_until((500, 5e8 as u64), (587, 587_804_717)).await?;
    drop(first);

    let pod = app.await_pods("to run", |_| true).await?.remove(0);
    sizing::report(&world.api, &pod, 500, 1000).await?;
    world.api.delete("/apis/apps/v1/namespaces/durable/deployments/web").await?;
    world.proxy.inject(|call| call.path.starts_with("/apis/metrics.k8s.io").then_some(Fault::Refuse(503)));
    let _second = start_sizing(&world, &sizing, "--recommend").await?;
    world.api.create(&workload.deployment(1)).await?;
    let vpa = app.await_vpa("to be stale", |vpa| holds(vpa, "RecommendationStale")).await?;
    assert_eq!(sizing::target(&vpa)?, (587, 587_804_717));
    world.proxy.heal();
    // The metrics API comes back with only the version that Kubernetes 1.37 added.
    world
        .proxy
        .inject(|call| call.path.starts_with("/apis/metrics.k8s.io/v1beta1").then_some(Fault::Refuse(404)));
    let is_well = |vpa: &Value| {
        vpa["status"]["conditions"].as_array().is_some_and(|all| all.len() == 2)
            && holds(vpa, "LowConfidence")
    };
    assert_eq!(sizing::target(&app.await_vpa("to be well again", is_well).await?)?, (587, 587_804_717));

    // This pod never has a metric, and is gone at once.
    let mut doomed = workload.with_container("resources", json!({"requests": {"memory": "2G"}})).pod();
    doomed["metadata"]["name"] = "doomed".into();
    world.api.create(&doomed).await?;
    let (path, now) = (world.pod_path("doomed"), format!("{:.0}", Timestamp::now()));
    let mut status = world.await_object(&path, "to run", is_ready).await?["status"].take();
    status["containerStatuses"][0]["lastState"] =
        json!({"terminated": {"reason": "OOMKilled", "exitCode": 137, "startedAt": now, "finishedAt": now}});
    world.api.merge(&format!("{path}/status"), &json!({"status": status})).await?;
    world.api.delete_with(&path, &json!({"gracePeriodSeconds": 0})).await?;
    let has_memory =
        |least: u64| move |vpa: &Value| sizing::target(vpa).is_ok_and(|(_, bytes)| bytes >= least);
    app.await_vpa("to allow for the kill", has_memory(2_400_000_000)).await?;

    let pod = app.await_pods("to run", |_| true).await?.remove(0);
    let annotations = json!({"offending_containers": "main", "offending_containers_usage": "5Gi", "starved_resource": "memory"});
    let about = json!({"kind": "Pod", "namespace": world.name, "name": name(&pod)});
    let metadata = json!({"name": "evicted", "namespace": world.name, "annotations": annotations});
    world.api.create(&json!({"apiVersion": "v1", "kind": "Event", "metadata": metadata, "involvedObject": about, "reason": "Evicted"})).await?;
    app.await_vpa("to allow for the eviction", has_memory(6 << 30)).await?;
    let stored = world.api.get(&format!("{}/web-main", checkpoints(&world))).await?;
    assert_eq!(
        (
            &stored["status"]["version"],
            stored["status"]["memoryHistogram"]["bucketWeights"].as_object().map(|it| it.len())
        ),
        (&json!("v3"), Some(3))
    );
    Ok(())
}

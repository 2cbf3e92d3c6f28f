//! Eviction, the last resort of a resize. A LimitRange's default plays the webhook, since it too gives new pods their
//! size.

use davit_lab::{Availability, Fault};

use super::*;

async fn size_new_pods(world: &World, millicores: u64) -> Result<()> {
    let spec =
        json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": format!("{millicores}m")}}]});
    let metadata = json!({"name": "initial", "namespace": world.name});
    world
        .api
        .ensure(&json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": spec}))
        .await?;
    world
        .api
        .merge(&format!("/api/v1/namespaces/{}/limitranges/initial", world.name), &json!({"spec": spec}))
        .await?;
    let path = format!("/api/v1/namespaces/{}/pods?dryRun=All", world.name);
    eventually("admission to see it", || async {
        ensure!(resize::requested(&world.api.post(&path, &world.app("probe", 0).pod()).await?) == millicores);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_infeasible_resize_is_withdrawn_and_evicted_only_once_a_replacement_would_fit_and_be_sized()
-> Result<()> {
    let world = world("outgrown", 2).await?;
    size_new_pods(&world, 100).await?;
    let app =
        App::deploy(&world, Workload::new(world.name, "db").in_pool(world.name), 1, "InPlaceOrRecreate")
            .await?;
    let _davit = start(&world, &["--min-replicas=1"]).await?;
    let old = app.await_size(100).await?.remove(0);
    size_new_pods(&world, 100_000).await?;
    app.recommend(100_000).await?;
    await_event(&world, "InPlaceResizeSkipped", "infeasible").await?;
    linger().await;
    vouch_for_webhook(&world).await?;
    world
        .await_calls(1, "the Lease to be found", |call| {
            call.path.ends_with("vpa-admission-controller") && call.succeeded()
        })
        .await?;
    linger().await;
    assert_eq!((evictions(&world), app.await_size(100).await?.len()), (0, 1));

    let mut is_first = true;
    world.proxy.inject(move |call| {
        (call.is_eviction() && std::mem::take(&mut is_first)).then_some(Fault::LoseReply)
    });
    let room = json!({"status": {"allocatable": {"cpu": "128"}, "capacity": {"cpu": "128"}}});
    world.api.merge(&format!("{}/status", world.nodes[1].node_path()), &room).await?;
    app.recommend(100_001).await?;
    assert_eq!(app.await_size(100_000).await?[0]["spec"]["nodeName"], "outgrown-1");
    assert_eq!(resize::requested(&world.at_sigterm(name(&old))), 100);
    assert_eq!(
        await_event(&world, "EvictedPod", name(&old)).await?["involvedObject"]["kind"],
        "VerticalPodAutoscaler"
    );
    assert_eq!(await_event(&world, "EvictedByVPA", name(&old)).await?["source"]["component"], "vpa-updater");
    Ok(())
}

#[tokio::test]
async fn recreate_waits_for_windows_markers_and_pdbs_and_stops_when_pods_come_back_unchanged() -> Result<()> {
    let world = world("futile", 1).await?;
    vouch_for_webhook(&world).await?;
    let workload = world.app("web", 0).sized(100);
    let app = App::deploy(&world, workload.clone(), 2, "Recreate").await?;
    let marked = App::deploy(
        &world,
        world.app("marked", 0).sized(100).annotated("davit.dev/do-not-disrupt", "true"),
        2,
        "Auto",
    )
    .await?;
    let window = json!({"nodes": 0, "causes": ["Resize"], "schedule": "* * * * *", "duration": "1h"});
    let policy = world.govern(json!({"budgets": [window]})).await?;
    let davit = start(&world, &[]).await?;
    tokio::try_join!(app.recommend(300), marked.recommend(300))?;
    app.await_explanation(0, &["DisruptionPolicy futile allows no disruption now."]).await?;
    world.api.create(&workload.budget(2)).await?;
    linger().await;
    world.api.delete(&policy).await?;
    linger().await;
    assert_eq!(evictions(&world), 0);

    world
        .api
        .merge(
            "/apis/policy/v1/namespaces/futile/poddisruptionbudgets/web",
            &json!({"spec": {"minAvailable": 1}}),
        )
        .await?;
    await_event(&world, "EvictionsStopped", "Deployment futile/web").await?;
    app.await_size(100).await?;
    linger().await;
    assert_eq!(davit.metric("vpa_updater_evicted_pods_total", "Recreate").await?, 1.0);
    davit.process.signal("TERM")?;
    davit.await_exit().await?;
    let _successor = start(&world, &[]).await?;
    linger().await;
    assert_eq!((world.kubelets.terminations().len(), world.proxy.calls(is_resize).len()), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_change_of_class_is_foreseen_and_the_replacement_comes_first() -> Result<()> {
    let world = world("classy", 1).await?;
    vouch_for_webhook(&world).await?;
    let app = App::deploy(&world, world.app("web", 0), 1, "InPlaceOrRecreate").await?;
    app.edit_vpa(json!({"spec": {"updatePolicy": {"minReplicas": 1}}})).await?;
    let deployment = "/apis/apps/v1/namespaces/classy/deployments/web";
    world.api.merge(deployment, &json!({"metadata": {"annotations": {"davit.dev/surge": "true"}}})).await?;
    world.api.create(&world.app("web", 0).budget(1)).await?;
    let availability = Availability::start(&world.api, "/api/v1/namespaces/classy/pods").await;
    size_new_pods(&world, 300).await?;
    let _davit = start(&world, &["--surge"]).await?;
    app.recommend(300).await?;
    await_event(&world, "InPlaceResizeSkipped", "from BestEffort to Burstable").await?;
    app.await_size(300).await?;
    world.await_object(deployment, "to be restored", |it| it["spec"]["replicas"] == 1).await?;
    assert_eq!((availability.fewest()["web"], world.proxy.calls(is_resize).len()), (1, 0));
    Ok(())
}

#[tokio::test]
async fn recreate_frees_a_pod_that_is_too_big_to_schedule() -> Result<()> {
    // The scheduler rewrites a pending pod as other tests' nodes come and go, and an eviction names the pod's version.
    let world = World::resizing_alone("stranded", 1).await?;
    install_definitions(&world.cluster).await?;
    vouch_for_webhook(&world).await?;
    size_new_pods(&world, 100_000).await?;
    let deployment =
        world.api.create(&Workload::new(world.name, "db").in_pool(world.name).deployment(1)).await?;
    world.api.create(&resize::vpa(&deployment, "Recreate")).await?;
    eventually("the scheduler to refuse its pod", || async {
        let pods = world.api.list("/api/v1/namespaces/stranded/pods").await?;
        ensure!(pods.iter().any(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable"));
        Ok(())
    })
    .await?;
    size_new_pods(&world, 300).await?;
    let _davit = start(&world, &["--min-replicas=1"]).await?;
    let app = App { world: &world, name: "db".into(), replicas: 1 };
    app.recommend(300).await?;
    app.await_size(300).await?;
    assert_eq!(evictions(&world), 1, "{:?}", world.proxy.calls(Call::is_eviction));
    Ok(())
}

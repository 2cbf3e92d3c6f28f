//! VPAs that cannot be used, other projects' owners, a cluster with no VPA CRD, and leaving.

use davit_core::{
    jobs::vpa::{MANAGED_LABEL, seal},
    kernel::Key,
};
use davit_lab::{Launch, install_resize_rbac, minimal_definition};

use super::*;
use crate::world::binary;

/// A kind with `/scale`, whose one object owns a ReplicaSet.
async fn deploy_custom(world: &World) -> Result<App<'_>> {
    let mut definition = minimal_definition("lab.example.com", "v1", "Fleet", "Namespaced");
    definition["spec"]["versions"][0]["subresources"] = json!({"scale": {
        "specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas", "labelSelectorPath": ".status.selector",
    }});
    world.api.create(&definition).await?;
    let metadata = json!({"name": "fleet", "namespace": world.name});
    let fleet = json!({"apiVersion": "lab.example.com/v1", "kind": "Fleet", "metadata": metadata, "spec": {"replicas": 1}, "status": {"selector": "app=fleet"}});
    let fleet = eventually("the kind to be served", || async { Ok(world.api.create(&fleet).await?) }).await?;
    let mut set = world.app("fleet", 0).sized(100).deployment(1);
    set["kind"] = "ReplicaSet".into();
    set["metadata"]["ownerReferences"] = json!([{"apiVersion": fleet["apiVersion"], "kind": "Fleet", "name": "fleet", "uid": fleet["metadata"]["uid"], "controller": true}]);
    world.api.create(&set).await?;
    world.api.create(&resize::vpa(&fleet, "InPlace")).await?;
    Ok(App { world, name: "fleet".into(), replicas: 1 })
}

#[tokio::test]
async fn a_vpa_that_cannot_be_used_is_told_why_and_affects_no_other() -> Result<()> {
    let world = world("mixed", 1).await?;
    let (app, custom) = (
        App::deploy(&world, world.app("web", 0).sized(100), 1, "InPlace").await?,
        deploy_custom(&world).await?,
    );
    let _davit = start(&world, &[]).await?;
    let bounds = |max| json!({"resourcePolicy": {"containerPolicies": [{"containerName": "*", "minAllowed": {"cpu": 2}, "maxAllowed": {"cpu": max}}]}});
    let target =
        |version, kind, name| json!({"targetRef": {"apiVersion": version, "kind": kind, "name": name}});
    // The outranked VPA comes first, since a VPA that is used in part is told the same.
    for (number, (spec, reason, words)) in [
        (
            target("extensions/v1beta1", "deployment", "web"),
            "UnusableTarget",
            "The older web has the same target",
        ),
        (bounds("1"), "InvalidVPA", "containerPolicies[0].maxAllowed has less cpu than minAllowed"),
        (bounds("1e1.5"), "InvalidVPA", "is not a quantity"),
        (target("example.com/v1", "<Gadget>", "web"), "UnusableTarget", "no kind <Gadget>"),
        (target("apps/v1", "ReplicaSet", "fleet"), "UnusableTarget", "belongs to Fleet mixed/fleet"),
    ]
    .into_iter()
    .enumerate()
    {
        let mut vpa = resize::vpa(&world.app("web", 0).deployment(1), "Recreate");
        vpa["metadata"]["name"] = format!("z{number}").into();
        vpa["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        world.api.create(&vpa).await?;
        assert_eq!(
            await_event(&world, reason, words).await?["involvedObject"]["name"],
            vpa["metadata"]["name"]
        );
    }
    tokio::try_join!(app.recommend(300), custom.recommend(400))?;
    tokio::try_join!(app.await_size(300), custom.await_size(400)).map(drop)
}

#[tokio::test]
async fn davit_waits_for_the_crd_ends_a_boost_and_is_released_with_nothing_left_open() -> Result<()> {
    let world = World::rolling("late", 1).await?;
    let token = install_resize_rbac(&world.cluster, "resizer").await?;
    let launch =
        Launch::new(binary(), world.cluster.kubeconfig_text(&world.cluster.url(), &token, "resizer"));
    let davit = Running::start(&launch.arg("--resize")).await?;
    davit.await_log("verticalpodautoscalers.autoscaling.k8s.io is not installed").await?;
    install_definitions(&world.cluster).await?;

    let boosted = world
        .app("boosted", 0)
        .sized(900)
        .annotated("vpaCpuStartupBoost/main", &resize::resources(100).to_string());
    let boosted = App::deploy(&world, boosted, 1, "Off").await?;
    boosted
        .await_pods("to lose the boost", |pod| {
            actual(pod) == 100 && !pod["metadata"].to_string().contains("\"vpaCpuStartupBoost")
        })
        .await?;

    world.run(world.app("neighbour", 0).sized(40_000)).await?;
    let app = App::deploy(&world, world.app("web", 0).sized(100), 1, "InPlace").await?;
    app.recommend(30_000).await?;
    app.await_pods("to be noted", |pod| pod["metadata"]["annotations"][NOTE].is_string()).await?;
    await_answer(&world, "status", 0, &["Pods under a VPA: 1 left as they are, 1 waiting."]).await?;
    davit.process.signal("TERM")?;
    davit.await_exit().await?;
    let (mut own, key) =
        (resize::vpa(&world.app("idle", 0).deployment(0), "Off"), Key::new("late", "davit-deployment-idle"));
    own["metadata"] =
        json!({"name": key.name, "namespace": key.namespace, "labels": {MANAGED_LABEL: seal(&key)}});
    world.api.create(&own).await?;
    super::recommender::add_checkpoint(&world, "davit-cronjob-gone", json!({"version": "v3"})).await?;
    await_answer(
        &world,
        "release",
        0,
        &[
            "Done: delete VerticalPodAutoscaler late/davit-deployment-idle.",
            "the checkpoint late/davit-cronjob-gone-main",
            "Released.",
        ],
    )
    .await?;
    app.await_vpa("to be left", |_| true).await?;
    assert!(app.await_size(100).await?[0]["metadata"]["annotations"][NOTE].is_null());
    Ok(())
}

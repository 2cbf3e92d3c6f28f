//! The VPAs of a labelled namespace.

use davit_lab::Fault;

use super::*;

/// Waits until the namespace's VPAs are exactly these, each written as its name and its mode.
async fn await_vpas(world: &World, wanted: &[&str]) -> Result<()> {
    let path = format!("/apis/autoscaling.k8s.io/v1/namespaces/{}/verticalpodautoscalers", world.name);
    eventually(&format!("the VPAs {wanted:?}"), || async {
        let describe = |vpa: &Value| {
            format!("{} {}", name(vpa), vpa["spec"]["updatePolicy"]["updateMode"]).replace('"', "")
        };
        let found: Vec<_> = world.api.list(&path).await?.iter().map(describe).collect();
        ensure!(found == wanted, "{found:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_label_gives_each_workload_a_vpa_and_takes_back_only_davits_own() -> Result<()> {
    const WEB: &str = "davit-deployment-web";
    let world = world("labelled", 1).await?;
    let mark = async |labels: Value, policy: &str| {
        let annotations = json!({"goldilocks.fairwinds.com/vpa-resource-policy": policy});
        let patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
        world.api.merge("/api/v1/namespaces/labelled", &patch).await
    };
    world.api.create(&world.app("web", 0).sized(100).deployment(1)).await?;
    world.api.create(&world.app("web", 0).stateful_set(0)).await?;
    let sizing = Sizing::install(&world.cluster, world.name).await?;

    // An older role may not list namespaces, and davit is ready all the same.
    world.proxy.inject(|call| {
        (call.path.split('?').next() == Some("/api/v1/namespaces")).then_some(Fault::Refuse(403))
    });
    let davit = start_sizing(&world, &sizing, "--recommend").await?;
    davit.await_log("no labelled namespace gets VPAs").await?;
    davit.await_ready().await?;
    world.proxy.heal();
    assert_eq!(world.proxy.calls(|call| call.path.contains("/statefulsets")).len(), 0);

    mark(json!({"goldilocks.fairwinds.com/enabled": "true"}), "").await?;
    await_vpas(&world, &["davit-deployment-web Off", "davit-statefulset-web Off"]).await?;
    let app = App { world: &world, name: "web".into(), replicas: 1 };
    let pod = app.await_pods("to run", |_| true).await?.remove(0);
    sizing::report(&world.api, &pod, 500, 5e8 as u64).await?;
    let path = resize::vpa_path(world.name, WEB);
    world.await_object(&path, "to have a recommendation", |vpa| sizing::target(vpa).is_ok()).await?;

    let bounds = json!({"containerPolicies": [{"containerName": "*", "maxAllowed": {"memory": "1Gi"}}]});
    mark(json!({"davit.dev/vpa": "initial"}), &bounds.to_string()).await?;
    await_vpas(&world, &["davit-deployment-web Initial", "davit-statefulset-web Initial"]).await?;
    let mut copy = world.api.get(&path).await?;
    assert_eq!(copy["spec"]["resourcePolicy"], bounds);

    copy["metadata"] = json!({"name": "mine", "namespace": world.name, "labels": copy["metadata"]["labels"]});
    world.api.create(&copy).await?;
    mark(json!({}), "{").await?;
    await_vpas(&world, &["davit-statefulset-web Off", "mine Initial"]).await?;
    let events = "/api/v1/namespaces/default/events?fieldSelector=reason%3DInvalidVPALabel";
    eventually("an Event about the policy", || async {
        ensure!(world.api.list(events).await?.iter().any(|it| it["involvedObject"]["name"] == world.name));
        ensure!(davit.metric("davit_labelled_workloads", "covered").await? == 1.0);
        Ok(())
    })
    .await?;

    mark(json!({"davit.dev/vpa": "false"}), "").await?;
    await_vpas(&world, &["mine Initial"]).await
}

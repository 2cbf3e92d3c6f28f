//! The webhook, called by the real API server.

use davit_lab::{Scratch, status_code};

use super::*;

/// Waits until a dry run of the pod's creation is sized. The API server learns of a webhook's registration through a
/// watch.
async fn await_webhook(world: &World, owner: &Value, pod: Value, millicores: u64) -> Result<Value> {
    let (path, pod) = (
        format!("/api/v1/namespaces/{}/pods?dryRun=All", world.name),
        sizing::review(&pod, owner)["request"]["object"].take(),
    );
    eventually("a pod to be sized", || async {
        let born = world.api.post(&path, &pod).await?;
        ensure!(resize::requested(&born) == millicores, "{born}");
        Ok(born)
    })
    .await
}

#[tokio::test]
async fn usage_rises_the_recommendation_follows_pods_are_resized_and_a_new_one_is_born_at_its_size()
-> Result<()> {
    let world = world("growing", 1).await?;
    let sidecar = json!([{"name": "proxy", "image": "lab.invalid/app", "restartPolicy": "Always", "resources": resize::resources(50)}]);
    let mut app = App::deploy(
        &world,
        world.app("web", 0).sized(100).with("initContainers", sidecar),
        2,
        "InPlaceOrRecreate",
    )
    .await?;
    let sizing = Sizing::install(&world.cluster, world.name).await?;
    let davit = start_sizing(&world, &sizing, "--recommend --admission").await?;
    let _resizer = start(&world, &["--in-recommendation-bounds-eviction-lifetime-threshold=0"]).await?;
    app.use_until((120, 1000), (143, 131_072_000)).await?;
    app.await_size(2 * 143).await?;
    app.use_until((500, 1000), (587, 131_072_000)).await?;
    let old = app.await_size(2 * 587).await?;

    let resizes = world.proxy.calls(is_resize).len();
    world
        .api
        .merge("/apis/apps/v1/namespaces/growing/deployments/web", &json!({"spec": {"replicas": 3}}))
        .await?;
    app.replicas = 3;
    let pods = app.await_size(2 * 587).await?;
    let born = pods.iter().find(|pod| old.iter().all(|old| name(old) != name(pod))).unwrap();
    let resources =
        |pod: &Value| ["initContainers", "containers"].map(|list| pod["spec"][list][0]["resources"].clone());
    assert_eq!(
        (resources(born), world.proxy.calls(is_resize).len(), evictions(&world)),
        (resources(&old[0]), resizes, 0)
    );
    assert_eq!(born["metadata"]["annotations"]["vpaObservedContainers"], "proxy, main");
    assert_eq!(davit.metric("vpa_admission_controller_admission_pods_total", "true").await?, 1.0);
    world
        .await_object(
            "/apis/coordination.k8s.io/v1/namespaces/growing/leases/vpa-admission-controller",
            "to be renewed",
            |_| true,
        )
        .await
        .map(drop)
}

#[tokio::test]
async fn the_webhook_boosts_checks_vpas_rotates_its_certificate_and_fails_open() -> Result<()> {
    let world = world("admitted", 1).await?;
    let workload = world.app("db", 0).sized(100);
    let owner = world.api.create(&workload.stateful_set(0)).await?;
    let mut vpa = resize::vpa(&owner, "Initial");
    vpa["spec"]["startupBoost"] = json!({"cpu": {"type": "Factor", "factor": 3, "durationSeconds": 2}});
    world.api.create(&vpa).await?;
    let mut app = App { world: &world, name: "db".into(), replicas: 0 };
    app.recommend(200).await?;
    let sizing = Sizing::install(&world.cluster, world.name).await?;
    let davit = start_sizing(&world, &sizing, "--admission --certificate-rotation=4s").await?;
    let born = await_webhook(&world, &owner, workload.pod(), 600).await?;
    assert_eq!(
        born["metadata"]["annotations"]["vpaUpdates"],
        "Pod resources updated by db: container 0: cpu request, cpu limit"
    );
    let mut own = workload.pod();
    own["metadata"]["labels"]["app.kubernetes.io/name"] = "davit".into();
    await_webhook(&world, &owner, own, 100).await?;

    let _resizer = start(&world, &[]).await?;
    world
        .api
        .merge("/apis/apps/v1/namespaces/admitted/statefulsets/db", &json!({"spec": {"replicas": 1}}))
        .await?;
    app.replicas = 1;
    let pod = app.await_size(200).await?.remove(0);
    assert_eq!(
        (&pod["spec"]["containers"][0]["resources"], &pod["metadata"]["generation"]),
        (&resize::resources(200), &json!(2))
    );

    for (policy, words) in [
        (
            json!({"minAllowed": {"cpu": "2"}, "maxAllowed": {"cpu": "1"}}),
            "maxAllowed has less cpu than minAllowed",
        ),
        (json!({"minAllowed": {"cpu": "0.0001"}}), "minAllowed.cpu is finer than a millicore"),
        (json!({"containerName": ""}), "containerName is missing"),
    ] {
        let mut entry = json!({"containerName": "main"});
        entry.as_object_mut().unwrap().extend(policy.as_object().unwrap().clone());
        let error = app
            .edit_vpa(json!({"spec": {"resourcePolicy": {"containerPolicies": [entry]}}}))
            .await
            .unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }

    // Each call is on a new connection, and trusts what was registered before it.
    let mut bundles = std::collections::BTreeSet::new();
    while bundles.len() < 3 {
        bundles.insert(world.api.get(&sizing.registration()).await?["webhooks"].to_string());
        let answer =
            sizing.client(&world.api).await?.post("/", &sizing::review(&workload.pod(), &owner)).await?;
        assert!(answer["response"]["patch"].is_string(), "{answer}");
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
    let client = sizing.client(&world.api).await?;
    assert_eq!(status_code(&client.post("/", &json!({"request": 1})).await.unwrap_err()), Some(400));
    let oversized = http::Request::post("/").header("content-length", 6 << 20).body(Vec::new().into())?;
    assert_eq!(client.client.send(oversized).await?.status(), 413);
    assert!(!davit.process.log().contains("PRIVATE KEY"));

    drop(davit);
    await_webhook(&world, &owner, workload.pod(), 100).await?;

    // The certificate that davit made serves as one from elsewhere.
    let secret = world
        .cluster
        .kubectl(&[
            "get",
            "secret",
            "davit-sizing",
            "-n",
            world.name,
            "-o",
            r#"go-template={{index .data "certificates.json" | base64decode}}"#,
        ])
        .await?;
    let (pair, home) = (&secret.parse::<Value>()?["next"], Scratch::new()?);
    let [certificate, key] = ["certificate", "key"]
        .map(|part| home.write(part, pair[part].as_str().unwrap()).unwrap().display().to_string());
    let flags = format!(
        "--admission --tls-cert-file={certificate} --tls-private-key={key} --client-ca-file={certificate}"
    );
    let _davit = start_sizing(&world, &sizing, &flags).await?;
    await_webhook(&world, &owner, workload.pod(), 600).await.map(drop)
}

#[tokio::test]
async fn a_pod_keeps_its_size_while_a_quota_would_refuse_the_recommended_one() -> Result<()> {
    let world = world("rationed", 1).await?;
    let mut app = App::deploy(&world, world.app("web", 0).sized(100), 2, "Recreate").await?;
    let quota = "/api/v1/namespaces/rationed/resourcequotas/cpu";
    let ration = |hard: &str| {
        let hard = json!({"requests.cpu": hard});
        json!({"spec": {"hard": hard}, "status": {"hard": hard, "used": {"requests.cpu": "200m"}}})
    };
    let metadata = json!({"name": "cpu", "namespace": world.name});
    world.api.create(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": ration("400m")["spec"]})).await?;
    world.api.merge(&format!("{quota}/status"), &ration("400m")).await?;
    let sizing = Sizing::install(&world.cluster, world.name).await?;
    let _webhook = start_sizing(&world, &sizing, "--admission").await?;
    let _resizer = start(&world, &["--in-recommendation-bounds-eviction-lifetime-threshold=0"]).await?;
    app.recommend(1000).await?;
    await_event(&world, "NoRoomForSize", "ResourceQuota cpu").await?;
    world
        .api
        .merge("/apis/apps/v1/namespaces/rationed/deployments/web", &json!({"spec": {"replicas": 3}}))
        .await?;
    app.replicas = 3;
    app.await_size(100).await?;
    assert_eq!(evictions(&world), 0);

    world.api.merge(quota, &ration("10")).await?;
    world.api.merge(&format!("{quota}/status"), &ration("10")).await?;
    app.await_size(1000).await.map(drop)
}

//! `davit check`, which says what the cluster would not survive and needs only to read.

use anyhow::{Result, ensure};
use davit_lab::{Scratch, Workload, eventually, grant, object::is_serving, rule};
use serde_json::{Value, json};

use super::{Answer, NEEDS_ATTENTION, ask, await_answer, command};
use crate::world::World;

/// Waits until this many pods serve, and returns every pod.
async fn await_serving(world: &World, count: usize) -> Result<Vec<Value>> {
    eventually(&format!("{count} pods to serve"), || async {
        let pods = world.api.list(&world.pod_path("")).await?;
        ensure!(pods.iter().filter(|pod| is_serving(pod)).count() == count, "{}", json!(pods));
        Ok(pods)
    })
    .await
}

/// An app that the scheduler spreads over the nodes.
fn spread(world: &World, name: &str) -> Workload {
    let constraint = json!({
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": name}},
    });
    Workload::new(world.name, name).with("topologySpreadConstraints", json!([constraint]))
}

fn ids(answer: &Answer) -> Vec<String> {
    let json = answer.json();
    let open = json["findings"].as_array().unwrap().iter().filter(|finding| finding["acceptedBy"].is_null());
    open.map(|finding| finding["id"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn check_only_reads_needs_no_crd_and_agrees_with_the_scheduler() -> Result<()> {
    let world = World::apart("check", 3).await?;
    world.cluster.kubectl(&["delete", "customresourcedefinitions", "--all"]).await?;
    // These are the rules that the manual gives.
    let rules = json!([
        rule("", "nodes pods namespaces persistentvolumeclaims persistentvolumes resourcequotas", "list"),
        rule("apps", "deployments replicasets statefulsets", "get list"),
        rule("policy", "poddisruptionbudgets", "list"),
        rule("storage.k8s.io", "csinodes", "list"),
        rule("coordination.k8s.io", "leases", "list"),
    ]);
    let scratch = Scratch::new()?;
    let kubeconfig = async |account: &str, rules: Value| {
        let token = grant(&world.cluster, "check", account, rules).await?;
        scratch.write(account, &world.cluster.kubeconfig_text(&world.proxy.url(), &token, "check"))
    };
    let reader = kubeconfig("reader", rules).await?;
    let check =
        async |arguments: &str| Answer::to(command(&reader, format!("check {arguments}").trim())).await;

    let web = spread(&world, "web");
    world.api.create(&web.deployment(3)).await?;
    world.api.create(&web.budget(2)).await?;
    await_serving(&world, 3).await?;
    let healthy = check("").await?;
    let line = "Healthy: 1 app on 3 nodes would survive the loss of any one node.\n";
    assert_eq!((healthy.code, &*healthy.out, &*healthy.err), (0, line, ""));

    let narrow = kubeconfig("narrow", json!([rule("", "nodes pods", "list")])).await?;
    let blind = Answer::to(command(&narrow, "check -o json")).await?;
    assert!(blind.code == NEEDS_ATTENTION && ids(&blind).contains(&"unlisted:poddisruptionbudgets".into()));
    for (arguments, phrase) in [("--zone mars", &*world.nodes[0].zone), ("-l pool=none", "pool is check")] {
        let answer = check(arguments).await?;
        assert!(answer.code == 1 && answer.out.is_empty() && answer.err.contains(phrase), "{answer:?}");
    }

    // Each of these takes more than half of a node.
    let big = spread(&world, "big").sized(40_000);
    let mut db = Workload::new(world.name, "db").stateful_set(1);
    world.api.create(&big.deployment(3)).await?;
    world.api.create(&db).await?;
    world.api.create(&Workload::new(world.name, "db").budget(1)).await?;
    await_serving(&world, 7).await?;
    let no_room = "no-room:deployment/check/big";
    let answer = check("-o json").await?;
    assert_eq!(
        ids(&answer),
        [no_room, "single-replica:statefulset/check/db", "pdb-never-allows:pdb/check/db"]
    );
    assert!(answer.code == NEEDS_ATTENTION && answer.out.contains("Insufficient cpu"), "{answer:?}");

    db["metadata"]["annotations"] = json!({"davit.dev/accept": "single-replica, pdb-never-allows"});
    world.api.merge("/apis/apps/v1/namespaces/check/statefulsets/db", &db).await?;
    assert_eq!(ids(&check("-o json").await?), [no_room]);
    assert_eq!(check(&format!("--accept {no_room}")).await?.code, 0);
    let writes = world.proxy.calls(|call| call.is_write());
    assert!(writes.is_empty() && !world.proxy.calls(|call| call.succeeded()).is_empty(), "{writes:?}");

    // The node is now lost in fact, and the scheduler leaves out just what the check said that it would.
    let foreseen = check("check-0 -o json").await?.json()["whatIfs"][0]["podsWithoutRoom"].take();
    assert!(foreseen[0]["pod"].as_str().unwrap().starts_with("check/big-") && foreseen[1].is_null());
    world.api.delete(&world.nodes[0].node_path()).await?;
    let on_node = "--field-selector=spec.nodeName=check-0";
    world.cluster.kubectl(&["delete", "pods", "-n", "check", on_node, "--force", "--wait=false"]).await?;
    eventually("the scheduler to place every pod but one of big's", || async {
        let pods = await_serving(&world, 6).await?;
        let unplaced: Vec<_> = pods.iter().filter(|pod| pod["spec"]["nodeName"].is_null()).collect();
        let is_foreseen = |pod: &Value| {
            pod["metadata"]["labels"]["app"] == "big"
                && pod["status"].to_string().contains("Insufficient cpu")
        };
        ensure!(matches!(unplaced[..], [pod] if is_foreseen(pod)), "{unplaced:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn check_goes_by_the_running_controllers_flags() -> Result<()> {
    let world = World::apart("check-flags", 2).await?;
    world
        .api
        .merge(&world.nodes[0].node_path(), &json!({"metadata": {"labels": {"lifecycle": "spot"}}}))
        .await?;
    let app = spread(&world, "slow").grace(300);
    world.api.create(&app.deployment(2)).await?;
    await_serving(&world, 2).await?;
    let arguments = "check check-flags-0 --strict";
    await_answer(&world, arguments, NEEDS_ATTENTION, &["long-grace", "get 300s to stop"]).await?;
    assert_eq!(ask(&world, "check check-flags-0").await?.code, 0);

    let _davit = world.start(&["--pod-termination-grace-period=60"]).await?;
    await_answer(&world, arguments, 0, &["it would have 1 of 2 Ready"]).await.map(drop)
}

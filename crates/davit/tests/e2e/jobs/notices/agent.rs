//! `davit agent`, with the chart's permissions and a pod's own token.

use std::time::Duration;

use anyhow::{Result, ensure};
use davit_lab::{
    Chart, Launch, Proxy, RECORDS, eventually, install_agent, install_crds,
    metadata::{self, Flavor, Metadata, Trouble},
    notice,
    object::{is_fenced, name, phase},
};
use http::Method;
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::world::{Running, World, binary, in_seconds, linger};

/// One node's agent, as its DaemonSet would run it.
struct AgentSetup {
    metadata: Metadata,
    proxy: Proxy,
    launch: Launch,
}

impl AgentSetup {
    async fn new(world: &World, node: usize, flavor: Flavor, drains: bool) -> Result<Self> {
        let (machine, chart) = (&world.nodes[node], Chart::new(world.name).set("agent.drain", drains));
        let token = install_agent(&world.cluster, &chart, &machine.name).await?;
        let (metadata, proxy) = (Metadata::start(flavor, machine)?, Proxy::start(&world.cluster)?);
        let kubeconfig = world.cluster.kubeconfig_text(&proxy.url(), &token, world.name);
        let launch =
            Launch::agent(binary(), kubeconfig, &machine.name, &metadata).arg(format!("--drain={drains}"));
        Ok(Self { metadata, proxy, launch })
    }

    async fn await_visits(
        &self,
        count: usize,
        method: Method,
        path: &str,
        status: Option<u16>,
    ) -> Result<()> {
        eventually(&format!("{method} {path} to get {status:?}"), || async {
            let visits = self
                .metadata
                .visits(|visit| (&visit.method, &*visit.path, visit.status) == (&method, path, status));
            ensure!(visits.len() >= count, "{} of {count} so far", visits.len());
            Ok(())
        })
        .await
    }
}

/// Waits until the node's records, as `<notice id>=<phase>` in order, are these.
async fn await_phases(world: &World, node: usize, wanted: &[&str]) -> Result<()> {
    eventually("the records' phases", || async {
        let describe = |record: &Value| {
            format!("{}={}", record["spec"]["notice"]["id"].as_str().unwrap_or_default(), phase(record))
        };
        let mut phases: Vec<_> = world.records(node).await?.iter().map(describe).collect();
        phases.sort();
        ensure!(phases == wanted, "{phases:?}");
        Ok(())
    })
    .await
}

/// Whether the API server can select records by `spec.nodeName`, which Kubernetes 1.30 cannot.
async fn selects_records_by_node(world: &World) -> bool {
    world.api.list(&format!("{RECORDS}?fieldSelector=spec.nodeName%3Dx")).await.is_ok()
}

#[tokio::test]
async fn a_spot_notice_gets_past_a_troubled_metadata_service_and_is_one_drain_with_the_queue() -> Result<()> {
    let world = World::new("imds", 1).await?;
    let setup = AgentSetup::new(&world, 0, Flavor::Aws, false).await?;
    world.run(world.app("web", 0)).await?;
    setup.metadata.service().token_life = Duration::from_secs(4);
    let (_controller, agent) = (world.start(&[]).await?, Running::start(&setup.launch).await?);

    // A token is renewed before it expires, and replaced when it is revoked.
    setup.await_visits(2, Method::PUT, metadata::TOKEN, Some(200)).await?;
    eventually("a 401", || async {
        setup.metadata.service().tokens.clear();
        ensure!(!setup.metadata.visits(|visit| visit.status == Some(401)).is_empty());
        Ok(())
    })
    .await?;
    let troubles = [(metadata::MAINTENANCE, Trouble::Hang), (metadata::SPOT, Trouble::Status(503))];
    setup.metadata.service().troubles.extend(troubles);
    agent.await_unready("503").await?;
    assert_eq!(agent.probe("/healthz").await?.status(), 200);
    assert!(agent.metric("davit_metadata_calls_total", "failed").await? >= 3.0);
    assert!(setup.proxy.calls(|call| call.is_watch() || call.is_write()).is_empty());

    let deadline = in_seconds(120);
    setup.metadata.show(metadata::SPOT, metadata::spot("terminate", deadline));
    setup.metadata.service().troubles.remove(metadata::SPOT);
    let record = world.await_phase(0, "Drained").await?;
    assert_eq!(
        (&record["spec"]["notice"]["channel"], &record["spec"]["deadline"]),
        (&json!("imds"), &json!(deadline))
    );
    world.cloud.send([notice::spot(&world.nodes[0].instance_id, deadline - SignedDuration::from_secs(120))]);
    world.await_empty_queue().await?;
    assert_eq!(world.records(0).await?.len(), 1);
    assert_eq!(world.proxy.calls(|call| call.is_eviction() && call.succeeded()).len(), 1);

    // With no token to be had, the agent falls back on IMDSv1 if the instance allows it.
    setup.metadata.service().troubles = [(metadata::TOKEN, Trouble::Hang)].into();
    agent.await_unready("hop limit").await?;
    setup.metadata.service().requires_token = false;
    agent.await_ready().await?;
    assert!(!agent.process.log().contains("lab-token"));
    Ok(())
}

#[tokio::test]
async fn maintenance_that_is_withdrawn_or_vanishes_cancels_only_its_own_record_across_restarts() -> Result<()>
{
    let world = World::new("withdrawn", 1).await?;
    let setup = AgentSetup::new(&world, 0, Flavor::Aws, true).await?;
    let (soon, far) = (in_seconds(1200), in_seconds(20 * 86_400));
    let show = |events: &[(&str, &str, _)]| {
        let events = events.iter().map(|(id, state, time)| metadata::maintenance(id, state, *time));
        setup.metadata.show(metadata::MAINTENANCE, events.collect::<Value>().to_string());
    };
    show(&[("a", "active", soon), ("b", "active", far), ("c", "active", far), ("old", "completed", soon)]);
    let agent = Running::start(&setup.launch).await?;
    await_phases(&world, 0, &["a=Drained", "b=Scheduled", "c=Scheduled"]).await?;

    show(&[("a", "canceled", soon), ("b", "active", far), ("c", "active", far)]);
    await_phases(&world, 0, &["a=Cancelled", "b=Scheduled", "c=Scheduled"]).await?;
    assert!(!is_fenced(&world.node(0).await?));

    drop(agent);
    show(&[("c", "active", soon)]);
    setup.metadata.show(metadata::LIFECYCLE, "Terminated");
    let wanted = ["a=Cancelled", "b=Cancelled", "c=Drained", "target-lifecycle-state=Drained"];
    for _ in 0..2 {
        let _agent = Running::start(&setup.launch).await?;
        linger().await;
        await_phases(&world, 0, &wanted).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_agent_drains_its_own_node_only_while_no_controller_holds_the_lease() -> Result<()> {
    let world = World::new("fallback", 2).await?;
    let setup = AgentSetup::new(&world, 0, Flavor::Aws, true).await?;
    world.run(world.app("web", 0).reading_annotations()).await?;
    world.run_guarded(world.app("held", 0).grace(1)).await?;
    world.run(world.app("neighbour", 1)).await?;
    let controller = world.start(&[]).await?;
    let lease = "/apis/coordination.k8s.io/v1/namespaces/fallback/leases/davit";
    world.await_object(lease, "to be held", |lease| lease["spec"]["holderIdentity"].is_string()).await?;
    let agent = Running::start(&setup.launch).await?;
    setup.metadata.show(metadata::REBALANCE, json!({"noticeTime": in_seconds(0)}).to_string());
    world.await_phase(0, "Noted").await?;
    assert_eq!(setup.proxy.calls(|call| call.is_write()).len(), 1);

    drop(controller);
    world.drain_by_hand(1).await?;
    let mut by_hand = world.manual_record(0);
    if !selects_records_by_node(&world).await {
        by_hand["metadata"]["labels"] = json!({"davit.dev/node": world.nodes[0].name});
    }
    let record = format!("{RECORDS}/{}", name(&world.api.create(&by_hand).await?));
    world
        .await_object(&record, "to wait for a controller", |record| record["status"]["phase"] == "Queued")
        .await?;
    // With no Lease there is no controller to keep budgets, or to wait for.
    world.api.delete(lease).await?;
    eventually("the agent to evict a pod", || async {
        ensure!(!world.at_sigterm("web").is_null());
        Ok(())
    })
    .await?;
    assert_eq!(world.at_sigterm("web")["metadata"]["annotations"]["davit.dev/cause"], "Manual");
    let is_blocked = |record: &Value| record["status"]["blockers"][0]["reason"] == "DisruptionBudget";
    world.await_object(&format!("{RECORDS}/fallback-0"), "to name its blocker", is_blocked).await?;
    assert!(world.is_spared("held").await);

    setup.metadata.show(metadata::SPOT, metadata::spot("terminate", in_seconds(20)));
    await_phases(&world, 0, &["=Drained", "instance-action=Drained", "rebalance=Noted"]).await?;
    assert!(world.is_spared("neighbour").await && !is_fenced(&world.node(1).await?));
    let strays = setup.proxy.calls(|call| {
        let is_own =
            call.query.contains("fallback-0") || (call.is_for_lease() && call.query.contains("davit"));
        (call.is_watch() || call.query.contains("limit=")) && !is_own
            || call.is_for_lease() && call.is_write()
    });
    assert!(strays.is_empty(), "{strays:?}");

    let _controller = world.start(&[]).await?;
    eventually("the agent to stand down", || async {
        ensure!(agent.metric("davit_leader", "").await? == 0.0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_azure_event_is_approved_only_when_drained_and_unshared() -> Result<()> {
    let world = World::new("azure", 1).await?;
    let setup = AgentSetup::new(&world, 0, Flavor::Azure, false).await?;
    world.run_guarded(world.app("held", 0)).await?;
    let event = |id, kind, machines: &[&str]| metadata::azure_event(id, kind, machines, in_seconds(900));
    let events = [
        event("own", "Terminate", &["azure-0"]),
        event("shared", "Redeploy", &["azure-1", "azure-0"]),
        event("pause", "Freeze", &["azure-0"]),
        event("foreign", "Reboot", &["azure-01"]),
    ];
    setup.metadata.show(metadata::SCHEDULED_EVENTS, metadata::azure_events(&events));
    let launch = setup.launch.clone().arg("--cloud-provider=Azure");
    let (_controller, _agent) = (world.start(&[]).await?, Running::start(&launch).await?);
    await_phases(&world, 0, &["own=Draining", "pause=Noted", "shared=Draining"]).await?;
    linger().await;
    let approvals = || setup.metadata.visits(|visit| visit.method == Method::POST);
    assert!(approvals().is_empty());

    world.relax_pdb("held").await?;
    setup.await_visits(1, Method::POST, metadata::SCHEDULED_EVENTS, Some(200)).await?;
    setup.metadata.show(metadata::SCHEDULED_EVENTS, metadata::azure_events(&[]));
    await_phases(&world, 0, &["own=Cancelled", "pause=Cancelled", "shared=Cancelled"]).await?;
    assert!(!is_fenced(&world.node(0).await?));
    let bodies: Vec<_> = approvals().into_iter().map(|visit| visit.body).collect();
    assert_eq!(bodies, [r#"{"StartRequests":[{"EventId":"own"}]}"#]);
    Ok(())
}

/// Kubernetes 1.30 drops a CRD's selectable fields, as this test does.
#[tokio::test]
async fn a_gce_agent_finds_its_cloud_in_its_node_and_its_records_without_selectable_fields() -> Result<()> {
    let mut world = World::alone("gce", 1).await?;
    install_crds(&world.cluster, binary()).await?;
    let crd = "nodedisruptions.davit.dev";
    let patch = r#"[{"op": "remove", "path": "/spec/versions/0/selectableFields"}]"#;
    if selects_records_by_node(&world).await {
        world.cluster.kubectl(&["patch", "crd", crd, "--type=json", "-p", patch]).await?;
    }
    eventually("field selectors to be refused", || async {
        ensure!(!selects_records_by_node(&world).await);
        Ok(())
    })
    .await?;
    // The node's name is longer than a label's value can be.
    world.nodes[0].name = format!("{}.example", "vm".repeat(31));
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": world.nodes[0].name}});
    world.api.create(&node).await?;
    let setup = AgentSetup::new(&world, 0, Flavor::Gce, true).await?;
    let agent = Running::spawn(&setup.launch)?;
    agent.await_unready("--cloud-provider").await?;
    assert!(setup.metadata.visits(|_| true).is_empty());

    world
        .api
        .merge(&world.nodes[0].node_path(), &json!({"spec": {"providerID": "gce://lab/zone-a/vm"}}))
        .await?;
    setup.metadata.show(metadata::HOST_MAINTENANCE, "TERMINATE_ON_HOST_MAINTENANCE");
    setup.metadata.show(metadata::PREEMPTED, "TRUE");
    await_phases(&world, 0, &["maintenance-event=Drained", "preempted=Drained"]).await?;
    let specs = async || -> Result<Vec<_>> {
        Ok(world
            .records(0)
            .await?
            .iter()
            .map(|record| (name(record).to_owned(), record["spec"].clone()))
            .collect())
    };
    let before = specs().await?;

    drop(agent);
    let _agent = Running::start(&setup.launch).await?;
    linger().await;
    assert_eq!(specs().await?, before);
    setup.metadata.show(metadata::PREEMPTED, "FALSE");
    await_phases(&world, 0, &["maintenance-event=Drained", "preempted=Cancelled"]).await
}

#[tokio::test]
async fn an_agent_names_its_bad_settings_and_a_dry_run_writes_nothing() -> Result<()> {
    let world = World::new("cautious", 1).await?;
    let setup = AgentSetup::new(&world, 0, Flavor::Aws, true).await?;
    for (flag, complaint) in [("--cloud-provider=aks", "aws, gce or azure"), ("--metadata-tries=0", "from 1")]
    {
        let agent = Running::spawn(&setup.launch.clone().arg(flag))?;
        assert!(!agent.await_exit().await?.success() && agent.process.log().contains(complaint), "{flag}");
    }
    let lost = Running::spawn(&setup.launch.clone().arg("--node-name=elsewhere"))?;
    lost.await_unready("no Node named elsewhere").await?;
    lost.process.signal("TERM")?;
    assert!(lost.await_exit().await?.success());

    setup.metadata.show(metadata::SPOT, metadata::spot("stop", in_seconds(120)));
    let launch = setup.launch.clone().arg("--dry-run").arg("--enable-rebalance-monitoring=false");
    let agent = Running::start(&launch).await?;
    setup.await_visits(5, Method::GET, metadata::SPOT, Some(200)).await?;
    eventually("the dry run to tell of the notice, once", || async {
        ensure!(agent.metric("davit_actions_total", "dry_run").await? == 1.0);
        Ok(())
    })
    .await?;
    assert!(setup.proxy.calls(|call| call.method != Method::GET).is_empty());
    assert!(setup.metadata.visits(|visit| visit.path == metadata::REBALANCE).is_empty());
    Ok(())
}

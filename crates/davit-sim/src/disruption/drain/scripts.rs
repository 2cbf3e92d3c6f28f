//! Scripts about evictions and surges.

use serde_json::json;

use crate::{
    cluster::apps::App,
    engine::{faults::Fault, lasting_faults::EvictionWebhook, rules::Strike},
    scenario::Scenario,
    script::{
        director::Director,
        points::{app_is_surged, app_runs_on, node_is_drained, node_is_fenced},
        scripts,
    },
    server::{Kind, merge},
};

scripts![
    a_webhooks_denial_outlasts_a_restore,
    a_node_is_not_drained_of_pods_that_a_restore_brought_back,
    a_live_read_after_a_restore_shows_a_pod_that_had_a_successor,
    a_deleted_pod_is_not_patched_from_its_version_before_the_delete,
    a_marker_does_not_keep_a_pod_on_an_unreachable_node,
    a_pod_is_not_evicted_on_an_old_look_at_its_readiness,
    a_second_leader_does_not_end_a_surge_early,
    a_refused_call_leaves_no_copy_on_a_replica_set,
];

/// Calls that fail at the deadline let davit delete a pod, but not one that a webhook has just refused.
fn a_webhooks_denial_outlasts_a_restore() -> Scenario {
    Scenario::default().with_app(App { grace: 300, ..App::new("web", &[0]) }).with_steps(async |sim| {
        let deny = || sim.state().lasting.webhooks.insert("node-0".into(), EvictionWebhook::Denies(403));
        deny();
        sim.start_davit();
        // With so long a grace, the pod is due to be deleted from halfway to the deadline.
        sim.drain_within(0, 120);
        sim.wait(62.0).await;
        let backup = sim.back_up();
        sim.wait(12.0).await;
        sim.until(sim.on("evict *", Strike::Pass).once().has_struck()).await;
        sim.wait(0.1).await;
        sim.state().lasting.webhooks.clear();
        sim.on("evict *", Strike::Fail(500));
        sim.restore(&backup, 3.0).await;
        sim.wait(15.0).await;
    })
}

/// A restore brings a pod back to its node while the list of all pods fails, so only a live read can show it.
async fn drain_again_after_restore(sim: &Director) {
    let backup = sim.back_up();
    sim.start_davit();
    sim.drain(0);
    sim.until(node_is_drained(0)).await;
    sim.wait(10.0).await;
    sim.on("list Pod", Strike::Fail(500));
    sim.restore(&backup, 3.0).await;
    sim.wait(8.0).await;
    sim.drain_within(0, 40);
    sim.wait(20.0).await;
}

fn a_node_is_not_drained_of_pods_that_a_restore_brought_back() -> Scenario {
    Scenario::default().with_app(App::new("web", &[0])).with_steps(drain_again_after_restore)
}

/// The view holds a later pod of the same name, which the restore has taken back.
fn a_live_read_after_a_restore_shows_a_pod_that_had_a_successor() -> Scenario {
    Scenario::default()
        .with_app(App { is_stateful: true, ..App::new("db", &[0]) })
        .with_steps(drain_again_after_restore)
}

/// Only the reply to the delete shows that the pod is terminating, and so needs no annotation removed.
fn a_deleted_pod_is_not_patched_from_its_version_before_the_delete() -> Scenario {
    let app =
        App { min_available: Some(1), reads_annotations: true, stop_seconds: 12, ..App::new("web", &[0]) };
    Scenario::default().with_app(app).with_steps(async |sim| {
        let (davit, delete) = (sim.start_davit(), sim.on("delete Pod *", Strike::Pass));
        let record = sim.drain_within(0, 40);
        sim.until(delete.has_struck()).await;
        davit.lose_sight_of(Kind::Pod);
        sim.wait(0.5).await;
        sim.cancel(&record);
        sim.wait(3.0).await;
    })
}

fn a_marker_does_not_keep_a_pod_on_an_unreachable_node() -> Scenario {
    Scenario::default().with_app(App { must_not_be_disrupted: true, ..App::new("web", &[0]) }).with_steps(
        async |sim| {
            sim.start_davit();
            sim.drain(0);
            sim.until(node_is_fenced(0)).await;
            sim.silence(0);
            sim.expect_within(320, !app_runs_on("web", 0)).await;
            sim.node(0).restart().await;
        },
    )
}

fn surged_app() -> Scenario {
    Scenario::default()
        .with_settings(|it| it.surges = true)
        .with_app(App { is_surged: true, ..App::new("web", &[0]) })
}

/// An unready pod needs no replacement first, but this one has become Ready unseen.
fn a_pod_is_not_evicted_on_an_old_look_at_its_readiness() -> Scenario {
    surged_app().with_steps(async |sim| {
        let set_ready = |status: &str| {
            let change = json!({"conditions": [{"type": "Ready", "status": status}]});
            sim.state()
                .edit("kubelet", Kind::Pod, "apps/web-0", |pod| merge(&mut pod["status"], &change, true));
        };
        set_ready("False");
        let davit = sim.start_davit();
        // The check excuses any eviction for 45 s after a pod is lost.
        sim.wait(52.0).await;
        davit.lose_sight_of(Kind::Pod);
        set_ready("True");
        sim.drain(0);
        sim.until(node_is_fenced(0)).await;
        sim.wait(3.0).await;
    })
}

/// The second leader sees the surge, and neither the fence nor the record that it is for.
fn a_second_leader_does_not_end_a_surge_early() -> Scenario {
    surged_app().with_settings(|it| it.replicas = 2).with_steps(async |sim| {
        sim.begin_shortage(Fault::PodsNeverStart);
        let (_, second) = (sim.start_davit(), sim.start_davit());
        sim.wait(2.0).await;
        second.lose_sight_of(Kind::Node);
        second.lose_sight_of(Kind::Record);
        sim.drain(0);
        sim.until(app_is_surged("web")).await;
        sim.expect_throughout(5, app_is_surged("web")).await;
        sim.end_shortages();
    })
}

fn a_refused_call_leaves_no_copy_on_a_replica_set() -> Scenario {
    surged_app().with_steps(async |sim| {
        let list = sim.on("list ReplicaSet*", Strike::Fail(403)).once();
        sim.start_davit();
        sim.drain(0);
        sim.until(list.has_struck()).await;
    })
}

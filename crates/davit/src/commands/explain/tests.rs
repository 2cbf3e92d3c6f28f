//! What `davit explain` says of a node in each situation.

use davit_core::{
    cluster::{FenceNote, Node, Pdb, Pod, Readiness, TAINT_KEY, Taint},
    disruption::{BlockerReason, DisruptionSettings, Phase, QueueReason, Queueing, Record},
    kernel::{Selector, time::seconds},
};
use serde_json::json;

use super::{node::NodeExplanation, node_name, resolve};
use crate::commands::{
    fixtures::{NOW, alive, at, blocked, hurt, meta, record},
    leader::{Controllers, State},
    output::Style,
    session::view_of,
    settings::InForce,
};

/// A fenced node whose one pod is held by a PDB that waits for an unscheduled pod.
struct Scene {
    node: Node,
    records: Vec<Record>,
    pods: Vec<Pod>,
    pdbs: Vec<Pdb>,
    controllers: Controllers,
}

impl Scene {
    fn new() -> Self {
        let node = Node {
            meta: meta("", "node-1"),
            labels: [("pool", "web")].into_iter().collect(),
            taints: vec![Taint::no_schedule(TAINT_KEY, "SpotInterruption")],
            cordoned: true,
            note: Some(FenceNote { since: at(-18), ..FenceNote::default() }),
            readiness: Readiness::Ready,
            ..Node::default()
        };
        let mut record = record("node-1", Phase::Draining);
        record.spec.deadline = Some(at(100));
        let held = Pod {
            meta: meta("shop", "db-0"),
            node: Some("node-1".into()),
            ready: true,
            template: davit_core::cluster::Template { grace: seconds(30), ..Default::default() }.into(),
            ..Pod::default()
        };
        let pods = vec![held, Pod { meta: meta("shop", "db-2"), ..Pod::default() }];
        let pdb = Pdb {
            meta: meta("shop", "db"),
            selector: Some(Selector::default()),
            healthy: 2,
            required: 2,
            expected: 3,
            ..Pdb::default()
        };
        Self { node, records: vec![record], pods, pdbs: vec![pdb], controllers: alive() }
    }

    fn tell<T>(self, read: impl FnOnce(NodeExplanation<'_>) -> T) -> T {
        let view = view_of(vec![self.node], self.records, self.pods, self.pdbs);
        let name = "node-1".into();
        let in_force = InForce::among(&self.controllers, view.nodes().named(&name));
        read(NodeExplanation::of(&view, &name, &self.controllers, &in_force, NOW))
    }

    /// The flags that the controller has published.
    fn flags(&mut self) -> &mut DisruptionSettings {
        &mut self.controllers.0.as_mut().unwrap()[0].settings.get_or_insert_default().disruption
    }
}

#[track_caller]
fn says(edit: impl FnOnce(&mut Scene), phrases: &[&str]) {
    let mut scene = Scene::new();
    edit(&mut scene);
    let text = scene.tell(|explanation| explanation.render(Style::default()));
    assert!(phrases.iter().all(|phrase| text.contains(phrase)), "{phrases:?} in:\n{text}");
}

#[test]
fn a_held_pod_comes_with_the_arithmetic_the_way_out_and_the_override() {
    let wanted = "\
Node node-1 is draining, and is held up by 1 pod.
Controller: alive. davit-0 holds the Lease davit/davit.

NodeDisruption node-1-record: SpotInterruption, Draining, noticed 20s ago
  The deadline is 2027-01-15T08:01:40Z (in 1m40s).

The node was fenced 18s ago, and takes no new pods.

Blocked: shop/db-0
  PodDisruptionBudget shop/db has 2 of 3 pods healthy and requires 2, so it allows 0 disruptions.
  To unblock: Get 1 more healthy pod, or relax the budget: `kubectl -n shop edit pdb db`. Not Ready: db-2 (not scheduled).
  Otherwise davit deletes it past the budget at 2027-01-15T08:01:05Z (in 1m5s).
";
    assert_eq!(Scene::new().tell(|explanation| explanation.render(Style::default())), wanted);
}

#[test]
fn the_json_keeps_its_promised_shape() {
    let data = Scene::new().tell(|explanation| json!(explanation.data()));
    let keys = |value: &serde_json::Value| {
        let mut keys: Vec<_> = value.as_object().unwrap().keys().cloned().collect();
        keys.sort();
        keys
    };
    assert_eq!(keys(&data), ["blockers", "controllers", "disruptions", "node", "queued", "workloads"]);
    assert_eq!(keys(&data["blockers"][0]), ["budgets", "message", "overrideAt", "pod", "reason", "remedy"]);
}

#[test]
fn each_way_that_a_pdb_holds_has_its_own_advice() {
    says(
        |scene| scene.pdbs[0].expected = 2,
        &["opens it after the cordon", "scale up for 1 more healthy pod"],
    );
    says(|scene| scene.pdbs[0].outdated = true, &["kube-controller-manager"]);
    says(|scene| scene.pdbs[0].sync_error = Some("no scale".into()), &["cannot work it out: no scale"]);
    says(
        |scene| (scene.pods[0].ready, scene.pdbs[0].healthy) = (false, 0),
        &["Get 2 more healthy pods", "AlwaysAllow"],
    );
    let overlap =
        |scene: &mut Scene| scene.pdbs.push(Pdb { meta: meta("shop", "all"), ..scene.pdbs[0].clone() });
    says(overlap, &["shop/all, shop/db", "only one selects", "deletes it past the budget"]);
}

#[test]
fn what_only_the_controller_saw_is_passed_on_as_plain_text() {
    let cases = [
        (BlockerReason::EvictionRefused, "refuses the eviction", "No deadline overrides this."),
        (BlockerReason::EvictionFailing, "keeps failing", "davit deletes it at"),
        (
            BlockerReason::DoNotDisrupt,
            "`davit drain node-1 --ignore-do-not-disrupt`",
            "davit stops waiting at",
        ),
        (BlockerReason::Recreated, "stopped evicting", "davit stops waiting at"),
        (BlockerReason::StuckTerminating, "finalizers", "No deadline overrides this."),
    ];
    for (reason, phrase, outlook) in cases {
        let edit = |scene: &mut Scene| {
            scene.pdbs.clear();
            scene.pods[0].grace_ends = (reason == BlockerReason::StuckTerminating).then(|| at(-90));
            scene.records[0] = blocked(scene.records[0].clone(), reason, "no\x1b[2J");
        };
        says(edit, &[phrase, "no [2J", outlook]);
    }
}

#[test]
fn a_deadline_that_is_absent_late_or_unenforced_promises_no_override() {
    says(|scene| scene.records[0].spec.deadline = None, &["waits for as long as it takes"]);
    says(
        |scene| scene.records[0].spec.deadline = Some(at(-60)),
        &["passed on arrival", "as long as it takes"],
    );
    says(|scene| scene.records[0].spec.deadline = Some(at(5)), &["was due to be deleted"]);
}

#[test]
fn the_override_follows_the_controllers_flags() {
    says(|scene| scene.flags().drain.pod_grace = Some(seconds(10)), &["budget at 2027-01-15T08:01:25Z"]);
    says(|scene| scene.flags().drain.overrides_pdbs = false, &["=false, so no deadline overrides this."]);
}

#[test]
fn what_the_disruption_did_to_the_apps_is_told_also_after_it_has_ended() {
    let mut scene = Scene::new();
    scene.records[0].status.phase = Some(Phase::Finished);
    scene.records[0].status.workloads =
        vec![hurt("web", (-15, Some(-12)), None), hurt("db", (-15, None), Some((-10, None)))];
    let (text, needs_attention) =
        scene.tell(|explanation| (explanation.render(Style::default()), explanation.needs_attention()));
    let wanted = "\
What this has done to the apps:
  Deployment shop/db: down for 10s, short of pods for 15s, still down.
  Deployment shop/web: short of pods for 3s.
";
    assert!(text.ends_with(wanted) && needs_attention, "{text}");
}

#[test]
fn each_wait_in_the_queue_has_its_own_remedy() {
    let explain = |reason| {
        let mut scene = Scene::new();
        scene.records[0].status.phase = Some(Phase::Queued);
        scene.records[0].status.queue = Some(Queueing { reason, ..Queueing::default() }.into());
        scene.tell(|it| {
            (it.render(Style::default()), json!(it.data())["queued"][0].clone(), it.needs_attention())
        })
    };
    let mut remedies = std::collections::BTreeSet::new();
    for &reason in QueueReason::ALL {
        let (text, wait, _) = explain(reason);
        let remedy = wait["remedy"].as_str().unwrap().to_owned();
        assert!(text.contains(&format!("  To unblock: {remedy}\n")) && remedies.insert(remedy), "{text}");
    }
    let (text, _, needs_attention) = explain(QueueReason::NoRoom);
    assert!(
        text.contains("nowhere to go")
            && text.contains("`davit drain node-1 --ignore-room`")
            && needs_attention
    );
}

#[test]
fn a_missing_controller_is_the_headline() {
    for state in [State::Stale, State::Vacant] {
        says(
            |scene| scene.controllers.0.as_mut().unwrap()[0].state = state,
            &["not draining: davit has no leader", "kubectl -n davit get pods"],
        );
    }
    says(|scene| scene.controllers = Controllers(Some(Vec::new())), &["is draining", "--leader-elect=false"]);
}

#[test]
fn a_record_that_nobody_took_points_at_the_selector() {
    says(
        |scene| scene.records[0].status = Default::default(),
        &["no controller has picked up", "--node-selector", "pool=web"],
    );
    let elsewhere = |scene: &mut Scene| {
        scene.records[0].status = Default::default();
        scene.flags().node_selector = "pool=db".parse().unwrap();
    };
    says(elsewhere, &["No running controller's --node-selector matches this node. Its labels: pool=web"]);
}

#[test]
fn a_refused_fence_says_when_eviction_starts_without_it() {
    says(
        |scene| scene.node.note = None,
        &["could not be fenced", "evicts nothing before 2027-01-15T08:00:40Z"],
    );
    says(|scene| scene.node.taints.clear(), &["lacks its taint"]);
}

#[test]
fn a_node_that_is_not_due_to_drain_has_no_blockers() {
    let cases = [
        (Phase::Noted, "only noted"),
        (Phase::Scheduled, "scheduled for later"),
        (Phase::Queued, "its turn"),
        (Phase::Drained, "is drained"),
        (Phase::Finished, "no live NodeDisruption"),
        (Phase::Cancelled, "no live NodeDisruption"),
    ];
    for (phase, phrase) in cases {
        let mut scene = Scene::new();
        scene.records[0].status.phase = Some(phase);
        let (text, needs_attention) =
            scene.tell(|explanation| (explanation.render(Style::default()), explanation.needs_attention()));
        assert!(text.contains(phrase) && !text.contains("Blocked") && !needs_attention, "{text}");
    }
}

#[test]
fn a_node_is_found_as_people_type_it_and_a_typo_gets_a_suggestion() {
    let name = "ip-10-0-1-2.ec2.internal";
    let nodes =
        [Node { meta: meta("", name), provider_id: Some("aws:///zone/i-0abc".into()), ..Node::default() }];
    let find = |typed| match resolve(&node_name(typed).unwrap(), &nodes, &[record("gone", Phase::Finished)]) {
        Ok(name) => name.to_string(),
        Err(error) => error.to_string(),
    };
    for typed in [" Node/IP-10-0-1-2.ec2.internal\r\n", "i-0abc", "aws:///zone/i-0abc"] {
        assert_eq!(find(typed), name);
    }
    assert_eq!([find("gone"), find("gone-record")], ["gone", "gone"]);
    for typed in ["ip-10-0-1-2", "ip-10-0-2-1.ec2.intrenal"] {
        assert!(find(typed).ends_with(&format!("did you mean {name}?")), "{typed}");
    }
    assert!(find("database").contains("kubectl get nodes"));
}

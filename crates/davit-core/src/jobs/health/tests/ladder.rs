//! The steps of a repair rule, with the test playing the agent and the remediator.

use serde_json::{Value, json};

use super::*;
use crate::{
    cluster::WorkOrder,
    disruption::{DisruptionAction, Phase, Record, RemediationState},
    jobs::Situation,
    kernel::{Cause, RemediationCall},
    whatif::release,
};

const ORDER: &str = "order a reboot of node n0";
const WITHDRAW: &str = "withdraw the order to reboot node n0";
const REPLACE: &str = "have its Auto Scaling group replace i-0";
const CREATE: &str = "create Fence medik8s/n0";
const DELETE: &str = "delete Fence medik8s/n0";

fn reboot() -> Value {
    json!({"action": "Reboot", "timeout": "5m"})
}

fn by_template() -> Value {
    let template = json!({"apiVersion": "fence.example/v1", "kind": "FenceTemplate", "namespace": "medik8s", "name": "cycle"});
    json!({"action": "Template", "timeout": "5m", "template": template})
}

fn replace() -> Value {
    json!({"action": "Replace", "timeout": "5m"})
}

fn policy(steps: &[Value]) -> Value {
    json!({"repair": {"rules": [{"condition": "KernelDeadlock", "status": "True", "after": "1m", "steps": steps}]}})
}

/// A pool whose first node has an agent that reboots, and is just due for repair.
fn deadlocked(steps: &[Value]) -> World {
    let mut world = repairing(5, "KeepFenced");
    world.put_policy("all", policy(steps));
    world.change(0, |node| {
        (node.provider_id, node.boot_id) = (Some("aws:///zone/i-0".into()), Some("first".into()));
        node.maintenance.agent.reboots = true;
    });
    world.deadlock(true);
    world.advance_to(60);
    world
}

impl World {
    fn deadlock(&mut self, holds: bool) {
        self.report(0, "KernelDeadlock", if holds { ConditionStatus::True } else { ConditionStatus::False });
    }

    /// Lets time pass. Returns, in words, what was done to the machine.
    fn climb_with(&mut self, seconds: i64, answer: impl Fn(&Action) -> Option<Outcome>) -> Vec<String> {
        let mut applied = Vec::new();
        for _ in 0..seconds {
            self.pass(1);
            self.power(0, Power::MaybeOn);
            applied.extend(self.settle_with(&answer));
        }
        let is_news = |action: &&Action| match action.key().step {
            Step::Remediation(call) => call != RemediationCall::Read,
            step => matches!(step, Step::Maintain | Step::ReplaceMachine | Step::Remediate),
        };
        applied.iter().filter(is_news).map(ToString::to_string).collect()
    }

    fn climb(&mut self, seconds: i64) -> Vec<String> {
        self.climb_with(seconds, |_| None)
    }

    fn answer_order(&mut self, answer: impl FnOnce(&mut WorkOrder)) {
        self.change(0, |node| answer(node.maintenance.order.as_mut().unwrap()));
    }

    fn claim(&mut self) {
        self.answer_order(|order| order.claimed_by = Some("agent".into()));
    }

    fn boot(&mut self) {
        let id = self.now.to_string();
        self.change(0, |node| node.boot_id = Some(id));
    }

    fn latest_repair(&self) -> &Record {
        let repairs = self.view.records().iter().filter(|record| record.spec.repair.is_some());
        repairs.max_by_key(|record| record.meta.created).unwrap()
    }

    fn cancel_repair(&mut self) {
        let name = self.latest_repair().meta.key.name.clone();
        self.edit_record(&name, |spec| spec.cancelled = true);
    }

    #[track_caller]
    fn assert_says(&self, words: &str) {
        let message = self.latest_repair().status.message.as_deref().unwrap();
        assert!(message.contains(words), "{message}");
    }

    fn remediator_says(&mut self, state: RemediationState) {
        let requester = format!("{}/0", self.latest_repair().meta.uid).into();
        self.view.observe(Observation::Cloud(Fact::Remediation { requester, state }, self.now));
    }
}

#[test]
fn a_node_that_a_reboot_mends_is_given_back_once_it_has_stayed_well() {
    let mut world = deadlocked(&[reboot(), replace()]);
    assert_eq!(world.climb(5), [ORDER]);
    world.assert_says("Repair is at step 1 of 2, Reboot, until");
    world.claim();
    world.boot();
    world.deadlock(false);
    assert_eq!((world.climb(115), world.fenced()), (vec![], vec![0]));
    world.assert_says("The node looks well");
    assert_eq!((world.climb(10), world.fenced()), (vec![], vec![]));
    assert_eq!(world.latest_repair().status.phase, Some(Phase::Finished));
    assert_eq!(world.numbered(0).maintenance.order, None);
}

#[test]
fn each_step_is_tried_once_and_in_turn_however_often_the_leader_changes() {
    let mut world = deadlocked(&[reboot(), by_template(), replace()]);
    assert_eq!(world.climb(5), [ORDER]);
    world.claim();
    world.boot();
    let mut done = Vec::new();
    for _ in 0..62 {
        world.history = History::new(world.now);
        done.extend(world.climb(10));
    }
    done.sort();
    assert_eq!(done, [CREATE, REPLACE, "time out Fence medik8s/n0", WITHDRAW]);
    world.assert_says(
        "step 3 of 3, Replace. Step 1, Reboot, failed: the node rebooted, and had not recovered",
    );
    world.assert_says("Step 2, Template, failed: the node had not recovered by the time-out.");
}

#[test]
fn a_step_is_carried_out_only_once_it_is_stored() {
    let mut world = deadlocked(&[reboot()]);
    let refuses_steps = |action: &Action| match action.as_shared() {
        Some(DisruptionAction::SetStatus { status, .. }) if status.repair.is_some() => {
            Some(refused(Refusal::Denied))
        }
        _ => None,
    };
    assert_eq!(world.climb_with(10, refuses_steps), NOTHING);
    assert_eq!(world.climb(2), [ORDER]);
}

#[test]
fn a_boot_that_no_leader_saw_begin_gets_no_second_order() {
    let mut world = deadlocked(&[reboot()]);
    assert_eq!(world.climb(5), [ORDER]);
    world.boot();
    world.change(0, |node| node.maintenance.order = None);
    world.history = History::new(world.now);
    assert_eq!(world.climb(310), NOTHING);
    world.assert_says("No step of its repair is left.");
    assert_eq!(world.fenced(), [0]);
}

#[test]
fn a_condition_that_vanishes_for_a_while_or_before_the_reboot_is_no_recovery() {
    let mut world = deadlocked(&[reboot(), replace()]);
    world.climb(5);
    world.claim();
    world.deadlock(false);
    assert_eq!((world.climb(200), world.fenced()), (vec![], vec![0]), "the reboot may still come");
    world.boot();
    world.change(0, |node| node.conditions.retain(|it| &*it.kind == "Ready"));
    assert_eq!((world.climb(110), world.fenced()), (vec![], vec![0]));
    world.deadlock(true);
    assert!(world.climb(5).contains(&REPLACE.into()));
}

#[test]
fn an_order_that_is_not_taken_is_withdrawn_from_a_node_that_recovers() {
    let mut world = deadlocked(&[reboot()]);
    world.climb(5);
    world.deadlock(false);
    assert_eq!((world.climb(125), world.fenced()), (vec![WITHDRAW.into()], vec![]));
}

#[test]
fn a_step_that_cannot_work_leads_on_at_once_and_says_why() {
    let mut world = deadlocked(&[reboot(), json!({"action": "Remediate"}), replace()]);
    world.change(0, |node| node.maintenance.agent.reboots = false);
    assert_eq!(world.climb(5), [REPLACE]);
    world.assert_says("Step 1, Reboot, was skipped: no agent on the node takes orders to reboot.");
    world.assert_says("Step 2, Remediate, was skipped: the Node names no Machine.");

    let mut world = deadlocked(&[reboot(), replace()]);
    world.climb(5);
    world.claim();
    world.answer_order(|order| order.error = Some("the reboot command exited with 1".into()));
    assert!(world.climb(5).contains(&REPLACE.into()));
    world.assert_says("Step 1, Reboot, failed: the reboot command exited with 1.");

    let mut world = deadlocked(&[by_template(), replace()]);
    let forbidden = failing(Step::Remediation(RemediationCall::Create), refused(Refusal::Forbidden));
    assert_eq!(world.climb_with(8, forbidden), [REPLACE]);
    world.assert_says("Step 1, Template, was skipped: no.");

    for (state, words) in [
        (RemediationState::Failed("no power".into()), "its Fence says Succeeded=False: no power."),
        (RemediationState::Gone, "its Fence was deleted."),
    ] {
        let mut world = deadlocked(&[by_template(), replace()]);
        assert_eq!(world.climb(20), [CREATE]);
        world.remediator_says(state);
        assert_eq!(world.climb(5), [REPLACE]);
        world.assert_says(words);
    }
}

#[test]
fn reboots_are_bounded_for_a_day_across_records() {
    let mut world = deadlocked(&[reboot()]);
    for _ in 0..2 {
        assert_eq!(world.climb(65), [ORDER]);
        world.claim();
        world.boot();
        world.deadlock(false);
        assert_eq!((world.climb(130), world.fenced()), (vec![], vec![]));
        world.deadlock(true);
    }
    assert_eq!(world.climb(65), NOTHING);
    world.assert_says("was skipped: its reboots are used up, with 2 in a day");

    world.deadlock(false);
    world.climb(125);
    world.advance_to(24 * 3600 + 70);
    world.deadlock(true);
    assert_eq!(world.climb(65), [ORDER]);
}

#[test]
fn a_pause_or_a_manual_drain_withdraws_the_order_and_uses_up_none_of_its_time() {
    let steps = [reboot(), replace()];
    let mut paused = policy(&steps);
    paused["paused"] = json!(true);
    let mut world = deadlocked(&steps);
    world.climb(5);
    world.put_policy("all", paused);
    assert_eq!(world.climb(400), [WITHDRAW]);
    world.assert_says("Reboot, which waits for DisruptionPolicy all, which is paused.");
    world.put_policy("all", policy(&steps));
    assert_eq!(world.climb(290), [ORDER]);
    world.ask(0, Cause::Manual, None);
    assert_eq!(world.climb(400), [WITHDRAW]);
}

#[test]
fn no_step_begins_in_a_halt_or_its_cool_down() {
    let mut world = deadlocked(&[by_template(), reboot()]);
    assert_eq!(world.climb(5), [CREATE]);
    world.report(1, "Ready", ConditionStatus::False);
    assert_eq!(world.climb(400), ["time out Fence medik8s/n0"]);
    world.assert_says("Step 2 of its repair waits for the pool to recover");
    world.report(1, "Ready", ConditionStatus::True);
    assert_eq!(world.climb(295), NOTHING);
    assert_eq!(world.climb(10), [ORDER]);
}

#[test]
fn only_a_refused_replacement_leads_to_another_step() {
    for (outcome, then) in
        [(refused(Refusal::Denied), vec![ORDER]), (Outcome::Unknown("no answer".into()), vec![])]
    {
        let mut world = deadlocked(&[replace(), reboot()]);
        assert_eq!(world.climb_with(310, failing(Step::ReplaceMachine, outcome)), then);
    }
}

#[test]
fn a_node_that_recovers_as_its_replacement_is_ordered_stays_fenced_until_that_cannot_land() {
    let mut spec = policy(&[by_template(), replace()]);
    spec["repair"]["healthyDelay"] = json!("0s");
    let mut world = deadlocked(&[]);
    world.put_policy("all", spec);
    world.climb_with(400, failing(Step::ReplaceMachine, Outcome::Unknown("no answer".into())));
    world.deadlock(false);
    assert_eq!((world.climb(44), world.fenced()), (vec![], vec![0]));
    assert_eq!((world.climb(5), world.fenced()), (vec![DELETE.into()], vec![]));
}

#[test]
fn a_reboot_is_no_proof_that_the_machine_is_off() {
    let mut world = deadlocked(&[reboot(), by_template()]);
    world.climb(5);
    world.claim();
    world.report(0, "Ready", ConditionStatus::Unknown);
    world.climb(100);
    world.boot();
    world.climb(600);
    world.assert_says("No step of its repair is left.");
    assert!(!world.numbered(0).has_taint(OUT_OF_SERVICE_TAINT_KEY));
    world.power(0, Power::Off);
    world.settle();
    assert!(world.numbered(0).has_taint(OUT_OF_SERVICE_TAINT_KEY));
}

#[test]
fn a_remediation_is_deleted_when_its_record_ends_and_again_if_its_create_may_land_late() {
    let mut world = deadlocked(&[by_template()]);
    world.climb(5);
    world.cancel_repair();
    assert_eq!(world.climb(100), [DELETE]);
    world.history = History::new(world.now);
    assert_eq!(world.climb(5), NOTHING);

    let mut world = deadlocked(&[by_template()]);
    world.climb_with(
        5,
        failing(Step::Remediation(RemediationCall::Create), Outcome::Unknown("no answer".into())),
    );
    world.cancel_repair();
    assert_eq!(world.climb(40), [DELETE]);
    assert_eq!(world.climb(100), [DELETE]);
}

#[test]
fn a_release_deletes_the_remediation_even_of_a_node_that_stays_fenced() {
    let mut world = deadlocked(&[by_template()]);
    world.climb(5);
    world.report(0, "Ready", ConditionStatus::Unknown);
    let mut done = Vec::new();
    for _ in 0..10 {
        let situation = Situation::new(&world.view, &world.history, &world.settings, world.now);
        for action in release(situation).next_actions(situation) {
            world.finish(&action, Outcome::Applied);
            done.push(action.to_string());
        }
    }
    assert_eq!(done.iter().filter(|it| *it == DELETE).count(), 1, "{done:?}");
    assert!(world.numbered(0).note.is_some());
}

#[test]
fn a_mistaken_step_makes_the_policy_invalid_and_is_named() {
    let edited = |field: &str, value: &str| {
        let mut step = by_template();
        step["template"][field] = json!(value);
        step
    };
    let mut with_then = policy(&[reboot()]);
    with_then["repair"]["rules"][0]["then"] = json!("Replace");
    for (spec, words) in [
        (with_then, "repair.rules[0].then and steps exclude each other"),
        (policy(&[reboot(), json!({"action": "Template"})]), "repair.rules[0].steps[1].template is missing"),
        (policy(&[json!({"action": "Reboot", "timeout": "0s"})]), "steps[0].timeout is 0"),
        (policy(&[edited("apiVersion", "v1")]), "template.apiVersion is \"v1\""),
        (policy(&[edited("kind", "Fence")]), "a kind that ends in Template"),
        (policy(&[edited("namespace", "..")]), "template.namespace is \"..\""),
        (policy(&[by_template(), edited("name", "off")]), "a node has only one Fence there"),
    ] {
        let mut world = World::pool(1);
        world.put_policy("all", spec);
        let error = world.view.policies().last_seen().iter().next().unwrap().error.clone().unwrap();
        assert!(error.contains(words), "{error}");
    }
}

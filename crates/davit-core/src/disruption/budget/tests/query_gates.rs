//! Voluntary work waits for a fresh, empty answer to each gate's query.

use serde_json::json;

use crate::{
    cluster::Readiness,
    disruption::{AlertFilter, DisruptionAction, GateAnswer, GateSettings, QueueReason, RolloutOrigin},
    jobs::{Fact, Observation, Plan, Situation},
    kernel::{Cause, Step, Subject},
    testing::*,
    whatif::{ask_gates, forecast},
};

const ERRORS: &str = "errors > 0";
const ALERTS: &str = "ALERTS";

impl World {
    pub(crate) fn prometheus_says(&mut self, query: &str, answer: GateAnswer) {
        self.view.observe(Observation::Cloud(Fact::Gate { query: query.into(), answer }, self.now));
    }

    fn queries(&self) -> Vec<String> {
        let actions = self.plan_for(&Subject::Queue).actions;
        let query = |action: &DisruptionAction| match action {
            DisruptionAction::QueryGate { query, .. } => Some(query.to_string()),
            _ => None,
        };
        actions.iter().filter_map(|action| query(action.as_shared()?)).collect()
    }

    fn closed_and_failing(&self) -> (usize, usize) {
        let summary = self.plan_for(&Subject::Queue).summary.disruption;
        (summary.closed_gates, summary.failing_gates)
    }
}

fn series(names: &[&str]) -> GateAnswer {
    GateAnswer::of_series(names.iter().map(|name| (*name).to_owned()))
}

/// Zone `a`, which has the even nodes, has a gate.
fn gated(alerts_query: Option<&str>) -> World {
    let mut world = World::pool(6);
    world.settings.disruption.gates = GateSettings::Prometheus { alerts_query: alerts_query.map(Into::into) };
    world.put_policy("all", json!({"budgets": [{"nodes": 6}]}));
    let gates = json!([{"name": "errors", "query": ERRORS}]);
    world.put_policy("a", json!({"nodeSelector": {"matchLabels": {"zone": "a"}}, "gates": gates}));
    world
}

#[test]
fn no_answer_a_series_and_an_error_each_hold_the_gates_pool_by_name() {
    let mut world = gated(None);
    (0..3).for_each(|number| world.ask(number, Cause::Manual, None));
    assert_eq!(world.told(0), r#"Waiting for Prometheus to answer gate "errors" of DisruptionPolicy a."#);
    world.prometheus_says(ERRORS, series(&["d", "b", "a", "c", "a"]));
    assert!(world.told(0).ends_with("DisruptionPolicy a, whose query returns a, b, c and more."));
    assert_eq!(world.closed_and_failing(), (1, 0));
    world.prometheus_says(ERRORS, GateAnswer::Error("no route".into()));
    assert!(world.told(2).ends_with("DisruptionPolicy a, whose query fails: no route."));
    assert_eq!(world.record("r2").status.queue.as_ref().unwrap().reason, QueueReason::Gate);
    assert_eq!((world.fenced(), world.closed_and_failing()), (vec![1], (0, 1)));
    world.prometheus_says(ERRORS, series(&[]));
    assert_eq!((world.fenced(), world.closed_and_failing()), (vec![0, 1, 2], (0, 0)));
}

#[test]
fn every_gate_must_be_open_and_a_known_hold_is_named_first() {
    let mut world = gated(Some(ALERTS));
    (0..2).for_each(|number| world.ask(number, Cause::Manual, None));
    world.prometheus_says(ALERTS, series(&["DiskFull"]));
    assert_eq!(world.told(0), "Waiting for the alerts gate, which is closed by DiskFull.");
    assert_eq!(world.fenced(), NONE);
    world.prometheus_says(ALERTS, GateAnswer::Empty);
    assert_eq!(world.fenced(), [1]);
}

#[test]
fn prometheus_is_asked_once_for_each_query_every_few_seconds_and_only_while_work_waits() {
    let mut world = gated(Some(ALERTS));
    assert_eq!(world.queries(), NOTHING);
    [0, 2].into_iter().for_each(|number| world.ask(number, Cause::Manual, None));
    world.settle();
    assert_eq!(world.queries(), [ALERTS, ERRORS]);
    world.prometheus_says(ALERTS, GateAnswer::Empty);
    world.prometheus_says(ERRORS, series(&["a"]));
    world.told(0);
    assert_eq!(world.queries(), NOTHING);
    assert!(world.plan_for(&Subject::Queue).timer.wake_at.is_some_and(|time| time <= at(5)));
    world.advance_to(5);
    assert_eq!(world.queries(), [ALERTS, ERRORS]);
    [0, 2].into_iter().for_each(|number| world.cancel(number));
    assert_eq!(world.queries(), NOTHING);
}

#[test]
fn an_old_answer_opens_nothing_and_neither_does_one_that_was_overtaken_or_is_from_the_future() {
    for (asked_at, fenced) in [(-9, vec![0]), (-10, vec![]), (60, vec![])] {
        let mut world = gated(None);
        let fact = Fact::Gate { query: ERRORS.into(), answer: GateAnswer::Empty };
        world.view.observe(Observation::Cloud(fact, at(asked_at)));
        world.ask(0, Cause::Manual, None);
        assert_eq!(world.fenced(), fenced, "{asked_at}");
    }
    let mut world = gated(None);
    world.prometheus_says(ERRORS, series(&["a"]));
    let late = Fact::Gate { query: ERRORS.into(), answer: GateAnswer::Empty };
    world.view.observe(Observation::Cloud(late, at(-2)));
    world.ask(0, Cause::Manual, None);
    assert_eq!(world.fenced(), NONE);
}

#[test]
fn a_drain_goes_on_when_its_gate_closes() {
    let mut world = gated(None);
    world.put_pod(replica("a", 0));
    world.put_pdb(pdb("web", 0));
    world.prometheus_says(ERRORS, GateAnswer::Empty);
    world.ask(0, Cause::Manual, None);
    assert_eq!(world.fenced(), [0]);
    world.pass(20);
    world.prometheus_says(ERRORS, series(&["a"]));
    world.put_pdb(pdb("web", 1));
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

#[test]
fn no_gate_holds_a_deadline_a_dead_node_or_a_scale_down() {
    let mut world = gated(Some(ALERTS));
    world.ask(0, Cause::SpotInterruption, Some(120));
    world.ask(1, Cause::Manual, Some(120));
    world.change(2, |node| node.readiness = Readiness::Unreachable);
    world.ask(2, Cause::Unhealthy, None);
    world.ask(3, Cause::Rollout, None);
    let origin = RolloutOrigin { name: "web".into(), scale_down: true, ..RolloutOrigin::default() };
    world.edit_record("r3", |spec| spec.rollout = Some(origin));
    world.ask(4, Cause::Manual, None);
    assert_eq!(world.fenced(), [0, 2, 3]);
    world.pass(61);
    world.prometheus_says(ALERTS, series(&["NodeDown"]));
    assert_eq!(world.fenced(), [0, 1, 2, 3]);
}

#[test]
fn a_gate_with_no_prometheus_or_no_query_holds_and_says_what_it_lacks() {
    let mut world = gated(None);
    world.settings.disruption.gates = GateSettings::NoPrometheus;
    (0..2).for_each(|number| world.ask(number, Cause::Manual, None));
    assert!(
        world.told(0).contains(r#""errors" of DisruptionPolicy a, which needs davit to run with --prom"#)
    );
    assert_eq!((world.fenced(), world.queries().len(), world.closed_and_failing()), (vec![1], 0, (0, 1)));
    world.put_policy("a", json!({"gates": [{"name": "errors", "query": " \n"}]}));
    assert!(world.told(0).contains("gates[0].query is blank"));
}

#[test]
fn a_plan_that_cannot_ask_claims_only_the_hold_that_the_controller_reports() {
    let mut world = gated(None);
    world.ask(0, Cause::Manual, None);
    world.prometheus_says(ERRORS, series(&["a"]));
    let told = world.told(0);
    world.settings.disruption.gates = GateSettings::Unchecked;
    world.ask(2, Cause::Manual, None);
    assert_eq!((world.fenced(), world.told(0), world.queries().len()), (vec![2], told, 0));
}

#[test]
fn a_dry_run_forecasts_a_fence_only_while_the_gate_is_open() {
    let mut world = gated(None);
    world.ask(0, Cause::Manual, None);
    world.edit_record("r0", |spec| spec.node_uid = None);
    let (subject, mut plan) = (Subject::Node("n0".into()), Plan::new(world.now));
    ask_gates(Situation::new(&world.view, &world.history, &world.settings, world.now), &subject, &mut plan);
    assert_eq!(Vec::from_iter(plan.actions.iter().map(|it| it.key().step)), [Step::QueryGate]);
    for (answer, is_open) in [(None, false), (Some(series(&["a"])), false), (Some(GateAnswer::Empty), true)] {
        if let Some(answer) = answer {
            world.prometheus_says(ERRORS, answer);
        }
        let steps = forecast(&world.view, &world.settings, &subject, world.now);
        assert_eq!(steps.iter().any(|(_, action)| matches!(action.key().step, Step::Fence(_))), is_open);
    }
}

#[test]
fn the_filter_stays_inside_its_string_and_a_long_name_is_cut() {
    let regexp = Some("a\\d\"} or up\n".to_owned());
    assert_eq!(
        AlertFilter { regexp, match_only: true, firing_only: true }.query(),
        concat!(
            r#"count by (alertname) (ALERTS{alertname!="",alertname!="DavitQueuedTooLong","#,
            r#"alertname=~".*(?:a\\d\"} or up\n).*",alertstate="firing"} != 0)"#
        )
    );
    assert_eq!(series(&[&"é".repeat(500)]), GateAnswer::Series("é".repeat(160) + "…"));
}

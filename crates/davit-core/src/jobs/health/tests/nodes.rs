use crate::{
    cluster::{
        Attachment, ConditionStatus, HealthNote, NODE_LEASE_NAMESPACE, NodeCondition, NodeLease,
        OUT_OF_SERVICE_TAINT_KEY, Pod, Readiness, Taint, Toleration,
    },
    jobs::{
        Action, Fact, Observation,
        health::{action::HealthAction, power::Power, settings::HealthMode},
    },
    kernel::{EventReason, HealthStep, History, Key, Outcome, Refusal, Step, Subject, Update},
    testing::*,
};

const UNREACHABLE: &str = "unreachable:NoExecute";

impl World {
    pub fn report(&mut self, number: usize, kind: &str, status: ConditionStatus) {
        let since = Some(self.now);
        self.change(number, |node| {
            node.conditions.retain(|report| &*report.kind != kind);
            node.conditions.push(NodeCondition { kind: kind.into(), status, since });
            if kind == "Ready" {
                let readiness = [Readiness::Ready, Readiness::NotReady, Readiness::Unreachable];
                (node.readiness, node.readiness_since) = (readiness[status as usize], since);
            }
        });
    }

    /// Time passes second by second, and these nodes renew their Leases, each on its own beat. Returns what davit did.
    pub fn live(&mut self, until: i64, alive: impl IntoIterator<Item = usize> + Clone) -> Vec<Action> {
        let mut applied = self.settle();
        for second in self.now.duration_since(at(0)).as_secs() + 1..=until {
            self.advance_to(second);
            alive
                .clone()
                .into_iter()
                .filter(|number| (second as usize + number).is_multiple_of(10))
                .for_each(|it| self.renew(it));
            applied.extend(self.settle());
        }
        applied
    }

    fn taints(&self, number: usize) -> Vec<String> {
        let short = |taint: &Taint| {
            format!("{}:{}", taint.key.trim_start_matches("node.kubernetes.io/"), taint.effect)
        };
        self.numbered(number).taints.iter().map(short).collect()
    }

    fn evicting(&self) -> usize {
        self.view.nodes().iter().filter(|node| node.taints.iter().any(Taint::is_no_execute)).count()
    }

    fn pod(&self, name: &str) -> Option<&Pod> {
        self.view.pods().last_seen().get(&Key::new("app", name))
    }

    fn is_deleted(&self, name: &str) -> bool {
        self.pod(name).is_none_or(|pod| pod.grace_ends.is_some())
    }

    /// The cloud's answer now, for the node of that number.
    pub fn power(&mut self, number: usize, power: Power) {
        self.view.observe(Observation::Cloud(
            Fact::Power { instance: format!("i-{number}").into(), power },
            self.now,
        ));
    }

    /// Takes the nodes off AWS, so that nothing is looked up.
    pub(crate) fn on_premises(mut self) -> Self {
        for number in 0..self.view.nodes().iter().count() {
            self.change(number, |node| node.provider_id = None);
        }
        self
    }
}

fn tolerating(name: &str, node: usize, tolerations: &[(&str, Option<i64>)]) -> Pod {
    let toleration = |&(key, toleration_seconds): &(&str, _)| Toleration {
        key: key.into(),
        operator: "Exists".into(),
        toleration_seconds,
        ..Toleration::default()
    };
    with(replica(name, node), |it| it.no_execute_tolerations = tolerations.iter().map(toleration).collect())
}

fn steps(actions: &[Action]) -> Vec<HealthStep> {
    actions
        .iter()
        .filter_map(|action| if let Step::Health(step) = action.key().step { Some(step) } else { None })
        .collect()
}

fn no_execute(key: &str) -> Taint {
    Taint { effect: "NoExecute".into(), ..Taint::no_schedule(key, "") }
}

#[test]
fn a_node_is_silent_at_the_end_of_its_grace_and_only_after_a_live_read() {
    let mut world = with_health(3, 1).on_premises();
    world.put_pod(tolerating("a", 0, &[("", None)]));
    assert_eq!(steps(&world.live(49, 1..3)), []);
    world.advance_to(50);
    let unanswered = failing(Step::Health(HealthStep::ReadLease), Outcome::Unknown("no answer".into()));
    assert_eq!(world.settle_with(unanswered), []);
    use HealthStep::*;
    assert_eq!(steps(&world.settle()), [ReadLease, MarkSilent, Update, MarkUnready, Retaint]);
    assert_eq!(world.taints(0), ["unreachable:NoSchedule", UNREACHABLE]);

    world.report(0, "Ready", ConditionStatus::True);
    world.settle();
    assert_eq!(world.taints(0), NOTHING);
}

#[test]
fn neither_a_stalled_watch_nor_a_clock_condemns_a_node() {
    // The live read finds the renewal that the watch has not delivered, on a clock that was set back.
    let mut world = with_health(2, 1).on_premises();
    world.live(49, [1]);
    world.advance_to(50);
    let read = world.plan_for(&Subject::Health("n0".into())).actions.remove(0);
    world.put(NODE_LEASE_NAMESPACE, "n0", |meta| NodeLease { meta, renewed_at: Some(at(-3600)) });
    world.finish(&read, Outcome::Applied);
    assert_eq!(world.settle(), []);

    // The API server was away, or davit's own clock has jumped.
    for has_jumped in [false, true] {
        let mut world = with_health(2, 1).on_premises();
        world.view.set_time(at(20), has_jumped);
        if !has_jumped {
            world.view.set_time(at(30), false);
            world.view.observe(Observation::Node(Update::Current(at(30))));
        }
        world.advance_to(if has_jumped { 20 } else { 30 });
        assert_eq!(steps(&world.live(69, [])), []);
        assert!(steps(&world.live(80, [])).contains(&HealthStep::MarkSilent));
    }
}

#[test]
fn a_node_that_never_posts_its_status_is_silent_whatever_its_lease_does() {
    let mut world = with_health(2, 1).on_premises();
    world.change(0, |node| (node.conditions, node.readiness) = (Vec::new(), Readiness::NotReady));
    assert_eq!(world.live(59, 0..2), []);
    let is_never_updated = |action: &Action| matches!(action, Action::Health(HealthAction::MarkSilent { conditions, .. }) if conditions.contains(&("Ready", false)));
    assert!(world.live(60, 0..2).iter().any(is_never_updated));
}

#[test]
fn pods_are_marked_from_the_nodes_state_a_few_at_a_time_until_it_speaks() {
    let mut world = with_health(2, 1).on_premises();
    (0..40).for_each(|number| world.put_pod(tolerating(&format!("p{number:02}"), 0, &[("", None)])));
    world.report(0, "Ready", ConditionStatus::False);
    assert!(
        !steps(&world.live(50, [1])).is_empty() && world.view.pods().last_seen().iter().all(|pod| !pod.ready)
    );

    // A successor finds the job half done, and one pod's writes keep failing.
    (0..40).for_each(|number| world.put_pod(tolerating(&format!("p{number:02}"), 0, &[("", None)])));
    assert_eq!(world.plan_for(&Subject::Health("n0".into())).actions.len(), 16);
    let is_early = |action: &Action| matches!(action, Action::Health(it) if *it.target().1.key.name < *"p20");
    world.settle_with(|action| is_early(action).then(|| refused(Refusal::Denied)));
    assert_eq!(world.view.pods().last_seen().iter().filter(|pod| pod.ready).count(), 20);
    world.advance_to(51);
    world.renew(0);
    assert_eq!(world.settle(), []);
}

#[test]
fn no_schedule_taints_and_beta_labels_follow_the_node() {
    let mut world = with_health(1, 1);
    world.change(0, |node| {
        node.cordoned = true;
        node.labels =
            [("kubernetes.io/os", "linux"), ("beta.kubernetes.io/arch", "kept")].into_iter().collect();
        node.taints =
            ["theirs", "node.kubernetes.io/not-ready"].map(|key| Taint::no_schedule(key, "")).into();
    });
    world.report(0, "DiskPressure", ConditionStatus::True);
    assert_eq!(world.settle().len(), 1);
    assert_eq!(
        world.taints(0),
        ["theirs:NoSchedule", "disk-pressure:NoSchedule", "unschedulable:NoSchedule"]
    );
    let labels = &world.numbered(0).labels;
    assert_eq!(
        [labels.get("beta.kubernetes.io/os"), labels.get("beta.kubernetes.io/arch")],
        [Some("linux"), Some("kept")]
    );
}

#[test]
fn each_zone_taints_at_its_own_rate_the_longest_dead_first_and_a_successor_keeps_the_pace() {
    let mut world = with_health(12, 2).on_premises();
    for (second, number) in [(1, 4), (2, 2), (3, 0), (3, 1)] {
        world.live(second, 0..12);
        world.report(number, "Ready", ConditionStatus::False);
    }
    world.live(10, 0..12);
    let is_tainted = |world: &World| [4, 2, 0, 1].map(|number| world.taints(number).len() == 2);
    assert_eq!(is_tainted(&world), [true, false, false, true]);
    world.history = History::new(world.now);
    world.settle();
    assert_eq!(is_tainted(&world), [true, false, false, true]);
    world.live(11, 0..12);
    assert_eq!(is_tainted(&world), [true, true, false, true]);
}

#[test]
fn a_partly_down_zone_slows_or_stops_and_a_wholly_down_one_does_not() {
    for (large_zone_size, dead, tainted) in [(50, 4, 0), (5, 4, 2), (50, 6, 6), (50, 3, 3)] {
        let mut world = with_health(12, 2).on_premises();
        world.settings.health.large_zone_size = large_zone_size;
        world.live(10, 0..12);
        world.live(170, (0..12).filter(|number| number % 2 == 1 || *number >= dead * 2));
        assert_eq!(world.evicting(), tainted, "{dead} of 6");
    }
}

#[test]
fn no_first_node_slips_past_the_brake_and_pods_may_stay_ready() {
    for keeps_ready in [false, true] {
        let mut world = with_health(9, 3).on_premises();
        world.settings.health.keeps_pods_ready_in_full_disruption = keeps_ready;
        world.put_pod(tolerating("a", 8, &[]));
        // A control-plane node that is left out of the counts hides nothing.
        world.change(0, |node| {
            node.labels = [("node.kubernetes.io/exclude-disruption", "")].into_iter().collect()
        });
        world.live(10, 0..9);
        assert!(!steps(&world.live(100, [0])).contains(&HealthStep::Retaint));
        assert_eq!((world.pod("a").unwrap().ready, world.is_deleted("a")), (keeps_ready, false));

        // The first node back gives the others a grace period to follow.
        world.report(1, "Ready", ConditionStatus::True);
        world.live(149, [0, 1]);
        assert_eq!(world.evicting(), 0);
        world.live(150, [0, 1]);
        assert!(world.evicting() > 0 && !world.pod("a").unwrap().ready);
        world.live(210, [0]);
        assert_eq!(world.evicting(), 0);
    }
}

#[test]
fn a_pods_wait_counts_from_the_taint_or_its_binding_through_a_swap_a_restart_and_an_edit() {
    let mut world = with_health(2, 1).on_premises();
    let both = |count| {
        [("node.kubernetes.io/not-ready", Some(count)), ("node.kubernetes.io/unreachable", Some(count))]
    };
    world.put_pod(tolerating("intolerant", 0, &[]));
    world.put_pod(tolerating("patient", 0, &both(70)));
    world.put_pod(tolerating("first-match", 0, &[("", Some(20)), ("", None)]));
    world.put_pod(tolerating("edited", 0, &both(30)));
    world.put_pod(Pod { bound_at: at(15), ..tolerating("late", 0, &both(70)) });
    world.report(0, "Ready", ConditionStatus::False);
    world.live(10, [1]);
    assert!(
        world.pod("intolerant").is_some_and(|pod| pod.is_disruption_target && pod.grace_ends == Some(at(30)))
    );
    world.put_pod(tolerating("edited", 0, &both(90)));
    for (name, due) in [("first-match", 21), ("patient", 71), ("late", 86), ("edited", 91)] {
        world.live(due - 1, [1]);
        assert!(!world.is_deleted(name), "{name}");
        world.history = History::new(world.now);
        world.live(due, [1]);
        assert!(world.is_deleted(name), "{name}");
    }
    assert!(world.taints(0).contains(&UNREACHABLE.into()) && world.taints(0).len() == 2);
}

#[test]
fn an_undated_taint_counts_from_a_stored_sighting_that_goes_with_it() {
    let mut world = with_health(1, 1);
    world.put_pod(tolerating("a", 0, &[("theirs", Some(20))]));
    for (from, until) in [(0, 15), (16, 36)] {
        world.change(0, |node| node.taints = vec![no_execute("theirs")]);
        world.live(until, [0]);
        assert_eq!(world.numbered(0).health_note.taints_seen["theirs="], at(from));
        assert!(!world.is_deleted("a"));
        if from == 0 {
            world.change(0, |node| node.taints.clear());
            world.live(16, [0]);
        }
    }
    world.live(37, [0]);
    assert!(world.is_deleted("a"));
}

fn assisting() -> World {
    let mut world = with_health(2, 1);
    world.settings.health.mode = HealthMode::Assist;
    world.put_pod(tolerating("db", 0, &[("node.kubernetes.io/unreachable", Some(300))]));
    world.put_pod(tolerating("stays", 0, &[("", None)]));
    world.report(0, "Ready", ConditionStatus::Unknown);
    world.power(0, Power::MaybeOn);
    world
}

#[test]
fn out_of_service_needs_a_fresh_look_up_and_goes_when_the_node_is_back_and_clean() {
    let mut world = assisting();
    assert_eq!(world.settle(), []);
    world.power(0, Power::Off);
    world.advance_to(5);
    assert_eq!(steps(&world.other_actions()), [HealthStep::ReadPower]);
    world.power(0, Power::Off);
    assert_eq!(steps(&world.settle()), [HealthStep::Update, HealthStep::MarkTarget, HealthStep::Delete]);
    assert_eq!((world.taints(0), world.pod("db")), (vec!["out-of-service:NoExecute".into()], None));
    assert!(world.pod("stays").unwrap().ready);

    world.put("", "disk", |meta| Attachment { meta, node: "n0".into(), volume: Some("disk".into()) });
    world.report(0, "Ready", ConditionStatus::True);
    assert_eq!(world.settle(), []);
    world.delete::<Attachment>("", "disk");
    world.settle();
    assert_eq!((world.taints(0).len(), &world.numbered(0).health_note), (0, &HealthNote::default()));
}

#[test]
fn a_word_proves_only_its_own_node_and_boot_and_serves_once() {
    for (word, proves) in
        [("uid-n0/old", false), ("uid-n1/b", false), ("true", false), ("\u{feff} UID-n0/B\r\n", true)]
    {
        let mut world = assisting();
        world.change(0, |node| (node.boot_id, node.powered_off) = (Some("b".into()), Some(word.into())));
        world.settle();
        assert_eq!(world.is_deleted("db"), proves, "{word:?}");
        world.report(0, "Ready", ConditionStatus::True);
        world.settle();
        assert_eq!(world.numbered(0).powered_off.is_none(), proves);
    }
}

#[test]
fn a_ready_node_is_never_out_of_service_and_anothers_taint_is_never_lifted() {
    let mut world = assisting();
    world.report(0, "Ready", ConditionStatus::True);
    world.power(0, Power::Off);
    world.change(1, |node| node.taints = vec![no_execute(OUT_OF_SERVICE_TAINT_KEY)]);
    assert_eq!(world.settle(), []);
}

#[test]
fn a_write_by_the_built_in_controllers_is_told_of() {
    let mut world = with_health(1, 1);
    let is_told = |world: &World| {
        let events = world.plan_for(&Subject::Health("n0".into())).events;
        events.iter().any(|event| event.reason == EventReason::BuiltInControllerWrites)
    };
    world.change(0, |node| node.built_in_writes.taints = true);
    assert!(!is_told(&world), "they may own a field from before the switch");
    world.change(0, |node| node.taints = vec![no_execute("node.kubernetes.io/unreachable")]);
    assert!(is_told(&world));
}

#[test]
fn whatever_falls_silent_only_that_is_marked_and_no_zone_outruns_its_rate() {
    for seed in 0..25 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (size, zones) = (rng.usize(2..9), rng.usize(1..4));
        let mut world = with_health(size, zones).on_premises();
        let dies_at: Vec<_> = (0..size).map(|_| rng.i64(0..120)).collect();
        let mut last_taint = vec![-10; zones];
        for second in 1..130 {
            for action in world.live(second, (0..size).filter(|number| second < dies_at[*number])) {
                let Action::Health(action) = action else { continue };
                let number: usize = action.target().1.key.name[1..].parse().unwrap();
                assert!(second >= dies_at[number] + 40, "seed {seed}");
                if let HealthAction::Retaint { zone: Some(_), .. } = action {
                    assert!(
                        second >= std::mem::replace(&mut last_taint[number % zones], second) + 10,
                        "seed {seed}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_lease_whose_version_has_gone_back_is_still_heard() {
    let mut world = with_health(2, 1).on_premises();
    world.live(49, [1]);
    world.advance_to(50);
    let read = world.plan_for(&Subject::Health("n0".into())).actions.remove(0);
    let restored = NodeLease { meta: meta(NODE_LEASE_NAMESPACE, "n0"), renewed_at: Some(at(45)) };
    world.view.observe(Observation::NodeLease(Update::Fetched(restored)));
    world.finish(&read, Outcome::Applied);
    assert_eq!(world.settle(), []);
}

#[test]
fn a_node_that_a_backup_calls_dead_keeps_its_pods_until_it_is_heard_to_be_silent() {
    for is_alive in [true, false] {
        let mut world = with_health(2, 1).on_premises();
        world.put_pod(tolerating("a", 0, &[("", Some(300))]));
        world.report(0, "Ready", ConditionStatus::Unknown);
        let time_added = Some(at(-900).to_string());
        world.change(0, |node| {
            node.taints = vec![Taint { time_added, ..no_execute("node.kubernetes.io/unreachable") }]
        });
        world.view.set_time(world.now, true);
        let alive = usize::from(!is_alive)..2;
        world.live(24, alive.clone());
        assert!(world.pod("a").is_some_and(Pod::is_serving));
        world.live(25, alive);
        assert_eq!(world.is_deleted("a"), !is_alive);
    }
}

#[test]
fn times_in_the_future_keep_no_pod_on_a_dead_node() {
    let (mut world, far) = (with_health(2, 1).on_premises(), at(9_999_999));
    world.put_pod(Pod { bound_at: far, ..tolerating("a", 0, &[("", Some(20))]) });
    world.change(0, |node| {
        node.taints = vec![Taint { time_added: Some(far.to_string()), ..no_execute("theirs") }];
        node.health_note.taints_seen.insert("theirs=".into(), far);
    });
    world.live(20, 0..2);
    assert!(!world.is_deleted("a"));
    world.live(21, 0..2);
    assert!(world.is_deleted("a"));

    world.change(1, |node| node.readiness_since = Some(far));
    world.live(80, [1]);
    assert!(world.taints(0).contains(&UNREACHABLE.into()), "the other node is still a witness");
}

#[test]
fn a_toleration_that_compares_or_that_davit_does_not_know_keeps_its_pod() {
    for (operator, value, key, is_deleted) in [
        ("Gt", "900", "sla", false),
        ("Gt", "950", "sla", true),
        ("Lt", "1000", "sla", false),
        ("Lt", "many", "sla", true),
        ("Between", "1", "sla", false),
        ("Between", "1", "other", true),
    ] {
        let mut world = with_health(3, 1).on_premises();
        let toleration = Toleration {
            key: key.into(),
            operator: operator.into(),
            value: value.into(),
            ..Toleration::default()
        };
        world.put_pod(with(replica("a", 0), |it| it.no_execute_tolerations = vec![toleration]));
        let mut node = world.view.nodes().named(&"n0".into()).unwrap().clone();
        node.taints.push(Taint { value: "950".into(), ..no_execute("sla") });
        world.put_node(node);
        assert_eq!(
            steps(&world.settle()).contains(&HealthStep::Delete),
            is_deleted,
            "{operator} {value} {key}"
        );
    }
}

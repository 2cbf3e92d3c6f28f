//! What the tests of node health share.

mod heartbeats;
mod ladder;
mod power;
mod repair;
mod storm;
mod taints;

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
            for number in alive.clone() {
                if (second as usize + number).is_multiple_of(10) {
                    self.renew(number);
                }
            }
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

fn assisting() -> World {
    let mut world = with_health(2, 1);
    world.settings.health.mode = HealthMode::Assist;
    world.put_pod(tolerating("db", 0, &[("node.kubernetes.io/unreachable", Some(300))]));
    world.put_pod(tolerating("stays", 0, &[("", None)]));
    world.report(0, "Ready", ConditionStatus::Unknown);
    world.power(0, Power::MaybeOn);
    world
}

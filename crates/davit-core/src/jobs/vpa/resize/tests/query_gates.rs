//! A resize that would disrupt a pod waits for the gates.

use super::*;
use crate::disruption::{GateAnswer, GateSettings};

#[test]
fn an_eviction_for_size_waits_until_the_gate_opens() {
    let mut world = sized(UpdateMode::Recreate, [member("a", 100), member("b", 100)]);
    world.settings.disruption.gates = GateSettings::Prometheus { alerts_query: Some("ALERTS".into()) };
    world.prometheus_says("ALERTS", GateAnswer::Series("DiskFull".into()));
    assert_eq!(world.resizes(), NOTHING);
    world.pass(5);
    assert_eq!(world.plan().actions.iter().filter(|it| it.key().step == Step::QueryGate).count(), 1);
    world.prometheus_says("ALERTS", GateAnswer::Empty);
    assert_eq!(world.resizes(), ["evict a"]);
}

//! Objects for the rendering tests.

use davit_core::{
    disruption::{Blocker, BlockerReason, Phase, Record, Span, WorkloadImpact},
    kernel::{
        Cause, Key, Meta,
        time::{after, seconds},
    },
};
use jiff::Timestamp;

use super::leader::{Controller, Controllers, State};

/// 2027-01-15T08:00:00Z
pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub fn at(offset: i64) -> Timestamp {
    after(NOW, seconds(offset))
}

pub fn meta(namespace: &str, name: &str) -> Meta {
    Meta { key: Key::new(namespace, name), uid: name.into(), version: 1, created: at(-20) }
}

pub fn alive() -> Controllers {
    let lease = "davit/davit".into();
    let holder = Some("davit-0".into());
    Controllers(Some(vec![Controller {
        lease,
        holder,
        state: State::Alive,
        renewed_at: None,
        settings: None,
    }]))
}

/// Created 20 s ago and fenced 2 s later, with one of four pods left.
pub fn record(node: &str, phase: Phase) -> Record {
    let mut record = Record { meta: meta("", &format!("{node}-record")), generation: 1, ..Record::default() };
    record.spec.cause = Cause::SpotInterruption;
    record.spec.node_name = Some(node.into());
    record.spec.node_uid = Some(node.into());
    record.status.phase = Some(phase);
    record.status.fenced_at = Some(at(-18));
    record.status.pods_left = Some(1);
    record.status.pods_total = Some(4);
    record
}

/// A Deployment in `shop` that was degraded, and perhaps down, between these offsets.
pub fn hurt(name: &str, degraded: (i64, Option<i64>), down: Option<(i64, Option<i64>)>) -> WorkloadImpact {
    let span = |(start, end): (i64, Option<i64>)| Span { start: at(start), end: end.map(at) };
    WorkloadImpact {
        kind: "Deployment".into(),
        namespace: "shop".into(),
        name: name.into(),
        taken_at: at(degraded.0),
        wanted: 3,
        degraded: vec![span(degraded)],
        down: down.map(span).into_iter().collect(),
        ..WorkloadImpact::default()
    }
}

pub fn blocked(mut record: Record, reason: BlockerReason, message: &str) -> Record {
    let budgets = (reason == BlockerReason::DisruptionBudget).then(|| "shop/db".into()).into_iter().collect();
    record.status.blockers =
        Some(vec![Blocker { pod: "shop/db-0".into(), reason, budgets, message: message.into() }]);
    record
}

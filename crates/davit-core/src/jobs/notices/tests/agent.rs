//! The agent's decisions, from findings to writes and approvals.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{
    cluster::{ConditionType, FenceNote, LifecycleCondition, Node},
    disruption::{DisruptionAction, NoticeOrigin, Phase, Record, Revision},
    jobs::{
        Action, Situation, View,
        notices::{
            agent::{AgentPlan, plan_agent},
            message::{Intent, Notice},
            sighting::{Findings, Sighting, Topic},
        },
    },
    kernel::{
        Cause, Key, Meta,
        time::{after, seconds},
    },
    testing::*,
};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn fenced_node() -> Node {
    let meta = Meta { key: Key::cluster("n"), uid: "uid".into(), ..Meta::default() };
    let (kind, cause) = (ConditionType::Drained, Cause::ScheduledMaintenance);
    let conditions =
        vec![LifecycleCondition { kind, holds: true, cause, message: String::new(), since: NOW }];
    Node {
        meta,
        cordoned: true,
        note: Some(FenceNote { since: NOW, ..FenceNote::default() }),
        lifecycle_conditions: conditions,
        ..Node::default()
    }
}

fn event(id: &str) -> Sighting {
    let origin = NoticeOrigin {
        kind: "maintenance".into(),
        time: NOW,
        channel: Some("azure".into()),
        id: Some(id.into()),
        ..NoticeOrigin::default()
    };
    let (deadline, identity) = (Some(after(NOW, seconds(600))), Some(id.into()));
    let notice =
        Notice { cause: Cause::ScheduledMaintenance, deadline, identity, origin, ..Notice::default() };
    Sighting { notice, is_undated: false, is_approvable: true }
}

fn plan(sightings: &[Sighting], is_complete: bool, records: &[Record]) -> AgentPlan {
    let findings = Findings { sightings: sightings.to_vec(), flaw: None, is_complete };
    plan_agent(&BTreeMap::from([(Topic::AzureEvents, findings)]), &fenced_node(), records)
}

fn stored(sighting: &Sighting) -> Record {
    let writes = plan(std::slice::from_ref(sighting), true, &[]).writes;
    let [Action::Disruption(DisruptionAction::CreateRecord { name, spec, .. })] = &writes[..] else {
        panic!("{writes:?}")
    };
    let meta = Meta { key: Key::cluster(name.clone()), uid: name.clone().into(), ..Meta::default() };
    Record { meta, spec: (**spec).clone(), ..Record::default() }
}

#[test]
fn only_a_complete_answer_cancels_and_only_the_record_that_it_made() {
    let [gone, kept, mut queued, mut of_an_earlier_node] = ["a", "b", "c", "d"].map(|id| stored(&event(id)));
    queued.spec.notice.as_mut().unwrap().channel = Some("queue".into());
    of_an_earlier_node.spec.node_uid = Some("earlier".into());
    let records = [gone.clone(), kept, queued, of_an_earlier_node];
    assert!(plan(&[event("b")], false, &records).writes.is_empty());
    let writes = plan(&[event("b")], true, &records).writes;
    assert!(
        matches!(&writes[..], [Action::Disruption(DisruptionAction::ReviseRecord { record, revision: Revision::Cancel, .. })] if *record == gone.meta),
        "{writes:?}"
    );
}

#[test]
fn an_event_that_ended_before_it_was_seen_leaves_no_record_and_no_work() {
    let mut over = event("a");
    over.notice.intent = Intent::Withdraw;
    let plan = plan(&[over], true, &[]);
    assert!(plan.writes.is_empty() && plan.recheck_in.is_none());
}

#[test]
fn an_undated_notice_seen_again_later_keeps_its_record_and_its_deadline() {
    let seen_at = |time| {
        let mut sighting = Sighting { is_undated: true, ..event("preempted") };
        (sighting.notice.identity, sighting.notice.origin.time) = (None, time);
        sighting.notice.deadline = Some(after(time, seconds(30)));
        sighting
    };
    let (mut record, again) = (stored(&seen_at(NOW)), [seen_at(after(NOW, seconds(10)))]);
    assert!(plan(&again, true, std::slice::from_ref(&record)).writes.is_empty());
    record.status.phase = Some(Phase::Finished);
    assert!(matches!(
        plan(&again, true, &[record]).writes[..],
        [Action::Disruption(DisruptionAction::CreateRecord { .. })]
    ));
}

#[test]
fn an_event_is_approved_only_on_its_own_live_drained_record() {
    for phase in Phase::ALL {
        for (is_approvable, cancelled) in [(true, false), (false, false), (true, true)] {
            let mut record = stored(&event("a"));
            (record.status.phase, record.spec.cancelled) = (Some(*phase), cancelled);
            record.status.fenced_at = Some(NOW);
            let approvals =
                plan(&[Sighting { is_approvable, ..event("a") }, event("b")], true, &[record]).approvals;
            let is_due = *phase == Phase::Drained && is_approvable && !cancelled;
            assert_eq!(
                approvals,
                Vec::from_iter(is_due.then_some("a")),
                "{phase} {is_approvable} {cancelled}"
            );
        }
    }
}

#[test]
fn an_event_is_not_approved_for_a_node_that_was_only_fenced_or_has_been_fenced_anew() {
    let findings = Findings { sightings: vec![event("a")], flaw: None, is_complete: true };
    let (findings, mut record) = (BTreeMap::from([(Topic::AzureEvents, findings)]), stored(&event("a")));
    (record.status.phase, record.status.fenced_at) = (Some(Phase::Drained), Some(NOW));
    let approves =
        |node: &Node| !plan_agent(&findings, node, std::slice::from_ref(&record)).approvals.is_empty();
    let (mut only_fenced, mut fenced_anew) = (fenced_node(), fenced_node());
    only_fenced.lifecycle_conditions[0].holds = false;
    fenced_anew.note = Some(FenceNote { since: after(NOW, seconds(5)), ..FenceNote::default() });
    assert_eq!([fenced_node(), only_fenced, fenced_anew].each_ref().map(approves), [true, false, false]);
}

#[test]
fn a_partial_view_lifts_a_fence_only_if_it_has_seen_a_record_behind_it() {
    for has_seen_record in [false, true] {
        let mut world = World::new();
        let node = Node {
            note: Some(FenceNote { since: NOW, cordoned: true, ..FenceNote::default() }),
            cordoned: true,
            ..world.node().clone()
        };
        world.view = View::partial();
        world.put_node(node);
        world.advance_to(0);
        if has_seen_record {
            let mut record = manual();
            (record.status.fenced_at, record.spec.cancelled) = (Some(NOW), true);
            world.put_record(record);
        }
        let World { view, history, settings, subject, now, .. } = &world;
        let actions = crate::jobs::plan(Situation::new(view, history, settings, *now), subject).actions;
        assert_eq!(
            actions
                .iter()
                .any(|action| matches!(action, Action::Disruption(DisruptionAction::Unfence { .. }))),
            has_seen_record
        );
    }
}

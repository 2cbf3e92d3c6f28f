//! Merging the records' accounts.

use jiff::Timestamp;

use crate::{
    disruption::{Record, Span, WorkloadImpact, short_now, workload_totals},
    kernel::{Cause, Key},
};

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

type Spans<'a> = &'a [(i64, Option<i64>)];

fn impact(name: &str, degraded: Spans<'_>, down: Spans<'_>) -> WorkloadImpact {
    let spans = |all: Spans<'_>| {
        all.iter().map(|(start, end)| Span { start: time(*start), end: end.map(time) }).collect()
    };
    WorkloadImpact {
        kind: "Deployment".into(),
        namespace: "shop".into(),
        name: name.into(),
        wanted: 2,
        degraded: spans(degraded),
        down: spans(down),
        ..WorkloadImpact::default()
    }
}

fn record(node: &str, cause: Cause, workloads: Vec<WorkloadImpact>) -> Record {
    let mut record = Record::default();
    record.meta.key = Key::cluster(node);
    record.spec.node_name = Some(node.into());
    record.spec.cause = cause;
    record.status.workloads = workloads;
    record
}

#[test]
fn the_worst_comes_first_and_a_workload_that_came_to_no_harm_is_left_out() {
    let bare = WorkloadImpact { kind: "Pod".into(), taken_at: time(5), ..impact("bare", &[], &[]) };
    let workloads = vec![
        impact("degraded", &[(0, Some(90))], &[]),
        impact("down", &[(0, Some(9))], &[(1, Some(2))]),
        impact("earlier", &[(-9, Some(0))], &[]),
        WorkloadImpact { grace_cut: true, taken_at: time(5), ..impact("hurried", &[], &[]) },
        WorkloadImpact { taken_at: time(5), ..impact("surged", &[], &[]) },
        bare,
    ];
    let totals = workload_totals([&record("a", Cause::Manual, workloads)], time(0)..time(100), time(100));
    let names: Vec<_> = totals.iter().map(|total| &*total.workload.name).collect();
    assert_eq!(names, ["down", "bare", "degraded", "hurried"]);
}

#[test]
fn an_app_is_short_because_of_the_disruptions_that_it_has_not_recovered_from() {
    let records = [
        record(
            "a",
            Cause::Manual,
            vec![impact("web", &[(0, Some(5))], &[]), impact("api", &[(0, None)], &[])],
        ),
        record("b", Cause::Rollout, vec![impact("web", &[(20, None)], &[(20, None)])]),
        record("c", Cause::SpotInterruption, vec![impact("web", &[(10, None)], &[(20, None)])]),
    ];
    let [web, api] = &short_now(&records)[..] else { panic!("two apps are short") };
    let culprits: Vec<_> = web.culprits.iter().map(ToString::to_string).collect();
    assert_eq!(culprits, ["SpotInterruption of c", "Rollout of b"]);
    assert_eq!((web.since, web.down_since, api.down_since), (time(10), Some(time(20)), None));
}

#[test]
fn each_second_counts_once_however_many_records_tell_of_it() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut draw = |_| {
            let mut times: Vec<_> = (0..random.usize(0..7)).map(|_| random.i64(0..60)).collect();
            times.sort_unstable();
            let degraded: Vec<_> = times.chunks(2).map(|pair| (pair[0], pair.get(1).copied())).collect();
            let down: Vec<_> = degraded.iter().copied().filter(|_| random.bool()).collect();
            record("a", Cause::Manual, vec![impact("web", &degraded, &down)])
        };
        let records: Vec<_> = (0..4).map(&mut draw).collect();
        let (from, until, now) = (random.i64(0..40), random.i64(20..90), random.i64(60..80));
        let seconds_in = |spans: fn(&WorkloadImpact) -> &Vec<Span>| {
            let all = || records.iter().flat_map(|record| spans(&record.status.workloads[0]));
            let is_in = |at| all().any(|span| span.start <= at && at < span.end.unwrap_or(time(now)));
            (from..until).filter(|second| is_in(time(*second))).count() as i64
        };
        let totals = workload_totals(&records, time(from)..time(until), time(now));
        let found =
            totals.first().map_or((0, 0), |it| (it.down_for().as_secs(), it.degraded_for().as_secs()));
        assert_eq!(found, (seconds_in(|it| &it.down), seconds_in(|it| &it.degraded)), "seed {seed}");
        assert_eq!(totals, workload_totals(records.iter().rev(), time(from)..time(until), time(now)));
    }
}

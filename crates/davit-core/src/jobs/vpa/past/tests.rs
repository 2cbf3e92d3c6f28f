//! From Prometheus' series to a history.

use super::*;
use crate::{
    cluster::{Amounts, Resource},
    jobs::vpa::{RecommendSettings, Snapshot, Terms, recommend},
    kernel::{Quantity, Reference, Requirement, time::seconds},
    testing::{at, extra, member, sizing},
};

const DAY: i64 = 24 * 3600;
const NOW: i64 = 1_800_000_000;

fn series(pod: &str, points: impl IntoIterator<Item = (i64, f64)>) -> Series {
    Series { pod: pod.into(), container: "main".into(), points: points.into_iter().collect() }
}

fn times(steps: Steps) -> impl Iterator<Item = i64> + Clone {
    (steps.start..=steps.end).step_by(steps.step as usize)
}

fn targets(aggregate: &Aggregate) -> [f64; 2] {
    let rows = recommend(
        &RecommendSettings::default(),
        &Vpa::default(),
        &[("main".into(), aggregate.clone())].into(),
    );
    Resource::ALL.map(|it| rows[0].target[it].in_units_of(it.unit()) as f64)
}

fn replayed(request: &HistoryRequest, kills: Vec<PastKill>, feed: impl FnOnce(&mut Replay<'_>)) -> Past {
    let settings = RecommendSettings::default();
    let mut replay = Replay::new(&settings, request, kills, NOW - 8 * DAY..NOW);
    feed(&mut replay);
    replay.finish().remove("main").unwrap()
}

/// Two days of one pod that uses 100m and 300 MB.
fn two_days(replay: &mut Replay<'_>, pod: &str) {
    let steps = Steps { start: NOW - 2 * DAY, end: NOW, step: MEMORY_STEP };
    replay.add_cpu(steps, &[series(pod, times(steps).map(|it| (it, 0.1)))]);
    replay.add_memory(&series(pod, times(steps).map(|it| (it, 3e8))));
}

#[test]
fn periods_cover_the_history_once_and_keep_to_the_limit_on_points() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let (length, resolution, now) =
            (rng.i64(1..366 * DAY) >> rng.u8(..12), 5 + (rng.i64(0..DAY) >> rng.u8(..16)), rng.i64(0..DAY));
        let settings = RecommendSettings { history_length: seconds(length), ..RecommendSettings::default() };
        let (periods, now) = (Period::all(&settings, seconds(resolution), at(now)), NOW + now);
        assert!(periods[0].from <= now - length && periods[periods.len() - 1].to > now);
        assert!(periods.windows(2).all(|pair| pair[0].to == pair[1].from));
        assert!(periods[periods.len() - 1].cpu_step <= resolution);
        for period in periods {
            let Some(steps) = period.steps(period.cpu_step, now) else { continue };
            assert!(steps.count() <= 11_000 && steps.start > period.from && steps.end <= period.to.min(now));
            if let Some([earlier, later]) = steps.halves() {
                assert!(times(earlier).chain(times(later)).eq(times(steps)) && later.start <= later.end);
            }
        }
    }
}

#[test]
fn an_hourly_step_does_not_keep_meeting_an_hourly_job() {
    let periods = Period::all(&RecommendSettings::default(), seconds(3600), at(0));
    assert!(periods.iter().all(|period| period.cpu_step == 59 * 60));
}

#[test]
fn a_replayed_week_gives_the_targets_of_the_same_week_sampled_live() {
    let (settings, request) = (RecommendSettings::default(), HistoryRequest::default());
    for seed in 0..8 {
        let (mut rng, start) = (fastrand::Rng::with_seed(seed), NOW - 7 * DAY);
        let (cores, bytes, burst) = (0.3 + rng.f64() * 3.0, 3e8 + rng.f64() * 4e9, rng.i64(2..20));
        let minutes = (0..=7 * 1440).map(|minute| {
            let (wave, is_burst) = ((minute as f64 / 229.2).sin() * 0.3, minute % 60 < burst);
            let leak = (minute % 4000) as f64 / 4000.0;
            (
                cores * (1.0 + wave + rng.f64() * 0.2 + f64::from(is_burst)),
                bytes * (1.0 + leak + rng.f64() * 0.05),
            )
        });
        let week: Vec<_> = minutes.collect();
        let mut live = Aggregate::load(&settings, &Snapshot::default());
        for (minute, (cores, bytes)) in (0..).zip(&week) {
            let [cpu, memory] = [cores, bytes].map(|it| Quantity::from_millis((it * 1000.0) as i128));
            let terms = Terms { settings: &settings, policy: request.vpa.policy(""), stamp: at(0) };
            live.sample(&"a".into(), at_second(start + minute * 60), Amounts { cpu, memory }, terms);
        }
        let minute = |second: i64| week.get(usize::try_from(second - start).ok()? / 60).copied();
        let peak = |hour: i64| (0..60).filter_map(|back| Some(minute(hour - back * 60)?.1)).reduce(f64::max);
        let past = replayed(&request, Vec::new(), |replay| {
            for period in Period::all(&settings, seconds(60), at(0)) {
                let (fine, hours) = (
                    period.steps(period.cpu_step, NOW).unwrap(),
                    period.steps(MEMORY_STEP, period.to).unwrap(),
                );
                replay.add_cpu(fine, &[series("a", times(fine).filter_map(|it| Some((it, minute(it)?.0))))]);
                replay.add_memory(&series("a", times(hours).filter_map(|it| Some((it, peak(it)?)))));
                replay.close(period.to);
            }
        });
        for (replayed, live) in targets(&past.aggregate).into_iter().zip(targets(&live)) {
            assert!((replayed / live - 1.0).abs() <= 0.05, "seed {seed}: {replayed} and {live}");
        }
        assert!(past.aggregate.samples.abs_diff(live.samples) < 20);
    }
}

#[test]
fn a_second_scraper_fills_gaps_and_changes_nothing_else() {
    let steps = Steps { start: NOW - 3600, end: NOW, step: 60 };
    let first = series("a", times(steps).skip(10).map(|it| (it, 0.1 + it as f64 * 1e-15)));
    let second = series("a", times(steps).map(|it| (it, if it < NOW - 3000 { 0.1 } else { 9.0 })));
    let past = replayed(&HistoryRequest::default(), Vec::new(), |replay| {
        replay.add_cpu(steps, &[first, second]);
        replay.add_memory(&series("a", [(NOW - 3600, 1e8), (NOW, 1e8)]));
    });
    assert_eq!((past.aggregate.samples, past.summary.peak_millicores), (61, Some(100)));
}

#[test]
fn the_echoes_of_a_series_that_has_ended_and_senseless_values_are_left_out() {
    let steps = Steps { start: NOW - 3600, end: NOW, step: 60 };
    let values = [f64::NAN, -1.0, f64::INFINITY, 1e9, 0.5, 0.2, 0.2, 0.2, 0.2];
    let past = replayed(&HistoryRequest::default(), Vec::new(), |replay| {
        replay.add_cpu(
            steps,
            &[series("a", times(steps).zip(values)), series("b", [(i64::MIN, 1.0), (i64::MAX, 1.0)])],
        );
        replay.add_memory(&series("a", [(i64::MIN, f64::NAN), (NOW, 1e8), (i64::MAX, -5.0)]));
    });
    assert_eq!((past.aggregate.samples, past.summary.peak_millicores), (2, Some(500)));
}

#[test]
fn a_week_of_one_resource_does_not_vouch_for_the_other() {
    let (settings, steps) =
        (RecommendSettings::default(), Steps { start: NOW - 7 * DAY, end: NOW, step: MEMORY_STEP });
    for (cpu_hours, memory_hours, is_enough) in
        [(169, 169, true), (169, 3, false), (3, 169, false), (169, 0, false), (0, 169, false)]
    {
        let last = |hours: usize, value| series("a", times(steps).skip(169 - hours).map(|it| (it, value)));
        let past = replayed(&HistoryRequest::default(), Vec::new(), |replay| {
            replay.add_cpu(steps, &[last(cpu_hours, 0.1)]);
            replay.add_memory(&last(memory_hours, 1e9));
        });
        assert_eq!(past.aggregate.is_enough(&settings), is_enough, "{cpu_hours} and {memory_hours}");
    }
}

#[test]
fn a_kill_raises_the_target_from_the_request_of_its_time_and_not_from_a_later_one() {
    let target = |generation: i64, recorded: Option<(u64, u64)>| {
        let mut pod = member("a", 100);
        sizing(&mut pod).generation = generation;
        sizing(&mut pod).containers[0].spec.requests.memory = Quantity::from_millis(4_000_000_000_000);
        sizing(&mut pod).containers[0].spec.limits.memory = Quantity::from_millis(4_000_000_000_000);
        extra(&mut pod).killed = Some((at(-2 * DAY), at(-DAY - 100)));
        let request = HistoryRequest::new(Vpa::default(), None, &[&pod], BTreeSet::new());
        let recorded = recorded.map(|(request, limit)| PastKill {
            pod: "a".into(),
            container: "main".into(),
            at: at(-DAY),
            request,
            limit,
        });
        let past = replayed(&request, Vec::from_iter(recorded), |replay| two_days(replay, "a"));
        assert!(past.summary.killed_at.is_some());
        (targets(&past.aggregate)[1] / 1e8).floor()
    };
    assert_eq!([target(1, None), target(2, Some((1_000_000_000, 0)))], [55.0, 13.0]);
    // The limit was twice the request then, and equals it now.
    assert_eq!(target(2, Some((1_000_000_000, 2_000_000_000))), 28.0);
    // With no record, the 4 GB that it has now stand.
    assert_eq!(target(2, None), 40.0);
}

#[test]
fn a_kill_from_before_the_history_does_not_count_from_where_its_record_begins() {
    let kill = |second| PastKill {
        pod: "a".into(),
        container: "main".into(),
        at: at(second),
        request: 1 << 32,
        limit: 0,
    };
    let request = HistoryRequest { kills: vec![kill(-30 * DAY)], ..HistoryRequest::default() };
    let past = replayed(&request, vec![kill(-2 * DAY)], |replay| two_days(replay, "a"));
    assert!(past.summary.killed_at.is_none() && targets(&past.aggregate)[1] < 4e8);
}

#[test]
fn a_pod_belongs_to_its_owner_and_only_without_one_to_its_labels_or_its_name() {
    let request = |kind: &str, name: &str| HistoryRequest {
        vpa: Vpa { target: Reference::new(&"app".into(), "", kind, name), ..Vpa::default() },
        selector: Some(Selector(vec![Requirement::In(
            "app.kubernetes.io/name".into(),
            vec![format!("{kind}-{name}")],
        )])),
        ..HistoryRequest::default()
    };
    let mut requests = [
        ("Deployment", "web"),
        ("Deployment", "web-api"),
        ("CronJob", "web"),
        ("StatefulSet", "web"),
        ("DaemonSet", "web"),
    ]
    .map(|(kind, name)| request(kind, name));
    requests[1].pods.insert("adopted".into(), "uid".into());
    let mut owners = Owners::of(&requests);
    owners.add_owner(("Pod", "odd"), ("ReplicaSet", "odd-set"));
    owners.add_owner(("ReplicaSet", "odd-set"), ("Deployment", "web"));
    owners.add_owner(("Pod", "web-7"), ("<none>", "<none>"));
    owners.add_owner(("ReplicaSet", "web-666666"), ("<none>", "<none>"));
    owners.add_owner(("Pod", "loop"), ("Pod", "loop"));
    for pod in ["labelled", "odd"] {
        owners.add_labels(pod, &[("app_kubernetes_io_name", "DaemonSet-web")].into_iter().collect());
    }
    for (pod, place) in [
        ("odd", Some(0)),
        ("adopted", Some(1)),
        ("labelled", Some(4)),
        ("web-7d9f8b6c5d-x2x4z", Some(0)),
        ("web-api-7d9f8b6c5d-x2x4z", Some(1)),
        ("web-29456789-x2x4z", Some(2)),
        ("web-12", Some(3)),
        ("web-x2x4z", Some(4)),
        ("web-7", None),
        ("web-666666-x2x4z", None),
        ("web-cache-x2x4z", None),
        ("web-cache-0", None),
        ("web-debug", None),
        ("loop", None),
    ] {
        assert_eq!(Vec::from_iter(owners.of_pod(pod)), Vec::from_iter(place), "{pod}");
    }
}

#[test]
fn a_pod_whose_name_was_cut_still_belongs_to_its_workload() {
    for length in 40..64 {
        let name = "a".repeat(length);
        let request = |name: &str| HistoryRequest {
            vpa: Vpa { target: Reference::new(&"app".into(), "", "Deployment", name), ..Vpa::default() },
            ..HistoryRequest::default()
        };
        let stem: String = format!("{name}-7d9f8b6c5d-").chars().take(58).collect();
        let owners = Owners::of(&[request(&name), request(&name[..30])]);
        assert_eq!(Vec::from_iter(owners.of_pod(&format!("{stem}x2x4z"))), [0], "{length}");
    }
}

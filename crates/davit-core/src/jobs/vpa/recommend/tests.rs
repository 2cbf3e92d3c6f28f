//! From samples and OOM kills to a recommendation, with upstream's figures.

use jiff::Timestamp;

use super::{
    RecommendSettings,
    aggregate::{Aggregate, Terms},
    recommend,
};
use crate::{
    cluster::{Amounts, PerResource, Resource},
    jobs::vpa::{
        checkpoint::{Snapshot, StoredHistogram},
        model::{Recommendation, Vpa},
    },
    kernel::{
        Quantity, Uid,
        time::{after, seconds},
    },
};

const DAY: i64 = 24 * 3600;

fn at(second: i64) -> Timestamp {
    after(Timestamp::constant(1_800_000_000, 0), seconds(second))
}

fn stored(total: f64, weights: &[(u8, u32)]) -> StoredHistogram {
    StoredHistogram { reference: Some(at(0)), total, weights: weights.into() }
}

/// The lower bound, the target and the upper bound of one container, for CPU and then for memory.
fn figures(settings: &RecommendSettings, aggregate: &Aggregate) -> [[u64; 3]; 2] {
    let it = recommend(settings, &Vpa::default(), &[("main".into(), aggregate.clone())].into()).remove(0);
    Resource::ALL.map(|resource| {
        [it.lower_bound, it.target, it.upper_bound].map(|all| all[resource].in_units_of(resource.unit()))
    })
}

fn usage(millicores: i128, bytes: i128) -> Amounts {
    Amounts { cpu: Quantity::from_millis(millicores), memory: Quantity::from_millis(bytes * 1000) }
}

fn with_terms<T>(work: impl FnOnce(Aggregate, Terms<'_>) -> T) -> T {
    let (settings, vpa) = (RecommendSettings::default(), Vpa::default());
    work(
        Aggregate::load(&settings, &Snapshot::default()),
        Terms { settings: &settings, policy: vpa.policy(""), stamp: at(0) },
    )
}

#[test]
fn a_checkpoint_gives_upstreams_numbers_to_the_byte() {
    let snapshot = Snapshot {
        span: Some((at(0), at(2 * DAY))),
        samples: 2880,
        cpu: stored(500.0, &[(10, 10000), (20, 4000), (25, 1500), (35, 1000)]),
        memory: stored(6.0, &[(22, 10000), (25, 5000), (30, 1000)]),
        ..Snapshot::default()
    };
    let settings = RecommendSettings::default();
    let aggregate = Aggregate::load(&settings, &snapshot);
    assert_eq!(figures(&settings, &aggregate), [[162, 587, 1651], [475_974_369, 587_804_717, 1_220_623_623]]);
    assert_eq!(aggregate.save(), snapshot);

    let settings = RecommendSettings { pod_least: PerResource::default(), ..settings };
    let targets = [0, 1, 2, 3, 25].map(|bucket| {
        let snapshot = Snapshot {
            cpu: stored(1.0, &[(bucket, 1)]),
            memory: stored(1.0, &[(bucket, 1)]),
            ..Snapshot::default()
        };
        figures(&settings, &Aggregate::load(&settings, &snapshot)).map(|[_, target, _]| target)
    });
    assert_eq!(
        targets,
        [[11, 11_500_000], [23, 23_574_998], [35, 36_253_748], [49, 49_566_436], [587, 587_804_717]]
    );
}

#[test]
fn a_first_sample_has_no_confidence_and_a_repeat_is_no_sample() {
    with_terms(|mut aggregate, terms| {
        (0..3).for_each(|_| aggregate.sample(&"a".into(), at(0), usage(500, 1000), terms));
        let none = 100_000_000_000_000;
        assert_eq!(figures(terms.settings, &aggregate), [[25, 587, none], [262_144_000, 262_144_000, none]]);
        assert_eq!((aggregate.samples, aggregate.save().cpu.reference.unwrap().as_second() % DAY), (1, 0));
    });
}

#[test]
fn a_window_holds_one_peak_and_old_ones_fade() {
    with_terms(|mut aggregate, terms| {
        for (second, bytes) in [(0, 3e8), (60, 5e8), (120, 4e8)] {
            aggregate.sample(&"a".into(), at(second), usage(1, bytes as i128), terms);
        }
        assert_eq!(aggregate.save().memory.weights, [(25, 10000)]);
        aggregate.sample(&"a".into(), at(DAY), usage(1, 300_000_000), terms);
        assert_eq!(aggregate.save().memory.weights, [(18, 10000), (25, 5000)]);
        aggregate.sample(&"a".into(), at(200 * DAY), usage(1, 300_000_000), terms);
        assert_eq!(aggregate.save().memory.weights, [(18, 10000)]);
    });
}

#[test]
fn a_kill_with_no_sample_raises_memory_once_and_says_nothing_of_cpu() {
    with_terms(|mut aggregate, terms| {
        aggregate.kill(&"a".into(), at(0), 400_000_000, terms);
        let mut successor = Aggregate::load(terms.settings, &aggregate.save());
        successor.kill(&"a".into(), at(0), 587_804_717, terms);
        assert_eq!(figures(terms.settings, &successor).map(|[_, target, _]| target), [0, 587_804_717]);
    });
}

#[test]
fn a_restart_at_any_moment_leaves_the_memory_target_as_it_would_have_been() {
    for seed in 0..200 {
        with_terms(|mut steady, terms| {
            let (mut rng, mut restarted, mut second) = (fastrand::Rng::with_seed(seed), steady.clone(), 0);
            for _ in 0..60 {
                second += rng.i64(1..DAY / 20);
                let (pod, used, is_kill): (Uid, _, _) =
                    (rng.u8(..3).to_string().into(), rng.u64(1..4 << 30), rng.u8(..20) == 0);
                for aggregate in [&mut steady, &mut restarted] {
                    match is_kill {
                        true => aggregate.kill(&pod, at(second), used, terms),
                        false => aggregate.sample(&pod, at(second), usage(100, used.into()), terms),
                    }
                }
                if rng.u8(..10) == 0 {
                    restarted = Aggregate::load(terms.settings, &restarted.save());
                }
            }
            assert_eq!(
                figures(terms.settings, &steady)[1][1],
                figures(terms.settings, &restarted)[1][1],
                "seed {seed}"
            );
        });
    }
}

#[test]
fn the_floor_is_shared_and_caps_come_after_rounding() {
    let settings =
        RecommendSettings { rounds_to_cores: true, max: usage(800, 0), ..RecommendSettings::default() };
    let vpa = Vpa { whole_cores: vec!["b".into()], ..Vpa::default() };
    let aggregates = with_terms(|mut aggregate, terms| {
        aggregate.sample(&"pod".into(), at(0), usage(0, 1), terms);
        [("a".into(), aggregate.clone()), ("b".into(), aggregate)].into()
    });
    let all = recommend(&settings, &vpa, &aggregates);
    let shown = [all[0].target, all[1].target, all[1].uncapped_target].map(|it| it.to_string());
    assert_eq!(shown, ["cpu 12m, memory 125Mi", "cpu 800m, memory 125Mi", "cpu 1, memory 125Mi"]);
}

#[test]
fn a_history_from_the_future_gives_way_to_new_samples_and_a_sound_one_is_left_alone() {
    for lead in [0, 400 * DAY] {
        with_terms(|mut aggregate, terms| {
            aggregate.sample(
                &"a".into(),
                at(lead),
                usage(100, 300_000_000),
                Terms { stamp: at(lead), ..terms },
            );
            let before = aggregate.save();
            aggregate.bring_back(terms);
            assert_eq!((aggregate.save() == before, aggregate.changed_at), (lead == 0, at(0)));
            (1..100).for_each(|minute| {
                aggregate.sample(&"a".into(), at(minute * 60), usage(500, 500_000_000), terms)
            });
            assert_eq!(figures(terms.settings, &aggregate).map(|[_, target, _]| target), [587, 587_804_717]);
        });
    }
}

#[test]
fn a_window_whose_peak_another_recommender_has_dropped_hides_no_sample() {
    with_terms(|mut aggregate, terms| {
        aggregate.sample(&"pod".into(), at(0), usage(500, 2 << 30), terms);
        let (whole, expected) = (aggregate.save(), figures(terms.settings, &aggregate)[1][1]);
        assert_eq!(Aggregate::load(terms.settings, &whole).save().windows, whole.windows);
        let bucket = whole.memory.weights[0].0;
        for memory in [stored(0.0, &[]), stored(0.1, &[(5, 10000), (bucket, 10)])] {
            let mut loaded = Aggregate::load(terms.settings, &Snapshot { memory, ..whole.clone() });
            loaded.sample(&"pod".into(), at(60), usage(500, 2 << 30), terms);
            assert_eq!(figures(terms.settings, &loaded)[1][1], expected);
        }
    });
}

#[test]
fn with_no_sample_of_memory_its_target_stands_or_there_is_none() {
    let settings = RecommendSettings::default();
    let target = |memory: StoredHistogram, shown: Option<Amounts>| {
        let snapshot = Snapshot { cpu: stored(1.0, &[(25, 1)]), memory, ..Snapshot::default() };
        let row =
            |target| Recommendation { container_name: "main".into(), target, ..Recommendation::default() };
        let vpa = Vpa { recommendations: shown.map(row).into_iter().collect(), ..Vpa::default() };
        recommend(&settings, &vpa, &[("main".into(), Aggregate::load(&settings, &snapshot))].into())[0].target
    };
    assert_eq!(target(stored(0.0, &[]), None), usage(587, 0));
    for memory in [stored(0.0, &[]), stored(1.0, &[(3, 1)])] {
        assert_eq!(target(memory, Some(usage(100, 2 << 30))), usage(587, 2 << 30));
    }
}

#[test]
fn a_peak_of_memory_is_covered_for_the_length_of_the_history_and_over_a_restart() {
    with_terms(|mut aggregate, terms| {
        let upstream = RecommendSettings { covers_peaks: false, ..RecommendSettings::default() };
        let mut targets = Vec::new();
        for hour in 0..10 * 24 {
            let bytes = if hour == 5 { 2_000_000_000 } else { 500_000_000 };
            aggregate.sample(&"a".into(), at(hour * 3600), usage(100, bytes), terms);
            aggregate = Aggregate::load(terms.settings, &aggregate.save());
            if [7 * 24, 9 * 24].contains(&hour) {
                targets.push([terms.settings, &upstream].map(|it| figures(it, &aggregate)[1][1]));
            }
        }
        assert_eq!(targets, [[2_407_501_950, 587_804_717], [587_804_717, 587_804_717]]);
    });
}

#[test]
fn the_peaks_that_are_kept_give_the_highest_of_all_recent_samples() {
    for seed in 0..100 {
        with_terms(|mut aggregate, terms| {
            let (mut rng, mut all) = (fastrand::Rng::with_seed(seed), Vec::new());
            for pod in 0..80 {
                all.push((pod * DAY / 4 + rng.i64(0..DAY), rng.u64(1..1 << (28 + pod * 7 % 6))));
                let (second, bytes) = all[all.len() - 1];
                aggregate.sample(&pod.to_string().into(), at(second), usage(1, bytes.into()), terms);
                let latest = all.iter().map(|(second, _)| *second).max().unwrap();
                let recent = all.iter().filter(|(second, _)| *second >= latest - 8 * DAY);
                let highest = recent.map(|(_, bytes)| *bytes).max().unwrap() as f64;
                let kept = aggregate.memory_peak().unwrap()[1];
                assert!(highest <= kept && kept <= highest * 1.05 + 1e7, "seed {seed}: {highest}, {kept}");
            }
        });
    }
}

#[test]
fn kills_under_a_maximum_do_not_feed_on_their_own_bumps() {
    with_terms(|mut aggregate, terms| {
        let mut targets = Vec::new();
        for hour in 0..5 * 24 {
            aggregate.sample(&"a".into(), at(hour * 3600), usage(100, 900_000_000), terms);
            aggregate.kill(&"a".into(), at(hour * 3600 + 60), 1_000_000_000, terms);
            targets.push(figures(terms.settings, &aggregate)[1][1]);
        }
        targets.dedup();
        assert_eq!(targets, [1_389_197_403]);
    });
}

#[test]
fn a_history_is_enough_only_if_it_is_long_and_not_mostly_gaps() {
    for (pods, minutes, every, is_enough) in [
        (1, 1500, 1, true),
        (1, 1400, 1, false),
        (50, 600, 1, false),
        (1, 10_000, 100, false),
        (1, 10_000, 10, true),
    ] {
        with_terms(|mut aggregate, terms| {
            for (minute, pod) in
                (0..minutes).step_by(every).flat_map(|it| (0..pods).map(move |pod| (it, pod)))
            {
                aggregate.sample(&pod.to_string().into(), at(minute * 60), usage(1, 1), terms);
            }
            assert_eq!(aggregate.is_enough(terms.settings), is_enough, "{pods} pods for {minutes} minutes");
        });
    }
}

#[test]
fn one_kill_among_many_pods_puts_the_size_that_failed_below_the_lower_bound() {
    with_terms(|mut aggregate, terms| {
        for (minute, pod) in (0..1500).flat_map(|minute| (0..20).map(move |pod| (minute, pod))) {
            aggregate.sample(&pod.to_string().into(), at(minute * 60), usage(100, 500_000_000), terms);
        }
        let [_, had, _] = figures(terms.settings, &aggregate)[1];
        aggregate.kill(&"0".into(), at(1500 * 60), had, terms);
        let [lower, target, _] = figures(terms.settings, &aggregate)[1];
        assert!(had < lower && lower < target, "{had}, {lower}, {target}");
    });
}

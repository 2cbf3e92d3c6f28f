//! From a recommendation to a size, under policies and LimitRanges.

use super::{Advice, admission::Ranges, advise, boosted, due::Need, scaled};
use crate::{
    cluster::{Amounts, Bounds, Container, LimitRange, PerResource, Resource, Size},
    jobs::vpa::model::{Boost, ContainerPolicy, Recommendation, UpdateMode, Vpa},
    kernel::Quantity,
};

fn cpu(millis: i128) -> Amounts {
    Amounts { cpu: Quantity::from_millis(millis), ..Amounts::default() }
}

fn range(kind: &str, [min, max, default]: [i128; 3]) -> LimitRange {
    let [min, max, default] = [min, max, default].map(Quantity::from_millis);
    bounding(kind, Bounds { min, max, default, ..Bounds::default() })
}

fn bounding(kind: &str, bounds: Bounds) -> LimitRange {
    let mut range = LimitRange::default();
    if kind == "Pod" { &mut range.pod } else { &mut range.container }.insert("cpu".into(), bounds);
    range
}

fn policy(name: &str, edit: impl FnOnce(&mut ContainerPolicy)) -> ContainerPolicy {
    let mut policy = ContainerPolicy { name: name.into(), ..Vpa::default().policy("").clone() };
    edit(&mut policy);
    policy
}

/// From each container's CPU request, limit and target to its new request and limit.
fn resized(pod: &[[i128; 3]], policies: &[ContainerPolicy], ranges: &[LimitRange]) -> Vec<[i128; 2]> {
    let names = || (0..pod.len()).map(|index| format!("c{index}"));
    let containers: Vec<_> =
        names().map(|name| Container { name: name.into(), ..Container::default() }).collect();
    let sizes: Vec<_> = pod.iter().map(|it| Size { requests: cpu(it[0]), limits: cpu(it[1]) }).collect();
    let recommend = |(container_name, it): (String, &[i128; 3])| Recommendation {
        container_name,
        target: cpu(it[2]),
        ..Recommendation::default()
    };
    let vpa = Vpa {
        policies: policies.into(),
        recommendations: names().zip(pod).map(recommend).collect(),
        ..Vpa::default()
    };
    let advice = advise(&vpa, &Ranges::of(ranges.iter()), &containers, &sizes);
    advice.iter().map(|it| [it.size.requests.cpu.millis(), it.size.limits.cpu.millis()]).collect()
}

#[test]
fn a_limit_keeps_its_ratio() {
    let pod = [[100, 0, 250], [100, 100, 250], [0, 400, 250], [300, 1000, 100], [100, 200, 0]];
    assert_eq!(resized(&pod, &[], &[]), [[250, 0], [250, 250], [250, 400], [100, 333], [100, 200]]);
    let gibibytes = |count: i128| Quantity::from_millis((count << 30) * 1000);
    assert_eq!(scaled(Resource::Memory, gibibytes(64), gibibytes(48), gibibytes(32), false), gibibytes(96));
}

#[test]
fn policies_are_not_merged_and_what_they_leave_out_stays() {
    let policies = [
        policy("*", |it| it.min = cpu(900)),
        policy("c0", |it| it.max = cpu(200)),
        policy("c0", |it| it.max = cpu(1)),
        policy("*", |it| it.min = cpu(400)),
        policy("c2", |it| it.controls = PerResource { cpu: false, memory: true }),
        policy("c3", |it| it.controls_limits = false),
    ];
    assert_eq!(
        resized(&[[100, 200, 300]; 4], &policies, &[]),
        [[200, 400], [400, 800], [100, 200], [200, 200]]
    );
}

#[test]
fn limit_ranges_combine_and_no_policy_overrides_them() {
    let ranges =
        [range("Container", [50, 900, 400]), range("Container", [80, 600, 300]), range("Container", [0; 3])];
    let pod = [[100, 200, 10], [100, 200, 999], [100, 0, 999], [0, 200, 999]];
    assert_eq!(resized(&pod, &[], &ranges), [[80, 160], [300, 600], [200, 600], [600, 600]]);
    assert_eq!(resized(&pod[1..2], &[policy("*", |it| it.min = cpu(500))], &ranges), [[300, 600]]);
}

#[test]
fn a_pods_range_is_shared_among_the_containers_that_may_change() {
    let pod = [[100, 200, 100], [100, 200, 200]];
    assert_eq!(resized(&pod, &[], &[range("Pod", [1000, 0, 0])]), [[334, 668], [667, 1334]]);
    assert_eq!(resized(&pod, &[], &[range("Pod", [0, 300, 0])]), [[50, 100], [100, 200]]);
    assert_eq!(resized(&[pod[1], [100, 200, 0]], &[], &[range("Pod", [0, 300, 0])]), [[50, 100], [100, 200]]);
    assert_eq!(resized(&[[100, 0, 50]], &[], &[range("Pod", [1000, 0, 0])]), [[1000, 0]]);
}

#[test]
fn a_request_never_passes_its_limit_and_a_size_that_was_advised_stays() {
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut draw = || [0, rng.i128(1..2000), rng.i128(1..i64::MAX.into())][rng.usize(..3)];
        let (request, limit, target, min, controls_limits) = (draw(), draw(), draw(), draw(), seed % 2 == 0);
        let request = if limit > 0 { request.min(limit) } else { request };
        let policies = [policy("*", |it| (it.min, it.controls_limits) = (cpu(min), controls_limits))];
        let ranges = [range("Container", [draw(), draw(), draw()]), range("Pod", [draw(), draw(), 0])];
        let [new_request, new_limit] = resized(&[[request, limit, target]], &policies, &ranges)[0];
        assert!(new_limit == 0 || new_request <= new_limit, "seed {seed}");
        let [request, limit] = resized(&[[request, limit, target]], &policies, &[])[0];
        assert_eq!(resized(&[[request, limit, target]], &policies, &[]), [[request, limit]], "seed {seed}");
    }
}

#[test]
fn opposite_moves_cancel_and_only_a_request_beyond_a_bound_is_outside() {
    let container = Container { name: "c".into(), ..Container::default() };
    let need = |pod: &[[i128; 4]]| {
        let sizes: Vec<_> = pod.iter().map(|it| Size { requests: cpu(it[0]), ..Size::default() }).collect();
        let advise = |it: &[i128; 4]| Advice {
            lower: cpu(it[1]),
            target: cpu(it[2]),
            upper: cpu(it[3]),
            ..Advice::default()
        };
        let advice: Vec<_> = pod.iter().map(advise).collect();
        let need =
            Need::of(std::iter::repeat(&container).zip(sizes.iter().zip(&advice)), &Default::default());
        (need.outside.is_some(), need.grows, need.difference)
    };
    assert_eq!(need(&[[100, 100, 150, 200], [200, 100, 150, 200]]), (false, true, 0.0));
    assert_eq!(need(&[[200, 0, 100, 0]]), (false, false, 0.5));
    assert_eq!(need(&[[200, 0, 100, 199]]), (true, false, 0.5));
    assert_eq!(need(&[[0, 0, 100, 0]]), (true, true, 100.0));
}

#[test]
fn a_boost_stops_at_its_maximum_a_fixed_limit_and_a_limit_range() {
    let boost = |[request, limit]: [i128; 2], controls_limits, range_max, max| {
        let boost = Boost { factor: 3, extra: cpu(50).cpu, duration: Default::default() };
        let (policy, ranges) =
            (policy("*", |it| it.controls_limits = controls_limits), [range("Container", [0, range_max, 0])]);
        let size = boosted(
            Size { requests: cpu(request), limits: cpu(limit) },
            boost,
            &policy,
            &Ranges::of(ranges.iter()),
            cpu(max).cpu,
        );
        [size.requests.cpu.millis(), size.limits.cpu.millis()]
    };
    assert_eq!(
        [boost([100, 200], true, 0, 0), boost([100, 0], true, 0, 300), boost([100, 200], true, 500, 0)],
        [[350, 700], [300, 0], [250, 500]]
    );
    assert_eq!(
        [boost([100, 200], false, 0, 0), boost([100, 100], false, 0, 0), boost([0, 0], true, 0, 0)],
        [[199, 200], [100, 100], [0, 0]]
    );
}

fn ratio(kind: &str, thousandths: i128) -> LimitRange {
    bounding(
        kind,
        Bounds { max_limit_request_ratio: Quantity::from_millis(thousandths), ..Bounds::default() },
    )
}

#[test]
fn a_request_under_a_fixed_limit_falls_only_as_far_as_the_ratio_allows() {
    let fixed = [policy("*", |it| it.controls_limits = false)];
    assert_eq!(resized(&[[500, 1000, 100]], &fixed, &[ratio("Container", 3000)]), [[334, 1000]]);
    assert_eq!(resized(&[[500, 1000, 100]], &fixed, &[ratio("Pod", 3000)]), [[500, 1000]]);
}

#[test]
fn a_pod_that_the_limit_ranges_admit_is_never_given_a_size_that_they_refuse() {
    let mut changed = 0;
    for seed in 0..20_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut maybe = |range: std::ops::Range<i128>| [0, rng.i128(range)][rng.usize(..2)];
        let pod = [(); 2].map(|()| {
            let request = 200 + maybe(0..300);
            [request, request + maybe(0..500), maybe(1..3000)]
        });
        let (min, max, controls_limits) = (maybe(1..2000), maybe(1..2000), seed % 2 == 0);
        let policies =
            [policy("*", |it| (it.min, it.max, it.controls_limits) = (cpu(min), cpu(max), controls_limits))];
        let (least, most, loosest) = (
            [maybe(1..300), maybe(1..600)],
            [maybe(500..1500), maybe(900..2500)],
            [maybe(1000..4000), maybe(1000..4000)],
        );
        let is_admitted = |[one, other]: [[i128; 2]; 2]| {
            [(one, 0), (other, 0), ([one[0] + other[0], one[1] + other[1]], 1)].iter().all(
                |&([request, limit], scope)| {
                    (least[scope]..=limit).contains(&request)
                        && (most[scope] == 0 || limit <= most[scope])
                        && (loosest[scope] == 0 || limit * 1000 <= request * loosest[scope])
                },
            )
        };
        let ranges = [0, 1].map(|scope| {
            let mut range = range(["Container", "Pod"][scope], [least[scope], most[scope], 0]);
            let bounds = range.pod.values_mut().chain(range.container.values_mut()).next().unwrap();
            bounds.max_limit_request_ratio = Quantity::from_millis(loosest[scope]);
            range
        });
        let (old, new) = (pod.map(|it| [it[0], it[1]]), resized(&pod, &policies, &ranges));
        assert!(!is_admitted(old) || is_admitted([new[0], new[1]]), "seed {seed}");
        changed += usize::from(is_admitted(old) && new != old);
    }
    assert!(changed > 5000, "{changed}");
}

#[test]
fn a_request_that_would_make_a_pod_guaranteed_stops_short_where_pods_are_resized_in_place() {
    let both = |millis| Amounts { memory: Quantity::from_millis(1 << 40), ..cpu(millis) };
    let request_after = |mode, request| {
        let recommendations = vec![Recommendation {
            container_name: "c".into(),
            target: both(700),
            lower_bound: both(600),
            ..Default::default()
        }];
        let vpa = Vpa {
            mode,
            recommendations,
            policies: vec![policy("*", |it| it.controls_limits = false)],
            ..Vpa::default()
        };
        let containers = [Container { name: "c".into(), ..Container::default() }];
        let advice = advise(
            &vpa,
            &Ranges::default(),
            &containers,
            &[Size { requests: both(request), limits: both(500) }],
        )[0];
        assert_eq!(advice.lower.cpu, advice.size.requests.cpu);
        advice.size.requests.cpu.millis()
    };
    assert_eq!([100, 499, 500].map(|request| request_after(UpdateMode::InPlace, request)), [499, 499, 500]);
    assert_eq!(request_after(UpdateMode::Recreate, 100), 500);
}

//! From listed objects and a history to each format.

use std::collections::BTreeMap;

use davit_api::wire::Kind;
use davit_core::{
    cluster::{Autoscaler, LimitRange, Pod},
    jobs::vpa::{Checkpoint, MEMORY_STEP, MemoryPeak, Replay, Series, Snapshot, Steps, Vpa},
};
use serde_json::{Value, json};

use super::*;
use crate::commands::fixtures::NOW;

fn object(name: &str, owner: Option<(&str, &str, &str)>, spec: Value) -> String {
    let owners =
        Vec::from_iter(owner.map(
            |(api, kind, name)| json!({"apiVersion": api, "kind": kind, "name": name, "controller": true}),
        ));
    let metadata =
        json!({"namespace": "shop", "name": name, "resourceVersion": "1", "ownerReferences": owners});
    json!({"metadata": metadata, "spec": spec}).to_string()
}

fn containers(names: &[&str]) -> Value {
    names
        .iter()
        .map(|name| json!({"name": name, "resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}))
        .collect()
}

fn deployment(name: &str, pod: Value) -> Manifest {
    let spec = json!({"replicas": 2, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}});
    ListedOwner::<0>::decode(&object(name, None, spec)).unwrap().0
}

fn simple(name: &str) -> Manifest {
    deployment(name, json!({"containers": containers(&["main"])}))
}

/// Every container has used 200m and 300 MB for two days.
fn report(inventory: &Inventory) -> Report<'_> {
    with_peak(inventory, 0.2)
}

/// The same, but with this many cores in the first sample.
fn with_peak(inventory: &Inventory, cores: f64) -> Report<'_> {
    let (settings, now) = (RecommendSettings::default(), NOW.as_second());
    let steps = Steps { start: now - 48 * MEMORY_STEP, end: now, step: MEMORY_STEP };
    let advised = |app: App<'_>| {
        let request = app.request();
        let mut replay = Replay::new(&settings, &request, Vec::new(), steps.start..now);
        for container in &request.containers {
            let points = |value| (0..=48).map(|hour| (steps.start + hour * MEMORY_STEP, value)).collect();
            let series =
                |value| Series { pod: "pod".into(), container: container.clone(), points: points(value) };
            let mut cpu = series(0.2);
            cpu.points[0].1 = cores;
            replay.add_cpu(steps, &[cpu]);
            replay.add_memory(&series(3e8));
        }
        replay.finish()
    };
    let apps = inventory.apps(&Selector::default()).into_iter();
    let apps = apps.map(|app| app.clone().advised(&settings, Some(Ok(advised(app))), NOW)).collect();
    Report { apps, inventory, settings, has_prometheus: true, now: NOW }
}

fn rows(report: &Report<'_>) -> BTreeMap<String, Value> {
    let rows = json!(data::Data::of(report))["containers"].as_array().cloned().unwrap();
    let name =
        |row: &Value| format!("{} {} {}", row["kind"], row["workload"], row["container"]).replace('"', "");
    rows.into_iter().map(|row| (name(&row), row)).collect()
}

fn documents(text: &str) -> Vec<Value> {
    text.split("---\n").skip(1).map(|document| serde_saphyr::from_str(document).unwrap()).collect()
}

#[test]
fn pods_count_for_their_top_owner_and_only_a_templates_containers_are_patched() {
    let pod = |name, owner, names| {
        Pod::decode(&object(name, owner, json!({"containers": containers(names)}))).unwrap()
    };
    let mut sidecar = containers(&["migrate", "log"]);
    sidecar[1]["restartPolicy"] = "Always".into();
    let cron = json!({"jobTemplate": {"spec": {"template": {"spec": {"containers": containers(&["main"]), "initContainers": sidecar}}}}});
    let inventory = Inventory {
        manifests: vec![
            simple("web"),
            ListedOwner::<1>::decode(&object("web-1", Some(("apps/v1", "Deployment", "web")), json!({})))
                .unwrap()
                .0,
            ListedOwner::<1>::decode(&object(
                "api-1",
                Some(("argoproj.io/v1alpha1", "Rollout", "api")),
                json!({}),
            ))
            .unwrap()
            .0,
            ListedOwner::<5>::decode(&object("web", None, cron)).unwrap().0,
        ],
        pods: vec![
            pod("web-1-a", Some(("apps/v1", "ReplicaSet", "web-1")), &["main", "injected"]),
            pod("api-1-a", Some(("apps/v1", "ReplicaSet", "api-1")), &["main"]),
            pod("bare", None, &["main"]),
        ],
        ..Inventory::default()
    };
    let report = report(&inventory);
    let names = [
        "CronJob web log",
        "CronJob web main",
        "Deployment web injected",
        "Deployment web main",
        "Rollout api main",
    ];
    assert_eq!(Vec::from_iter(rows(&report).into_keys()), names);

    let patches = manifests::patches(&report).unwrap();
    let one = |name| json!([{"name": name, "resources": {"requests": {"cpu": "247m", "memory": "335Mi"}}}]);
    let [cron, web] = &documents(&patches)[..] else { panic!("{patches}") };
    assert_eq!(
        cron["spec"]["jobTemplate"]["spec"]["template"]["spec"],
        json!({"containers": one("main"), "initContainers": [{"name": "migrate"}, one("log")[0]]})
    );
    assert_eq!(
        (&web["apiVersion"], &web["spec"]["template"]["spec"]),
        (&json!("apps/v1"), &json!({"containers": one("main")}))
    );
    assert!(patches.contains("# Rollout shop/api is left out"), "{patches}");

    let vpas = documents(&manifests::vpas(&report, UpdateMode::Off).unwrap());
    let targets: Vec<_> = vpas
        .iter()
        .map(|it| json!([it["metadata"]["name"], it["spec"]["targetRef"]["apiVersion"]]))
        .collect();
    assert_eq!(
        json!(targets),
        json!([["web", "batch/v1"], ["web-deployment", "apps/v1"], ["api", "argoproj.io/v1alpha1"]])
    );
}

#[test]
fn the_advice_keeps_to_what_the_resizer_would_keep_to() {
    let target = |name| json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    let policy = json!({"containerPolicies": [{"containerName": "*", "minAllowed": {"cpu": "600m"}}]});
    let hpa = json!({"scaleTargetRef": target("scaled"), "metrics": [{"resource": {"name": "cpu"}}]});
    let whole = json!({"containers": containers(&["main"]), "resources": {"requests": {"cpu": "2"}}});
    let inventory = Inventory {
        manifests: vec![simple("bounded"), simple("scaled"), deployment("whole", whole)],
        vpas: vec![
            Vpa::decode(&object(
                "own",
                None,
                json!({"targetRef": target("bounded"), "resourcePolicy": policy}),
            ))
            .unwrap(),
        ],
        autoscalers: vec![Autoscaler::decode(&object("hpa", None, hpa)).unwrap()],
        limit_ranges: vec![
            LimitRange::decode(&object(
                "r",
                None,
                json!({"limits": [{"type": "Container", "min": {"memory": "512Mi"}}]}),
            ))
            .unwrap(),
        ],
        ..Inventory::default()
    };
    let report = report(&inventory);
    let figures = rows(&report)
        .into_values()
        .map(|it| json!([it["targetMillicores"], it["targetBytes"], it["freedMillicores"], it["notes"]]));
    assert_eq!(
        Value::from_iter(figures),
        json!([
            [600, 512 << 20, 800, []],
            [247, 512 << 20, 0, ["HpaOnCpu"]],
            [null, null, 0, ["PodLevelResources"]]
        ])
    );
    let [vpa] = &documents(&manifests::vpas(&report, UpdateMode::InPlace).unwrap())[..] else { panic!() };
    assert_eq!(
        vpa["spec"]["resourcePolicy"]["containerPolicies"][0]["controlledResources"],
        json!(["memory"])
    );
    let patches = documents(&manifests::patches(&report).unwrap());
    assert_eq!(
        patches[1]["spec"]["template"]["spec"]["containers"][0]["resources"],
        json!({"requests": {"memory": "512Mi"}})
    );
}

#[test]
fn a_peak_that_only_the_recommender_has_seen_is_covered() {
    let spec = json!({"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}});
    let vpa = Vpa::decode(&object("web", None, spec)).unwrap();
    let peaks = vec![MemoryPeak { at: NOW - jiff::SignedDuration::from_hours(5), bytes: 2 << 30 }];
    let checkpoint = Checkpoint {
        meta: vpa.meta.clone(),
        vpa: "web".into(),
        container: "main".into(),
        state: Ok(Snapshot { peaks, ..Snapshot::default() }),
    };
    let mut inventory = Inventory { manifests: vec![simple("web")], vpas: vec![vpa], ..Inventory::default() };
    let target =
        |inventory: &Inventory| rows(&report(inventory))["Deployment web main"]["targetBytes"].as_u64();
    assert!(target(&inventory).unwrap() < 1 << 30);
    inventory.checkpoints.push(checkpoint);
    assert!(target(&inventory).unwrap() >= 2 << 30);
}

#[test]
fn a_patch_keeps_the_ratio_of_a_limit_ranges_defaults_and_a_cpu_limit_that_bursts_need() {
    let defaults = json!({"type": "Container", "defaultRequest": {"cpu": "1", "memory": "1Gi"}, "default": {"cpu": "2", "memory": "2Gi"}});
    let inventory = Inventory {
        manifests: vec![deployment("web", json!({"containers": [{"name": "main"}]}))],
        limit_ranges: vec![LimitRange::decode(&object("r", None, json!({"limits": [defaults]}))).unwrap()],
        ..Inventory::default()
    };
    for (peak, limits, values) in [
        (0.2, json!({"cpu": "494m", "memory": "670Mi"}), Value::Null),
        (1.5, json!({"memory": "670Mi"}), json!("RequestsOnly")),
    ] {
        let report = with_peak(&inventory, peak);
        let patch = documents(&manifests::patches(&report).unwrap()).remove(0);
        let wanted = json!({"requests": {"cpu": "247m", "memory": "335Mi"}, "limits": limits});
        assert_eq!(patch["spec"]["template"]["spec"]["containers"][0]["resources"], wanted);
        let vpa = documents(&manifests::vpas(&report, UpdateMode::InPlace).unwrap()).remove(0);
        assert_eq!(vpa["spec"]["resourcePolicy"]["containerPolicies"][0]["controlledValues"], values);
        assert_eq!(report.apps[0].containers[0].risks, []);
    }
}

#[test]
fn a_name_stays_text_in_every_format() {
    let names =
        ["007", "1e5", "no", "null", "true", "0x1f", "2027-01-01", "=cmd()", "a\",b", "<script>\u{1b}[2J"];
    let inventory = Inventory { manifests: names.map(simple).into(), ..Inventory::default() };
    let report = report(&inventory);
    let yaml = output::yaml(&data::Data::of(&report)).unwrap();
    for name in &names[..7] {
        assert!(!yaml.contains(&format!("workload: {name}\n")), "{name} has no quotes");
    }
    assert_eq!(documents(&yaml), [json!(data::Data::of(&report))]);
    let csv = data::csv(&report).unwrap();
    assert!([r#","007","#, r#","'=cmd()","#, r#","a"",b","#].iter().all(|cell| csv.contains(cell)), "{csv}");
    let columns: std::collections::BTreeSet<_> = csv.lines().next().unwrap().split(',').collect();
    assert!(
        columns.into_iter().eq(rows(&report)
            .values()
            .next()
            .unwrap()
            .as_object()
            .unwrap()
            .keys()
            .collect::<std::collections::BTreeSet<_>>())
    );
    let (page, table) = (page::render(&report), table::render(&report, Style::default()));
    assert!(!page.contains("<script") && page.contains("&lt;script") && !page.contains("NaN"));
    assert_eq!(page.matches(r#"<path class="target""#).count(), 2 * names.len());
    assert!(![csv, table].concat().contains('\u{1b}'));
}

#[test]
fn the_bar_fills_as_workloads_are_read() {
    assert_eq!(progress::line(1, 4), "Reading history [######                  ] 1/4 workloads");
}

//! `davit rightsize`, on a real Prometheus, and a cluster with no CRD and no controller.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use davit_lab::{
    Prometheus, Scratch, Workload, fetch, grant,
    history::{ContainerLife, DAY, HOUR, MIB, Monitoring, Owner, PodLife, Seconds, Usage, WEEK, now},
    object::items,
    rule,
    serve::{Server, reply},
};

use super::*;

const PASSWORD: &str = "s3cret";
const PASSWORD_HASH: &str = "$2b$04$asG7pLq5De1jRyoPQ.rr/uV9IyX.vpW1RvKNFEKje0RRlxIAC2NSC";

fn steady(cores: f64, mebibytes: f64) -> ContainerLife {
    ContainerLife::new("main", move |_| Usage::new(cores, mebibytes * MIB))
}

/// A pod of a Deployment. Only kube-state-metrics can tell whose it is.
fn pod_of(deployment: &str, pod: &str, span: std::ops::Range<Seconds>, container: ContainerLife) -> PodLife {
    PodLife::new("shop", pod, span)
        .owned_by(Owner::deployment(deployment, &format!("set-of-{pod}")))
        .with(container)
}

/// Deployments in `shop`, each of two pods that request 1000m and 1000Mi.
async fn deploy(world: &World, names: &[&str]) -> Result<()> {
    for name in names {
        world.api.create(&Workload::new("shop", name).sized(1000).with_memory(1000).deployment(2)).await?;
    }
    Ok(())
}

fn row(report: &Value, workload: &str) -> Value {
    items(&report["containers"]).iter().find(|row| row["workload"] == workload).cloned().unwrap_or_default()
}

/// The target in millicores and mebibytes.
fn target(report: &Value, workload: &str) -> Option<(u64, u64)> {
    let row = row(report, workload);
    row["targetMillicores"].as_u64().zip(row["targetBytes"].as_u64().map(|bytes| bytes >> 20))
}

#[tokio::test]
async fn a_messy_week_gives_the_advice_of_a_clean_one_and_nothing_is_written() -> Result<()> {
    let (world, prometheus) = tokio::try_join!(World::alone("shop", 0), Prometheus::with_history(&[]))?;
    deploy(&world, &["clean", "messy", "peak", "killed", "young", "unseen", "scaled", "unowned"]).await?;
    world.api.create(&Workload::new("shop", "bare").deployment(1)).await?;
    let metric = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}});
    let spec = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"}, "maxReplicas": 3, "metrics": [metric]});
    let metadata = json!({"name": "scaled", "namespace": "shop"});
    world.api.create(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec})).await?;

    let (now, usual) = (now(), || steady(0.2, 300.0));
    let (days, spike) = (now - 2 * DAY..now, now - 6 * DAY - 1800);
    let peak = ContainerLife::new("main", move |at| {
        Usage::new(0.2, MIB * if (spike..spike + 90).contains(&at) { 900.0 } else { 300.0 })
    });
    let pods = [
        pod_of("clean", "a", days.clone(), usual()),
        pod_of("peak", "gone", now - WEEK..now - 5 * DAY, peak),
        pod_of("peak", "b", days.clone(), usual()),
        pod_of(
            "killed",
            "c",
            days.clone(),
            usual().requesting(Usage::new(1.0, 1000.0 * MIB)).killed_at(now - DAY),
        ),
        pod_of("young", "d", now - 3 * HOUR..now, usual()),
        pod_of("scaled", "e", days.clone(), usual()),
        pod_of("clean-too", "clean-7d9f8b6c5d-x2x4z", days.clone(), steady(3.0, 3000.0)),
    ];
    prometheus.backfill(Monitoring::prometheus_stack().series(&pods)).await?;
    let messy =
        [pod_of("messy", "f", days.clone(), usual().counter_reset_at(now - HOUR).restarted_at(now - DAY))];
    let community = Monitoring::community_chart().on_docker().with_gap(now - 9 * HOUR..now - 3 * HOUR);
    prometheus.backfill(community.series(&messy).chain(community.second_scraper().series(&messy))).await?;
    let unowned = [pod_of("unowned", "unowned-7d9f8b6c5d-x2x4z", days, usual())];
    prometheus.backfill(Monitoring::community_chart().without_state_metrics().series(&unowned)).await?;

    let rules = json!([
        rule("", "nodes pods limitranges", "list"),
        rule("apps", "deployments replicasets statefulsets daemonsets", "list"),
        rule("batch", "jobs cronjobs", "list"),
        rule("autoscaling", "horizontalpodautoscalers", "list"),
        rule("autoscaling.k8s.io", "verticalpodautoscalers verticalpodautoscalercheckpoints", "list"),
    ]);
    let (token, scratch) = (grant(&world.cluster, "shop", "reader", rules.clone()).await?, Scratch::new()?);
    let reader =
        scratch.write("reader", &world.cluster.kubeconfig_text(&world.proxy.url(), &token, "shop"))?;
    let rightsize = async |flags: &str| {
        Answer::to(command(&reader, &format!("rightsize --prometheus-address {} {flags}", prometheus.url())))
            .await
    };
    let answer = rightsize("-o json").await?;
    let report = answer.json();
    assert_eq!((answer.code, &*answer.err), (0, ""));
    for (workload, wanted) in [
        ("clean", Some((247, 362))),
        ("messy", Some((247, 362))),
        ("unowned", Some((247, 362))),
        ("peak", Some((247, 1051))),
        ("killed", Some((247, 1402))),
        ("young", None),
        ("unseen", None),
    ] {
        assert_eq!(target(&report, workload), wanted, "{}", row(&report, workload));
    }
    let order: Vec<_> = items(&report["containers"])
        .iter()
        .map(|row| json!([row["workload"], row["risks"], row["notes"]]))
        .collect();
    let wanted = json!([
        ["killed", ["OOMKilled"], []],
        ["bare", ["NoRequest"], ["NoHistory"]],
        ["clean", [], []],
        ["messy", [], []],
        ["unowned", [], []],
        ["peak", [], []],
        ["scaled", [], ["HpaOnCpu"]],
        ["unseen", [], ["NoHistory"]],
        ["young", [], ["TooLittleHistory"]],
    ]);
    assert_eq!(json!(order), wanted);
    assert_eq!(report["totals"]["freedMillicores"], 5 * 2 * (1000 - 247));
    assert!(world.proxy.calls(|call| call.is_write()).is_empty());

    let patch = scratch.write("patch.yaml", &rightsize("-n shop -l app=clean -o patch").await?.out)?;
    world
        .cluster
        .kubectl(&["patch", "-n", "shop", "deployment", "clean", "--patch-file", &patch.to_string_lossy()])
        .await?;
    let patched = world.api.get("/apis/apps/v1/namespaces/shop/deployments/clean").await?;
    let resources =
        json!({"requests": {"cpu": "247m", "memory": "363Mi"}, "limits": {"cpu": "494m", "memory": "726Mi"}});
    assert_eq!(patched["spec"]["template"]["spec"]["containers"][0]["resources"], resources);
    assert!(rightsize("-n shop -l app=clean -o patch").await?.out.contains("needs no change"));

    // Someone who may not see HPAs gets a report, and no patch that might fight one.
    let rules =
        Value::from_iter(items(&rules).iter().filter(|it| it["apiGroups"][0] != "autoscaling").cloned());
    let token = grant(&world.cluster, "shop", "blind", rules).await?;
    let blind = scratch.write("blind", &world.cluster.kubeconfig_text(&world.proxy.url(), &token, "shop"))?;
    for (format, code) in [("json", 0), ("patch", 1), ("vpa", 1)] {
        let flags = format!("rightsize --prometheus-address {} -l app=scaled -o {format}", prometheus.url());
        let answer = Answer::to(command(&blind, &flags)).await?;
        assert_eq!((answer.code, answer.out.is_empty()), (code, code == 1), "{answer:?}");
        assert!(answer.err.contains("may not list horizontalpodautoscalers"), "{answer:?}");
    }

    for (flag, cause) in [
        ("--container-pod-name-label=pod_name", "no label pod_name; check --container-pod-name-label"),
        ("--history-cpu-metric=cpu", "Prometheus has no cpu at all"),
        ("--prometheus-cadvisor-job-name=a\"}b", r#"job="a\"}b"}. Check --prometheus-cadvisor-job-name"#),
    ] {
        let answer = rightsize(flag).await?;
        assert!(
            answer.code == 1 && answer.err.contains("No series matches") && answer.err.contains(cause),
            "{answer:?}"
        );
    }
    let unlabelled = rightsize("--metric-for-pod-labels=kube_pod_owner").await?;
    assert!(unlabelled.code == 1 && unlabelled.err.contains("Check --pod-namespace-label"), "{unlabelled:?}");
    let misnamed = rightsize("--container-name-label=name").await?;
    assert!(
        misnamed.code == NEEDS_ATTENTION && misnamed.err.contains("--container-name-label"),
        "{misnamed:?}"
    );
    let answer = ask(&world, "rightsize -o json").await?;
    assert!(
        answer.code == 0
            && target(&answer.json(), "clean").is_none()
            && answer.err.contains("--prometheus-address")
    );
    Ok(())
}

#[tokio::test]
async fn limits_credentials_and_one_workloads_failure_change_no_other_advice() -> Result<()> {
    let (world, mut prometheus) = tokio::try_join!(World::alone("shop", 0), Prometheus::with_history(&[]))?;
    deploy(&world, &["web", "partial"]).await?;
    let days = now() - 2 * DAY..now();
    for (cluster, cores) in [("prod", 0.2), ("staging", 0.01)] {
        let pods = [("web", "web-a"), ("web", "web-b"), ("partial", "partial-a")];
        let pods = pods.map(|(deployment, pod)| pod_of(deployment, pod, days.clone(), steady(cores, 300.0)));
        prometheus
            .backfill(Monitoring::prometheus_stack().with_label("cluster", cluster).series(&pods))
            .await?;
    }
    let rightsize = async |url: &str, flags: &str| {
        ask(&world, &format!("rightsize -o json --prometheus-address {url} {flags}")).await
    };

    let mixed = rightsize(&prometheus.url(), "-n shop").await?;
    assert!(
        mixed.code == NEEDS_ATTENTION && mixed.err.contains("--prometheus-label cluster=NAME"),
        "{mixed:?}"
    );

    // A gateway, as in front of Mimir: it wants a token and a tenant, limits the rate, times out, and loses a store.
    let (upstream, calls) = (prometheus.url(), Arc::new(AtomicUsize::new(0)));
    let gateway = Server::start(move |request: http::Request<bytes::Bytes>| {
        let (upstream, call) = (upstream.clone(), calls.fetch_add(1, Relaxed));
        async move {
            let (uri, has) = (request.uri().to_string(), |name, value| {
                request.headers().get(name).is_some_and(|it| it == value)
            });
            let json = |status, body: Value| Ok(reply(status, "application/json", body.to_string()));
            if !has("authorization", "Bearer t0ken") || !has("x-scope-orgid", "team-a") {
                return json(401, json!({"status": "error", "error": format!("{:?}", request.headers())}));
            } else if call % 7 == 3 {
                return Ok(reply(429, "text/plain", String::new()));
            } else if uri.contains("web-a%7Cweb-b") {
                return json(
                    503,
                    json!({"status": "error", "errorType": "timeout", "error": "query timed out"}),
                );
            }
            let mut body: Value =
                fetch(http::Request::get(upstream + &uri).body(String::new())?).await?.body().parse()?;
            if uri.contains("partial-a") {
                body["warnings"] = json!(["store 3 is down"]);
            }
            json(200, body)
        }
    })?;
    let flags =
        "--prometheus-label cluster=prod --prometheus-header X-Scope-OrgID:team-a --prometheus-bearer-token";
    let answer = rightsize(&gateway.url(), &format!("{flags} t0ken")).await?;
    assert_eq!(
        (answer.code, target(&answer.json(), "web"), target(&answer.json(), "partial")),
        (NEEDS_ATTENTION, Some((247, 362)), None)
    );
    assert!(
        answer.err.contains("Deployment shop/partial") && answer.err.contains("store 3 is down"),
        "{answer:?}"
    );
    let refused = rightsize(&gateway.url(), &format!("{flags} wr0ng")).await?;
    assert!(
        refused.code == 1 && refused.err.contains("401") && !refused.err.contains("wr0ng"),
        "{refused:?}"
    );

    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let authority = prometheus.home().write("tls.crt", &certified.cert.pem())?;
    prometheus.home().write("tls.key", &certified.signing_key.serialize_pem())?;
    let web = json!({"tls_server_config": {"cert_file": "tls.crt", "key_file": "tls.key"}, "basic_auth_users": {"me": PASSWORD_HASH}});
    prometheus.home().write("web.json", &web.to_string())?;
    prometheus
        .restart(&["--web.config.file=web.json", "--web.route-prefix=/prom", "--query.max-samples=1000"])
        .await?;
    let flags = format!("-l app=web --prometheus-label cluster=prod --username me --password {PASSWORD}");
    for trust in [format!("--prometheus-ca-file {}", authority.display()), "--prometheus-insecure".into()] {
        let answer = rightsize(&prometheus.url(), &format!("{flags} {trust}")).await?;
        assert_eq!((answer.code, target(&answer.json(), "web")), (0, Some((247, 362))), "{answer:?}");
    }
    let untrusted = rightsize(&prometheus.url(), &flags).await?;
    assert!(
        untrusted.code == 1 && untrusted.err.contains("certificate") && !untrusted.err.contains(PASSWORD),
        "{untrusted:?}"
    );
    Ok(())
}

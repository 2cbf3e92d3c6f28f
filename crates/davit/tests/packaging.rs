//! What is shipped beside the binary, as far as it can be checked with no cluster.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use davit_core::jobs::notices::Reading;
use davit_lab::{Chart, Port, Process, Scratch, eventually, fetch, object::items, tools};
use serde_json::{Value, json};

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn succeed(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let printed = String::from_utf8(output.stdout)?;
    ensure!(output.status.success(), "{command:?}:\n{printed}{}", String::from_utf8_lossy(&output.stderr));
    Ok(printed)
}

async fn rendered(chart: &Chart, kind: &str) -> Result<Vec<Value>> {
    Ok(chart.objects().await?.into_iter().filter(|object| object["kind"] == kind).collect())
}

/// The permissions that the chart grants, each as `verb resource`.
async fn permissions(chart: &Chart) -> Result<BTreeSet<String>> {
    let mut granted = BTreeSet::new();
    for rule in chart
        .objects()
        .await?
        .iter()
        .filter(|object| object["kind"] != "FlowSchema")
        .flat_map(|role| items(&role["rules"]))
    {
        for resource in items(&rule["resources"]) {
            granted.extend(
                items(&rule["verbs"]).iter().map(|verb| format!("{verb} {resource}").replace('"', "")),
            );
        }
    }
    Ok(granted)
}

#[tokio::test]
async fn the_charts_crds_are_those_of_the_rust_types() -> Result<()> {
    let printed = succeed(Command::new(env!("CARGO_BIN_EXE_davit")).arg("crds"))?;
    let copy = fs::read_to_string(Chart::directory().join("files/crds.yaml"))?;
    assert!(printed == copy, "the CRDs have drifted; run: cargo run -- crds > charts/davit/files/crds.yaml");

    let specs = |crds: Vec<Value>| {
        crds.into_iter()
            .map(|crd| (crd["metadata"]["name"].to_string(), crd["spec"].to_string()))
            .collect::<BTreeSet<_>>()
    };
    let chart = rendered(&Chart::new("davit"), "CustomResourceDefinition").await?;
    assert_eq!(specs(chart), specs(serde_saphyr::from_multiple(&printed)?));
    Ok(())
}

#[tokio::test]
async fn the_chart_passes_lint_and_has_the_binarys_version() -> Result<()> {
    Chart::new("davit").helm(&["lint", "--strict"], None).await?;
    let chart: Value = serde_saphyr::from_str(&fs::read_to_string(Chart::directory().join("Chart.yaml"))?)?;
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
    Ok(())
}

#[tokio::test]
async fn a_wrong_value_is_refused_by_name() {
    for (path, value, word) in [
        ("image.repository", json!(""), "image.repository"),
        ("image.repository", json!("registry.example/davit:1"), "repository"),
        ("queueUrl", json!("https://lab.invalid/queue"), "queueUrl"),
        ("queueURL", json!("arn:aws:sqs:eu-west-1:123456789012:notices"), "queueURL"),
        ("dryRun", json!("false"), "dryRun"),
        ("controller.replicas", json!(-1), "replicas"),
    ] {
        let error = Chart::new("davit").set(path, value).objects().await.unwrap_err().to_string();
        assert!(error.contains(word), "{path}: {error}");
    }
}

#[tokio::test]
async fn each_permission_comes_with_the_value_that_needs_it() -> Result<()> {
    let least = Chart::new("davit").set("overridePDBs", false).set("placeholders.enabled", false);
    let base = permissions(&least).await?;
    for (path, value, added) in [
        ("overridePDBs", json!(true), &["delete pods", "patch pods/status"][..]),
        (
            "queueURL",
            json!("https://lab.invalid/queue"),
            &["create nodedisruptions", "patch nodedisruptions"],
        ),
        ("pollInstanceStatus", json!(true), &["create nodedisruptions", "patch nodedisruptions"]),
        ("placeholders.enabled", json!(true), &["create pods", "delete pods"]),
        ("karpenter", json!("replace"), &["delete nodeclaims"]),
        ("nodeHealth.mode", json!("assist"), &["create nodedisruptions", "delete pods", "patch pods/status"]),
        ("nodeHealth.clusterAPI", json!(true), &["get machines", "patch machines"]),
        (
            "rollouts.enabled",
            json!(true),
            &[
                "create nodedisruptions",
                "get noderollouts",
                "list noderollouts",
                "patch noderollouts",
                "patch noderollouts/status",
                "watch noderollouts",
            ],
        ),
        (
            "surge",
            json!(true),
            &[
                "get horizontalpodautoscalers",
                "list deployments",
                "list horizontalpodautoscalers",
                "list replicasets",
                "patch deployments",
                "patch horizontalpodautoscalers",
                "patch replicasets",
                "watch deployments",
                "watch horizontalpodautoscalers",
            ],
        ),
    ] {
        let granted = permissions(&least.clone().set(path, value)).await?;
        assert_eq!(granted.difference(&base).collect::<Vec<_>>(), added);
    }
    let dry_run = Chart::new("davit")
        .set("queueURL", "https://lab.invalid/queue")
        .set("surge", true)
        .set("nodeHealth.mode", "replace")
        .set("rollouts.enabled", true)
        .set("rollouts.clusterAPI", true)
        .set("resize.enabled", true)
        .set("dryRun", true);
    let granted = permissions(&dry_run).await?;
    let verbs: BTreeSet<_> = granted.iter().filter_map(|permission| permission.split(' ').next()).collect();
    assert_eq!(verbs, ["get", "list", "watch"].into());
    Ok(())
}

#[tokio::test]
async fn davit_accepts_the_charts_arguments() -> Result<()> {
    let chart = Chart::new("davit")
        .set("queueURL", " https://lab.invalid/queue\n")
        .set("awsRegion", "eu-west-1")
        .set("awsEndpoint", "https://lab.invalid")
        .set("nodeHealth.mode", "assist")
        .set("rollouts.enabled", true)
        .set("resize.enabled", true)
        .set("resize.evictionRateLimit", -1)
        .set("resize.deferredTimeout", "10m")
        .set("resize.shrinkSoakTime", "30m")
        .set("management.namespace", "prod")
        .set("management.kubeconfigSecret", "management")
        .set("nodeHealth.nodeEvictionRate", 0.5)
        .set("nodeHealth.nodeMonitorGracePeriod", "40s")
        .set("managedNodeSelector", "pool in (a, b),!gpu");
    let deployment = rendered(&chart, "Deployment").await?.remove(0);
    let arguments = items(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]);
    let mut davit = Command::new(env!("CARGO_BIN_EXE_davit"));
    davit.env_clear().args(arguments.iter().filter_map(Value::as_str)).arg("--kubeconfig=/dev/null/none");
    let complaint = String::from_utf8(davit.output()?.stderr)?;
    assert!(complaint.contains("The kubeconfig cannot be used"), "{complaint}");
    Ok(())
}

#[tokio::test]
async fn the_values_for_history_reach_the_recommender() -> Result<()> {
    let values = json!({"address": "https://p/$a", "labels": {"cluster": "prod"}, "credentialsSecret": "login", "caConfigMap": {"name": "ca"}});
    let chart = Chart::new("davit").set("sizing", json!({"recommend": true, "prometheus": values}));
    let deployments = rendered(&chart, "Deployment").await?;
    let pod = &deployments.iter().find(|it| it["metadata"]["name"] == "davit-sizing").unwrap()["spec"]["template"]
        ["spec"];
    let (container, flags) = (&pod["containers"][0], items(&pod["containers"][0]["args"]));
    assert!(flags.contains(&json!("--prometheus-label=cluster=prod")));
    assert!(
        items(&container["env"])
            .contains(&json!({"name": "DAVIT_PROMETHEUS_ADDRESS", "value": "https://p/$$a"}))
    );
    assert_eq!(container["envFrom"], json!([{"secretRef": {"name": "login"}}]));
    let (folder, file) =
        (&container["volumeMounts"][0]["mountPath"], &pod["volumes"][0]["configMap"]["items"][0]["path"]);
    assert!(flags.contains(&json!(format!(
        "--prometheus-ca-file={}/{}",
        folder.as_str().unwrap(),
        file.as_str().unwrap()
    ))));
    Ok(())
}

#[tokio::test]
async fn the_gates_values_reach_the_controller_as_written() -> Result<()> {
    let variables = async |chart: Chart| {
        let deployment = rendered(&chart, "Deployment").await?.remove(0);
        let all = items(&deployment["spec"]["template"]["spec"]["containers"][0]["env"]);
        let is_for_gates = |entry: &&Value| {
            entry["name"].as_str().is_some_and(|name| name.contains("PROMETHEUS") || name.contains("ALERT"))
        };
        anyhow::Ok(json!(all.iter().filter(is_for_gates).collect::<Vec<_>>()))
    };
    let with = |gates: Value| Chart::new("davit").set("gates", gates);
    assert_eq!(variables(Chart::new("davit")).await?, json!([]));
    let plain = json!({"prometheusURL": "http://p", "alertFilterRegexp": "^\"(a)$", "alertFiringOnly": true});
    let wanted = json!([
        {"name": "DAVIT_ALERT_FILTER_REGEXP", "value": "^\"(a)$$"},
        {"name": "DAVIT_ALERT_FIRING_ONLY", "value": "true"},
        {"name": "DAVIT_PROMETHEUS_URL", "value": "http://p"},
    ]);
    assert_eq!(variables(with(plain)).await?, wanted);
    let wanted = json!([
        {"name": "DAVIT_PROMETHEUS_URL", "valueFrom": {"secretKeyRef": {"name": "p", "key": "url"}}},
        {"name": "DAVIT_ALERT_GATE", "value": "false"},
    ]);
    assert_eq!(
        variables(with(json!({"prometheusURLSecret": {"name": "p"}, "alertGate": false}))).await?,
        wanted
    );
    for wrong in [
        json!({"alertFiringOnly": true}),
        json!({"prometheusURL": "p:9090"}),
        json!({"prometheusURL": "http://p", "prometheusURLSecret": {"name": "p"}}),
    ] {
        assert!(variables(with(wrong)).await.unwrap_err().to_string().contains("prometheusURL"));
    }
    Ok(())
}

#[tokio::test]
async fn the_webhooks_url_comes_from_a_secret_and_its_template_arrives_as_written() -> Result<()> {
    let pod = async |chart: &Chart| {
        anyhow::Ok(rendered(chart, "Deployment").await?[0]["spec"]["template"]["spec"].clone())
    };
    let chart = Chart::new("davit")
        .set("webhook.template", "{{ range $pod := .Pods }}\"$(HOME)\"\n{{ end }}")
        .set("webhook.templateConfigMap.name", "body")
        .set("webhook.headers", json!({"X-Team": "a"}));
    assert!(!pod(&chart).await?.to_string().to_lowercase().contains("webhook"));

    let pod = pod(&chart.set("webhook.urlSecret.name", "hook")).await?;
    let container = &pod["containers"][0];
    let variable = |name: &str| items(&container["env"]).iter().find(|entry| entry["name"] == name).unwrap();
    assert_eq!(
        variable("DAVIT_WEBHOOK_URL")["valueFrom"]["secretKeyRef"],
        json!({"name": "hook", "key": "url"})
    );
    assert_eq!(variable("DAVIT_WEBHOOK_HEADERS")["value"], r#"{"X-Team":"a"}"#);
    // The kubelet halves each pair of dollar signs.
    assert_eq!(
        variable("DAVIT_WEBHOOK_TEMPLATE")["value"],
        "{{ range $$pod := .Pods }}\"$$(HOME)\"\n{{ end }}"
    );
    let (mount, source) = (&container["volumeMounts"][0], &pod["volumes"][0]["configMap"]);
    let file = format!("{}/{}", mount["mountPath"], source["items"][0]["path"]).replace('"', "");
    assert_eq!([&variable("DAVIT_WEBHOOK_TEMPLATE_FILE")["value"], &source["name"]], [&file, "body"]);
    Ok(())
}

async fn alerts() -> Result<Value> {
    let chart = Chart::new("ops").set("prometheusRule.create", true);
    Ok(rendered(&chart, "PrometheusRule").await?.remove(0)["spec"].take())
}

#[tokio::test]
async fn each_alert_watches_its_own_release_and_has_advice_in_the_manual() -> Result<()> {
    let (alerts, manual) = (alerts().await?, fs::read_to_string(project("docs/reference/alerts.md"))?);
    let rules = items(&alerts["groups"][0]["rules"]);
    assert_eq!(rules.len(), manual.matches("| `Davit").count());
    for rule in rules {
        assert!(rule["expr"].as_str().unwrap().contains("job=\"ops/davit\""), "{rule}");
        assert!(manual.contains(rule["alert"].as_str().unwrap()), "{rule}");
    }
    Ok(())
}

/// This runs the Prometheus server, since conda-forge has no promtool. The server exits on a rule that does not parse.
#[tokio::test]
async fn prometheus_loads_the_alerts_and_the_dashboards_queries() -> Result<()> {
    let dashboard: Value = fs::read_to_string(Chart::directory().join("files/dashboard.json"))?.parse()?;
    let rule = |target: &Value| {
        let query = target["expr"].as_str().unwrap();
        json!({"record": "panel", "expr": query.replace("$__rate_interval", "1m").replace("$__range", "1h")})
    };
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let panels = json!({"groups": [{"name": "panels", "rules": targets.map(rule).collect::<Vec<_>>()}]});
    let (home, port) = (Scratch::new()?, Port::claim()?);
    home.write("panels.json", &panels.to_string())?;
    home.write("alerts.json", &alerts().await?.to_string())?;
    home.write("prometheus.yml", "rule_files: [alerts.json, panels.json]")?;

    let mut command = tools::PROMETHEUS.command()?;
    command.current_dir(home.path()).arg(format!("--web.listen-address=127.0.0.1:{port}"));
    let prometheus = Process::spawn(&mut command, home.path().join("log"))?;
    eventually("Prometheus to load the rules", || async {
        prometheus.check_running()?;
        let request = http::Request::get(format!("http://127.0.0.1:{port}/api/v1/rules"));
        let loaded = fetch(request.body(String::new())?).await?.into_body();
        ensure!(loaded.contains("DavitNoLeader") && loaded.contains("$job"), "{loaded}");
        Ok(())
    })
    .await
}

#[test]
fn the_cloudformation_template_passes_cfn_lint() -> Result<()> {
    let mut lint = tools::CFN_LINT.command()?;
    succeed(lint.arg(project("deploy/aws/davit.yaml")).args(["--include-checks", "I"])).map(drop)
}

#[test]
fn davit_knows_every_kind_of_event_that_the_rules_send() -> Result<()> {
    let template: Value = serde_saphyr::from_str(&fs::read_to_string(project("deploy/aws/davit.yaml"))?)?;
    let resources = template["Resources"].as_object().context("no resources")?;
    let rules = resources.values();
    let mut kinds = 0;
    for pattern in rules.map(|rule| &rule["Properties"]["EventPattern"]) {
        for kind in items(&pattern["detail-type"]) {
            let detail = json!({"service": pattern["detail"]["service"][0], "eventTypeCategory": pattern["detail"]["eventTypeCategory"][0]});
            let event = json!({"source": pattern["source"][0], "detail-type": kind, "detail": detail});
            let reading = davit_cloud::read_message(&event.to_string(), jiff::Timestamp::UNIX_EPOCH);
            assert!(!matches!(reading, Reading::Foreign(_)), "{event}: {reading:?}");
            kinds += 1;
        }
    }
    assert!(kinds >= 7);
    Ok(())
}

#[test]
fn the_workflows_pass_actionlint() -> Result<()> {
    let workflows = fs::read_dir(project(".github/workflows"))?.map(|entry| Ok(entry?.path()));
    let mut lint = tools::ACTIONLINT.command()?;
    lint.arg("-shellcheck").arg(tools::SHELLCHECK.path()?).args(workflows.collect::<Result<Vec<_>>>()?);
    succeed(&mut lint).map(drop)
}

#[tokio::test]
async fn sizing_has_its_own_account_and_may_touch_no_node_or_pod() -> Result<()> {
    let chart = Chart::new("davit").set("sizing.recommend", true).set("sizing.admission", true);
    let controller = permissions(&Chart::new("davit")).await?;
    let added: Vec<_> = permissions(&chart).await?.difference(&controller).cloned().collect();
    assert!(added.iter().any(|it| it == "patch verticalpodautoscalers/status"), "{added:?}");
    let role = rendered(&chart, "ClusterRole")
        .await?
        .into_iter()
        .find(|it| it["metadata"]["name"] == "davit-sizing.davit")
        .unwrap();
    let writes = items(&role["rules"]).iter().filter(|rule| {
        items(&rule["verbs"]).iter().any(|verb| !["get", "list", "watch"].map(Value::from).contains(verb))
    });
    assert!(
        writes.clone().count() > 0
            && writes
                .flat_map(|rule| items(&rule["resources"]))
                .all(|it| !it.to_string().contains("node") && it != "pods")
    );

    let chart = chart.set("sizing.certManagerIssuer", json!({"name": "ca"}));
    assert_eq!(
        rendered(&chart, "Certificate").await?[0]["spec"]["dnsNames"],
        json!(["davit-sizing.davit.svc"])
    );
    let sizing = rendered(&chart, "Deployment")
        .await?
        .into_iter()
        .find(|it| it["metadata"]["name"] == "davit-sizing")
        .unwrap();
    let arguments =
        items(&sizing["spec"]["template"]["spec"]["containers"][0]["args"]).iter().filter_map(Value::as_str);
    let mut davit = std::process::Command::new(env!("CARGO_BIN_EXE_davit"));
    let output = davit.env_clear().args(arguments).arg("--kubeconfig=/nonexistent").output()?;
    assert!(String::from_utf8(output.stderr)?.contains("The kubeconfig cannot be used"));
    Ok(())
}

#[test]
fn every_relative_link_in_the_manual_leads_somewhere() -> Result<()> {
    let mut pages = markdown_files(&project(""))?;
    for folder in ["docs", "docs/how-to", "docs/reference"] {
        pages.extend(markdown_files(&project(folder))?);
    }
    let mut broken = Vec::new();
    for page in &pages {
        let text = prose(page)?;
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target)?.contains(anchor)) {
                broken.push(format!("{}: {link}", page.strip_prefix(project(""))?.display()));
            }
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
    Ok(())
}

fn markdown_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    Ok(files.into_iter().filter(|file| file.extension().is_some_and(|it| it == "md")).collect())
}

/// A page without its code blocks, in which a comment would look like a heading.
fn prose(page: &Path) -> Result<String> {
    Ok(fs::read_to_string(page)?.split("```").step_by(2).collect())
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Result<BTreeSet<String>> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    Ok(prose(page)?.lines().filter(|line| line.starts_with('#')).map(anchor).collect())
}

#[tokio::test]
async fn the_guard_comes_with_its_webhook_which_goes_with_the_release() -> Result<()> {
    let (kind, guarded) = ("ValidatingWebhookConfiguration", Chart::new("davit").set("guard.enabled", true));
    assert_eq!(rendered(&Chart::new("davit"), kind).await?, Vec::<Value>::new());
    let registration = rendered(&guarded, kind).await?.remove(0);
    assert_eq!(registration["metadata"]["name"], "davit-guard.davit");
    assert!(registration["metadata"]["annotations"]["helm.sh/resource-policy"].is_null());
    let granted = permissions(&guarded).await?;
    assert!(granted.contains("patch deployments") && granted.contains("create nodedisruptions"));
    assert!(!granted.contains("create validatingwebhookconfigurations"));

    let deployment = rendered(&guarded, "Deployment").await?.remove(0);
    let arguments = items(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]);
    assert!(arguments.iter().filter_map(Value::as_str).any(|it| it.starts_with("--guard-evictions")));
    let mut davit = Command::new(env!("CARGO_BIN_EXE_davit"));
    davit.env_clear().args(arguments.iter().filter_map(Value::as_str)).arg("--kubeconfig=/dev/null/none");
    let complaint = String::from_utf8(davit.output()?.stderr)?;
    assert!(complaint.contains("The kubeconfig cannot be used"), "{complaint}");
    Ok(())
}

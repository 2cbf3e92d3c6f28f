//! `--print-native`: the same settings, as values for the chart.

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::{differences::differences, given::Given, table::Value, translate::Native};
use crate::args;

/// Where the chart keeps a flag's value. `WORKLOAD` is the controller or the agent.
const PLACES: [(&str, &str); 40] = [
    ("aws-endpoint", "awsEndpoint"),
    ("aws-region", "awsRegion"),
    ("check-tag-before-draining", "checkTagBeforeDraining"),
    ("cloud-provider", "agent.cloudProvider"),
    ("complete-lifecycle-action-delay-seconds", "lifecycleHooks.completionDelay"),
    ("cordon-on-rebalance", "cordonOnRebalance"),
    ("cordon-only", "cordonOnly"),
    ("delete-local-data", "deleteLocalData"),
    ("delete-sqs-msg-if-node-not-found", "lifecycleHooks.completeWithoutNode"),
    ("drain", "agent.drain"),
    ("dry-run", "dryRun"),
    ("emit-kubernetes-events", "emitKubernetesEvents"),
    ("enable-asg-lifecycle-draining", "agent.enableASGLifecycleDraining"),
    ("enable-out-of-service-taint", "enableOutOfServiceTaint"),
    ("enable-rebalance-draining", "enableRebalanceDraining"),
    ("enable-rebalance-monitoring", "agent.enableRebalanceMonitoring"),
    ("enable-scheduled-event-draining", "agent.enableScheduledEventDraining"),
    ("enable-spot-interruption-draining", "agent.enableSpotInterruptionDraining"),
    ("exclude-from-load-balancers", "excludeFromLoadBalancers"),
    ("heartbeat-interval", "lifecycleHooks.heartbeatInterval"),
    ("heartbeat-until", "lifecycleHooks.heartbeatUntil"),
    ("ignore-daemon-sets", "ignoreDaemonSets"),
    ("json-logging", "jsonLogging"),
    ("karpenter", "karpenter"),
    ("kubernetes-events-extra-annotations", "kubernetesEventsExtraAnnotations"),
    ("log-level", "logLevel"),
    ("maintenance-lead-time", "maintenanceLeadTime"),
    ("managed-tag", "managedTag"),
    ("metadata-url", "agent.metadataURL"),
    ("node-termination-grace-period", "nodeTerminationGracePeriod"),
    ("nth-names", "nthNames"),
    ("override-pdbs", "overridePDBs"),
    ("pod-termination-grace-period", "podTerminationGracePeriod"),
    ("probes-server-port", "WORKLOAD.probesPort"),
    ("prometheus-server-port", "WORKLOAD.metricsPort"),
    ("queue-url", "queueURL"),
    ("taint-effect", "taintEffect"),
    ("taint-node", "taintNode"),
    ("webhook-format", "webhook.format"),
    ("webhook-template", "webhook.template"),
];
/// The chart sets these flags itself.
const THE_CHARTS: [&str; 5] =
    ["node-name", "pod-name", "pod-namespace", "enable-prometheus-server", "enable-probes-server"];
/// This selector matches no node, so the controller only ends and collects the records of nodes that are gone.
const NO_NODE: &str = "davit.dev/none";

/// The values as YAML, followed by comments on what is left to do and what differs.
pub fn render(native: &Native, given: &Given) -> Result<String> {
    let (command, workload) = if native.is_queue_mode { ("run", "controller") } else { ("agent", "agent") };
    let mut values = json!({});
    let mut chores = Vec::new();
    let mut extra = Vec::new();
    let mut set = |path: &str, value: Json| {
        *path.replace("WORKLOAD", workload).split('.').fold(&mut values, |parent, key| &mut parent[key]) =
            value
    };
    for (&name, value) in &native.settings {
        let is_idle = match name {
            "prometheus-server-port" => !given.is_on("enable-prometheus-server"),
            "probes-server-port" => !given.is_on("enable-probes-server"),
            _ if name.starts_with("webhook-") => given.text("webhook-url").is_none(),
            _ => THE_CHARTS.contains(&name) || is_default(command, name, value),
        };
        match (name, PLACES.iter().find(|(flag, _)| *flag == name)) {
            _ if is_idle => {}
            (_, Some((_, path))) => set(path, to_json(value)),
            ("lifecycle-hook-names", _) => set("lifecycleHooks.names", json!([to_json(value)])),
            // The URL, the headers and the proxy may hold secrets, and so are never printed.
            ("webhook-url", _) => {
                set("webhook.urlSecret.name", json!("davit-webhook"));
                chores.push("Put the webhook's URL in the Secret davit-webhook, under the key url.");
            }
            ("webhook-headers", _) => {
                set("webhook.headersSecret.name", json!("davit-webhook"));
                chores.push("Put the webhook's headers in the Secret davit-webhook, under the key headers.");
            }
            ("webhook-proxy", _) => chores.push("Set webhook.proxy."),
            ("webhook-template-file", _) => {
                set("webhook.templateConfigMap.name", json!("davit-webhook"));
                chores.push(
                    "Put the webhook's template in the ConfigMap davit-webhook, under the key template.",
                );
            }
            _ => extra.push(format!("--{name}={value}")),
        }
    }
    extra.extend(given.others.iter().cloned());
    if !extra.is_empty() {
        set("WORKLOAD.extraArgs", json!(extra));
    }
    chores.push("Carry over the image, and where the pods run.");
    if native.is_queue_mode {
        chores.push("Set serviceAccount.name and its annotations to those that your IAM role trusts.");
    } else {
        set("agent.enabled", json!(true));
        set("managedNodeSelector", json!(NO_NODE));
        set("controller", json!({"replicas": 1, "extraArgs": ["--leader-elect=false"]}));
    }

    let remarks: Vec<_> = native.remarks.iter().map(String::as_str).collect();
    let sections = [
        ("To do by hand", chores),
        ("About your settings", remarks),
        ("What behaves differently from NTH", differences(native, given)),
    ];
    let mut text =
        format!("# Values for davit's chart that do what these NTH settings do, through davit {command}.\n");
    text += &serde_saphyr::to_string(&values)?;
    for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        text += &format!("\n# {title}:\n");
        text.extend(lines.iter().map(|line| format!("# - {line}\n")));
    }
    Ok(text)
}

fn is_default(command: &str, name: &str, value: &Value) -> bool {
    let cli = args::definition();
    let flag = cli
        .find_subcommand(command)
        .and_then(|command| command.get_arguments().find(|flag| flag.get_long() == Some(name)));
    flag.and_then(|flag| flag.get_default_values().first())
        .is_some_and(|default| *default == *value.to_string())
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::Switch(value) => json!(value),
        Value::Number(value) => json!(value),
        Value::Text(value) => json!(value),
    }
}

//! Asks the API server about each write that a drain needs, so that a gap shows on installation and not in a storm.

use std::time::Duration;

use davit_api::request;
use davit_core::jobs::{health::HealthMode, karpenter::KarpenterMode};
use serde_json::Value;

use crate::{Config, Environment, call};

const RECHECK_WHILE_MISSING: Duration = Duration::from_secs(3);
const RECHECK: Duration = Duration::from_secs(600);
const PROBLEM: &str = "access";

/// A verb, an API group and a resource.
pub(crate) type Need = (&'static str, &'static str, &'static str);

pub(crate) fn needs_of_drain(config: &Config) -> Vec<Need> {
    let mut needs = vec![
        ("patch", "", "nodes"),
        ("patch", "", "nodes/status"),
        ("patch", "", "pods"),
        ("create", "", "pods/eviction"),
        ("create", "", "events"),
        ("patch", "davit.dev", "nodedisruptions/status"),
    ];
    if config.settings.disruption.drain.overrides_pdbs {
        needs.extend([("delete", "", "pods"), ("patch", "", "pods/status")]);
    }
    needs
}

/// Never returns. Reads and the Lease are in use from the start, and a ledger that cannot be written shows on the queue.
pub async fn check_access(config: &Config, env: &Environment) {
    let mut needs = needs_of_drain(config);
    if env.queue.is_some() || config.polls_instance_status {
        needs.extend([
            ("create", "davit.dev", "nodedisruptions"),
            ("patch", "davit.dev", "nodedisruptions"),
            ("delete", "davit.dev", "nodedisruptions"),
        ]);
    }
    if config.settings.disruption.heeds_policies {
        needs.push(("patch", "davit.dev", "disruptionpolicies/status"));
    }
    if config.settings.health.mode != HealthMode::Off {
        needs.extend([
            ("delete", "", "pods"),
            ("patch", "", "pods/status"),
            ("create", "davit.dev", "nodedisruptions"),
        ]);
    }
    if config.settings.rollout.is_on {
        needs.extend([
            ("create", "davit.dev", "nodedisruptions"),
            ("patch", "davit.dev", "noderollouts"),
            ("patch", "davit.dev", "noderollouts/status"),
        ]);
    }
    if config.settings.vpa.resize.is_some() {
        needs.push(("patch", "", "pods/resize"));
        needs.extend(
            ["list", "watch", "patch"].map(|verb| (verb, "autoscaling.k8s.io", "verticalpodautoscalers")),
        );
    }
    if config.settings.disruption.drain.surges {
        needs
            .extend([("patch", "apps", "deployments"), ("patch", "autoscaling", "horizontalpodautoscalers")]);
    }
    if config.settings.vpa.is_sizing_only {
        needs = vec![("create", "", "events")];
    }
    if config.settings.vpa.recommend.is_some() {
        needs.extend([
            ("list", "metrics.k8s.io", "pods"),
            ("patch", "autoscaling.k8s.io", "verticalpodautoscalers/status"),
        ]);
        needs.extend(
            ["list", "create", "patch"]
                .map(|verb| (verb, "autoscaling.k8s.io", "verticalpodautoscalercheckpoints")),
        );
    }
    if config.settings.karpenter == KarpenterMode::Replace {
        needs.extend(["list", "watch", "delete"].map(|verb| (verb, "karpenter.sh", "nodeclaims")));
    }
    needs.sort();
    needs.dedup();
    futures::join!(review(needs, config, env), name_missing_features(config, env));
}

/// Or the first to tell would be a resize, days later.
async fn name_missing_features(config: &Config, env: &Environment) {
    if config.settings.vpa.resize.is_none() {
        return;
    }
    let list = loop {
        let reply = call::send(&env.client, request::core_resources(), call::TIMEOUT).await;
        match reply.ok().and_then(|body| serde_json::from_slice::<Value>(&body).ok()) {
            Some(list) => break list,
            None => tokio::time::sleep(RECHECK_WHILE_MISSING).await,
        }
    };
    if list["resources"].as_array().is_some_and(|all| all.iter().all(|it| it["name"] != "pods/resize")) {
        let sentence = "This cluster has no pods/resize, which came with Kubernetes 1.33, so no pod is resized in place.";
        env.telemetry.health.advise("pods/resize", sentence);
    }
}

/// `None` if the server does not say.
async fn is_allowed((verb, group, resource): Need, env: &Environment) -> Option<bool> {
    let body =
        call::send(&env.client, request::review_access(verb, group, resource), call::TIMEOUT).await.ok()?;
    Some(serde_json::from_slice::<Value>(&body).ok()?["status"]["allowed"] == true)
}

/// Starts the work once davit has the right, and again after the work has ended for want of it.
pub(crate) async fn whenever_allowed<F: Future<Output = ()>>(
    need: Need,
    work: impl Fn() -> F,
    env: &Environment,
) {
    loop {
        let is_allowed = is_allowed(need, env).await;
        if is_allowed == Some(true) {
            work().await;
        }
        tokio::time::sleep(if is_allowed.is_some() { RECHECK } else { RECHECK_WHILE_MISSING }).await;
    }
}

pub(crate) async fn review(mut needs: Vec<Need>, config: &Config, env: &Environment) {
    // A review is a POST, and a dry run promises an audit log without one.
    if config.dry_run {
        needs.clear();
    }
    loop {
        let (mut missing, mut is_sure) = (Vec::new(), true);
        for need @ (verb, _, resource) in &needs {
            match is_allowed(*need, env).await {
                Some(true) => {}
                Some(false) => missing.push(format!("{verb} {resource}")),
                None => {
                    is_sure = false;
                    break;
                }
            }
        }
        if is_sure && missing.is_empty() {
            env.telemetry.health.resolve(PROBLEM);
        } else if is_sure {
            env.telemetry.health.report(
                PROBLEM,
                format!("A permission is missing ({}); grant it in davit's RBAC role.", missing.join(", ")),
            );
        }
        tokio::time::sleep(if is_sure && missing.is_empty() { RECHECK } else { RECHECK_WHILE_MISSING }).await;
    }
}

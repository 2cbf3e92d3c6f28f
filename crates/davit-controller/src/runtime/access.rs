//! Asks the API server about each permission that davit needs, so that a gap shows on installation and not in a storm.

use std::time::Duration;

use davit_api::request;
use serde_json::Value;

use crate::{Config, Environment, runtime::call};

/// Short, so that davit turns ready soon after a person has granted what was missing.
pub(crate) const RECHECK_WHILE_MISSING: Duration = Duration::from_secs(3);
const RECHECK: Duration = Duration::from_secs(600);
const PROBLEM: &str = "access";

/// A verb, an API group and a resource.
pub(crate) type Permission = (&'static str, &'static str, &'static str);

/// Returns `None` if the server does not say.
async fn is_allowed((verb, group, resource): Permission, env: &Environment) -> Option<bool> {
    let body =
        call::send(&env.client, request::review_access(verb, group, resource), call::TIMEOUT).await.ok()?;
    Some(serde_json::from_slice::<Value>(&body).ok()?["status"]["allowed"] == true)
}

/// Starts the work once davit has the right, and again after the work has ended for want of it.
pub(crate) async fn whenever_allowed<F: Future<Output = ()>>(
    need: Permission,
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

/// Keeps the readiness probe failing while any of the permissions is missing. Never returns.
pub(crate) async fn review(mut needs: Vec<Permission>, config: &Config, env: &Environment) {
    // A review is a POST, and a dry run promises an audit log without one.
    if config.dry_run {
        needs.clear();
    }
    loop {
        let mut missing = Vec::new();
        let mut is_sure = true;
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
            env.telemetry.probes.resolve(PROBLEM);
        } else if is_sure {
            env.telemetry.probes.report(
                PROBLEM,
                format!("A permission is missing ({}); grant it in davit's RBAC role.", missing.join(", ")),
            );
        }
        tokio::time::sleep(if is_sure && missing.is_empty() { RECHECK } else { RECHECK_WHILE_MISSING }).await;
    }
}

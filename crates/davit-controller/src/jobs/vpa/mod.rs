//! `--resize`, `--recommend` and `--admission`: their watches, permissions, poller, calls and metrics.

pub mod admission;
mod calls;
mod history_poll;
mod labelled;
mod rate_limit;
mod recommend_metrics;
mod resize_metrics;
mod usage_poll;

pub(super) use calls::{perform, retry_rule};
use davit_api::request;
use davit_core::{
    cluster::{Autoscaler, LimitRange, Pod, ResourceQuota},
    disruption::DisruptionSettings,
    jobs::{
        View,
        vpa::{Checkpoint, KubeletEviction, Vpa, VpaSettings},
    },
};
pub use history_poll::UsageHistory;
pub(super) use history_poll::{Histories, HistoryPoll};
pub(super) use labelled::LabelledMetrics;
pub(super) use rate_limit::RateLimit;
pub(super) use recommend_metrics::RecommendMetrics;
pub(super) use resize_metrics::ResizeMetrics;
use serde_json::Value;
pub(super) use usage_poll::{Samples, UsagePoll};

use crate::{
    Environment, Telemetry,
    runtime::{
        access::{Permission, RECHECK_WHILE_MISSING},
        call,
        watch::{Watch, Watches},
    },
};

pub(super) fn enable(settings: &VpaSettings, view: &mut View, telemetry: &Telemetry) {
    if settings.recommend.is_some() {
        view.follow_usage();
    }
    if settings.recommend.is_some() || settings.admission.is_some() {
        telemetry.metrics.recommend.registry.serve();
    }
    if settings.keeps_namespace_vpas() {
        telemetry.metrics.labelled.registry.serve();
    }
    if settings.resize.is_some() {
        telemetry.metrics.resize.registry.serve();
    }
}

/// The kinds that this job reads, less any that the shared steps watch anyway.
pub(super) fn watches<'a>(
    settings: &VpaSettings,
    shared: &DisruptionSettings,
    watches: &Watches,
    env: &'a Environment,
) -> Vec<Watch<'a>> {
    let namespace = settings.scope.only.as_deref().unwrap_or_default();
    let mut all = Vec::new();
    let sizes_pods = settings.resize.is_some() || settings.admission.is_some();
    if sizes_pods {
        all.push(watches.some::<LimitRange>(env, request::all_in::<LimitRange>(namespace)));
        if settings.is_sizing_only || !shared.heeds_policies {
            all.push(watches.some::<ResourceQuota>(env, request::all_in::<ResourceQuota>(namespace)));
        }
    }
    if sizes_pods || settings.recommend.is_some() {
        all.push(watches.some::<Vpa>(env, request::all_in::<Vpa>(namespace)));
    }
    if settings.recommend.is_some() {
        let evictions = request::all_in::<KubeletEviction>(namespace).with("fieldSelector", "reason=Evicted");
        all.extend([
            watches.some::<Checkpoint>(env, request::all_in::<Checkpoint>(namespace)),
            watches.some::<KubeletEviction>(env, evictions),
        ]);

        if settings.is_sizing_only {
            all.push(watches.some::<Pod>(env, request::all_in::<Pod>(namespace)));
        }
        if !shared.drain.surges {
            all.push(watches.some::<Autoscaler>(env, request::all_in::<Autoscaler>(namespace)));
        }
    }
    all.extend(labelled::watches(settings, watches, env));
    all
}

/// Whether HorizontalPodAutoscalers are watched for the recommender's sake.
pub(super) fn watches_autoscalers(settings: &VpaSettings) -> bool {
    settings.recommend.is_some()
}

/// A new leader lists the checkpoints again, or it might overwrite the last leader's history with an older one.
pub(super) fn relist(watches: &Watches) {
    watches.relist::<Checkpoint>();
}

pub(super) fn permissions(settings: &VpaSettings) -> Vec<Permission> {
    let mut needs = Vec::new();
    if settings.is_sizing_only {
        needs.push(("create", "", "events"));
    } else if settings.resize.is_some() {
        needs.push(("patch", "", "pods/resize"));
        needs.extend(
            ["list", "watch", "patch"].map(|verb| (verb, "autoscaling.k8s.io", "verticalpodautoscalers")),
        );
    }
    if settings.recommend.is_some() {
        needs.extend([
            ("list", "metrics.k8s.io", "pods"),
            ("patch", "autoscaling.k8s.io", "verticalpodautoscalers/status"),
        ]);
        needs.extend(
            ["list", "create", "patch"]
                .map(|verb| (verb, "autoscaling.k8s.io", "verticalpodautoscalercheckpoints")),
        );
    }
    needs
}

/// Warns at the start if the cluster cannot resize pods in place. Otherwise the first sign would be a failed resize,
/// days later.
pub(super) async fn warn_if_resize_is_missing(settings: &VpaSettings, env: &Environment) {
    if settings.resize.is_none() {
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
        env.telemetry.probes.advise("pods/resize", sentence);
    }
}

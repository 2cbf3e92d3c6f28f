//! The closed list of what each job watches, and of what it turns on when the controller starts.

use davit_core::jobs::{Settings, View};

use super::{guard, health, karpenter, rollout, vpa};
use crate::{
    Config, Environment, Telemetry,
    disruption::{self, OwnNode},
    runtime::watch::{Watch, Watches},
};

/// Whether the shared steps run at all. A process that only sizes pods reads no node and no record.
pub(crate) fn drains_nodes(settings: &Settings) -> bool {
    !settings.vpa.is_sizing_only
}

/// Every watch of a controller, in the order in which they start. No kind may be in the list twice. With `own`, the
/// shared steps watch only an agent's node.
pub(crate) fn watches<'a>(
    config: &Config,
    own: Option<&OwnNode>,
    watches: &Watches,
    env: &'a Environment,
) -> Vec<Watch<'a>> {
    let settings = &config.settings;
    let shared = &settings.disruption;
    let mut all = vpa::watches(&settings.vpa, shared, watches, env);
    if let Some(own) = own {
        all.extend(disruption::watches_of_node(own, watches, env));
    } else if drains_nodes(settings) {
        all.extend(disruption::drain_watches(watches, env));
        all.extend(karpenter::watches(settings.karpenter, watches, env));
        all.extend(disruption::policy_watches(shared, watches, env));
        all.extend(health::watches(&settings.health, watches, env));
        let places_pods = shared.heeds_policies || settings.vpa.resize.is_some();
        all.extend(disruption::volume_watches(
            shared,
            health::is_on(&settings.health),
            places_pods,
            watches,
            env,
        ));
        all.extend(disruption::placement_watches(shared, places_pods, settings.rollout.is_on, watches, env));
        all.extend(disruption::surge_watches(config, vpa::watches_autoscalers(&settings.vpa), watches, env));
        all.extend(rollout::watches(&settings.rollout, &config.management_namespace, watches, env));
    }
    all
}

/// What the jobs do on every replica, whether it leads or not. Never returns.
pub(crate) async fn run_on_every_replica(settings: &Settings, env: &Environment) {
    if settings.guard.is_on { guard::record(env).await } else { std::future::pending().await }
}

/// Has the view keep the indexes of each job that is on, and has scrapes show that job's metrics.
pub(crate) fn enable(settings: &Settings, view: &mut View, telemetry: &Telemetry) {
    // `davit nth` has the permissions of the tool that it replaces, and heeds no policies.
    if !settings.disruption.heeds_policies {
        view.leave_owners_unread();
    }
    health::enable(&settings.health, view, telemetry);
    vpa::enable(&settings.vpa, view, telemetry);
    guard::enable(&settings.guard, view, telemetry);
}

/// Lists again each job's kinds that the last leader may have written after this process last heard of them.
pub(crate) fn relist(watches: &Watches) {
    vpa::relist(watches);
}

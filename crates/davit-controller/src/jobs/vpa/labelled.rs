//! The watches and the metric behind the VPAs of labelled namespaces.

use std::time::Duration;

use davit_api::{request, wire::Kind};
use davit_core::{
    jobs::{
        Observed, Settings, View,
        vpa::{
            LabelledState, MarkedCronJob, MarkedDaemonSet, MarkedDeployment, MarkedNamespace,
            MarkedStatefulSet, VpaSettings,
        },
    },
    kernel::Key,
};
use futures::{FutureExt, future::select_all};
use prometheus_client::metrics::{family::Family, gauge::Gauge};

use crate::{
    Environment,
    runtime::{
        metrics::{Label, Registry},
        watch::{Watch, Watches},
    },
};

/// How often the view is asked whether a namespace has been labelled, until one has.
const LABEL_PAUSE: Duration = Duration::from_secs(1);
const NO_NAMESPACES: &str = "Until then no labelled namespace gets VPAs, and the rest works. --namespace-vpas=false does without them.";
const NO_WORKLOADS: &str = "Until then that kind gets no VPAs in labelled namespaces, and the rest works.";

/// A role that is older than these watches lacks the right to them, so davit is ready without any of them.
pub(super) fn watches<'a>(settings: &VpaSettings, watches: &Watches, env: &'a Environment) -> Vec<Watch<'a>> {
    if !settings.keeps_namespace_vpas() {
        return Vec::new();
    }
    let namespaces = match &settings.scope.only {
        Some(name) => request::only::<MarkedNamespace>(&Key::cluster(name.clone())),
        None => request::all::<MarkedNamespace>(),
    };
    let workloads = [
        workloads::<MarkedDeployment>(settings, watches, env),
        workloads::<MarkedStatefulSet>(settings, watches, env),
        workloads::<MarkedDaemonSet>(settings, watches, env),
        workloads::<MarkedCronJob>(settings, watches, env),
    ];
    // Most clusters have no such label, and pay nothing for their workloads.
    let once_labelled = async move {
        while env.requests.ask(has_labelled_namespace).await != Some(true) {
            tokio::time::sleep(LABEL_PAUSE).await;
        }
        select_all(workloads).await;
    };
    vec![watches.dispensable::<MarkedNamespace>(env, namespaces, NO_NAMESPACES), once_labelled.boxed()]
}

fn workloads<'a, T: Kind + Observed + Send + Sync + 'a>(
    settings: &VpaSettings,
    watches: &Watches,
    env: &'a Environment,
) -> Watch<'a> {
    let namespace = settings.scope.only.as_deref().unwrap_or_default();
    watches.dispensable::<T>(env, request::all_in::<T>(namespace), NO_WORKLOADS)
}

fn has_labelled_namespace(view: &mut View, settings: &Settings) -> bool {
    view.labelled_namespaces().any(|name| settings.vpa.scope.covers(name))
}

pub struct LabelledMetrics {
    pub registry: Registry,
    workloads: Family<[Label; 1], Gauge>,
}

impl Default for LabelledMetrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("davit_");
        let workloads = registry.add(
            "labelled_workloads",
            "Workloads in the namespaces that ask for VPAs. Labels: state (managed, invalid, covered, excluded, pending)",
            Family::default(),
        );
        Self { registry, workloads }
    }
}

impl LabelledMetrics {
    pub fn clear_gauges(&self) {
        self.workloads.clear();
    }

    pub fn add_state(&self, state: LabelledState, sign: i64) {
        self.workloads.get_or_create(&[("state", state.as_str())]).inc_by(sign);
    }
}

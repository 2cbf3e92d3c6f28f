//! VerticalPodAutoscalers, their recommender and their webhook.

use davit_lab::{Machine, resize};
use serde_json::{Value, json};

use crate::{
    cluster::{apps::App, names::NAMESPACE, node::SimNode},
    engine::state::State,
    jobs::vpa::draws::ResizeSetup,
    server::Kind,
};

/// Makes the last node a big one, and gives each sized app a VPA.
pub fn install_resizes(state: &mut State, settings: ResizeSetup, apps: &[App], machines: &[Machine]) {
    if let Some(big) = machines.last() {
        state
            .edit("setup", Kind::Node, &big.name, |node| node["status"]["allocatable"]["cpu"] = "256".into());
    }
    let lease = json!({"metadata": {"name": "vpa-admission-controller"}});
    state.insert("setup", Kind::Lease, "kube-system/vpa-admission-controller", lease);
    for app in apps.iter().filter(|app| app.restarts_to_resize.is_some()) {
        let (key, mut owner) =
            (format!("{NAMESPACE}/{}", app.name), app.workload().deployment(app.nodes.len()));
        if !app.is_surged {
            owner["kind"] = app.set().0.shape().name.into();
        }
        let mut vpa = resize::vpa(&owner, settings.mode);
        vpa["spec"]["recommenders"] = json!([{"name": "story"}]);
        state.insert("setup", Kind::Vpa, &key, vpa);
    }
}

/// Stands in for the admission webhook.
pub fn size_new_pod(state: &State, app: &App, pod: &mut Value) {
    let has_webhook =
        state.settings.resize.is_some_and(|it| it.has_webhook) && app.restarts_to_resize.is_some();
    if !has_webhook {
        return;
    }
    let Some(vpa) = state.store().get(Kind::Vpa, &format!("{NAMESPACE}/{}", app.name)) else { return };
    if let target @ 1.. =
        resize::millicores(&vpa.status()["recommendation"]["containerRecommendations"][0]["target"])
    {
        pod["spec"]["containers"][0]["resources"] = resize::resources(target);
    }
}

impl SimNode {
    pub(super) async fn recommend(&self) {
        let settings = self.world.lock().settings.resize;
        for target in settings.into_iter().flat_map(|it| it.targets) {
            let pause = self.world.lock().pick(&[300, 5_000, 50_000]);
            self.wait(0, pause).await;
            self.set_target(target);
        }
    }

    /// Has an outside recommender give each of its VPAs this target, in millicores.
    pub fn set_target(&self, target: u64) {
        let state = &mut *self.world.lock();
        let vpas = state.store().all(Kind::Vpa).filter(|vpa| vpa.spec()["recommenders"].is_array());
        for key in vpas.map(|vpa| vpa.key.clone()).collect::<Vec<_>>() {
            state.edit("recommender", Kind::Vpa, &key, |vpa| {
                vpa["status"] = resize::recommendation(&["main"], target)
            });
        }
    }
}

//! A recommendation for less memory, and a pod that cannot live with it.

use davit_lab::resize;

use crate::{
    cluster::{names::NAMESPACE, node::SimNode},
    server::{Kind, stamp},
};

impl SimNode {
    /// Has an outside recommender give the app this much memory, in mebibytes.
    pub fn set_memory_target(&self, app: &str, mebibytes: u64) {
        self.world.lock().edit("recommender", Kind::Vpa, &format!("{NAMESPACE}/{app}"), |vpa| {
            vpa["status"] = resize::memory_recommendation(mebibytes)
        });
    }

    /// Kills each container that runs with just this much memory.
    pub fn kill_pods_with(&self, mebibytes: u64) {
        let state = &mut *self.world.lock();
        let pods =
            state.store().all(Kind::Pod).filter(|pod| resize::actual_mebibytes(&pod.value) == mebibytes);
        let kill = resize::killed_for_memory(stamp(state.now()));
        for key in pods.map(|pod| pod.key.clone()).collect::<Vec<_>>() {
            state.edit("kubelet", Kind::Pod, &key, |pod| {
                pod["status"]["containerStatuses"][0]["lastState"] = kill.clone()
            });
        }
    }
}

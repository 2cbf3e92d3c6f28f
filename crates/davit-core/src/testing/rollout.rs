//! The one NodeRollout of a test, which is named `r`.

use super::World;
use crate::jobs::rollout::NodeRollout;

impl World {
    pub fn rollout(&self) -> &NodeRollout {
        self.view.rollouts().last_seen().named(&"r".into()).unwrap()
    }

    pub fn edit_rollout(&mut self, edit: impl FnOnce(&mut NodeRollout)) {
        let mut rollout = self.rollout().clone();
        edit(&mut rollout);
        self.put("", "r", |meta| NodeRollout { meta, ..rollout });
    }
}

//! Stories in which people and other controllers write to the cluster.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    Stage,
    apps::{App, bind},
};
use crate::{
    checks::facts::is_fence_taint,
    names::EXCLUSION,
    server::{Kind, list, stamp, text},
};

/// What a person later does to a hand-written record.
#[derive(Clone, Copy, Debug)]
pub enum Edit {
    Cancel,
    Delete,
    SetDeadline(Duration),
}

impl Stage {
    pub(super) async fn drain_by_hand(
        &self,
        force_after: Option<Duration>,
        by_provider_id: bool,
        edit: Option<(Duration, Edit)>,
    ) {
        let mut spec = json!({"cause": "Manual"});
        match by_provider_id {
            true => spec["providerID"] = self.machine.provider_id().into(),
            false => spec["nodeName"] = self.machine.name.as_str().into(),
        }
        let asked_at = self.world.now();
        let mut deadline = force_after.map(|after| self.world.now() + after);
        let force = |spec: &mut Value, deadline| {
            spec["deadline"] = stamp(deadline);
            spec["force"] = true.into();
        };
        if let Some(deadline) = deadline {
            force(&mut spec, deadline);
        }
        let name = format!("drain-{}-{}", self.machine.name, self.world.lock().store().revision());
        let record = json!({"metadata": {"name": name}, "spec": spec});
        self.world.lock().insert("person", Kind::Record, &name, record);
        if let Some((after, edit)) = edit {
            sleep(after).await;
            let mut state = self.world.lock();
            deadline = None;
            match edit {
                Edit::Delete => state.remove("person", Kind::Record, &name),
                Edit::Cancel => state
                    .edit("person", Kind::Record, &name, |record| record["spec"]["cancelled"] = true.into()),
                Edit::SetDeadline(after) => {
                    let moved = *deadline.insert(state.now() + after);
                    state.edit("person", Kind::Record, &name, |record| force(&mut record["spec"], moved));
                }
            }
        }
        // The run must not end while davit is rightly waiting for this.
        if let Some(deadline) = deadline {
            sleep(self.world.now().duration_until(deadline).try_into().unwrap_or_default()).await;
            // A policy may have given the node back by now.
            let is_live = self
                .world
                .lock()
                .store()
                .get(Kind::Record, &name)
                .is_some_and(|it| it.status()["message"] != "The node is given back.");
            if edit.is_none() && is_live {
                self.meet_deadline(asked_at);
            }
        }
    }

    pub(super) async fn toggle_taint(&self, times: u32) {
        let key = format!("example.com/taint-{}", self.world.lock().store().revision());
        for _ in 0..times {
            let taint = json!({"key": key, "effect": "NoSchedule", "timeAdded": stamp(self.world.now())});
            self.edit_node("tainter", |node| {
                let mut taints = list(&node["spec"]["taints"]).to_vec();
                match taints.iter().position(|taint| taint["key"] == key) {
                    Some(index) => drop(taints.remove(index)),
                    None => taints.push(taint),
                }
                node["spec"]["taints"] = taints.into();
            });
            self.wait(5, 1_500).await;
        }
    }

    pub(super) async fn cordon(&self, lifted_after: Option<Duration>) {
        self.edit_node("person", |node| node["spec"]["unschedulable"] = true.into());
        if let Some(after) = lifted_after {
            sleep(after).await;
            self.overwrite(false, true);
        }
    }

    pub(super) fn exclude(&self) {
        self.edit_node("person", |node| node["metadata"]["labels"][EXCLUSION] = "true".into());
    }

    pub(super) fn overwrite(&self, drops_taint: bool, uncordons: bool) {
        self.edit_node("person", |node| {
            let spec = &mut node["spec"];
            if drops_taint {
                spec["taints"] = list(&spec["taints"])
                    .iter()
                    .filter(|taint| !is_fence_taint(text(&taint["key"])))
                    .cloned()
                    .collect();
            }
            if uncordons {
                spec["unschedulable"] = false.into();
            }
        });
    }

    pub(super) fn bind_late_pod(&self, tolerates_all: bool) {
        let mut state = self.world.lock();
        let (key, mut pod) = App { tolerates_all, ..App::new("late", &[]) }.pod(state.store().revision());
        bind(&mut pod, &self.machine.name, state.now());
        state.insert("person", Kind::Pod, &key, pod);
    }

    pub(super) fn kill_pod(&self) {
        if let Some(pod) = self.any_pod() {
            self.world.lock().remove("person", Kind::Pod, &pod);
        }
    }

    pub(super) async fn hold_pod(&self) {
        let Some(pod) = self.any_pod() else { return };
        let set = |finalizers: Value| {
            self.world
                .lock()
                .edit("finalizer", Kind::Pod, &pod, |pod| pod["metadata"]["finalizers"] = finalizers);
        };
        set(json!(["example.com/hold"]));
        self.wait(60_000, 100_000).await;
        set(json!([]));
    }

    pub(super) fn relax_budget(&self, deletes: bool) {
        let state = &mut *self.world.lock();
        let budgets: Vec<_> = state.store().all(Kind::Budget).map(|budget| budget.key.clone()).collect();
        match state.rng.choice(budgets) {
            Some(key) if deletes => state.remove("person", Kind::Budget, &key),
            Some(key) => {
                state.edit("person", Kind::Budget, &key, |budget| budget["spec"]["minAvailable"] = 0.into())
            }
            None => {}
        }
    }

    fn any_pod(&self) -> Option<String> {
        let state = &mut *self.world.lock();
        let pods: Vec<_> = state.store().pods_on(&self.machine.name).map(|pod| pod.key.clone()).collect();
        state.rng.choice(pods)
    }

    pub(super) fn set_taint(&self, who: &'static str, key: &str, taint: Option<Value>) {
        self.edit_node(who, |node| {
            let others = list(&node["spec"]["taints"]).iter().filter(|taint| taint["key"] != key);
            node["spec"]["taints"] = others.cloned().chain(taint).collect();
        });
    }

    pub(super) fn edit_node(&self, who: &'static str, edit: impl FnOnce(&mut Value)) {
        self.world.lock().edit(who, Kind::Node, &self.machine.name, edit);
    }
}

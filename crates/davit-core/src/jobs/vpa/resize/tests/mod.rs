//! What the tests of resizes share.

mod in_place;
mod query_gates;
mod replacements;
mod shrinks;
mod turns;

use std::sync::Arc;

use super::plan_resizes;
use crate::{
    cluster::{
        Amounts, FenceNote, Node, OwnerSnapshot, Pod, PodPhase, RESIZE_ANNOTATION, Readiness, ResizeNote,
        ResizeStage, Resource, Size, Sizing, Workload,
    },
    disruption::{DisruptionAction, LastEviction, Ledger, Phase, Record, Turn},
    jobs::{
        Action, Fact, Observation, Plan, Situation,
        vpa::{
            action::ResizeAction,
            model::{EvictionRequirement, Recommendation, UpdateMode, Vpa},
            settings::ResizeSettings,
        },
    },
    kernel::{
        History, Key, Meta, Outcome, Quantity, Refusal, ResizeStep, Selector, Step, Subject, Update, digest,
    },
    testing::*,
};

impl World {
    pub fn edit_vpa(&mut self, edit: impl FnOnce(&mut Vpa)) {
        let mut vpa = self.view.vpas().last_seen().iter().next().unwrap().clone();
        edit(&mut vpa);
        vpa.meta.version = self.next_version();
        self.view.observe(Observation::Vpa(Update::Changed(vpa)));
    }

    fn edit_member(&mut self, name: &str, edit: impl FnOnce(&mut Pod)) {
        let mut pod = self.view.pods().last_seen().get(&Key::new("app", name)).unwrap().clone();
        edit(&mut pod);
        self.put_pod(pod);
    }

    /// Answers every read and stores every note. Returns what is then asked of the pods.
    pub fn resizes(&mut self) -> Vec<String> {
        for _ in 0..50 {
            let actions = self.plan().actions;
            let is_own = |action: &&Action| {
                !matches!(
                    action,
                    Action::Disruption(DisruptionAction::Evict { .. })
                        | Action::Resize(ResizeAction::Resize { .. })
                )
            };
            match actions.iter().find(is_own).cloned() {
                Some(Action::Disruption(DisruptionAction::ReadOwner { owner, .. })) => {
                    let replicas = Some(self.view.pods().last_seen().iter().count() as u32);
                    let look = Arc::new(OwnerSnapshot::Found(Workload {
                        selector: Some(Selector::default()),
                        replicas,
                        ..Workload::default()
                    }));
                    self.view.observe(Observation::Cloud(Fact::Owner { owner, look }, self.now));
                }
                Some(Action::Resize(ResizeAction::NoteTurns { note, .. })) => {
                    self.edit_vpa(|vpa| vpa.note = note)
                }
                Some(Action::Resize(ResizeAction::Annotate { pod, annotations, .. })) => {
                    self.edit_member(&pod.key.name, |pod| {
                        sizing(pod).note = annotations[RESIZE_ANNOTATION]
                            .as_str()
                            .map(|note| serde_json::from_str(note).unwrap());
                        sizing(pod).is_marked = true;
                    })
                }
                _ => {
                    return actions.iter().map(|action| action.to_string().replace("pod app/", "")).collect();
                }
            }
        }
        panic!("it never settles");
    }

    /// Why the pod is not resized, or why it is.
    pub fn reason_for(&self, name: &str) -> String {
        let (view, history, settings, now) = (&self.view, &self.history, &self.settings, self.now);
        let workload = workload();
        let all = plan_resizes(
            Situation::new(view, history, settings, now).for_job(&settings.vpa),
            &workload,
            &mut Plan::new(now),
        );
        all.into_iter().find(|it| &*it.pod.meta.key.name == name).unwrap().reason.into()
    }

    /// The pod's owner has put another with the recommended size in its place.
    fn recreate(&mut self, name: &str, ready: bool) {
        self.delete::<Pod>("app", name);
        self.put_pod(Pod { ready, ..member(&format!("new-{name}"), 500) });
    }

    /// The kubelet has taken the withdrawal of pod a's resize.
    fn confirm_withdrawal(&mut self) {
        self.edit_member("a", |pod| {
            *sizing(pod) =
                Sizing { generation: 3, note: pod.sizing.note.clone(), ..(*member("a", 100).sizing).clone() }
        });
    }

    fn fail_resize(&mut self, outcome: Outcome, times: usize) {
        let action = self.plan().actions.remove(0);
        assert_eq!(action.key().step, Step::Resize(ResizeStep::Resize));
        (0..times).for_each(|_| self.finish(&action, outcome.clone()));
    }
}

pub fn all_due(mode: UpdateMode, names: &str) -> World {
    sized(mode, names.split(' ').map(|name| member(name, 100)))
}

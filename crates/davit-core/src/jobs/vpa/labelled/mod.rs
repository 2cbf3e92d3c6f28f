//! A VPA for each workload in a labelled namespace, as Goldilocks keeps them.
//!
//! `model.rs` has what the labels say, and `spec.rs` the VPA that follows from that. This file decides whether a
//! workload gets one, and `write.rs` plans the writes. `own.rs` tells davit's VPAs from everybody else's.

mod index;
mod model;
mod own;
mod spec;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use index::LabelledIndex;
pub use model::{
    LabelledState, MARKED_KINDS, Marked, MarkedAs, MarkedCronJob, MarkedDaemonSet, MarkedDeployment,
    MarkedNamespace, MarkedStatefulSet, Marks,
};
pub use own::{MANAGED_LABEL, WRITTEN_ANNOTATION, Written, is_own, seal};

use self::{spec::Spec, write::Writer};
use super::{Situation, action::ResizeAction, model::UpdateMode, resize::is_topmost};
use crate::{
    cluster::Resource,
    jobs::{Action, Plan, View},
    kernel::{EventReason, Key, Reference},
};

/// The plan for the VPA of one workload, which may have been deleted.
pub(crate) fn plan_labelled(situation: Situation<'_>, workload: &Reference, plan: &mut Plan) {
    let Situation { view, settings, .. } = situation;
    if !settings.keeps_namespace_vpas() || !settings.scope.covers(&workload.namespace) {
        return;
    }
    let Ok(namespaces) = plan.timer.require_known(view.marked_namespaces()) else { return };
    let namespace = namespaces.named(&workload.namespace).map(|it| &it.0);
    let Some((namespace, asked)) = namespace.and_then(|it| Some((it, it.asking()?))) else {
        Writer { situation, workload, namespace: None }.remove(plan);
        return;
    };
    let writer = Writer { situation, workload, namespace: Some(&namespace.meta) };
    plan.summary.labelled = match view.marked(workload, &mut plan.timer) {
        Ok(Some(marked)) => Some(plan_workload(&writer, (namespace, asked), marked, plan)),
        Ok(None) => {
            writer.remove(plan);
            None
        }
        Err(_) => Some(LabelledState::Pending),
    };
}

fn plan_workload(
    writer: &Writer<'_>,
    (namespace, asked): (&Marked, &Marks),
    marked: &Marked,
    plan: &mut Plan,
) -> LabelledState {
    let Writer { situation, workload, .. } = *writer;
    let (view, unmarked) = (situation.view, Marks::default());
    let own = marked.marks.as_deref().unwrap_or(&unmarked);
    let mut targets = [workload].into_iter().chain(marked.controller.as_deref());
    if targets.any(|target| view.vpas_of(target).any(|vpa| !vpa.is_own())) {
        writer.remove(plan);
        return LabelledState::Covered;
    }
    // A VPA sizes no pod unless its target is the highest owner that can be scaled.
    let is_wanted = match &marked.controller {
        _ if own.is_enabled == Some(false) => Some(false),
        Some(_) => is_topmost(situation, workload, plan),
        None => Some(true),
    };
    match is_wanted {
        Some(true) => {}
        Some(false) => {
            writer.remove(plan);
            return LabelledState::Excluded;
        }
        None => return LabelledState::Pending,
    }
    if let Some(flaw) = &asked.flaw {
        let message = format!("The VPAs in namespace {} are Off: {flaw}.", workload.namespace);
        writer.emit(EventReason::InvalidVpaLabel(MARKED_KINDS[0]), &namespace.meta, message, plan);
    }
    if let Some((flaw, kind)) = own.flaw.as_ref().zip(model::kind_of(workload)) {
        let message = format!("The VPA of {workload} is Off: {flaw}.");
        writer.emit(EventReason::InvalidVpaLabel(kind), &marked.meta, message, plan);
    }
    if spec::mode(asked, own) != UpdateMode::Off && plan.timer.require_known(view.autoscalers()).is_err() {
        return LabelledState::Pending;
    }
    let is_scaled = |it: &Resource| view.autoscalers_of(workload).any(|autoscaler| autoscaler.measures[*it]);
    let scaled: Vec<_> = Resource::ALL.into_iter().filter(is_scaled).collect();
    match writer.keep(&Spec::of(workload, asked, own, &scaled), &marked.meta, plan) {
        LabelledState::Managed if asked.flaw.is_some() || own.flaw.is_some() => LabelledState::Invalid,
        state => state,
    }
}

/// For `davit release`: the deletions of davit's own VPAs and their checkpoints, and of the checkpoints that such VPAs
/// have left behind within the last hour.
pub(crate) fn give_back_vpas(view: &View) -> impl Iterator<Item = Vec<Action>> {
    let orphans = view.checkpoints().last_seen().iter().filter(|it| {
        let vpa = Key::new(it.meta.key.namespace.clone(), it.vpa.clone());
        let vpas = view.vpas().last_seen();
        own::is_named_as_own(&vpa) && vpas.failure().is_none() && vpas.get(&vpa).is_none()
    });
    let orphans =
        orphans.map(|it| vec![ResizeAction::DeleteCheckpoint { checkpoint: it.meta.clone() }.into()]);
    let own = view.vpas().last_seen().iter().filter(|vpa| vpa.is_own()).map(|vpa| {
        let checkpoints = view.checkpoints_of(&vpa.meta.key);
        let deletions = checkpoints.map(|it| ResizeAction::DeleteCheckpoint { checkpoint: it.meta.clone() });
        deletions.chain([ResizeAction::DeleteVpa { vpa: vpa.meta.clone() }]).map(Action::from).collect()
    });
    own.chain(orphans)
}

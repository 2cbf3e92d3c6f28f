//! The writes that bring a workload's own VPA into line, and what follows when the API server refuses one.

use jiff::SignedDuration;

use super::{
    model::{LabelledState, MARKED_KINDS, kind_of},
    own::{Written, names},
    spec::Spec,
};
use crate::{
    jobs::{
        Plan,
        vpa::{Situation, action::ResizeAction, model::Vpa},
    },
    kernel::{
        Attempt, Event, EventOptions, EventReason, Meta, NodeName, Reference, Refusal, Step, digest,
        time::{after, seconds},
    },
};

/// How long a write that is refused is not asked for. Every workload may have one, so they must not be tried often.
const REFUSED_PAUSE: SignedDuration = seconds(60);
/// After so many refusals in a row, RBAC is taken to mean it. A new role takes a moment to come into force.
const FORBIDDEN_MAX: u32 = 3;

/// Plans the writes for one workload.
#[derive(Clone, Copy)]
pub(super) struct Writer<'a> {
    pub situation: Situation<'a>,
    pub workload: &'a Reference,
    /// The workload's namespace, while that asks for VPAs.
    pub namespace: Option<&'a Meta>,
}

impl<'a> Writer<'a> {
    /// There are two only if two leaders chose different names.
    fn own_vpas(&self) -> impl Iterator<Item = &'a Vpa> {
        self.situation.view.vpas_of(self.workload).filter(|vpa| vpa.is_own())
    }

    /// Deletes the workload's own VPA. Its checkpoints outlive it for a while, as any VPA's do.
    pub fn remove(&self, plan: &mut Plan) {
        for vpa in self.own_vpas() {
            self.ask(ResizeAction::DeleteVpa { vpa: vpa.meta.clone() }, plan);
        }
    }

    /// Gives the workload one VPA with this spec. `about` is the workload's own identity, for Events.
    pub fn keep(&self, wanted: &Spec, about: &Meta, plan: &mut Plan) -> LabelledState {
        let mut own = self.own_vpas();
        let vpa = own.next();
        for spare in own {
            self.ask(ResizeAction::DeleteVpa { vpa: spare.meta.clone() }, plan);
        }
        if vpa.is_some_and(|vpa| has_spec(vpa, wanted)) {
            return LabelledState::Managed;
        }
        let Some(write) = self.write(vpa, wanted) else {
            self.tell_of_refusal("other VPAs have each name that it could have", about, plan);
            // Those VPAs have other targets, so their going does not outdate this plan.
            plan.timer.set(after(self.situation.now, REFUSED_PAUSE));
            return LabelledState::Pending;
        };
        let Some(denial) = self.last_attempt(&write).filter(|it| it.was_refused(Refusal::Denied)) else {
            self.ask(write, plan);
            return LabelledState::Pending;
        };
        self.tell_of_refusal(denial.outcome.error().unwrap_or_default(), about, plan);
        plan.keeps_history = true;
        let idle = Spec::idle(self.workload);
        let is_idle = vpa.is_some_and(|vpa| has_spec(vpa, &idle));
        if plan.timer.set(after(denial.at, REFUSED_PAUSE)).is_due() {
            self.ask(write, plan);
        } else if !is_idle && idle != *wanted {
            // The VPA must not go on in an earlier mode, or within earlier bounds.
            self.write(vpa, &idle).into_iter().for_each(|write| self.ask(write, plan));
        }
        if is_idle { LabelledState::Invalid } else { LabelledState::Pending }
    }

    /// The write that stores the spec. It is `None` if there is no VPA yet, and no name is free.
    fn write(&self, vpa: Option<&Vpa>, spec: &Spec) -> Option<ResizeAction> {
        let all = self.situation.view.vpas().last_seen();
        let meta = match vpa {
            Some(vpa) => vpa.meta.clone(),
            None => Meta { key: names(self.workload).find(|key| all.get(key).is_none())?, ..Meta::default() },
        };
        let generation = vpa.map_or(0, |vpa| vpa.generation).saturating_add(1);
        Some(ResizeAction::WriteVpa {
            vpa: meta,
            mode: spec.mode,
            spec: spec.json.clone(),
            written: Written { spec: spec.digest.clone(), generation },
        })
    }

    /// A denial is one of the spec, so it counts whether that was to be created or patched in.
    fn last_attempt(&self, action: &ResizeAction) -> Option<&'a Attempt> {
        let (step, object) = action.target();
        self.situation.history.last(Step::Resize(step), &object)
    }

    /// Asks for the write, unless a VPA could be missing from the view or davit has just been forbidden it.
    fn ask(&self, action: ResizeAction, plan: &mut Plan) {
        // A kind whose CRD is not installed is known, and has no version.
        if !plan.timer.require_current(self.situation.view.vpas()).is_ok_and(|vpas| vpas.has_seen(1)) {
            plan.timer.awaits_view = true;
            return;
        }
        let is_forbidden = |it: &&Attempt| it.was_refused(Refusal::Forbidden) && it.repeats >= FORBIDDEN_MAX;
        if let Some(refusal) = self.last_attempt(&action).filter(is_forbidden) {
            if let Some(namespace) = self.namespace {
                let message = format!(
                    "davit may not write the VPAs that namespace {} asks for; allow create, patch and delete on verticalpodautoscalers in its RBAC role.",
                    namespace.key
                );
                self.emit(EventReason::VpaNotWritten(MARKED_KINDS[0]), namespace, message, plan);
            }
            plan.keeps_history = true;
            if plan.timer.set(after(refusal.at, REFUSED_PAUSE)).is_pending() {
                return;
            }
        }
        plan.actions.push(action.into());
    }

    fn tell_of_refusal(&self, why: &str, about: &Meta, plan: &mut Plan) {
        let Some(kind) = kind_of(self.workload) else { return };
        let (workload, why) = (self.workload, why.trim_end_matches('.'));
        let message = format!("{workload} cannot have the VPA that its labels ask for: {why}.");
        self.emit(EventReason::VpaNotWritten(kind), about, message, plan);
    }

    /// Emits an Event about the workload or its namespace. Each message is told once.
    pub fn emit(&self, reason: EventReason, about: &Meta, message: String, plan: &mut Plan) {
        plan.events.push(Event {
            reason,
            about: about.clone(),
            node: NodeName::default(),
            cause: None,
            dedup_key: digest(&message),
            message,
            at: self.situation.now,
            options: EventOptions::default(),
        });
    }
}

/// Whether the VPA has the spec, or what the API server made of it and nobody has edited since.
fn has_spec(vpa: &Vpa, spec: &Spec) -> bool {
    let is_as_written = |written: &Written| {
        // A write that left the stored spec as it was did not raise the generation.
        written.spec == spec.digest && [0, 1].contains(&written.generation.saturating_sub(vpa.generation))
    };
    vpa.spec_digest == spec.digest
        || (vpa.mode == spec.mode && vpa.written.as_deref().is_some_and(is_as_written))
}

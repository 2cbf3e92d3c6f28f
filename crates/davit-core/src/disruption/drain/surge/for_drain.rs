//! A drain's part in a surge: which of its pods wait for a replacement, and for how long.

use jiff::SignedDuration;

use super::{Replacer, Surge, opted_in, target::room};
use crate::{
    cluster::{Node, Pod, Readiness, Replaced},
    disruption::{
        Plan, Situation,
        record::{Disruption, Record, Rules, deadline},
    },
    kernel::{
        Cause, Timer,
        time::{after, is_future, seconds},
    },
};

/// A replacement that takes longer is reported. A drain whose machine may go at any moment then goes on without it.
const PATIENCE: SignedDuration = seconds(300);

/// One drain's use of surges.
pub(crate) struct Surger<'a> {
    pub situation: Situation<'a>,
    pub rules: &'a Rules<'a>,
    pub node: &'a Node,
    pub disruption: &'a Disruption<'a>,
}

impl Surger<'_> {
    /// Where the replacement stands, for a pod whose delete time has not come.
    pub fn state(&self, pod: &Pod, timer: &mut Timer) -> Surge {
        let Situation { view, history, settings, now, .. } = self.situation;
        let is_alive =
            self.node.readiness == Readiness::Ready && self.disruption.cause() != Cause::InstanceStopped;
        let applies = settings.drain.surges && is_alive && pod.owned_by("Deployment").is_some();
        if !applies {
            return Surge::Clear;
        }
        let Some(fence) = self.node.fence() else { return Surge::Clear };
        let fenced_at = if is_future(fence.since, now) { history.began } else { fence.since };
        let is_slow = timer.set(after(fenced_at, PATIENCE)).is_due();
        let may_go = |record: &&Record| self.may_go_unannounced(record);
        if is_slow && self.disruption.deadline().is_none() && self.disruption.records.iter().any(may_go) {
            return Surge::Clear;
        }
        let is_opted_in = opted_in(view, self.rules, pod).is_some();
        // A drain that cannot wait goes by the Deployments that were last seen.
        let was_listed = view.deployments().current_as_of().is_some();
        if !is_opted_in && was_listed && !self.disruption.can_wait(self.situation, self.node, timer) {
            return Surge::Clear;
        }
        if !pod.ready {
            // Had it become Ready before the fence, unseen, another drain might be counting on it.
            let is_doubtful = view.pods().current_as_of() < Some(fenced_at) && is_opted_in;
            timer.awaits_view |= is_doubtful;
            return if is_doubtful { Surge::Starting } else { Surge::Clear };
        }
        let replacer = Replacer(self.situation);
        match replacer.state(self.rules, pod, timer) {
            Surge::Starting if is_slow => Surge::Stalled(match replacer.require_view(timer) {
                Ok(()) => "Its replacement is not Ready, 5 minutes after the fence.".into(),
                Err(unknown) => format!("Waiting for {unknown}."),
            }),
            state => state,
        }
    }

    /// Whether the machine may be taken at any moment, so that waiting would only cost the pod its graceful stop. One
    /// that is being scaled in stays until davit releases it, unless its deadline or its hook runs out.
    fn may_go_unannounced(&self, record: &Record) -> bool {
        let is_hook_lapsing = record.spec.hook.is_some()
            && (record.status.released_at.is_some()
                || !self.situation.settings.hooks.heartbeat_until.is_positive());
        !deadline::is_voluntary(self.situation, record)
            && (record.spec.cause != Cause::ScaleIn || record.spec.deadline.is_some() || is_hook_lapsing)
    }

    /// Asks for an extra pod for each of these, which are all `Wanted`: one write for each Deployment.
    pub(crate) fn raise(&self, pods: Vec<&Pod>, plan: &mut Plan) {
        let Some(fence) = self.node.fence() else { return };
        let entry = |pod: &Pod| Replaced {
            uid: pod.meta.uid.clone(),
            node: self.node.name(),
            fence: fence.since,
            version: self.node.meta.version,
            ..Replaced::default()
        };
        plan.actions.extend(Replacer(self.situation).raise_all(
            self.node,
            pods.into_iter().map(|pod| (pod, entry(pod))).collect(),
            |target, note, _| room(target, note) > 0,
            self.disruption.deadline(),
        ));
    }
}

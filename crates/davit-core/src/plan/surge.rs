//! Replacement first: one extra pod for each that must leave, and the count put back after.
//!
//! A drain adds its pods to the note on the Deployment or its autoscaler. `plan_restore` takes them off.

use crate::timer::Timer;
use jiff::{SignedDuration, Timestamp};

use super::{Disruption, Plan, Settings, Situation, disruption_of, fence, rules::Rules, turn};
use crate::{
    action::{Action, Borrowed, Scaled, Step},
    history::Attempt,
    model::{
        Autoscaler, Cause, Deployment, Key, Meta, Name, Node, Object, Pod, Readiness, Record, Replaced,
        Scale, SurgeNote, Turn, Vpa, digest,
    },
    time::{after, is_future, seconds},
    view::{Table, Unknown, View},
};

/// The value of the label `davit.dev/surged`, where any installation may act.
const ANYONES: &str = "true";
/// A replacement that takes longer is reported. A drain whose machine may go at any moment then goes on without it.
const PATIENCE: SignedDuration = seconds(300);
/// A fence or a turn is stored within this long of the time that it bears.
const WRITE_TIME: SignedDuration = seconds(60);
/// Bounds the note, and the capacity that one workload asks for.
const EXTRA_PODS_MAX: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Surge {
    /// It needs no replacement, or has one.
    Clear,
    /// It should have one and must not, so it goes without.
    Unfit(String),
    /// Its extra pod is yet to be asked for.
    Wanted,
    Starting,
    Stalled(String),
}

/// The object whose count is raised.
#[derive(Clone, Copy)]
struct Target<'a> {
    kind: Scaled,
    meta: &'a Meta,
    scale: &'a Scale,
    max: u32,
}

impl<'a> Target<'a> {
    fn deployment(deployment: &'a Deployment) -> Self {
        Self {
            kind: Scaled::Deployment,
            meta: &deployment.meta,
            scale: &deployment.scale,
            max: i32::MAX.unsigned_abs(),
        }
    }

    fn autoscaler(autoscaler: &'a Autoscaler) -> Self {
        Self {
            kind: Scaled::Autoscaler,
            meta: &autoscaler.meta,
            scale: &autoscaler.scale,
            max: autoscaler.max,
        }
    }

    fn of(view: &'a View, deployment: &'a Deployment) -> Self {
        let autoscaler = view.autoscaler_of(&deployment.meta.key).filter(|_| deployment.scale.note.is_none());
        autoscaler.map_or(Self::deployment(deployment), Self::autoscaler)
    }

    /// davit removes a note only when its pods have gone or their fences have, so one that is lost sooner was reset.
    fn note(self, view: &View) -> Option<&'a SurgeNote> {
        let is_owed = |entry: &Replaced| {
            has_same_cause(view, entry) && view.pods_on(&entry.node).any(|pod| is_active(pod, entry))
        };
        self.scale.note.as_ref().or(self
            .scale
            .lost_note
            .as_ref()
            .filter(|note| note.pods.iter().any(is_owed)))
    }

    /// The write that leaves exactly these pods in the note.
    fn write(
        self,
        settings: &Settings,
        requester: Name,
        mut note: SurgeNote,
        deadline: Option<Timestamp>,
    ) -> Action {
        let is_intact = self.scale.value == note.surged;
        let extra = u32::try_from(note.pods.len()).unwrap_or(u32::MAX);
        note.surged =
            if extra == 0 { note.original } else { note.ready.saturating_add(extra).max(note.original) };
        let (value, note) = (is_intact.then_some(note.surged), (extra > 0).then_some(note));
        let owners = self.scale.ownership.to_note().filter(|_| note.is_some());
        let label = if note.is_some() { ANYONES.into() } else { installation(settings) };
        Action::Scale {
            requester,
            kind: self.kind,
            object: self.meta.clone(),
            value,
            note,
            owners,
            label,
            deadline,
        }
    }

    fn disown(self, settings: &Settings) -> Option<Action> {
        let own = installation(settings);
        let is_ours = &*own == ANYONES
            || self.scale.label.as_ref().is_none_or(|label| &**label == ANYONES || *label == own);
        let kind = if self.kind == Scaled::Deployment { Borrowed::Replicas } else { Borrowed::MinReplicas };
        (is_ours && self.scale.is_owed_back()).then(|| Action::Disown { kind, object: self.meta.clone() })
    }
}

/// With the note goes all that ties a count to a node, and an installation must not write for another's nodes.
fn installation(settings: &Settings) -> Name {
    let selector = &settings.node_selector.0;
    if selector.is_empty() { ANYONES.into() } else { digest(&format!("{selector:?}")).into() }
}

fn is_active(pod: &Pod, entry: &Replaced) -> bool {
    pod.meta.uid == entry.uid && pod.is_active()
}

/// Whether what the entry was made for still stands: the same fence or, for a resize, the same turn.
fn has_same_cause(view: &View, entry: &Replaced) -> bool {
    if entry.vpa.is_some() {
        let turn = vpa_of(view, entry).and_then(|vpa| vpa.surging_turn(&entry.uid));
        return turn.is_some_and(|turn| turn.since == entry.fence);
    }
    view.nodes().named(&entry.node).and_then(Node::last_note).is_some_and(|note| note.since == entry.fence)
}

fn vpa_of<'a>(view: &'a View, entry: &Replaced) -> Option<&'a Vpa> {
    let name = entry.vpa.clone()?;
    let pod = view.pods_on(&entry.node).find(|pod| pod.meta.uid == entry.uid)?;
    view.vpas().last_seen().get(&Key::new(pod.meta.key.namespace.clone(), name))
}

/// Whether another leader made the entry, for a fence or a turn that this view has yet to show.
fn is_ahead_of<T: Object>(
    table: &Table<T>,
    cause: Option<&T>,
    entry: &Replaced,
    holder: &Meta,
    now: Timestamp,
) -> bool {
    // A version from a backup may never be reached, so the watch's time counts too.
    cause.is_none_or(|cause| cause.meta().version < entry.version)
        && table.awaits(entry.version, holder)
        && !is_future(entry.fence, now)
        && table.current_as_of() < Some(after(entry.fence, WRITE_TIME))
}

/// Whoever reads the note must have seen all that its writers saw, or it might count on a pod whose entry has left with it.
fn stamped(view: &View, note: SurgeNote) -> SurgeNote {
    let seen = view.pods().last_seen().watched_version();
    SurgeNote { pods_version: note.pods_version.max(Some(seen)), ..note }
}

fn active_pods(view: &View, deployment: &Key) -> u32 {
    u32::try_from(view.pods_of_deployment(deployment).filter(|pod| pod.is_active()).count())
        .unwrap_or(u32::MAX)
}

fn requester(node: &Node, target: Target<'_>) -> Name {
    format!("{}/{}", node.meta.uid, target.meta.uid).into()
}

/// The pod's Deployment, if it has opted in.
pub(super) fn opted_in<'a>(view: &'a View, rules: &Rules<'_>, pod: &Pod) -> Option<&'a Deployment> {
    let by_policy = || rules.for_drain(|drain| drain.surge);
    view.deployment_of(pod).filter(|deployment| deployment.opts_in.or_else(by_policy) == Some(true))
}

/// Why the pod must not be given a replacement first.
pub(super) fn objection(view: &View, deployment: &Deployment, pod: &Pod) -> Option<String> {
    let is_exclusive = |name: &&Name| {
        let claim =
            view.volume_claims().last_seen().get(&Key::new(pod.meta.key.namespace.clone(), (*name).clone()));
        !claim.is_some_and(|claim| claim.is_shared)
    };
    let by_claim = || {
        pod.template
            .claims
            .iter()
            .find(is_exclusive)
            .map(|name| format!("has the ReadWriteOnce claim {name}"))
    };
    let why = deployment.objection.map(str::to_owned).or_else(by_claim)?;
    Some(format!("Deployment {} {why}", deployment.meta.key))
}

/// What a surge comes to for one pod, whatever it must leave for.
pub(super) struct Replacer<'a>(pub Situation<'a>);

impl Replacer<'_> {
    pub fn state(&self, rules: &Rules<'_>, pod: &Pod, timer: &mut Timer) -> Surge {
        let view = self.0.view;
        match opted_in(view, rules, pod) {
            None if timer.require_current(view.deployments()).is_ok() => Surge::Clear,
            Some(deployment) if self.require_view(timer).is_ok() => self.progress(deployment, pod),
            _ => Surge::Starting,
        }
    }

    /// Every kind that says whether a pod gets a replacement, which count to raise, and whether it has come.
    pub fn require_view(&self, timer: &mut Timer) -> Result<(), Unknown> {
        let (situation, view) = (self.0, self.0.view);
        timer.require_current(view.deployments())?;
        timer.require_current(view.autoscalers())?;
        timer.require_known(view.volume_claims())?;
        timer.require_current(view.pods()).map(drop)
    }

    /// The write that asks for an extra pod in place of one that is to be evicted for its size.
    pub(crate) fn raise_for_resize(&self, pod: &Pod, vpa: &Vpa, turn: &Turn) -> Option<Action> {
        let deployment = self.0.view.deployment_of(pod)?;
        let (target, uid) = (Target::of(self.0.view, deployment), pod.meta.uid.clone());
        let mut note = self.note_to_extend(deployment, target);
        note.pods.retain(|entry| entry.uid != uid);
        note.pods.push(Replaced {
            uid: uid.clone(),
            node: pod.node.clone()?,
            fence: turn.since,
            version: vpa.meta.version,
            vpa: Some(vpa.meta.key.name.clone()),
        });
        Some(target.write(self.0.settings, uid, note, None))
    }

    fn progress(&self, deployment: &Deployment, pod: &Pod) -> Surge {
        let (view, key) = (self.0.view, &deployment.meta.key);
        let target = Target::of(view, deployment);
        let (what, note) = (format!("{} {}", target.kind, target.meta.key), target.note(view));
        if let Some(note) = note.filter(|note| note.surged != target.scale.value) {
            let (ours, theirs) = (note.surged, target.scale.value);
            return Surge::Stalled(format!(
                "davit set {what} to {ours}, and something has reset it to {theirs}."
            ));
        }
        let place =
            note.and_then(|note| Some((note, note.pods.iter().position(|entry| entry.uid == pod.meta.uid)?)));
        let Some((note, place)) = place.filter(|_| target.scale.note.is_some()) else {
            return self.before_surge(deployment, target, pod, place.is_some());
        };
        let is_scaled = deployment.is_observed && deployment.scale.value >= note.surged;
        let staying = view.pods_of_deployment(key).filter(|other| self.will_serve(other, note, place));
        let is_behind = note.pods_version.is_some_and(|it| view.pods().last_seen().awaits(it, target.meta));
        if is_scaled && !is_behind && staying.count() >= note.ready as usize {
            return Surge::Clear;
        }
        let unplaced = view.pods_of_deployment(key).filter(|other| other.is_active()).find_map(|other| {
            Some(format!(
                "pod {} cannot be scheduled: {}",
                other.meta.key.name,
                other.unschedulable.as_ref()?
            ))
        });
        let trouble = deployment.failure.clone().or(unplaced);
        trouble.map_or(Surge::Starting, |why| Surge::Stalled(format!("Its replacement cannot start: {why}")))
    }

    fn before_surge(&self, deployment: &Deployment, target: Target<'_>, pod: &Pod, is_listed: bool) -> Surge {
        let (view, key) = (self.0.view, &deployment.meta.key);
        if let Some(why) = objection(view, deployment, pod).filter(|_| !is_listed) {
            return Surge::Unfit(why);
        }
        let what = format!("{} {}", target.kind, target.meta.key);
        if target.kind == Scaled::Autoscaler && view.autoscaler_of(key).is_some_and(|it| it.is_generated) {
            return Surge::Stalled(format!("Another controller owns {what}, and would reset it."));
        }
        // Until a scale-down is over, a pod that looks Ready may be about to go.
        if !deployment.is_observed || active_pods(view, key) > deployment.scale.value {
            return Surge::Starting;
        }
        let note = self.note_to_extend(deployment, target);
        if !is_listed && room(target, &note) == 0 {
            return match note.pods.is_empty() {
                true => Surge::Stalled(format!(
                    "There is no room to raise {what}: its maximum is {}.",
                    target.max
                )),
                false => Surge::Starting,
            };
        }
        Surge::Wanted
    }

    fn note_to_extend(&self, deployment: &Deployment, target: Target<'_>) -> SurgeNote {
        let (value, ready) = (target.scale.value, deployment.scale.value);
        let first = || SurgeNote { original: value, surged: value, ready, ..SurgeNote::default() };
        stamped(self.0.view, target.note(self.0.view).cloned().unwrap_or_else(first))
    }

    /// Whether the pod can be counted on once the note's pods up to `place` have gone. Those after it go only on a
    /// stricter count, so no order of evictions, seen or unseen, takes the workload below the note's floor.
    fn will_serve(&self, pod: &Pod, note: &SurgeNote, place: usize) -> bool {
        let node = pod.node.as_ref().and_then(|name| self.0.view.nodes().named(name));
        let Some(node) = node.filter(|node| pod.is_serving() && node.readiness == Readiness::Ready) else {
            return false;
        };
        // Another leader may have evicted it for its size, whatever its place in the note.
        let mut vpas = self.0.view.vpas().last_seen().in_namespace(&pod.meta.key.namespace);
        if vpas.any(|vpa| vpa.surging_turn(&pod.meta.uid).is_some()) {
            return false;
        }
        if let Some(own_place) = note.pods.iter().position(|entry| entry.uid == pod.meta.uid) {
            return own_place > place;
        }
        // A pod that was not Ready behind a fence may have been evicted for that, with no entry.
        node.note.as_ref().is_none_or(|fence| after(pod.ready_since, seconds(1)) <= fence.since)
            || fence::was_let_through(pod, node)
            || disruption_of(self.0, node.name()).is_none_or(|it| !self.0.evicts_for(it.lead))
    }
}

/// A drain's part in that.
pub(super) struct Surger<'a> {
    pub situation: Situation<'a>,
    pub rules: &'a Rules<'a>,
    pub node: &'a Node,
    pub disruption: &'a Disruption<'a>,
}

impl Surger<'_> {
    /// For a pod whose last call has not come.
    pub fn state(&self, pod: &Pod, timer: &mut Timer) -> Surge {
        let Situation { view, history, settings, now } = self.situation;
        let is_alive =
            self.node.readiness == Readiness::Ready && self.disruption.cause() != Cause::InstanceStopped;
        let applies = settings.surges && is_alive && pod.owned_by("Deployment").is_some();
        let Some(fence) = self.node.fence().filter(|_| applies) else { return Surge::Clear };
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
        !turn::is_voluntary(self.situation, record)
            && (record.spec.cause != Cause::ScaleIn || record.spec.deadline.is_some() || is_hook_lapsing)
    }

    /// Why the write for a wanted surge keeps failing, if it does.
    pub fn failure(&self, pod: &Pod) -> Option<String> {
        let Situation { view, history, .. } = self.situation;
        let target = Target::of(view, view.deployment_of(pod)?);
        let error =
            history.last(Step::Scale, &requester(self.node, target)).and_then(Attempt::lasting_error)?;
        Some(format!("Could not raise {} {}: {error}", target.kind, target.meta.key))
    }

    /// Asks for an extra pod for each of these, which are all `Wanted`: one write for each Deployment.
    pub(crate) fn raise(&self, mut pods: Vec<&Pod>, plan: &mut Plan) {
        let (view, Some(fence)) = (self.situation.view, self.node.fence()) else { return };
        let key = |pod: &Pod| view.deployment_of(pod).map(|deployment| &deployment.meta.key);
        pods.sort_by_key(|pod| key(pod));
        for pods in pods.chunk_by(|one, other| key(one) == key(other)) {
            let Some(deployment) = view.deployment_of(pods[0]) else { continue };
            let target = Target::of(view, deployment);
            let mut note = Replacer(self.situation).note_to_extend(deployment, target);
            let new = pods.iter().filter(|pod| note.pods.iter().all(|entry| entry.uid != pod.meta.uid));
            let entry = |pod: &&Pod| Replaced {
                uid: pod.meta.uid.clone(),
                node: self.node.name().clone(),
                fence: fence.since,
                version: self.node.meta.version,
                vpa: None,
            };
            let new: Vec<_> = new.take(room(target, &note)).map(entry).collect();
            note.pods.extend(new);
            plan.actions.push(target.write(
                self.situation.settings,
                requester(self.node, target),
                note,
                self.disruption.deadline(),
            ));
        }
    }
}

fn room(target: Target<'_>, note: &SurgeNote) -> usize {
    (target.max.saturating_sub(note.ready) as usize).min(EXTRA_PODS_MAX).saturating_sub(note.pods.len())
}

fn targets<'a>(view: &'a View, key: &Key) -> impl Iterator<Item = Target<'a>> + use<'a> {
    let targets = [
        view.deployments().last_seen().get(key).map(Target::deployment),
        view.autoscaler_of(key).map(Target::autoscaler),
    ];
    targets.into_iter().flatten()
}

fn noted<'a>(view: &'a View, key: &Key) -> impl Iterator<Item = (Target<'a>, &'a SurgeNote)> + use<'a> {
    targets(view, key).filter_map(|target| Some((target, target.scale.note.as_ref()?)))
}

pub(super) fn plan_restore(situation: Situation<'_>, key: &Key, plan: &mut Plan) {
    let Situation { view, settings, now, .. } = situation;
    plan.actions.extend(targets(view, key).filter_map(|target| target.disown(settings)));
    plan.summary.is_surged = noted(view, key).next().is_some();
    if !plan.summary.is_surged
        || situation.current_nodes_and_records(&mut plan.timer).is_err()
        || plan.timer.require_current(view.pods()).is_err()
    {
        return;
    }
    let Ok(deployments) = plan.timer.require_current(view.deployments()) else { return };
    let deployment = deployments.get(key);
    for (target, note) in noted(view, key) {
        let is_intact = note.surged == target.scale.value;
        // A ReplicaSet that has yet to see the old pod go would scale down by deleting the new one.
        let has_seen_it_go = !is_intact
            || deployment.is_none_or(|deployment| deployment.failure.is_some())
            || active_pods(view, key) >= note.surged;
        let is_needed = |entry: &&Replaced| {
            let node = view.nodes().named(&entry.node);
            if node.is_some_and(|node| !settings.selects(node)) {
                return true;
            }
            let is_here = view.pods_on(&entry.node).any(|pod| is_active(pod, entry));
            let is_unseen = if entry.vpa.is_none() {
                node.is_some() && is_ahead_of(view.nodes(), node, entry, target.meta, now)
            } else {
                let is_ahead = |vpas| is_ahead_of(vpas, vpa_of(view, entry), entry, target.meta, now);
                is_here
                    && settings.resize.is_some()
                    && plan.timer.require_current(view.vpas()).ok().is_none_or(is_ahead)
            };
            plan.timer.awaits_view |= is_unseen;
            if is_here {
                is_unseen || has_same_cause(view, entry) || disruption_of(situation, &entry.node).is_some()
            } else {
                is_unseen || !has_seen_it_go
            }
        };
        let pods: Vec<_> = note.pods.iter().filter(is_needed).cloned().collect();
        if pods.is_empty() || (is_intact && pods.len() < note.pods.len()) {
            plan.actions.push(target.write(
                settings,
                target.meta.uid.clone(),
                stamped(view, SurgeNote { pods, ..note.clone() }),
                None,
            ));
        }
    }
}

/// The writes that end every surge at once.
pub(super) fn restore_all(Situation { view, settings, .. }: Situation<'_>) -> impl Iterator<Item = Action> {
    let deployments = view.deployments().last_seen().iter().map(Target::deployment);
    deployments.chain(view.autoscalers().last_seen().iter().map(Target::autoscaler)).filter_map(|target| {
        let Some(note) = target.scale.note.clone() else { return target.disown(settings) };
        let note = SurgeNote { pods: Vec::new(), ..note };
        Some(target.write(settings, target.meta.uid.clone(), note, None))
    })
}

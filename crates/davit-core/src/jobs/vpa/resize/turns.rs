//! A pod is disrupted only once its turn is stored on the VPA, by a conditional write.
//!
//! That keeps a second leader, a restart or a lost reply from overshooting the tolerance, and gives the rate limit
//! one write to pace.

use jiff::{SignedDuration, Timestamp};

use super::{
    Decision, Resizer,
    batch::Batches,
    case::{Case, Next},
    event,
    gates::{Gates, Stop, waiting_for},
    shrink::Update,
    state,
};
use crate::{
    cluster::Pod,
    disruption::{
        DisruptionAction, Grace, LastEviction, Ledger, Replacer, Rules, Surge, Turn, TurnNote, surge_rules,
    },
    jobs::{
        Action, Plan,
        vpa::{Situation, action::ResizeAction, model::Vpa, sizing::total},
    },
    kernel::{
        CallId, Key, Meta, Refusal, ResizeReason, ResizeStep, Step, Timer,
        time::{after, before, is_future, seconds, whole_millis, whole_seconds},
    },
};

/// How long a stored turn may be acted on. An older turn rests on counts that have aged, and is decided again. This
/// must stay well below `Turn::LIFETIME`, or a call could land after other plans have stopped counting its turn.
pub(super) const FRESH: SignedDuration = seconds(15);
/// A write that waits for the rate limit is planned again this often, so that its time stays fresh.
const REPLAN: SignedDuration = seconds(5);
/// How long evictions stay stopped once a pod has come back with its old size. After that, one more pod is risked.
const BRAKE_TIME: SignedDuration = seconds(24 * 3600);
/// How many turns a VPA may hold, which bounds the size of its annotation.
const TURNS_MAX: usize = 100;

/// The turns of one VPA, while one workload's pods are given theirs.
struct Turns<'a, 'r> {
    resizer: &'r Resizer<'a>,
    vpa: &'a Vpa,
    gates: Gates<'a, 'r>,
    batches: Batches<'a, 'r>,
    /// The note as it should be.
    note: TurnNote,
    /// Why the note must be written, if it must.
    write: Option<String>,
}

/// Gives every `Next::Disrupt` its answer, and stores the turns that this changes.
pub(super) fn take<'a>(
    resizer: &Resizer<'a>,
    vpa: &'a Vpa,
    cases: &[Case<'a, '_>],
    nexts: &mut [Next],
    plan: &mut Plan,
) {
    let situation = resizer.situation;
    tell_of_evictions(resizer, vpa, plan);
    // A target that has come back to the evicted size leaves nothing to learn from the new pods that have it.
    let is_moot = vpa.note.evicted.as_ref().is_some_and(|last| {
        let is_kin = |pod: &Pod| pod.meta.created > last.newest && size_of(pod) == last.size;
        let has_target = |case: &Case<'_, '_>| !case.memory.is_raised && case.is_at_target(&case.current);
        cases.iter().any(|case| case.vpa.is_ok() && has_target(case) && is_kin(case.pod))
    });
    let update =
        resizer.trial.as_ref().and_then(|it| it.update(&resizer.ranges, !cases.is_empty(), &mut plan.timer));
    if !is_moot
        && update.is_none()
        && !vpa.note.turns.iter().any(|turn| turn.surges)
        && nexts.iter().all(|next| matches!(next, Next::Done(..)))
    {
        return;
    }
    // A surge lasts until its turn is given up, even if its pod has been resized in place after all.
    let is_unused = |turn: &&Turn| {
        let pod = situation
            .view
            .pods()
            .last_seen()
            .get(&Key::new(vpa.meta.key.namespace.clone(), turn.pod.clone()));
        pod.is_some_and(|pod| {
            pod.meta.uid == turn.uid && pod.is_active() && (turn.surges || size_of(pod) == turn.size)
        })
    };
    let is_held =
        |turn: &&Turn| turn.surges || is_within(turn.at, Turn::LIFETIME, situation.now, &mut plan.timer);
    let (unused, used): (Vec<_>, Vec<_>) = vpa.note.turns.iter().partition(is_unused);
    let held: Vec<_> = unused.into_iter().filter(is_held).collect();
    let is_same_spec = vpa.note.spec == vpa.spec_digest;
    let is_proof = |(case, next): &(&Case<'_, '_>, &Next)| {
        let is_near = case.need.outside.is_none() && case.need.difference < resizer.settings.threshold;
        case.pod.ready && case.vpa.is_ok() && is_near && next.decision() == Decision::Keep
    };
    let proven = cases.iter().zip(&*nexts).filter(is_proof).count();
    let mut turns =
        Turns {
            batches: Batches::new(resizer, vpa, &held, proven),
            resizer,
            vpa,
            gates: Gates::new(resizer, vpa, held.iter().map(|turn| &turn.uid).collect()),
            note: TurnNote {
                spec: vpa.spec_digest.clone(),
                turns: held.iter().copied().cloned().collect(),
                evicted: vpa.note.evicted.clone().filter(|it| {
                    is_same_spec && is_within(it.at, BRAKE_TIME, situation.now, &mut plan.timer)
                }),
                shrink: vpa.shrink().cloned().map(Box::new),
            },
            write: None,
        };
    if is_moot {
        turns.note.evicted = None;
        turns.write = Some(format!("forget the last eviction of VerticalPodAutoscaler {}", vpa.meta.key));
    }
    let is_for_shrink = turns.note_shrink(update, cases, nexts);
    turns.apply_brake(plan);
    let mut order: Vec<_> = (0..cases.len()).collect();
    order.sort_by_key(|index| held.iter().all(|turn| turn.uid != cases[*index].pod.meta.uid));
    for index in order {
        let case = &cases[index];
        let mut is_wanted = false;
        if let Next::Disrupt { evicts, why } = &nexts[index] {
            let (decision, what) = turns.advance(case, *evicts, plan).unwrap_or_else(|stop| stop);
            is_wanted = decision != Decision::Blocked;
            nexts[index] = Next::Done(decision, format!("{why} {what}").trim_end().to_owned().into());
        }
        if let Some(turn) =
            turns.note.turns.iter_mut().find(|it| it.uid == case.pod.meta.uid && it.surges && !is_wanted)
        {
            turn.surges = false;
            turns.write.get_or_insert(format!("give up replacing pod {}", case.pod.meta.key));
        }
    }
    if let Some(what) = turns.write {
        keep_recent(&mut turns.note, used, situation.now);
        plan.actions.push(store(resizer, vpa, turns.note, is_for_shrink, what).into());
        plan.timer.set(after(situation.now, REPLAN));
    }
}

/// The write of the note, to the VPA or else to the ledger. Upstream's webhook denies every write to a VPA whose spec
/// it has come to dislike, though its updater acts on that VPA.
fn store(
    resizer: &Resizer<'_>,
    vpa: &Vpa,
    note: TurnNote,
    is_for_shrink: bool,
    what: String,
) -> ResizeAction {
    let Situation { view, history, disruption, now, .. } = resizer.situation;
    let requester: CallId = resizer.workload.to_string().into();
    let is_denied = [ResizeStep::NoteTurns, ResizeStep::NoteShrink].into_iter().any(|step| {
        history.last(Step::Resize(step), &requester).is_some_and(|it| it.was_refused(Refusal::Denied))
    });
    if !(disruption.heeds_policies && (vpa.is_noted_in_ledger || is_denied)) {
        return ResizeAction::NoteTurns { requester, vpa: vpa.meta.clone(), note, is_for_shrink, what };
    }
    let blank =
        Ledger { meta: Meta { key: disruption.ledger.clone(), ..Meta::default() }, ..Ledger::default() };
    let ledger = view.ledger().unwrap_or(&blank);
    let mut turns = ledger.turns.clone();
    turns.retain(|uid, note| {
        let mut times = note.turns.iter().map(|it| it.at).chain(note.evicted.as_ref().map(|it| it.at));
        times.any(|time| is_within(time, BRAKE_TIME, now, &mut Timer::new(now)))
            || (note.shrink.is_some() && view.vpas().last_seen().iter().any(|vpa| vpa.meta.uid == *uid))
    });
    turns.insert(vpa.meta.uid.clone(), note);
    ResizeAction::NoteTurnsInLedger {
        requester: format!("{requester}, in the ledger").into(),
        ledger: ledger.meta.clone(),
        turns,
        is_for_shrink,
        what,
    }
}

/// Whether less than `span` has passed since a stored time. A time in the future counts as long past.
pub(super) fn is_within(time: Timestamp, span: SignedDuration, now: Timestamp, timer: &mut Timer) -> bool {
    !is_future(time, now) && timer.set(after(time, span)).is_pending()
}

/// A used turn stays for its lifetime, since another leader may still see its pod as it was.
fn keep_recent(note: &mut TurnNote, used: Vec<&Turn>, now: Timestamp) {
    for turn in used.into_iter().filter(|turn| is_within(turn.at, Turn::LIFETIME, now, &mut Timer::new(now)))
    {
        if note.turns.len() < TURNS_MAX && note.turns.iter().all(|other| other.uid != turn.uid) {
            note.turns.push(turn.clone());
        }
    }
}

fn size_of(pod: &Pod) -> String {
    state::size_digest(&state::specs(pod))
}

/// Emits the Events for evictions that have happened. It also goes by what became of the pod, since the reply may be
/// lost.
fn tell_of_evictions(resizer: &Resizer<'_>, vpa: &Vpa, plan: &mut Plan) {
    let situation = resizer.situation;
    for turn in vpa.note.turns.iter().filter(|turn| turn.evicts) {
        let Some(attempt) = situation.history.last(Step::Evict, &turn.uid) else { continue };
        let is_leaving = resizer.pods.iter().all(|pod| pod.meta.uid != turn.uid);
        if attempt.was_applied() || (is_leaving && attempt.outcome.refusal().is_none()) {
            let pod = Meta {
                key: Key::new(vpa.meta.key.namespace.clone(), turn.pod.clone()),
                uid: turn.uid.clone(),
                ..Meta::default()
            };
            let message =
                format!("Pod {} was evicted, so that its replacement gets the recommended size.", pod.key);
            for (reason, about) in [(ResizeReason::EvictedByVPA, &pod), (ResizeReason::EvictedPod, &vpa.meta)]
            {
                plan.events.push(event(situation, reason, about, turn.uid.to_string(), message.clone()));
            }
        }
    }
}

impl<'a> Turns<'a, '_> {
    /// Moves the trial of less memory on, or else chooses the pod that is resized first. Returns whether it did either.
    fn note_shrink(&mut self, update: Option<Update>, cases: &[Case<'a, '_>], nexts: &mut [Next]) -> bool {
        if let Some(Update { shrink, what }) = update {
            // The trial changes what size a new pod gets, so the last eviction no longer tells whether one is futile.
            self.note.evicted = None;
            (self.note.shrink, self.write) = (shrink.map(Box::new), Some(what));
            return true;
        }
        let candidates = cases.iter().zip(nexts).filter(|(_, next)| matches!(next, Next::GoFirst { .. }));
        let Some((case, next)) = candidates.min_by_key(|(case, _)| !case.pod.ready) else { return false };
        if let Next::GoFirst { why } = next {
            *next = Next::Done(Decision::Resize, format!("{why} It tries less memory first.").into());
        }
        self.note.shrink = case.memory.claim.clone();
        self.write = Some(format!("resize pod {} first, to try less memory", case.pod.meta.key));
        true
    }

    /// Stops or resumes evictions, by whether the youngest pod has a new size. The answer is stored, as a scale-down
    /// may take that very pod.
    fn apply_brake(&mut self, plan: &mut Plan) {
        let (Some(last), key) = (&mut self.note.evicted, &self.vpa.meta.key) else { return };
        // Until the evicted pod is replaced, a young pod stands for an earlier one, perhaps at an earlier
        // recommendation.
        let is_replaced = self.vpa.surging_turn(&last.uid).is_some()
            || self.resizer.pods.iter().all(|pod| pod.meta.uid != last.uid);
        let youngest = self
            .resizer
            .pods
            .iter()
            .filter(|pod| {
                pod.meta.created > last.newest && !is_future(pod.meta.created, self.resizer.situation.now)
            })
            .max_by_key(|pod| pod.meta.created);
        // A resize in place changes the spec at once, and may never take effect.
        let is_unchanged = |pod: &&Pod| state::size_digest(&state::current(pod)) == last.size;
        if (is_replaced || last.futile)
            && let Some(is_futile) = youngest.map(is_unchanged)
            && is_futile != last.futile
        {
            last.futile = is_futile;
            self.write = Some(format!(
                "{} the evictions of VerticalPodAutoscaler {key}",
                if is_futile { "stop" } else { "resume" }
            ));
        }
        if last.futile {
            let message = format!(
                "The pods of {} come back with their old size, so no more are evicted. Check the webhook.",
                self.vpa.target
            );
            let dedup_key = last.at.as_second().to_string();
            plan.events.push(event(
                self.resizer.situation,
                ResizeReason::EvictionsStopped,
                &self.vpa.meta,
                dedup_key,
                message,
            ));
        }
    }

    /// Takes the pod through the gates, and then asks for its turn or uses it. The error is the gate that stopped it.
    fn advance(&mut self, case: &Case<'a, '_>, evicts: bool, plan: &mut Plan) -> Result<Stop, Stop> {
        let (situation, pod) = (self.resizer.situation, case.pod);
        let rules = Rules::of(situation.shared(), case.node());
        let held = self.note.turns.iter().find(|it| it.uid == pod.meta.uid && it.evicts == evicts).cloned();
        let surges = held.as_ref().is_some_and(|turn| turn.surges)
            || (evicts && wants_replacement(self.resizer, &rules, pod, &mut plan.timer)?);
        self.gates.consent(case, &rules, evicts, &mut plan.timer)?;
        // A pod that has its turn is under way, and no PromQL gate stops that.
        if held.is_none()
            && let Some(what) = rules.closed_gate(&self.resizer.workload.to_string(), plan)
        {
            return Err((Decision::Wait, format!("Waiting for {what}.")));
        }
        if evicts {
            if self.note.evicted.as_ref().is_some_and(|last| last.futile) {
                return Err((
                    Decision::Blocked,
                    "Its workload's pods come back with their old size, so no more are evicted.".into(),
                ));
            }
            self.gates.webhook(plan)?;
            // A replacement that is on its way has taken the room.
            if !held.as_ref().is_some_and(|turn| turn.surges) {
                self.gates.replacement(case, held.as_ref(), !surges, plan)?;
            }
        }
        let waiting = |why: &str| (Decision::Wait, why.to_owned());
        let mut batch = None;
        if !surges {
            batch = self.spare(pod, held.as_ref(), plan)?;
        } else if let Some(turn) = self.vpa.surging_turn(&pod.meta.uid) {
            let replacer = Replacer(situation.shared());
            replacer.require_view(&mut plan.timer).map_err(waiting_for)?;
            match replacer.state(&rules, pod, &mut plan.timer) {
                Surge::Clear if surge_rules::opted_in(situation.view, &rules, pod).is_some() => {}
                Surge::Clear | Surge::Unfit(_) => batch = self.spare(pod, held.as_ref(), plan)?,
                Surge::Stalled(why) => return Err((Decision::Wait, why)),
                state => {
                    if state == Surge::Wanted {
                        plan.actions.extend(
                            replacer.raise_on_request(pod, &self.vpa.meta, turn.since).map(Action::from),
                        );
                    }
                    return Err(waiting("Waiting for its replacement to be Ready."));
                }
            }
        } else if self.note.turns.iter().any(|turn| turn.surges && turn.uid != pod.meta.uid) {
            return Err(waiting("Another pod is being replaced first."));
        } else {
            return Ok(self.ask(case, evicts, true, None, None));
        }
        self.gates.pdb(pod, evicts)?;
        let is_stale =
            held.as_ref().is_none_or(|turn| !is_within(turn.at, FRESH, situation.now, &mut plan.timer));
        if is_stale || case.claim_for(evicts).is_some() {
            return Ok(self.ask(case, evicts, surges, batch, held.as_ref()));
        }
        if !evicts {
            plan.actions.push(case.resize());
            return Ok((Decision::Resize, "That restarts a container.".into()));
        }
        let eviction = situation.history.last(Step::Evict, &pod.meta.uid);
        let pdb = situation.view.pdbs_covering(pod).first().map(|pdb| pdb.meta.key.clone());
        // The eviction is pinned to the pod's version, so that one which lands late cannot hit a pod that has been
        // resized since. If the pod has changed meanwhile, the server refuses the eviction but may still charge its
        // PDB for two minutes.
        let grace = Grace { wanted: pod.template.grace, ..Grace::default() };
        plan.actions.push(Action::from(DisruptionAction::Evict {
            pod: pod.meta.clone(),
            is_pinned: true,
            grace,
            pdb,
            patience: None,
        }));
        let error = eviction.and_then(|attempt| attempt.lasting_error());
        Ok((Decision::Evict, error.map(|error| format!("The eviction fails: {error}")).unwrap_or_default()))
    }

    /// Whether the workload can do without the pod for now. Returns the batch that it goes with.
    fn spare(&self, pod: &'a Pod, held: Option<&Turn>, plan: &mut Plan) -> Result<Option<Timestamp>, Stop> {
        let wanted = self.gates.tolerance(pod, plan)?;
        self.batches.batch_for(pod, held, wanted, &mut plan.timer)
    }

    /// Adds the pod's turn to the note. Each write adds only one, since writes are what the rate limit counts.
    fn ask(
        &mut self,
        case: &Case<'a, '_>,
        evicts: bool,
        surges: bool,
        batch: Option<Timestamp>,
        held: Option<&Turn>,
    ) -> Stop {
        if self.write.is_some() || self.note.turns.len() - usize::from(held.is_some()) >= TURNS_MAX {
            return (Decision::Wait, "Waiting for its turn.".into());
        }
        let pod = case.pod;
        let (at, uid, size) = (whole_millis(self.resizer.situation.now), pod.meta.uid.clone(), size_of(pod));
        if evicts && held.is_none() {
            let creation_times = self.resizer.pods.iter().map(|pod| pod.meta.created);
            // A pod that the view has yet to show may be older than the turn too.
            let earlier = whole_seconds(before(at, seconds(1)));
            let newest = creation_times.filter(|time| !is_future(*time, at)).fold(earlier, Timestamp::max);
            self.note.evicted =
                Some(LastEviction { uid: uid.clone(), size: size.clone(), at, newest, futile: false });
        }
        if let Some(claim) = case.claim_for(evicts) {
            self.note.shrink = Some(claim.clone().into());
        }
        self.note.turns.retain(|turn| turn.uid != uid);
        let since = held.map_or(at, |turn| turn.since);
        self.note.turns.push(Turn {
            pod: pod.meta.key.name.clone(),
            uid,
            size,
            since,
            at,
            evicts,
            surges,
            reserves: evicts.then(|| total(&pod.sizing.containers, &case.wanted)),
            batch,
        });
        let verb = if evicts { "evicted for its size" } else { "resized, with a restart" };
        self.write = Some(format!("give pod {} its turn to be {verb}", pod.meta.key));
        (if evicts { Decision::Evict } else { Decision::Resize }, "It is next.".into())
    }
}

/// Whether the pod's Deployment gets a replacement first.
fn wants_replacement(
    resizer: &Resizer<'_>,
    rules: &Rules<'_>,
    pod: &Pod,
    timer: &mut Timer,
) -> Result<bool, Stop> {
    let view = resizer.situation.view;
    if !resizer.situation.disruption.drain.surges || !pod.ready || pod.owned_by("Deployment").is_none() {
        return Ok(false);
    }
    timer.require_current(view.deployments()).map_err(waiting_for)?;
    let Some(deployment) = surge_rules::opted_in(view, rules, pod) else { return Ok(false) };
    Replacer(resizer.situation.shared()).require_view(timer).map_err(waiting_for)?;
    Ok(surge_rules::objection(view, deployment, pod).is_none())
}

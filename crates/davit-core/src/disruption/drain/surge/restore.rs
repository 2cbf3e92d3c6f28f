//! Putting a count back once the pods that it was raised for have gone.

use jiff::{SignedDuration, Timestamp};

use super::{
    active_pods,
    target::{Target, has_same_cause, hold_of, is_active, requests_of, stamped},
};
use crate::{
    cluster::{Replaced, SurgeNote},
    disruption::{DisruptionView, Plan, Situation, action::DisruptionAction, budget::disruption_of},
    kernel::{
        Availability, Key, Meta,
        time::{after, is_future, seconds},
    },
};

/// A fence or a turn is stored within this long of the time that it bears.
const WRITE_TIME: SignedDuration = seconds(60);

/// Takes the pods that have gone, or need no longer go, off the Deployment's note, and lowers its count to match.
///
/// Between the eviction and the restore, the ReplicaSet creates one more pod, which it deletes again at once.
pub(crate) fn plan_restore(situation: Situation<'_>, key: &Key, plan: &mut Plan) {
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
            let is_unseen = if let Some(name) = &entry.eviction {
                let seen_version = view.records().named(name).map(|record| record.meta.version);
                is_ahead_of(&view.record_availability(), seen_version, entry, target.meta, now)
            } else if entry.vpa.is_none() {
                node.is_some()
                    && is_ahead_of(
                        &view.node_availability(),
                        node.map(|node| node.meta.version),
                        entry,
                        target.meta,
                        now,
                    )
            } else {
                let watch = &view.inputs.surge_requests.availability;
                let seen_version = requests_of(view, entry).map(|requests| requests.version);
                is_here
                    && situation.jobs.asks_for_surges
                    && (watch.unknown.is_some()
                        || !plan.timer.require_recent(&[watch.current_as_of])
                        || is_ahead_of(watch, seen_version, entry, target.meta, now))
            };
            plan.timer.awaits_view |= is_unseen;
            if is_here {
                is_unseen
                    || has_same_cause(view, entry)
                    || hold_of(view, entry).is_some()
                    || disruption_of(situation, &entry.node).is_some()
            } else {
                is_unseen || !has_seen_it_go
            }
        };
        let pods: Vec<_> = note.pods.iter().filter(is_needed).cloned().collect();
        if pods.is_empty() || (is_intact && pods.len() < note.pods.len()) {
            plan.actions.push(target.write(
                settings,
                target.meta.uid.clone().into(),
                stamped(view, SurgeNote { pods, ..note.clone() }),
                None,
            ));
        }
    }
}

/// The writes that end every surge at once.
pub(crate) fn restore_surges(
    Situation { view, settings, .. }: Situation<'_>,
) -> impl Iterator<Item = DisruptionAction> {
    let deployments = view.deployments().last_seen().iter().map(Target::deployment);
    deployments.chain(view.autoscalers().last_seen().iter().map(Target::autoscaler)).filter_map(|target| {
        let Some(note) = target.scale.note.clone() else { return target.disown(settings) };
        let note = SurgeNote { pods: Vec::new(), ..note };
        Some(target.write(settings, target.meta.uid.clone().into(), note, None))
    })
}

fn targets<'a>(view: &'a DisruptionView, key: &Key) -> impl Iterator<Item = Target<'a>> + use<'a> {
    let targets = [
        view.deployments().last_seen().get(key).map(Target::deployment),
        view.autoscaler_of(key).map(Target::autoscaler),
    ];
    targets.into_iter().flatten()
}

fn noted<'a>(
    view: &'a DisruptionView,
    key: &Key,
) -> impl Iterator<Item = (Target<'a>, &'a SurgeNote)> + use<'a> {
    targets(view, key).filter_map(|target| Some((target, target.scale.note.as_ref()?)))
}

/// Whether another leader made the entry, for a fence or a turn that this view has yet to show.
fn is_ahead_of(
    watch: &Availability,
    seen_version: Option<u64>,
    entry: &Replaced,
    holder: &Meta,
    now: Timestamp,
) -> bool {
    // A pod may be held long before its surge, so a hold's time says nothing of a record that is seen at all.
    let is_seen_earlier = entry.eviction.is_some() && seen_version.is_some();
    // A version from a backup may never be reached, so the watch's time counts too.
    seen_version.is_none_or(|version| version < entry.version)
        && watch.reach.awaits(entry.version, holder)
        && !is_future(entry.fence, now)
        && (watch.current_as_of < Some(after(entry.fence, WRITE_TIME)) || is_seen_earlier)
}

//! A resize takes a Ready pod only when all that its workload lost to earlier disruptions is back.
//!
//! Pods may go together, in a batch. A batch is no larger than the number of pods that already serve at the new size,
//! so a size that does not work costs one pod. The ledger remembers what is missing, as it does for drains.

use jiff::{SignedDuration, Timestamp};

use super::{Decision, Resizer, gates::Stop, state};
use crate::{
    cluster::Pod,
    disruption::{QueueReason, Turn, disruption_of},
    jobs::vpa::model::Vpa,
    kernel::{
        Timer,
        time::{after, is_future, seconds, whole_millis},
    },
};

/// How long pods may join a batch. The rate limit gives out their turns one by one.
const OPEN_TIME: SignedDuration = seconds(15);

/// Decides which of one workload's Ready pods may go together.
pub(super) struct Batches<'a, 'r> {
    resizer: &'r Resizer<'a>,
    vpa: &'a Vpa,
    /// The Ready pods, less those whose Node has gone.
    serving: u32,
    /// Those of them whose turn has yet to take them down.
    going: Vec<&'a Pod>,
    /// A serving pod that a drain which cannot wait is about to take.
    doomed: Option<&'a Pod>,
    /// The most pods that one batch may hold.
    size_max: usize,
    /// Whether a drain waits for pods that may yet come back by themselves.
    is_drain_waiting: bool,
}

impl<'a, 'r> Batches<'a, 'r> {
    /// `held` are the turns that are yet to be used, and `proven` is how many Ready pods have the recommended size.
    pub fn new(resizer: &'r Resizer<'a>, vpa: &'a Vpa, held: &[&Turn], proven: usize) -> Self {
        let (situation, view) = (resizer.situation, resizer.situation.view);
        let node_of = |pod: &Pod| view.nodes().named(pod.node.as_ref()?);
        let serving = resizer.pods.iter().copied().filter(|pod| pod.ready && node_of(pod).is_some());
        let is_going = |pod: &&Pod| {
            held.iter().any(|turn| turn.uid == pod.meta.uid)
                || (state::may_be_restarting(pod)
                    && vpa.note.turns.iter().any(|turn| turn.uid == pod.meta.uid))
        };
        let is_doomed = |pod: &&Pod| {
            let fenced = node_of(pod).filter(|node| node.note.is_some() && pod.is_drainable());
            let disruption = fenced.and_then(|node| disruption_of(situation.shared(), &node.name()));
            disruption.is_some_and(|it| !it.is_voluntary && situation.shared().evicts_for(it.lead))
        };
        let mut losses = view.ledger().into_iter().flat_map(|ledger| &ledger.losses.workloads);
        let mut queued = view.records().iter().filter_map(|record| record.status.queue.as_ref());
        Self {
            resizer,
            vpa,
            serving: u32::try_from(serving.clone().count()).unwrap_or(u32::MAX),
            going: serving.clone().filter(is_going).collect(),
            doomed: serving.clone().find(is_doomed),
            // Turns do not say whose pod they were for, so those of a VPA with several workloads go singly.
            size_max: if vpa.target.names(resizer.workload) { proven } else { 1 },
            is_drain_waiting: losses.any(|lost| lost.short_since.is_some() && !lost.halted)
                && queued.any(|queue| queue.reason == QueueReason::Settling),
        }
    }

    /// The batch that the pod goes with, or `None` if its going costs no service. `wanted` is how many pods its
    /// workload wants, if that is known.
    pub fn batch_for(
        &self,
        pod: &Pod,
        held: Option<&Turn>,
        wanted: Option<u32>,
        timer: &mut Timer,
    ) -> Result<Option<Timestamp>, Stop> {
        let (view, now) = (self.resizer.situation.view, self.resizer.situation.now);
        if !pod.ready || pod.owned_by("Job").is_some() {
            return Ok(None);
        }
        let loss = view.ready_before_loss(pod);
        let missing = loss.map_or(0, |(had, _)| had.min(wanted.unwrap_or(had)).saturating_sub(self.serving));
        let going = self.going.iter().filter(|other| other.meta.uid != pod.meta.uid).count();
        let away = missing as usize + going;
        let why = if let Some(doomed) = self.doomed {
            format!("Its workload is about to lose pod {} with its node.", doomed.meta.key.name)
        } else if away == 0 && held.is_none() && self.is_drain_waiting {
            // A steady stream of resizes would otherwise never leave a moment at which every workload is whole.
            "A drain that waits for other pods to be back goes first.".into()
        } else if away == 0 {
            return Ok(Some(held.and_then(|turn| turn.batch).unwrap_or(whole_millis(now))));
        } else if let Some(batch) = self.batch_to_join(pod, held, away) {
            return Ok(Some(batch));
        } else if let Some((_, cause)) = loss
            && missing > 0
        {
            format!("Its workload has yet to get back the pods that it lost with {cause}.")
        } else {
            "Another of its workload's pods goes first.".into()
        };
        // Neither the ledger nor another node's record outdates this plan.
        timer.awaits_view = true;
        Err((Decision::Wait, why))
    }

    /// The batch that the pod may join. Its own pods must account for all that are away.
    fn batch_to_join(&self, pod: &Pod, held: Option<&Turn>, away: usize) -> Option<Timestamp> {
        let (now, turns) = (self.resizer.situation.now, &self.vpa.note.turns);
        let is_open = |batch: &Timestamp| !is_future(*batch, now) && now < after(*batch, OPEN_TIME);
        let open = || turns.iter().filter_map(|turn| turn.batch).filter(is_open).max();
        let batch = held.map_or_else(open, |turn| turn.batch)?;
        let others =
            turns.iter().filter(|turn| turn.batch == Some(batch) && turn.uid != pod.meta.uid).count();
        (away <= others && (held.is_some() || others < self.size_max)).then_some(batch)
    }
}

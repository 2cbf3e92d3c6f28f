//! Watches a kind in rounds. The end of each round proves that the view was complete up to then.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use davit_api::{
    request,
    wire::{self, Kind, WatchEvent},
};
use davit_core::kernel::{Object, Update};
use tokio::time::{Instant, timeout};

use super::{Break, Next, Stage, Watcher};
use crate::runtime::call::{self, Failure};

/// The server ends each watch after this long, and that ending is the proof that the stream was alive.
const ROUND: Duration = Duration::from_secs(10);
/// The round of a kind whose view may lag.
const LONG_ROUND: Duration = Duration::from_secs(60);
/// The round of a watch that has resumed after a break, so that its kind is soon known again.
const SHORT_ROUND: Duration = Duration::from_secs(1);
/// A round that the server has not ended this long after its time counts as stalled.
const ROUND_SLACK: Duration = Duration::from_secs(3);
/// The limit on one event, which is far above the largest object that etcd stores.
const EVENT_BYTES_MAX: usize = 16 << 20;

impl<T: Kind + Object, Out> Watcher<'_, T, Out> {
    /// Watches for one round.
    pub(super) async fn follow(&mut self) -> Result<(), Break> {
        let began = Instant::now();
        let from = self.version;
        let expected = self.signals.expected_version.load(Relaxed);
        let length = if T::MAY_LAG { LONG_ROUND } else { ROUND };
        let round = self.round(from, length).await;
        if began.elapsed() >= nearly(ROUND) && !matches!(round, Err(Break::Stalled)) {
            self.status.breaks = 0;
        }
        round?;
        let ended = Instant::now().min(began + length);
        if self.version < expected {
            tracing::warn!(kind = T::LABEL, "The watch has not delivered davit's own write; listing again.");
            return Err(Break::Expired);
        }
        self.emit_current(ended).await;
        self.status.passed(Stage::Streaming);
        // The next round finds out if the server is in trouble, so a check that fails is no break.
        if (std::mem::take(&mut self.is_first_round) || self.checks_version)
            && self.version == from
            && self.latest_version().await.is_ok_and(|it| it < from)
        {
            return Err(Break::Expired);
        }
        Ok(())
    }

    /// Watches for one short round after a break, until the history is proven and the view is current again.
    pub(super) async fn catch_up(&mut self) -> Result<(), Break> {
        self.stage = Stage::Opening;
        let began = Instant::now();
        let before = self.version;
        let (from, goal) = match self.next {
            Next::Replay(ref last) => (last.version.saturating_sub(1), self.latest_version().await?),
            Next::CatchUp(goal) => (before, goal),
            Next::List(_) | Next::Follow => return Ok(()),
        };
        if goal < before {
            return Err(Break::Expired);
        }
        self.round(from, SHORT_ROUND).await?;
        if matches!(self.next, Next::Replay(_)) {
            return Err(Break::Expired);
        }
        // The goal may be another kind's version, which this watch never delivers. A quiet round then shows as much.
        if self.version >= goal || self.version <= before {
            self.start_following(began);
            self.emit_current(began).await;
            self.status.passed(Stage::Streaming);
        } else {
            self.next = Next::CatchUp(goal);
        }
        Ok(())
    }

    /// The version of a list that is asked for now.
    async fn latest_version(&self) -> Result<u64, Failure> {
        let request = self.collection.clone().with("limit", "1").within(ROUND_SLACK);
        let page = timeout(ROUND_SLACK, call::page_from::<T>(self.open(request))).await;
        Ok(page.map_err(|_| Failure::timed_out(ROUND_SLACK))??.version)
    }

    /// Succeeds only if the server ends the watch when it was asked to. An early end, such as a proxy's, or the
    /// server's own when a CRD is deleted, vouches for nothing.
    async fn round(&mut self, from: u64, length: Duration) -> Result<(), Break> {
        let began = Instant::now();
        timeout(length + ROUND_SLACK, self.stream(from, length)).await.map_err(|_| Break::Stalled)??;
        if began.elapsed() < nearly(length) {
            return Err(Break::Failed(Failure::unknown("the watch was closed early")));
        }
        Ok(())
    }

    async fn stream(&mut self, from: u64, length: Duration) -> Result<(), Break> {
        self.stage = Stage::Opening;
        let mut body = self.open(request::watch(&self.collection, from, length)).await?;
        if matches!(self.next, Next::Follow) {
            self.status.passed(Stage::Opening);
        }
        self.stage = Stage::Streaming;
        let mut partial = Vec::new();
        while let Some(chunk) = call::next_chunk(&mut body).await? {
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &chunk) {
                let event = if partial.is_empty() {
                    wire::decode_event(&chunk[start..end])
                } else {
                    partial.extend_from_slice(&chunk[start..end]);
                    wire::decode_event(&std::mem::take(&mut partial))
                };
                start = end + 1;
                self.handle(event.map_err(call::unreadable)?).await?;
            }
            partial.extend_from_slice(&chunk[start..]);
            if partial.len() > EVENT_BYTES_MAX {
                return Err(Break::Failed(Failure::unknown("a watch event is over 16 MiB")));
            }
        }
        if partial.is_empty() {
            Ok(())
        } else {
            Err(Break::Failed(Failure::unknown("the watch ended inside an event")))
        }
    }

    async fn handle(&mut self, event: WatchEvent<T>) -> Result<(), Break> {
        let meta = match &event {
            WatchEvent::Changed(item) => item.meta().clone(),
            WatchEvent::Deleted(meta) | WatchEvent::Undecodable(_, meta) => meta.clone(),
            WatchEvent::Bookmark(version) => {
                if !matches!(self.next, Next::Replay(_)) {
                    self.version = self.version.max(*version);
                }
                return Ok(());
            }
            // 504 is how the server says that the version is from its future, as after a restore.
            WatchEvent::Error(410 | 504, _) => return Err(Break::Expired),
            WatchEvent::Error(_, message) => return Err(Break::Failed(Failure::unknown(message))),
        };
        if let Next::Replay(last) = &self.next {
            if (&last.uid, last.version) != (&meta.uid, meta.version) {
                return Err(Break::Expired);
            }
            self.next = Next::CatchUp(self.version);
            return Ok(());
        }
        // Only another history has an event where this one has none.
        if meta.version < self.version {
            return Err(Break::Expired);
        }
        let mut problem = None;
        match event {
            WatchEvent::Changed(item) => self.emit(Update::Changed(item)).await,
            WatchEvent::Deleted(meta) => self.emit(Update::Deleted(meta)).await,
            WatchEvent::Undecodable(error, _) => problem = Some(self.describe(error)),
            WatchEvent::Bookmark(_) | WatchEvent::Error(..) => {}
        }
        if problem.is_some() != self.undecodable.contains_key(&meta.key) {
            let others = self.undecodable.clone().into_iter().filter(|(key, _)| *key != meta.key);
            self.set_undecodable(others.chain(problem).collect()).await;
        }
        self.version = meta.version;
        if self.last_event.is_some() {
            self.last_event = Some(meta);
        }
        Ok(())
    }
}

/// The server's timer and davit's do not run at quite the same rate.
fn nearly(length: Duration) -> Duration {
    length.mul_f32(0.9)
}

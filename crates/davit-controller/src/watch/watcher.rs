//! Keeps one kind current, knows how current, and says so when it cannot.
//!
//! kube's watcher is not used because the view needs what it hides: a list's version, a deadline on every call,
//! and the moment up to which a quiet watch is known to be complete.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use davit_api::{
    request::{self, Request},
    wire::{self, Kind, Undecodable, WatchEvent},
};
use davit_core::kernel::{Key, Meta, Name, Object, Update};
use futures::FutureExt;
use kube::client::Body;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use super::{
    Signals,
    trouble::{Break, Stage, Trouble},
};
use crate::{
    Environment,
    backoff::backoff,
    call::{self, Failure},
};

/// The server ends each watch after this long, and that ending is the proof that the stream was alive.
const ROUND: Duration = Duration::from_secs(10);
const LONG_ROUND: Duration = Duration::from_secs(60);
/// For a watch that has resumed after a break, so that its kind is soon known again.
const SHORT_ROUND: Duration = Duration::from_secs(1);
const ROUND_SLACK: Duration = Duration::from_secs(3);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(3);
/// The server is away for longer than this when etcd is restored, so a check that is more recent came after that.
const RESTORE_TIME_MIN: Duration = Duration::from_secs(2);
/// How soon it is noticed that an optional kind has been installed.
const ABSENT_KIND_PAUSE: Duration = Duration::from_secs(5);
/// Far above the largest object that etcd stores.
const EVENT_BYTES_MAX: usize = 16 << 20;

/// etcd may have been restored during any break, and its versions may since have overtaken the old ones. So a version
/// alone is never resumed from. A kind that fits in one page is listed again. A larger one is watched from just before
/// its last event, and only if that same event comes first does the server still have the history that davit followed.
enum Next<T> {
    List(Option<Listing<T>>),
    Replay(Meta),
    /// The history is intact, and the watch has yet to reach the version that the server had when it resumed.
    CatchUp(u64),
    Follow,
}

/// A list that has more pages. One that is refused is asked for again, or a long list might never end under flow control.
struct Listing<T> {
    began: Instant,
    token: String,
    /// Kept back until more items come, so that a collection of one is always told in one update.
    held: Vec<T>,
    newest: Option<Meta>,
    undecodable: BTreeMap<Key, Name>,
}

pub struct Watcher<'a, T, Out> {
    env: &'a Environment,
    collection: Request,
    signals: Arc<Signals>,
    output: mpsc::Sender<Out>,
    wrap: fn(Update<T>) -> Out,
    checks_version: bool,
    ends_if_forbidden: bool,
    /// When the server was last asked for a list, or for proof that it has the history that was followed.
    checked_at: Instant,
    /// No round has ended since then, so a restore may have come between that and the watch.
    is_first_round: bool,
    next: Next<T>,
    stage: Stage,
    /// The view has all that happened up to this version.
    version: u64,
    /// The latest change to any object. It is kept only for a kind whose list took several pages.
    last_event: Option<Meta>,
    undecodable: BTreeMap<Key, Name>,
    /// How often in a row the kind was found not to be installed.
    absences: u32,
    trouble: Trouble<'a, T>,
}

impl<'a, T: Kind + Object, Out> Watcher<'a, T, Out> {
    pub fn new(
        env: &'a Environment,
        collection: Request,
        signals: Arc<Signals>,
        output: mpsc::Sender<Out>,
        wrap: fn(Update<T>) -> Out,
    ) -> Self {
        Self {
            env,
            collection,
            signals,
            output,
            wrap,
            checks_version: false,
            ends_if_forbidden: false,
            checked_at: Instant::now(),
            is_first_round: true,
            next: Next::List(None),
            stage: Stage::Listing,
            version: 0,
            last_event: None,
            undecodable: BTreeMap::new(),
            // Only a kind that has just been removed is likely to be back at once.
            absences: u32::MAX,
            trouble: Trouble::new(&env.telemetry),
        }
    }

    pub fn with_version_check(self) -> Self {
        Self { checks_version: true, ..self }
    }

    pub fn until_forbidden(self) -> Self {
        Self { ends_if_forbidden: true, ..self }
    }

    pub async fn run(mut self) {
        let signals = self.signals.clone();
        let mut rng = fastrand::Rng::with_seed(self.env.seed ^ T::LABEL.len() as u64);
        let mut restores = signals.restore.subscribe();
        loop {
            let (is_following, checked_until) =
                (matches!(self.next, Next::Follow), self.checked_at + RESTORE_TIME_MIN);
            let restored = restores.wait_for(|time| *time > Some(checked_until)).map(drop);
            let result = tokio::select! {
                biased;
                () = signals.relist.notified() => {
                    self.next = Next::List(None);
                    continue;
                }
                () = restored, if is_following => Err(Break::Doubted),
                result = self.advance() => result,
            };
            let Err(cause) = result else { continue };
            if self.ends_if_forbidden && matches!(&cause, Break::Failed(failure) if failure.code == Some(403))
            {
                return self.do_without().await;
            }
            if self.is_absent(&cause).await {
                self.do_without().await;
                sleep(backoff(self.absences, ABSENT_KIND_PAUSE, &mut rng)).await;
                continue;
            }
            self.trouble.broke(self.stage, &cause);
            self.emit(Update::Failed(cause.reason().into())).await;
            self.choose_next(&cause);
            sleep(backoff(self.trouble.breaks, RETRY_PAUSE_MAX, &mut rng).max(cause.retry_after())).await;
        }
    }

    async fn is_absent(&self, cause: &Break) -> bool {
        let Break::Failed(failure) = cause else { return false };
        T::IS_OPTIONAL && failure.proves_absent::<T>(self.env.client_for(T::IS_CLUSTER_API)).await
    }

    async fn do_without(&mut self) {
        (self.next, self.version, self.last_event) = (Next::List(None), 0, None);
        self.absences = self.absences.saturating_add(1);
        self.signals.expected_version.store(0, Relaxed);
        self.set_undecodable(BTreeMap::new()).await;
        self.emit(Update::Listed { items: Vec::new(), version: 0 }).await;
        self.emit_current(Instant::now()).await;
        self.trouble.absent();
    }

    fn choose_next(&mut self, cause: &Break) {
        let breaks = self.trouble.breaks;
        // A list is a fresh start, whatever is wrong with the version or the stream. Something on the path may hold
        // back every stream, and lists still get through that.
        let needs_list = match cause {
            Break::Expired => true,
            Break::Stalled => breaks >= 2,
            Break::Failed(_) => breaks.is_multiple_of(8),
            Break::Doubted => false,
        };
        if needs_list {
            self.next = Next::List(None);
        } else if !matches!(self.next, Next::List(_)) {
            self.next = self.last_event.clone().map_or(Next::List(None), Next::Replay);
        }
    }

    async fn advance(&mut self) -> Result<(), Break> {
        match self.next {
            Next::List(_) => self.list_more().await,
            Next::Replay(_) | Next::CatchUp(_) => self.catch_up().await,
            Next::Follow => self.follow().await,
        }
    }

    async fn list_more(&mut self) -> Result<(), Break> {
        self.stage = Stage::Listing;
        let (asked, expected) = (Instant::now(), self.signals.expected_version.load(Relaxed));
        let token = if let Next::List(Some(listing)) = &self.next { Some(&*listing.token) } else { None };
        let page = call::page_from::<T>(self.open(call::page_request(&self.collection, token))).await?;
        // A list is never older than what was seen before it was asked for.
        if token.is_none() && page.version < self.version.max(expected) {
            self.emit(Update::Rewound).await;
            self.version = 0;
            self.signals.expected_version.store(0, Relaxed);
        }
        let mut listing = match std::mem::replace(&mut self.next, Next::List(None)) {
            Next::List(Some(listing)) => listing,
            _ => Listing {
                began: asked,
                token: String::new(),
                held: Vec::new(),
                newest: None,
                undecodable: BTreeMap::new(),
            },
        };
        if !page.items.is_empty() && !listing.held.is_empty() {
            self.emit(Update::Page { items: std::mem::take(&mut listing.held), version: page.version }).await;
        }
        for item in page.items {
            match item {
                Ok(item) => listing.held.push(item),
                Err(error) => listing.undecodable.extend([self.describe(error)]),
            }
        }
        let seen = listing.held.iter().map(T::meta).chain(&listing.newest);
        listing.newest = seen.max_by_key(|meta| meta.version).cloned();
        if let Some(token) = page.next {
            // The view must know that a list is on its way, though its first items are kept back.
            if listing.token.is_empty() {
                self.emit(Update::Page { items: Vec::new(), version: page.version }).await;
            }
            self.next = Next::List(Some(Listing { token, ..listing }));
            return Ok(());
        }
        self.set_undecodable(listing.undecodable).await;
        self.emit(Update::Listed { items: listing.held, version: page.version }).await;
        self.emit_current(listing.began).await;
        (self.next, self.version, self.absences) = (Next::Follow, page.version, 0);
        (self.checked_at, self.is_first_round) = (asked, true);
        self.last_event = listing.newest.filter(|_| !listing.token.is_empty());
        self.trouble.passed(Stage::Listing);
        Ok(())
    }

    async fn follow(&mut self) -> Result<(), Break> {
        let (began, from) = (Instant::now(), self.version);
        let expected = self.signals.expected_version.load(Relaxed);
        let length = if T::MAY_LAG { LONG_ROUND } else { ROUND };
        let round = self.round(from, length).await;
        if began.elapsed() >= nearly(ROUND) && !matches!(round, Err(Break::Stalled)) {
            self.trouble.breaks = 0;
        }
        round?;
        let ended = Instant::now().min(began + length);
        if self.version < expected {
            tracing::warn!(kind = T::LABEL, "The watch has not delivered davit's own write; listing again.");
            return Err(Break::Expired);
        }
        self.emit_current(ended).await;
        self.trouble.passed(Stage::Streaming);
        // The next round finds out if the server is in trouble, so a check that fails is no break.
        if (std::mem::take(&mut self.is_first_round) || self.checks_version)
            && self.version == from
            && self.latest_version().await.is_ok_and(|it| it < from)
        {
            return Err(Break::Expired);
        }
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<(), Break> {
        self.stage = Stage::Opening;
        let (began, before) = (Instant::now(), self.version);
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
            (self.next, self.checked_at, self.is_first_round) = (Next::Follow, began, true);
            self.emit_current(began).await;
            self.trouble.passed(Stage::Streaming);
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
            self.trouble.passed(Stage::Opening);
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
        (self.version, self.last_event) = (meta.version, self.last_event.is_some().then_some(meta));
        Ok(())
    }

    fn describe(&self, Undecodable { key, source }: Undecodable) -> (Key, Name) {
        self.env.telemetry.metrics.object_skipped(T::LABEL);
        let why = format!("{key} cannot be read: {}", davit_api::reply::one_line(&source.to_string()));
        (key, why.into())
    }

    async fn set_undecodable(&mut self, objects: BTreeMap<Key, Name>) {
        if objects != self.undecodable {
            self.trouble.cannot_decode(&objects);
            self.emit(Update::Undecodable(objects.clone())).await;
            self.undecodable = objects;
        }
    }

    /// Another cluster's clock is not the one that counts.
    async fn open(&self, request: Request) -> Result<Body, Failure> {
        match self.env.management.as_ref().filter(|_| T::IS_CLUSTER_API) {
            Some(management) => call::open(management, request).await,
            None => self.env.clock.open(&self.env.client, request).await,
        }
    }

    async fn emit_current(&self, as_of: Instant) {
        self.trouble.is_current();
        self.emit(Update::Current(self.env.clock.at(as_of))).await;
    }

    async fn emit(&self, update: Update<T>) {
        // The receiver is gone only once the controller is stopping.
        let _ = self.output.send((self.wrap)(update)).await;
    }
}

/// The server's timer and davit's do not run at quite the same rate.
fn nearly(length: Duration) -> Duration {
    length.mul_f32(0.9)
}

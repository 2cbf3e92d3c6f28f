//! Keeps one kind current, knows how current, and says so when it cannot.
//!
//! kube's watcher is not used because the view needs what it hides: a list's version, a deadline on every call,
//! and the moment up to which a quiet watch is known to be complete.

mod list;
mod stream;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use davit_api::{
    request::Request,
    wire::{Kind, Undecodable},
};
use davit_core::kernel::{Key, Meta, Name, Object, Update};
use futures::FutureExt;
use kube::client::Body;
use list::Listing;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::{
    Signals,
    status::{Break, Stage, WatchStatus},
};
use crate::{
    Environment,
    runtime::{
        backoff::backoff,
        call::{self, Failure},
    },
};

const RETRY_PAUSE_MAX: Duration = Duration::from_secs(3);
/// The same for a kind that davit is ready without, which a role may forbid for good.
const DISPENSABLE_PAUSE_MAX: Duration = Duration::from_secs(60);
/// The server is away for longer than this when etcd is restored, so a check that is more recent came after that.
const RESTORE_TIME_MIN: Duration = Duration::from_secs(2);
/// How soon it is noticed that an optional kind has been installed.
const ABSENT_KIND_PAUSE: Duration = Duration::from_secs(5);

/// etcd may have been restored during any break, and its versions may since have overtaken the old ones. A version
/// alone is therefore never resumed from. A kind that fits in one page is listed again. A larger one is watched from
/// just before its last event, and only if that same event comes first does the server still have the history that
/// davit followed.
enum Next<T> {
    List(Option<Listing<T>>),
    Replay(Meta),
    /// The history is intact, and the watch has yet to reach the version that the server had when it resumed.
    CatchUp(u64),
    Follow,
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
    /// No round has ended since `checked_at`, so a restore may have come between that check and the watch.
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
    status: WatchStatus<'a, T>,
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
            status: WatchStatus::new(&env.telemetry),
        }
    }

    pub fn with_version_check(self) -> Self {
        Self { checks_version: true, ..self }
    }

    pub fn until_forbidden(self) -> Self {
        Self { ends_if_forbidden: true, ..self }
    }

    pub fn dispensable(mut self, consequence: &'static str) -> Self {
        self.status.dispense(consequence);
        self
    }

    pub async fn run(mut self) {
        let signals = self.signals.clone();
        let mut rng = fastrand::Rng::with_seed(self.env.seed ^ T::LABEL.len() as u64);
        let mut restores = signals.restore.subscribe();
        loop {
            let is_following = matches!(self.next, Next::Follow);
            let checked_until = self.checked_at + RESTORE_TIME_MIN;
            let restored = restores.wait_for(|time| *time > Some(checked_until)).map(drop);
            let result = tokio::select! {
                biased;
                () = signals.relist.notified() => {
                    self.next = Next::List(None);
                    continue;
                }
                () = restored, if is_following => Err(Break::RestoreSuspected),
                result = self.advance() => result,
            };
            let Err(cause) = result else { continue };
            if self.ends_if_forbidden && matches!(&cause, Break::Failed(failure) if failure.code == Some(403))
            {
                self.treat_as_empty().await;
                return;
            }
            if self.is_absent(&cause).await {
                self.treat_as_empty().await;
                sleep(backoff(self.absences, ABSENT_KIND_PAUSE, &mut rng)).await;
                continue;
            }
            self.status.broke(self.stage, &cause);
            self.emit(Update::Failed(cause.reason().into())).await;
            self.choose_next(&cause);
            let longest = if self.status.is_dispensable() { DISPENSABLE_PAUSE_MAX } else { RETRY_PAUSE_MAX };
            sleep(backoff(self.status.breaks, longest, &mut rng).max(cause.retry_after())).await;
        }
    }

    async fn is_absent(&self, cause: &Break) -> bool {
        let Break::Failed(failure) = cause else { return false };
        T::IS_OPTIONAL && failure.proves_absent::<T>(self.env.client_for(T::IS_CLUSTER_API)).await
    }

    async fn treat_as_empty(&mut self) {
        self.next = Next::List(None);
        self.version = 0;
        self.last_event = None;
        self.absences = self.absences.saturating_add(1);
        self.signals.expected_version.store(0, Relaxed);
        self.set_undecodable(BTreeMap::new()).await;
        self.emit(Update::Listed { items: Vec::new(), version: 0 }).await;
        self.emit_current(Instant::now()).await;
        self.status.absent();
    }

    fn choose_next(&mut self, cause: &Break) {
        let breaks = self.status.breaks;
        // A list is a fresh start, whatever is wrong with the version or the stream. Something on the path may hold
        // back every stream, and lists still get through that.
        let needs_list = match cause {
            Break::Expired => true,
            Break::Stalled => breaks >= 2,
            Break::Failed(_) => breaks.is_multiple_of(8),
            Break::RestoreSuspected => false,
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

    fn start_following(&mut self, checked_at: Instant) {
        self.next = Next::Follow;
        self.checked_at = checked_at;
        self.is_first_round = true;
    }

    fn describe(&self, Undecodable { key, source }: Undecodable) -> (Key, Name) {
        self.env.telemetry.metrics.view.object_skipped(T::LABEL);
        let why = format!("{key} cannot be read: {}", davit_api::reply::one_line(&source.to_string()));
        (key, why.into())
    }

    async fn set_undecodable(&mut self, objects: BTreeMap<Key, Name>) {
        if objects != self.undecodable {
            self.status.cannot_decode(&objects);
            self.emit(Update::Undecodable(objects.clone())).await;
            self.undecodable = objects;
        }
    }

    /// Sends a request to the kind's cluster. davit's clock learns nothing from the management cluster's replies.
    async fn open(&self, request: Request) -> Result<Body, Failure> {
        match &self.env.management {
            Some(management) if T::IS_CLUSTER_API => call::open(management, request).await,
            _ => self.env.clock.open(&self.env.client, request).await,
        }
    }

    async fn emit_current(&self, as_of: Instant) {
        self.status.is_current();
        self.emit(Update::Current(self.env.clock.at(as_of))).await;
    }

    async fn emit(&self, update: Update<T>) {
        // The receiver is gone only once the controller is stopping.
        let _ = self.output.send((self.wrap)(update)).await;
    }
}

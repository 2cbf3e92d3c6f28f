//! A watch as its client sees it: late, silent, broken or expired.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use crate::{
    engine::{
        faults::Fault,
        network::Body,
        state::{Actor, World},
    },
    server::{Call, Refusal, WatchLines},
};

/// One open watch.
pub struct Watch {
    world: World,
    actor: Actor,
    call: Arc<Call>,
    /// The revision up to which the client has been told.
    cursor: u64,
    /// The resourceVersion that it asked for. A server that has yet to reach it says nothing until it has.
    from: u64,
    lag: Duration,
    /// When it began, if it is one that a restart of the server breaks.
    breakable_since: Option<Timestamp>,
    /// No change that falls due after this is sent.
    until: Timestamp,
    ending: Option<Ending>,
    lines: WatchLines,
}

enum Ending {
    Clean,
    /// It is silent for this long, with the connection open.
    Stall(Duration),
    Break,
    Reset,
    /// It is silent for this long, and is then told that the history is gone.
    Expire(Duration),
}

impl Watch {
    /// Opens the watch, and draws its faults.
    pub fn open(world: World, actor: Actor, call: Arc<Call>, began: Timestamp) -> Self {
        let mut state = world.lock();
        let length = call.query.timeout_seconds.unwrap_or(3_600) * 1_000;
        let mut until = began + Duration::from_millis(length);
        let mut lag = state.millis(0..=30);
        let mut ending = Ending::Clean;
        if let Actor::Davit(_) = actor {
            if state.strikes(Fault::WatchLags, actor, &call) {
                lag = state.millis(100..=4_000);
            }
            if state.strikes(Fault::WatchStalls, actor, &call) {
                ending = Ending::Stall(state.millis(length..=length + 90_000));
            } else if state.strikes(Fault::WatchBreaks, actor, &call) {
                ending = Ending::Break;
            } else if state.strikes(Fault::WatchExpires, actor, &call) {
                ending = Ending::Expire(state.millis(0..=8_000));
            }
            if !matches!(ending, Ending::Clean) {
                until = began + state.millis(0..=length);
            }
            if state.restart.is_some_and(|restart| call.query.revision < Some(restart.version)) {
                (ending, until) = (Ending::Expire(Duration::ZERO), Timestamp::MIN);
            }
        } else if call.query.revision > Some(state.store().version()) {
            // The others are taken to be started again after a restore.
            (ending, until) = (Ending::Expire(Duration::ZERO), Timestamp::MIN);
        }
        let store = &state.server.store;
        let mut lines = WatchLines::default();
        let from = call.query.revision.filter(|version| *version > 0).unwrap_or_else(|| {
            store.all(call.kind).filter(|o| call.covers(o)).for_each(|o| lines.added(o));
            store.version()
        });
        let cursor = store.revision_at(from);
        drop(state);
        let breakable_since = if matches!(actor, Actor::Davit(_)) { Some(began) } else { None };
        Self { world, actor, call, cursor, from, lag, breakable_since, until, ending: Some(ending), lines }
    }

    /// The stream that the client reads.
    pub fn into_body(self) -> Body {
        let frames = futures::stream::unfold(self, |mut watch| async {
            Some((watch.next().await?.map(Frame::data), watch))
        });
        StreamBody::new(frames).boxed_unsync()
    }

    async fn next(&mut self) -> Option<io::Result<Bytes>> {
        while self.ending.is_some() {
            let changed = self.world.changed(self.call.kind);
            let wait = self.gather();
            if !self.lines.0.is_empty() {
                break;
            }
            match wait {
                Some(wait) => drop(timeout(wait, changed).await),
                None => match self.ending.take()? {
                    Ending::Clean if self.call.query.bookmarks => {
                        let version = self.world.lock().store().version_at(self.cursor);
                        if version >= self.from {
                            self.lines.bookmark(&self.call, version);
                        }
                    }
                    Ending::Clean => {}
                    Ending::Stall(length) => {
                        sleep(length).await;
                        self.ending = Some(Ending::Reset);
                    }
                    Ending::Break => {
                        self.lines.0.extend_from_slice(br#"{"type":"MODIFIED","object":{"kind""#);
                        self.ending = Some(Ending::Reset);
                    }
                    Ending::Reset => return Some(Err(io::ErrorKind::ConnectionReset.into())),
                    Ending::Expire(length) => {
                        sleep(length).await;
                        self.lines.error(&Refusal::expired());
                    }
                },
            }
        }
        let lines = std::mem::take(&mut self.lines.0);
        if lines.is_empty() { None } else { Some(Ok(lines.into())) }
    }

    /// Takes the changes that are due, and says how long until more may be. None is the end.
    fn gather(&mut self) -> Option<Duration> {
        let state = self.world.lock();
        let now = state.now();
        let is_broken = |since| {
            state.restart.is_some_and(|restart| since <= restart.began)
                || state.lasting.refuses_to_list(self.call.kind).is_some()
        };
        if self.breakable_since.is_some_and(is_broken) {
            self.ending = Some(Ending::Reset);
            return None;
        }
        if let Actor::Davit(process) = self.actor
            && state.is_stalled(process, &self.call)
        {
            // Lifting the rule wakes it sooner.
            return Some(Duration::from_secs(60));
        }
        let mut wake = self.until;
        for change in state.server.store.changes_after(self.cursor) {
            let is_news = self.breakable_since.is_none() || change.object.version > self.from;
            if change.object.kind == self.call.kind && is_news {
                let due = change.at + self.lag;
                if due > now.min(self.until) {
                    wake = wake.min(due);
                    break;
                }
                self.lines.change(&self.call, change);
            }
            self.cursor = change.object.revision;
        }
        if now < self.until { Some(now.duration_until(wake).unsigned_abs()) } else { None }
    }
}

//! davit's wall time is the API server's, since every deadline and every stored time is read against it.
//!
//! That time is learned from the Date header of replies, and runs on the monotonic clock between them. A local clock
//! that is wrong, or that steps, therefore changes no decision.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use davit_api::request::{self, Request};
use davit_core::{
    disruption::Record,
    kernel::time::{after, before, seconds},
};
use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use kube::{Client, client::Body};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{
    Environment,
    runtime::call::{self, Failure},
};

/// Two clocks part by at most one part in this many, which is the fastest that NTP slews.
const DRIFT: u32 = 2000;
/// How long every reply must tell of another time before it is believed. It spans a round of every watch, so that one
/// wrong API server of several is outvoted. It doubles with each use, so that even a run of bad luck cannot flap.
const CONFIRMATION: Duration = Duration::from_secs(15);
const CONFIRMATION_MAX: Duration = Duration::from_secs(480);
const DISAGREEMENTS_MIN: u32 = 5;
/// Each call that is timed for the turn of a second halves the doubt, so this many leave about 30 ms.
const NARROWING_CALLS: u32 = 5;
const LEARNING_CALLS: u32 = 5;
/// After this long with no reply the server is asked for its time. An idle agent has no other reply to go by.
const SILENCE_MAX: Duration = Duration::from_secs(600);
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A local clock that is further off than this is worth a warning.
const SKEW_TO_WARN: SignedDuration = seconds(2);

/// This machine's wall time. Monotonic time is tokio's, which a simulator can pause.
pub trait Clock: Send + Sync {
    /// The time now, which may be wrong and may step.
    fn now(&self) -> Timestamp;
}

/// The API server's clock, as its replies show it. Until a reply has had a Date header, this is the local clock.
pub struct ServerClock {
    local: Box<dyn Clock>,
    started: Instant,
    state: Mutex<State>,
}

/// Every time here is an origin: what a clock read, or would have read, when this process started. An origin stays the
/// same for as long as that clock neither steps nor drifts.
#[derive(Default)]
struct State {
    estimate: Option<Estimate>,
    /// When the last reply came, and the local clock's origin then.
    last_reply: Option<(Instant, Timestamp)>,
}

struct Estimate {
    origin: Timestamp,
    bounds: Bounds,
    /// The latest replies, if they all disagree with `bounds` and agree with each other.
    disagreement: Option<Disagreement>,
    confirmation: Duration,
    narrowing_calls: u32,
}

struct Disagreement {
    bounds: Bounds,
    since: Instant,
    replies: u32,
}

/// What some replies allow the server's origin to be.
#[derive(Clone, Copy)]
struct Bounds {
    earliest: Timestamp,
    latest: Timestamp,
    as_of: Instant,
}

fn signed(span: Duration) -> SignedDuration {
    span.try_into().unwrap_or(SignedDuration::MAX)
}

impl Bounds {
    fn holds(self, origin: Timestamp) -> bool {
        (self.earliest..=self.latest).contains(&origin)
    }

    fn middle(self) -> Timestamp {
        after(self.earliest, self.latest.duration_since(self.earliest) / 2)
    }

    /// Returns `None` if the two cannot be of one clock.
    fn narrowed_by(self, newer: Self) -> Option<Self> {
        let drift = signed(newer.as_of.duration_since(self.as_of) / DRIFT);
        let earliest = before(self.earliest, drift).max(newer.earliest);
        let latest = after(self.latest, drift).min(newer.latest);
        (earliest <= latest).then_some(Self { earliest, latest, ..newer })
    }
}

impl Estimate {
    /// The local clock is taken whenever the replies allow it, as a true one is finer than their whole seconds.
    fn new(bounds: Bounds, local: Timestamp, confirmation: Duration) -> Self {
        let origin = if bounds.holds(local) { local } else { bounds.middle() };
        Self { origin, bounds, disagreement: None, confirmation, narrowing_calls: 0 }
    }

    fn take(&mut self, reply: Bounds, local: Timestamp) {
        if let Some(bounds) = self.bounds.narrowed_by(reply) {
            self.origin =
                if bounds.holds(local) { local } else { self.origin.clamp(bounds.earliest, bounds.latest) };
            self.bounds = bounds;
            self.disagreement = None;
            return;
        }
        let joined = self.disagreement.take().and_then(|disagreement| {
            Some(Disagreement {
                bounds: disagreement.bounds.narrowed_by(reply)?,
                replies: disagreement.replies + 1,
                ..disagreement
            })
        });
        let disagreement = joined.unwrap_or(Disagreement { bounds: reply, since: reply.as_of, replies: 1 });
        if reply.holds(local) && !self.bounds.holds(local) {
            // Two clocks against one: the first reply was the wrong one, or this machine has been suspended.
            *self = Self::new(reply, local, self.confirmation);
        } else if disagreement.replies >= DISAGREEMENTS_MIN
            && reply.as_of >= disagreement.since + self.confirmation
        {
            *self = Self::new(disagreement.bounds, local, (self.confirmation * 2).min(CONFIRMATION_MAX));
        } else {
            self.disagreement = Some(disagreement);
        }
    }
}

impl ServerClock {
    /// Starts from the local clock, and makes no call.
    pub fn new(local: impl Clock + 'static) -> Self {
        Self { local: Box::new(local), started: Instant::now(), state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn age_at(&self, instant: Instant) -> SignedDuration {
        signed(instant.duration_since(self.started))
    }

    fn local_origin(&self) -> Timestamp {
        before(self.local.now(), self.age_at(Instant::now()))
    }

    fn origin(&self) -> Timestamp {
        self.state().estimate.as_ref().map_or_else(|| self.local_origin(), |estimate| estimate.origin)
    }

    /// The best estimate of the API server's time now.
    pub fn now(&self) -> Timestamp {
        let origin = self.origin();
        after(origin, self.age_at(Instant::now()))
    }

    pub(crate) fn at(&self, instant: Instant) -> Timestamp {
        after(self.origin(), self.age_at(instant))
    }

    /// The API server's time less this machine's.
    fn offset(&self) -> SignedDuration {
        self.origin().duration_since(self.local_origin())
    }

    /// As [`call::open`], and the clock learns from the reply.
    pub(crate) async fn open(&self, client: &Client, request: Request) -> Result<Body, Failure> {
        let sent = Instant::now();
        let reply = call::start(client, request).await?;
        let date = reply.headers().get(http::header::DATE);
        let date = date.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok());
        // A gateway that cannot reach the server answers by a clock of its own.
        self.take(if reply.status().is_server_error() { None } else { date }, sent);
        call::accept(reply).await
    }

    /// The server wrote the date at some moment between `sent` and now, and rounded it down.
    fn take(&self, date: Option<Timestamp>, sent: Instant) {
        let received = Instant::now();
        let local = self.local_origin();
        let mut state = self.state();
        state.last_reply = Some((received, local));
        let Some(date) = date else { return };
        let reply = Bounds {
            earliest: before(date, self.age_at(received)),
            latest: before(after(date, seconds(1)), self.age_at(sent)),
            as_of: received,
        };
        match &mut state.estimate {
            Some(estimate) => estimate.take(reply, local),
            None => state.estimate = Some(Estimate::new(reply, local, CONFIRMATION)),
        }
    }

    /// Makes a call only for its Date header, which a refusal has too.
    pub async fn ask(&self, client: &Client, limit: Duration) -> Result<(), Failure> {
        let answer = timeout(limit, self.open(client, request::discovery::<Record>())).await;
        match answer.map_err(|_| Failure::timed_out(limit))? {
            Err(failure) if failure.code.is_none() => Err(failure),
            _ => Ok(()),
        }
    }

    /// Asks until a reply has logged_offset the time, and gives up soon enough for any notice.
    pub(crate) async fn learn(&self, client: &Client) {
        for _ in 0..LEARNING_CALLS {
            if self.state().estimate.is_none() {
                let _ = self.ask(client, CHECK_INTERVAL).await;
            }
        }
    }

    /// When a call should be made for the clock's sake alone. With a true local clock and any watch, none ever is.
    fn next_call(&self) -> Option<Instant> {
        let now = Instant::now();
        let local = self.local_origin();
        let mut state = self.state();
        let is_in_doubt = state.last_reply.is_none_or(|(at, local_then)| {
            now >= at + SILENCE_MAX || local.duration_since(local_then).abs() > seconds(1)
        });
        if is_in_doubt || state.estimate.as_ref()?.disagreement.is_some() {
            return Some(now);
        }
        let estimate = state.estimate.as_mut()?;
        if estimate.bounds.holds(local) || estimate.narrowing_calls >= NARROWING_CALLS {
            return None;
        }
        estimate.narrowing_calls += 1;
        let past_the_second = after(estimate.bounds.middle(), self.age_at(now)).subsec_nanosecond();
        Some(now + Duration::from_secs(1) - Duration::from_nanos(past_the_second.unsigned_abs().into()))
    }
}

/// Asks the API server while its time is in doubt, and reports how far off this machine's is. Never returns.
pub(crate) async fn synchronize(env: &Environment) {
    let mut logged_offset = SignedDuration::ZERO;
    loop {
        sleep(CHECK_INTERVAL).await;
        if let Some(instant) = env.clock.next_call() {
            sleep_until(instant).await;
            // The watches report a server that does not answer.
            let _ = env.clock.ask(&env.client, call::TIMEOUT).await;
        }
        let offset = env.clock.offset();
        env.telemetry.metrics.view.clock_compared(offset.as_secs_f64());
        if (offset - logged_offset).abs() > SKEW_TO_WARN {
            logged_offset = offset;
            let gap = offset.abs().as_secs_f64();
            let side = if offset.is_negative() { "ahead of" } else { "behind" };
            if offset.abs() > SKEW_TO_WARN {
                tracing::warn!(
                    "This machine's clock is {gap:.0} s {side} the API server's, which davit goes by."
                );
            } else {
                tracing::info!("This machine's clock agrees with the API server's again.");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use davit_core::kernel::time::whole_seconds;
    use tokio::time::advance;

    use super::*;

    const HOUR: SignedDuration = seconds(3600);

    /// The true time, and how far ahead of it this machine is.
    #[derive(Clone)]
    struct Machine(Instant, Arc<Mutex<SignedDuration>>);

    impl Clock for Machine {
        fn now(&self) -> Timestamp {
            self.truth() + *self.1.lock().unwrap()
        }
    }

    impl Machine {
        fn ahead_by(skew: SignedDuration) -> (Self, ServerClock) {
            let machine = Self(Instant::now(), Arc::new(Mutex::new(skew)));
            (machine.clone(), ServerClock::new(machine))
        }

        fn truth(&self) -> Timestamp {
            Timestamp::constant(1_800_000_000, 870_000_000) + self.0.elapsed()
        }

        /// A reply from a server that is `skew` ahead. Returns the clock's error after it.
        async fn hear(&self, clock: &ServerClock, skew: SignedDuration) -> SignedDuration {
            let (sent, date) = (Instant::now(), whole_seconds(self.truth() + skew));
            advance(Duration::from_millis(4)).await;
            clock.take(Some(date), sent);
            advance(Duration::from_millis(733)).await;
            clock.now().duration_since(self.truth())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_true_clock_is_not_rounded_and_its_steps_change_nothing() {
        let (machine, clock) = Machine::ahead_by(seconds(0));
        for step in [0, 7200, -7200, 3, 0] {
            *machine.1.lock().unwrap() = seconds(step);
            for _ in 0..40 {
                assert_eq!(machine.hear(&clock, seconds(0)).await, seconds(0));
            }
            assert_eq!(clock.offset(), seconds(-step));
        }
        assert_eq!(clock.next_call(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_clock_that_is_wrong_from_the_start_is_corrected_at_once_and_then_narrowed() {
        for skew in [HOUR, -HOUR] {
            let (machine, clock) = Machine::ahead_by(skew);
            let mut error = machine.hear(&clock, seconds(0)).await;
            assert!(error.abs() < seconds(1));
            while let Some(instant) = clock.next_call() {
                sleep_until(instant).await;
                error = machine.hear(&clock, seconds(0)).await;
            }
            assert!(error.abs() < SignedDuration::from_millis(50), "{error}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn one_wrong_server_of_several_is_outvoted_even_if_it_answers_first() {
        let (machine, clock) = Machine::ahead_by(seconds(0));
        machine.hear(&clock, HOUR).await;
        for reply in 0..200 {
            let skew = if reply % 10 == 0 { seconds(0) } else { HOUR };
            assert_eq!(machine.hear(&clock, skew).await, seconds(0));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_step_of_the_servers_clock_is_followed_once_every_reply_has_shown_it_for_a_while() {
        let (machine, clock) = Machine::ahead_by(seconds(0));
        machine.hear(&clock, seconds(0)).await;
        let mut hours = Vec::new();
        for _ in 0..25 {
            hours.push((machine.hear(&clock, -HOUR).await.as_secs_f64() / 3600.0).round() as i32);
        }
        assert_eq!((hours[19], hours[24]), (0, -1));
    }

    #[tokio::test(start_paused = true)]
    async fn without_a_date_the_local_clock_counts() {
        let (machine, clock) = Machine::ahead_by(HOUR);
        clock.take(None, Instant::now());
        assert_eq!((clock.now(), clock.next_call()), (machine.now(), None));
    }
}

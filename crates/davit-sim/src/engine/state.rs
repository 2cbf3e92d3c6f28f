//! All that one run holds. Every write passes through here, and so past the checks.

use std::{
    collections::BTreeMap,
    fmt,
    fmt::Display,
    ops::RangeInclusive,
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use fastrand::Rng;
use futures::FutureExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, futures::OwnedNotified},
    time::Instant,
};

use crate::{
    checks::all_checks,
    cloud::Cloud,
    disruption::gates::world::Trouble,
    engine::{
        check::{Check, Observation, Violation},
        coverage::Coverage,
        faults::{Fault, FaultRates},
        lasting_faults::LastingFaults,
        processes::{Process, Signal},
        rules::Rule,
        trace::{Trace, describe_change},
    },
    jobs::rollout::{brake::images::Images, in_place::hosts::Hosts},
    scenario::{Crash, Scenario, settings::Settings},
    server::{Backup, Call, Change, Kind, Reply, Server, Store, Verb},
};

/// 2027-01-01T12:00:00Z.
const EPOCH: Timestamp = Timestamp::constant(1_798_804_800, 0);

/// Who makes a call or a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Actor {
    /// One process of the controller. A restart is a new one.
    Davit(usize),
    Other(&'static str),
}

/// The author of the changes that a restore of etcd amounts to.
pub const RESTORE: Actor = Actor::Other("restore");

impl Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Actor::Davit(process) => write!(f, "davit-{process}"),
            Actor::Other(name) => f.write_str(name),
        }
    }
}

/// A handle on the state. A run has one thread; the lock is there because `kube::Client` is `Send`.
#[derive(Clone)]
pub struct World(Arc<Mutex<State>>);

impl World {
    /// An empty cluster, with every check on.
    pub fn new(scenario: &Scenario, with_timeline: bool) -> Self {
        let mut rng = Rng::with_seed(scenario.seed);
        let epoch = EPOCH + Duration::from_millis(rng.u64(..1_000));
        Self(Arc::new(Mutex::new(State {
            server: Server::new(scenario.page_max),
            cloud: Cloud::new(rng.u64(..), scenario.quirks),
            images: Images::default(),
            hosts: Hosts::default(),
            settings: scenario.settings.clone(),
            fault_rates: scenario.fault_rates.clone(),
            crash: scenario.crash,
            processes: Vec::new(),
            trace: Trace::new(with_timeline),
            coverage: Coverage::default(),
            violations: Vec::new(),
            lasting: LastingFaults::default(),
            failed: Arc::default(),
            faults_end_at: epoch,
            restart: None,
            writes_sent: 0,
            rules: Vec::new(),
            notifications: Vec::new(),
            gate_shut: None,
            is_history_away: false,
            unguarded_at: BTreeMap::new(),
            any_change: Arc::default(),
            checks: all_checks(scenario),
            changed: Default::default(),
            start: Instant::now(),
            epoch,
            rng,
        })))
    }

    /// The guard must not be held across an `await`.
    pub fn lock(&self) -> MutexGuard<'_, State> {
        // A panic has already failed the run, and its timeline is still wanted.
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// The true time.
    pub fn now(&self) -> Timestamp {
        self.lock().now()
    }

    /// Starts a task whose panic fails the run.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.clone().guard(task));
    }

    /// Fails the run if the task panics.
    pub async fn guard(self, task: impl Future<Output = ()>) {
        if let Err(panic) = AssertUnwindSafe(task).catch_unwind().await {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            self.lock().abort("no-panic", message.to_owned());
        }
    }

    /// Completes at the first change to the kind after this call.
    pub fn changed(&self, kind: Kind) -> OwnedNotified {
        self.lock().changed[kind as usize].clone().notified_owned()
    }
}

/// The API server's last time away. Its watches broke then, and it came back with no history.
#[derive(Clone, Copy)]
pub struct Restart {
    pub began: Timestamp,
    pub ends: Timestamp,
    pub version: u64,
    /// It came back from a backup.
    pub is_restore: bool,
}

/// The server, the cloud, davit's processes, the faults and the checks.
pub struct State {
    pub server: Server,
    pub cloud: Cloud,
    pub images: Images,
    pub hosts: Hosts,
    pub settings: Settings,
    pub fault_rates: FaultRates,
    pub processes: Vec<Process>,
    pub rng: Rng,
    pub trace: Trace,
    pub coverage: Coverage,
    /// The first failure of each check. A run goes on after one, so that it hides no other.
    pub violations: Vec<Violation>,
    pub lasting: LastingFaults,
    pub failed: Arc<Notify>,
    /// When the latest fault ended.
    pub faults_end_at: Timestamp,
    pub restart: Option<Restart>,
    /// How many writes davit has sent, apart from those to its Lease.
    pub writes_sent: usize,
    /// The faults that a script has aimed at calls.
    pub rules: Vec<Rule>,
    /// What the webhook's receiver has taken.
    pub notifications: Vec<Value>,
    /// Why the gate is not open now, and since when it has not been.
    pub gate_shut: Option<(Trouble, Timestamp)>,
    /// Whether Prometheus fails every read of a history.
    pub is_history_away: bool,
    /// By node, when an eviction last passed that davit did not protect.
    pub unguarded_at: BTreeMap<String, Timestamp>,
    /// Wakes a script at each step of the run, so that it misses no state that lasts only a moment.
    pub any_change: Arc<Notify>,
    crash: Option<Crash>,
    checks: Vec<Box<dyn Check>>,
    changed: [Arc<Notify>; Kind::ALL.len()],
    start: Instant,
    epoch: Timestamp,
}

impl State {
    /// The true time, which is also the API server's.
    pub fn now(&self) -> Timestamp {
        self.epoch + self.start.elapsed()
    }

    /// The objects, and every change so far.
    pub fn store(&self) -> &Store {
        &self.server.store
    }

    /// Draws a time.
    pub fn millis(&mut self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(range))
    }

    /// Draws one of the choices.
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Offers a fault its chance.
    pub fn strikes(&mut self, fault: Fault, victim: Actor, during: impl Display) -> bool {
        let rate = self.fault_rates.rate(fault);
        let strikes = rate > 0.0 && self.rng.f32() < rate;
        if strikes {
            self.note_fault(fault, victim, during);
        }
        strikes
    }

    /// Counts a write, and says whether the scenario has davit crash at it.
    pub fn scripted_crash(&mut self, victim: Actor, call: &Call) -> Option<Fault> {
        if call.kind == Kind::Lease {
            return None;
        }
        self.count_write(victim, call)
    }

    /// Counts a write, and returns the crash that the scenario has put at it.
    pub fn count_write(&mut self, victim: Actor, what: impl Display) -> Option<Fault> {
        self.writes_sent += 1;
        let crash = self.crash.filter(|crash| crash.write == self.writes_sent)?;
        self.note_fault(crash.fault, victim, what);
        Some(crash.fault)
    }

    /// Notes a fault that the checks allow davit time to recover from.
    pub fn note_fault(&mut self, fault: Fault, victim: Actor, during: impl Display) {
        self.note_fault_without_excuse(fault, victim, during);
        self.extend_faults_by(Duration::ZERO);
    }

    /// Notes a fault that is no excuse for a missed deadline.
    pub fn note_fault_without_excuse(&mut self, fault: Fault, victim: Actor, during: impl Display) {
        self.coverage.count_fault(fault);
        self.trace.say(victim, format_args!("FAULT {}: {during}", fault.describe()));
    }

    /// Tells the checks that a fault lasts for this long from now.
    pub fn extend_faults_by(&mut self, length: Duration) {
        self.faults_end_at = self.faults_end_at.max(self.now() + length);
    }

    /// Takes the API server away for a while. With a backup, it comes back from that.
    pub fn restart_server(&mut self, length: Duration, backup: Option<&Backup>) {
        if let Some(backup) = backup {
            let (revision, now) = (self.store().revision(), self.now());
            self.server.store.restore(backup, now);
            self.announce(RESTORE, revision);
        }
        let (began, version, is_restore) = (self.now(), self.store().version(), backup.is_some());
        self.restart = Some(Restart { began, ends: began + length, version, is_restore });
        Kind::ALL.into_iter().for_each(|kind| self.wake(kind));
    }

    /// Has those who wait for a change to the kind look again.
    pub fn wake(&self, kind: Kind) {
        self.changed[kind as usize].notify_waiters();
    }

    /// Stops every fault that strikes by chance.
    pub fn heal(&mut self) {
        self.trace.say("world", format_args!("faults stop"));
        self.fault_rates = FaultRates::default();
        self.cloud.queue.quirks = Default::default();
    }

    /// Sends a signal to a process.
    pub fn signal(&mut self, process: usize, signal: Signal) {
        self.processes[process].signal(signal);
    }

    /// Answers a call. `abandoned` is whether its caller has stopped waiting.
    pub fn serve(&mut self, actor: Actor, call: &Call, abandoned: bool) -> Reply {
        let (revision, now) = (self.store().revision(), self.now());
        let reply = self.server.answer(call, now);
        self.trace.mix_in((actor, reply.code, self.store().revision()));
        let changes = self.store().changes_after(revision).to_vec();
        if call.verb != Verb::Watch && changes.is_empty() {
            self.trace.say(actor, format_args!("{call}: {}", reply.code));
        }
        self.announce(actor, revision);
        self.observe(&Observation::Arrived { actor, call, reply: &reply, changes: &changes, abandoned });
        reply
    }

    /// Stores an object in someone's name, unless it exists.
    pub fn insert(&mut self, who: &'static str, kind: Kind, key: &str, value: Value) {
        let (revision, now) = (self.store().revision(), self.now());
        self.server.insert(kind, key, value, now);
        self.announce(Actor::Other(who), revision);
    }

    /// Edits an object in someone's name, if it exists.
    pub fn edit(&mut self, who: &'static str, kind: Kind, key: &str, edit: impl FnOnce(&mut Value)) {
        let (revision, now) = (self.store().revision(), self.now());
        self.server.edit(kind, key, now, edit);
        self.announce(Actor::Other(who), revision);
    }

    /// Deletes with no grace.
    pub fn remove(&mut self, who: &'static str, kind: Kind, key: &str) {
        let call = Call::new(Verb::Delete, kind, key, json!({"gracePeriodSeconds": 0}));
        self.serve(Actor::Other(who), &call, false);
    }

    fn announce(&mut self, actor: Actor, since: u64) {
        for change in self.store().changes_after(since).to_vec() {
            if self.trace.timeline.is_some() && !is_renewal(&change) {
                self.trace.say(actor, format_args!("{}", describe_change(&change)));
            }
            self.trace.mix_in((actor, &change.object.key));
            self.wake(change.object.kind);
            self.observe(&Observation::Changed { actor, change: &change });
        }
    }

    /// Shows a step to every check.
    pub fn observe(&mut self, observation: &Observation) {
        self.coverage.observe(&self.server.store, observation);
        let mut checks = std::mem::take(&mut self.checks);
        for check in &mut checks {
            if let Err(message) = check.observe(self, observation) {
                self.fail(check.name(), message);
            }
        }
        self.checks = checks;
        self.any_change.notify_waiters();
    }

    /// What is not yet as it must be in the end.
    pub fn unsettled(&self) -> impl Iterator<Item = Violation> {
        self.checks
            .iter()
            .filter_map(|check| Some(Violation { check: check.name(), message: check.at_rest(self).err()? }))
    }

    /// Notes the first failure of a check.
    pub fn fail(&mut self, check: &'static str, message: String) {
        if self.violations.iter().all(|violation| violation.check != check) {
            self.trace.say("FAILED", format_args!("{check}: {message}"));
            self.violations.push(Violation { check, message });
        }
    }

    /// Fails a run that cannot go on.
    pub fn abort(&mut self, check: &'static str, message: String) {
        self.fail(check, message);
        self.failed.notify_one();
    }
}

fn is_renewal(change: &Change) -> bool {
    let holder = &change.object.spec()["holderIdentity"];
    change.object.kind == Kind::Lease
        && change.before.as_ref().is_some_and(|before| before.spec()["holderIdentity"] == *holder)
}

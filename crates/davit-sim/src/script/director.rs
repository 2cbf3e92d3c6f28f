//! The verbs of a script.

use std::{cell::RefCell, sync::MutexGuard, time::Duration};

use davit_lab::Machine;
use serde_json::{Value, json};
use tokio::{
    task::{JoinHandle, spawn_local},
    time::{Instant, sleep, timeout},
};

use crate::{
    cluster::{
        names::{LEADER_LEASE, POOL},
        node::SimNode,
    },
    engine::{
        faults::Fault,
        processes::{Signal, run_process, start_process},
        rules::{Rule, Strike},
        state::{Actor, State, World},
    },
    jobs::notices::world::{
        NoticeStory,
        interruptions::{MachineEnding, SPOT_WARNING},
    },
    scenario::{NODES, story::Story},
    script::points::Point,
    server::{Backup, Kind, stamp},
};

/// A script that has waited this many seconds for a point no longer reaches its case.
const WAIT_MAX: u64 = 400;
/// Some points depend on the time or on the cloud, whose changes wake nobody.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Lets a script drive the run. Times are in seconds, and nodes go by number.
pub struct Director {
    world: World,
    nodes: Vec<SimNode>,
    stories: RefCell<Vec<JoinHandle<()>>>,
}

impl Director {
    pub(super) fn new(world: World, nodes: Vec<SimNode>) -> Self {
        // davit is not running yet, which the checks must take for a fault.
        world.lock().extend_faults_by(Duration::ZERO);
        Self { world, nodes, stories: RefCell::default() }
    }

    pub(super) async fn finish(self) {
        self.lift_all();
        for story in self.stories.into_inner() {
            story.await.expect("a story's panic is caught");
        }
    }

    /// The state, for what no verb covers. It must not be held across an `await`.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.world.lock()
    }

    /// One of the nodes that the cluster began with.
    pub fn node(&self, number: usize) -> &SimNode {
        &self.nodes[number]
    }

    /// Starts a replica, which is not started again if it crashes.
    pub fn start_davit(&self) -> Replica {
        let (world, (process, signals)) = (self.world.clone(), start_process(&self.world, None));
        spawn_local(world.clone().guard(async move { run_process(&world, process, signals).await }));
        self.newest_process()
    }

    /// The replica or the agent that was started last.
    pub fn newest_process(&self) -> Replica {
        Replica { world: self.world.clone(), process: self.state().processes.len() - 1 }
    }

    /// Lets time pass.
    pub async fn wait(&self, seconds: f64) {
        sleep(Duration::from_secs_f64(seconds)).await;
    }

    /// Waits for a point on the way to the script's case. The run ends as stuck if it never comes.
    pub async fn until(&self, point: Point) {
        if !self.comes_within(WAIT_MAX, &point).await {
            self.state().abort("script-is-stuck", format!("it never came about that {point}"));
            std::future::pending::<()>().await;
        }
    }

    /// Fails the run unless the point comes in time. It is for what no check can know.
    pub async fn expect_within(&self, seconds: u64, point: Point) {
        if !self.comes_within(seconds, &point).await {
            self.state()
                .fail("script-expectation", format!("it did not come about within {seconds} s that {point}"));
        }
    }

    /// Fails the run unless the point holds at every step of this time.
    pub async fn expect_throughout(&self, seconds: u64, point: Point) {
        let opposite = !point;
        if self.comes_within(seconds, &opposite).await {
            self.state().fail("script-expectation", opposite.to_string());
        }
    }

    async fn comes_within(&self, seconds: u64, point: &Point) -> bool {
        let end = Instant::now() + Duration::from_secs(seconds);
        while !point.holds(&self.state()) {
            if Instant::now() >= end {
                return false;
            }
            let changed = self.state().any_change.clone().notified_owned();
            let _ = timeout(POLL_INTERVAL, changed).await;
        }
        self.state().trace.say("script", format_args!("{point}"));
        true
    }

    /// Plays a story to its end.
    pub async fn play(&self, node: usize, story: impl Into<Story>) {
        story.into().play(self.node(node)).await;
    }

    /// Begins a story, and goes on beside it.
    pub fn begin(&self, node: usize, story: impl Into<Story>) {
        let (node, story) = (self.node(node).clone(), story.into());
        self.stories
            .borrow_mut()
            .push(spawn_local(self.world.clone().guard(async move { story.play(&node).await })));
    }

    /// Aims a fault at the matching calls of every process, until it is lifted or the steps end.
    pub fn on(&self, pattern: &str, strike: Strike) -> RuleHandle {
        RuleHandle::add(&self.world, None, pattern, strike)
    }

    /// Lifts every rule.
    pub fn lift_all(&self) {
        let state = &mut *self.state();
        (0..state.rules.len()).for_each(|rule| state.lift_rule(rule));
    }

    /// Writes a record by hand, and returns its name.
    pub fn create_record(&self, node: usize, mut spec: Value) -> String {
        let name = format!("request-{}", self.state().store().revision());
        spec["nodeName"] = self.node(node).machine.name.as_str().into();
        self.state().insert("person", Kind::Record, &name, json!({"metadata": {"name": name}, "spec": spec}));
        name
    }

    /// Asks for a drain that can wait, and returns the name of its record.
    pub fn drain(&self, node: usize) -> String {
        self.create_record(node, json!({"cause": "Manual"}))
    }

    /// Asks for a drain with a hard deadline, and returns the name of its record.
    pub fn drain_within(&self, node: usize, seconds: u64) -> String {
        let deadline = stamp(self.world.now() + Duration::from_secs(seconds));
        self.create_record(node, json!({"cause": "Manual", "force": true, "deadline": deadline}))
    }

    /// Cancels a record.
    pub fn cancel(&self, record: &str) {
        self.state().edit("person", Kind::Record, record, |it| it["spec"]["cancelled"] = true.into());
    }

    /// Has the cloud warn of a spot machine, and take it after this time.
    pub fn reclaim(&self, node: usize, seconds: u64) {
        let (age, ending) =
            (SPOT_WARNING - Duration::from_secs(seconds), MachineEnding::Terminated { is_replaced: false });
        self.begin(node, NoticeStory::Reclaim { age, ending, is_reserved: false });
    }

    /// Has a machine join that replaces none in particular.
    pub async fn add_node(&self) {
        self.node(0).boot(&Machine::new(POOL, NODES)).await;
    }

    /// Has a kubelet fall silent, and Kubernetes notice that at once.
    pub fn silence(&self, node: usize) {
        let node = self.node(node);
        node.kubelets.power_off(&node.machine.name);
        node.mark_unreachable();
    }

    /// Begins a shortage of pods or machines.
    pub fn begin_shortage(&self, shortage: Fault) {
        self.state().lasting.shortages.insert(shortage);
    }

    /// Ends every shortage.
    pub fn end_shortages(&self) {
        let state = &mut *self.state();
        state.lasting.shortages.clear();
        state.wake(Kind::Deployment);
    }

    /// Takes a backup of etcd.
    pub fn back_up(&self) -> Backup {
        self.state().server.store.back_up()
    }

    /// Restores etcd, and waits until the API server is back.
    pub async fn restore(&self, backup: &Backup, seconds_away: f64) {
        self.node(0).restore_from(backup, Duration::from_secs_f64(seconds_away));
        self.wait(seconds_away + 0.01).await;
    }
}

/// One davit process.
pub struct Replica {
    world: World,
    process: usize,
}

impl Replica {
    /// Ends the process with no warning.
    pub fn crash(&self) {
        self.world.lock().signal(self.process, Signal::Crash);
    }

    /// Stops the process where it is, until it is thawed.
    pub fn freeze(&self) {
        self.world.lock().signal(self.process, Signal::Freeze);
    }

    /// Lets a frozen process go on.
    pub fn thaw(&self) {
        self.world.lock().signal(self.process, Signal::Thaw);
    }

    /// Aims a fault at the matching calls of this process alone.
    pub fn on(&self, pattern: &str, strike: Strike) -> RuleHandle {
        RuleHandle::add(&self.world, Some(self.process), pattern, strike)
    }

    /// Keeps the process's view of a kind as it is now, until all rules are lifted.
    pub fn lose_sight_of(&self, kind: Kind) {
        for (verb, strike) in [("watch", Strike::Stall), ("list", Strike::Hold)] {
            self.on(&format!("{verb} {}", kind.shape().name), strike);
        }
    }

    /// Waits until the process has opened its next watch of a kind. It then takes a stall for silence for 13 s.
    pub async fn await_new_watch(&self, sim: &Director, kind: Kind) {
        sim.until(self.on(&format!("watch {}", kind.shape().name), Strike::Pass).once().has_struck()).await;
    }

    /// The point at which the process holds the Lease.
    pub fn leads(&self) -> Point {
        let name = Actor::Davit(self.process).to_string();
        Point::new(format!("{name} leads"), move |state| {
            state.store().get(Kind::Lease, LEADER_LEASE).is_some_and(|it| it.spec()["holderIdentity"] == name)
        })
    }
}

/// A fault that a script has aimed.
pub struct RuleHandle {
    world: World,
    number: usize,
}

impl RuleHandle {
    fn add(world: &World, process: Option<usize>, pattern: &str, strike: Strike) -> Self {
        let rules = &mut world.lock().rules;
        rules.push(Rule {
            pattern: pattern.into(),
            process,
            strike,
            skips: 0,
            strikes_left: usize::MAX,
            has_struck: false,
        });
        Self { world: world.clone(), number: rules.len() - 1 }
    }

    /// Has it strike only one call.
    pub fn once(self) -> Self {
        self.world.lock().rules[self.number].strikes_left = 1;
        self
    }

    /// Has it let this many calls through first.
    pub fn after(self, calls: usize) -> Self {
        self.world.lock().rules[self.number].skips = calls;
        self
    }

    /// Ends it.
    pub fn lift(&self) {
        self.world.lock().lift_rule(self.number);
    }

    /// The point at which it has struck a call.
    pub fn has_struck(&self) -> Point {
        let number = self.number;
        let what = format!("davit has sent {:?}", self.world.lock().rules[number].pattern);
        Point::new(what, move |state| state.rules[number].has_struck)
    }
}

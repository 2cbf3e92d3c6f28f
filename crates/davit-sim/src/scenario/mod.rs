//! What a run is about: the cluster, davit's settings, what befalls the nodes, and the faults.

mod last_slot;
mod shortage;
mod troubles;
mod worst_day;

use std::time::Duration;

use davit_core::jobs::health::HealthMode;
use davit_lab::sqs::Quirks;
use fastrand::Rng;

use crate::{
    faults::{Fault, Mix},
    names::{OWN_APP, POOL, TAINT},
    server::{Call, Kind, Object, Refusal, list},
    world::{App, Edit, Fate, Plot, Story},
};

pub const NODES: usize = 10;
pub const NODE_GRACE: Duration = Duration::from_secs(30);
/// Between two NoExecute taints in one zone.
pub const TAINT_INTERVAL: Duration = Duration::from_secs(4);
pub const DEFERRED_TIMEOUT: Duration = Duration::from_secs(25);
/// Of the policy, where there is one.
pub const SETTLE_TIMEOUT: Duration = Duration::from_secs(20);
pub const MAINTENANCE_LEAD_TIME: jiff::SignedDuration = jiff::SignedDuration::from_secs(40);

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub settings: Settings,
    pub apps: Vec<App>,
    pub stories: Vec<Story>,
    pub mix: Mix,
    pub quirks: Quirks,
    pub faults_last: Duration,
    /// How long davit must write nothing for the run to count as settled.
    pub quiet: Duration,
    pub crash: Option<Crash>,
    pub page_max: usize,
}

/// One crash, at davit's nth write that is not to its Lease.
#[derive(Clone, Copy, Debug)]
pub struct Crash {
    pub write: usize,
    pub fault: Fault,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub replicas: usize,
    pub leader_elect: bool,
    pub exclude_from_load_balancers: bool,
    pub override_pdbs: bool,
    pub drain_on_rebalance: bool,
    /// davit's node selector leaves out this node.
    pub unselected_node: Option<usize>,
    pub admission_refuses_taint: bool,
    pub checks_tag: bool,
    /// AWS refuses heartbeats and hook look-ups.
    pub has_small_iam_policy: bool,
    /// Every node is Karpenter's, and Karpenter does nothing.
    pub has_claims: bool,
    pub deletes_claims: bool,
    /// A machine that is reclaimed runs an agent, which sees the notice too.
    pub has_agents: bool,
    pub notifies: bool,
    /// NTH's names, its out-of-service taint, no budgets, and no override of a PDB.
    pub is_nth: bool,
    pub policy: Option<Policy>,
    pub surges: bool,
    pub health: HealthMode,
    /// A policy has silent nodes replaced.
    pub repairs: bool,
    pub rollout: Option<Rollout>,
    pub resize: Option<Resize>,
    /// Every app named `app…` has a VPA that is Off, and davit recommends for it.
    pub recommends: bool,
    /// A machine that davit has replaced goes. Otherwise its group is slower than any run.
    pub terminates_on_request: bool,
    pub is_worst_day: bool,
}

/// The first nodes are an Auto Scaling group's, or a managed MachineDeployment's.
#[derive(Clone, Copy, Debug)]
pub struct Rollout {
    pub is_group: bool,
    pub size: usize,
    /// What someone else adds to that in mid-rollout.
    pub growth: usize,
    pub surge: usize,
    pub unavailable: usize,
    pub was_rebalancing_suspended: bool,
    /// cluster-autoscaler makes the first part of the growth, from a size that it has cached.
    pub is_autoscaled: bool,
}

/// Every app has a VPA.
#[derive(Clone, Copy, Debug)]
pub struct Resize {
    pub mode: &'static str,
    /// Whether a new pod is given the recommended size.
    pub has_webhook: bool,
    /// The recommendations in turn, in millicores.
    pub targets: [u64; 3],
}

/// One DisruptionPolicy over davit's pool.
#[derive(Clone, Debug)]
pub struct Policy {
    pub nodes: usize,
    pub one_per_zone: bool,
    /// What follows a Manual drain.
    pub then: &'static str,
}

impl Settings {
    /// Whether the run is about notices and drains, and no other job.
    pub fn only_drains(&self) -> bool {
        self.health == HealthMode::Off && self.rollout.is_none() && self.resize.is_none() && !self.recommends
    }

    pub fn frees_volumes(&self) -> bool {
        self.is_nth || self.health != HealthMode::Off
    }

    pub fn selects(&self, node: &Object) -> bool {
        node.label("pool") == Some(POOL)
    }

    pub fn admission_refuses(&self, call: &Call) -> Option<Refusal> {
        let taints = || list(&call.body["spec"]["taints"]).iter().any(|taint| taint["key"] == TAINT);
        (self.admission_refuses_taint && call.kind == Kind::Node && taints()).then(|| {
            let why = "ValidatingAdmissionPolicy 'taints' denied request: no such taint here";
            Refusal::invalid(Kind::Node, &call.key, "spec.taints", why)
        })
    }
}

impl Scenario {
    pub fn draw(seed: u64) -> Self {
        if seed % 72 == 23 {
            return Self::worst_day(seed);
        }
        if seed % 72 == 1 {
            return Self::race_for_last_slot(seed);
        }
        if seed % 72 == 37 {
            return Self::race_with_late_fences(seed);
        }
        // A stream of its own, so that the scenario does not depend on what the run draws.
        let rng = &mut Rng::with_seed(seed).fork();
        let victims = [1, 1, 1, 2, 2, 3, 3, 6][rng.usize(..8)];
        let leader_elect = rng.u8(..8) > 0;
        let is_nth = seed % 7 == 2;
        let settings = Settings {
            replicas: if leader_elect && rng.u8(..4) > 0 { 2 } else { 1 },
            leader_elect,
            exclude_from_load_balancers: rng.u8(..8) > 0,
            override_pdbs: rng.u8(..8) > 0 && !is_nth,
            drain_on_rebalance: rng.u8(..4) == 0,
            unselected_node: (rng.u8(..16) == 0).then(|| rng.usize(..victims)),
            admission_refuses_taint: rng.u8(..16) == 0 && !is_nth,
            checks_tag: rng.u8(..8) == 0,
            has_small_iam_policy: rng.u8(..4) == 0,
            has_claims: rng.u8(..12) == 0,
            deletes_claims: rng.bool(),
            has_agents: seed % 4 == 3,
            notifies: rng.bool(),
            is_nth,
            policy: None,
            surges: false,
            health: HealthMode::Off,
            repairs: false,
            rollout: None,
            resize: None,
            recommends: false,
            terminates_on_request: false,
            is_worst_day: false,
        };
        let mut apps: Vec<_> =
            (0..rng.usize(2..=4)).map(|n| App::draw(rng, format!("app{n}"), victims)).collect();
        if rng.u8(..4) == 0 {
            apps.push(App { is_stateful: true, ..App::new(OWN_APP, &[rng.usize(..victims)]) });
        }
        let mut stories = Vec::new();
        for node in 0..victims {
            let at = Duration::from_millis(rng.u64(..12_000));
            stories.push(Story { at, node, plot: Plot::draw_main(rng) });
            for _ in 0..rng.usize(..=3) {
                let at = at.saturating_sub(Duration::from_secs(1)) + spread(rng, 30_000);
                stories.push(Story { at, node, plot: Plot::draw_side(rng) });
            }
        }
        let mix = Mix::draw(rng);
        let mut scenario = Self {
            seed,
            settings,
            apps,
            stories,
            quirks: if !mix.is_calm() && rng.bool() { Quirks::AWKWARD } else { Quirks::default() },
            mix,
            faults_last: Duration::from_secs(rng.u64(15..=90)),
            quiet: Duration::from_secs(if rng.u8(..32) == 0 { 150 } else { 12 }),
            crash: None,
            page_max: [3, 8, 500, 500][rng.usize(..4)],
        };
        if !is_nth && seed % 3 == 1 {
            scenario.add_voluntary_work(rng);
        } else if !is_nth && seed % 6 == 2 {
            scenario.turn_to_node_health(rng);
        } else if !is_nth && seed % 12 == 5 {
            scenario.turn_to_rollout(rng);
        } else if !is_nth && seed % 36 == 35 {
            scenario.turn_to_recommendations();
        } else if !is_nth && seed % 12 == 11 {
            scenario.turn_to_resizes(rng);
        } else if !is_nth && seed.is_multiple_of(6) {
            scenario.turn_to_shortage(rng);
        }
        scenario.add_troubles(rng);
        scenario
    }

    /// Whether nothing stands between davit and the truth, so that a check need allow no slack.
    pub fn is_undisturbed(&self) -> bool {
        let blinds = |story: &Story| matches!(story.plot, Plot::Unlisted { .. } | Plot::EtcdRestored { .. });
        self.is_calm() && !self.stories.iter().any(blinds)
    }

    /// Whether no call, watch or process meets a fault by chance.
    pub fn is_calm(&self) -> bool {
        self.mix.is_calm() && self.crash.is_none() && !self.settings.is_worst_day
    }

    /// More drains than the budgets allow, beside whatever else befalls the nodes, and often two leaders.
    fn add_voluntary_work(&mut self, rng: &mut Rng) {
        let settings = &mut self.settings;
        settings.drain_on_rebalance = true;
        settings.surges = rng.bool();
        settings.policy = (rng.u8(..5) > 0).then(|| Policy {
            nodes: rng.usize(1..=3),
            one_per_zone: rng.u8(..3) == 0,
            then: ["KeepFenced", "GiveBack", "GiveBack", "Replace"][rng.usize(..4)],
        });
        if rng.bool() {
            (settings.replicas, settings.leader_elect) = (2, false);
            (settings.has_agents, settings.notifies) = (false, false);
        }
        for app in self.apps.iter_mut().filter(|app| !app.is_stateful) {
            app.is_surged = settings.surges && rng.u8(..4) > 0;
            app.must_not_be_disrupted = rng.u8(..8) == 0;
        }
        for _ in 0..rng.usize(3..=8) {
            // Three nodes are always left for the pods.
            let (at, node, plot) = (spread(rng, 20_000), rng.usize(..NODES - 3), Plot::draw_voluntary(rng));
            // The first node is always disrupted.
            let node = if matches!(plot, Plot::SlowDetach) { 0 } else { node };
            self.stories.push(Story { at, node, plot });
        }
    }

    /// Machines that fail, alone, by zone or all at once, in place of the other stories.
    fn turn_to_node_health(&mut self, rng: &mut Rng) {
        let settings = &mut self.settings;
        settings.health = if rng.u8(..4) == 0 { HealthMode::Assist } else { HealthMode::Replace };
        settings.repairs = rng.bool();
        (settings.unselected_node, settings.admission_refuses_taint) = (None, false);
        (settings.has_agents, settings.has_claims) = (false, false);
        for app in &mut self.apps {
            app.toleration_seconds = Some([0, 5, 20][rng.usize(..3)]);
            (app.min_available, app.grace) = (None, app.grace.min(30));
        }
        let (failing, together): (Vec<_>, _) = match rng.u8(..6) {
            0 => ((0..NODES).collect(), true),
            1 => ((0..NODES).step_by(3).take(rng.usize(3..=4)).collect(), true),
            _ => ((0..rng.usize(1..=3)).collect(), false),
        };
        let (shared, start) = (Plot::draw_failure(rng), spread(rng, 20_000));
        self.stories.clear();
        for node in failing {
            let (at, plot) = if together {
                (start, shared.clone())
            } else {
                (spread(rng, 20_000), Plot::draw_failure(rng))
            };
            self.stories.push(Story { at, node, plot });
        }
        for _ in 0..rng.usize(..=3) {
            let plot = match rng.bool() {
                true => Plot::Taint { times: rng.u32(1..=8) },
                false => Plot::NoExecute { length: spread(rng, 60_000), is_dated: rng.bool() },
            };
            self.stories.push(Story { at: Duration::from_secs(rng.u64(..60)), node: rng.usize(..3), plot });
        }
    }

    /// A rollout that meets a second change, a resize or a spot storm, and often two leaders.
    fn turn_to_rollout(&mut self, rng: &mut Rng) {
        let (settings, size, surge) = (&mut self.settings, rng.usize(2..=4), rng.usize(..=2));
        settings.rollout = Some(Rollout {
            is_group: rng.bool(),
            size,
            growth: [0, 0, 3][rng.usize(..3)],
            surge,
            unavailable: rng.usize(usize::from(surge == 0)..=1),
            is_autoscaled: (self.seed / 72).is_multiple_of(2),
            was_rebalancing_suspended: rng.u8(..4) == 0,
        });
        settings.policy = rng.bool().then_some(Policy { nodes: 3, one_per_zone: false, then: "KeepFenced" });
        (settings.unselected_node, settings.admission_refuses_taint, settings.checks_tag) =
            (None, false, false);
        (settings.has_agents, settings.has_claims, settings.notifies) = (false, false, false);
        if rng.u8(..3) == 0 {
            (settings.replicas, settings.leader_elect) = (2, false);
        }
        if self.seed % 36 == 29 {
            // AWS has no conditional resize, so a late one would undo anyone else's growth.
            settings.rollout = settings.rollout.map(|it| Rollout { is_group: true, growth: 0, ..it });
            (settings.replicas, settings.leader_elect) = (2, false);
            self.mix = self.mix.clone().with(Fault::FrozenBeforeGroupCall, 0.3);
        }
        if self.seed % 72 == 17 {
            let autoscaled = |it| Rollout { is_group: true, growth: 3, is_autoscaled: true, ..it };
            settings.rollout = settings.rollout.map(autoscaled);
        }
        for app in &mut self.apps {
            (app.min_available, app.grace) = (None, app.grace.min(5));
        }
        let then_version = [None, None, Some(1), Some(3)][rng.usize(..4)];
        self.stories = vec![Story { at: Duration::ZERO, node: 0, plot: Plot::Roll { then_version } }];
        let at = Duration::from_millis(rng.u64(..30_000));
        for node in 0..[0, 0, 1, size][rng.usize(..4)] {
            let fate = Fate::Terminated { is_replaced: false };
            let plot = Plot::Reclaim { age: Duration::from_secs(60), fate, is_reserved: false };
            self.stories.push(Story { at, node, plot });
        }
    }

    /// Recommendations that fit, that must wait for room and that only the big node or none can take.
    fn turn_to_resizes(&mut self, rng: &mut Rng) {
        let settings = &mut self.settings;
        let mut target = || [50, 333, 587, 40_000, 40_000, 100_000, 300_000][rng.usize(..7)];
        let targets = [target(), target(), target()];
        let mode = ["InPlaceOrRecreate", "InPlaceOrRecreate", "InPlaceOrRecreate", "InPlace", "Recreate"]
            [rng.usize(..5)];
        // Recreate does not ask whether a pod would fit.
        let targets = targets.map(|it| if mode == "Recreate" { it.min(700) } else { it });
        settings.resize = Some(Resize { mode, has_webhook: rng.u8(..5) > 0, targets });
        (settings.unselected_node, settings.admission_refuses_taint, settings.surges) =
            (None, false, rng.bool());
        (settings.has_agents, settings.has_claims, settings.notifies) = (false, false, false);
        if rng.u8(..3) == 0 {
            (settings.replicas, settings.leader_elect) = (2, false);
        }
        self.apps.truncate(2);
        for app in &mut self.apps {
            (app.restarts_to_resize, app.has_second_budget) = (Some(rng.u8(..3) == 0), false);
            (app.is_surged, app.grace) = (settings.surges && !app.is_stateful, app.grace.min(5));
            // A second leader's eviction of the same pod charges the PDB for its successor, which then waits two minutes.
            let is_slowed = app.is_stateful && !settings.leader_elect;
            app.min_available = app.min_available.filter(|_| !is_slowed).map(|_| app.nodes.len() - 1);
        }
        self.stories = vec![Story { at: Duration::ZERO, node: 0, plot: Plot::Recommend }];
        if rng.u8(..4) == 0 {
            let plot = Plot::Manual { force_after: None, by_provider_id: false, edit: None };
            self.stories.push(Story { at: spread(rng, 60_000), node: 0, plot });
        }
    }

    /// Memory that rises and falls, a kill, and an owner that goes missing.
    fn turn_to_recommendations(&mut self) {
        (self.settings.recommends, self.settings.has_agents, self.page_max) = (true, false, 500);
        self.apps.truncate(2);
        self.apps.iter_mut().for_each(|app| app.nodes.truncate(3));
        self.stories = vec![Story {
            at: Duration::ZERO,
            node: 0,
            plot: Plot::UseMemory { calm_after: self.faults_last },
        }];
    }

    /// Every kind of write, with enough time between steps that a crash cannot change the ending.
    pub fn for_crashes(replicas: usize, crash: Option<Crash>) -> Self {
        let story = |at, node, plot| Story { at: Duration::from_secs(at), node, plot };
        let spot = |fate| Plot::Reclaim { age: Duration::ZERO, fate, is_reserved: false };
        let manual = |edit| Plot::Manual { force_after: None, by_provider_id: false, edit };
        let later = Duration::from_secs(60);
        Self {
            seed: 0,
            settings: Settings {
                replicas,
                leader_elect: true,
                exclude_from_load_balancers: true,
                override_pdbs: true,
                drain_on_rebalance: false,
                unselected_node: None,
                admission_refuses_taint: false,
                checks_tag: false,
                has_small_iam_policy: false,
                has_claims: false,
                deletes_claims: false,
                has_agents: false,
                notifies: true,
                is_nth: false,
                policy: Some(Policy { nodes: 8, one_per_zone: false, then: "KeepFenced" }),
                surges: true,
                health: HealthMode::Off,
                repairs: false,
                rollout: None,
                resize: None,
                recommends: false,
                terminates_on_request: false,
                is_worst_day: false,
            },
            apps: vec![
                App { min_available: Some(3), ..App::new("web", &[0, 1, 2, 9]) },
                App { min_available: Some(1), reads_annotations: true, ..App::new("held", &[0]) },
                App { min_available: Some(1), reads_annotations: true, ..App::new("kept", &[3]) },
                App { min_available: Some(1), ..App::new("blocking", &[5]) },
                App { is_surged: true, ..App::new("single", &[2]) },
                App { is_critical: true, ..App::new("dns", &[0, 2]) },
                App { is_stateful: true, grace: 300, ..App::new("db", &[1, 4]) },
            ],
            stories: vec![
                story(0, 4, Plot::Cordon { lifted_after: None }),
                story(0, 3, Plot::Taint { times: 1 }),
                // After the manual drains have their fences, or a pod that no PDB lets go could land in their way.
                story(40, 0, spot(Fate::Terminated { is_replaced: false })),
                story(40, 1, spot(Fate::Stopped)),
                story(2, 2, manual(None)),
                story(2, 3, manual(Some((later, Edit::Cancel)))),
                story(2, 4, manual(Some((later, Edit::Delete)))),
                story(2, 5, manual(None)),
                story(2, 6, Plot::Rebalance),
                story(2, 6, Plot::Garbage),
            ],
            mix: Mix::default(),
            quirks: Quirks::default(),
            faults_last: Duration::ZERO,
            quiet: Duration::from_secs(30),
            crash,
            page_max: 500,
        }
    }
}

/// Up to `max` milliseconds, and as often within the first 1% as in the last 90%: races are short.
pub fn spread(rng: &mut Rng, max: u64) -> Duration {
    let scale = [100, 10, 1][rng.usize(..3)];
    Duration::from_millis(rng.u64(..=max / scale))
}

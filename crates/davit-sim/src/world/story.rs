//! What befalls a node. A new story is a variant of `Plot`, a line in a `draw` and one in `play`.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::{Edit, Fate, Stage};
use crate::{faults::Fault, scenario::spread, server::Kind, troubles::Webhook};

#[derive(Clone, Debug)]
pub struct Story {
    pub at: Duration,
    pub node: usize,
    pub plot: Plot,
}

#[derive(Clone, Debug)]
pub enum Plot {
    /// A two-minute warning that is already `age` old when it is sent.
    Reclaim {
        age: Duration,
        fate: Fate,
        is_reserved: bool,
    },
    /// The machine goes with no warning.
    Shutdown {
        fate: Fate,
    },
    /// A terminate hook holds the machine.
    ScaleIn {
        fate: Fate,
    },
    Maintenance {
        starts_in: Duration,
        withdrawn_after: Option<Duration>,
    },
    /// A new machine is reclaimed before its Node has registered.
    Joining {
        registers_after: Duration,
    },
    /// A machine that goes unannounced, under a hand-written record, and leaves its name to another.
    Usurped {
        after: Duration,
    },
    /// A machine under a hand-written record falls silent, and later recovers.
    Hang {
        after: Duration,
    },
    Manual {
        force_after: Option<Duration>,
        by_provider_id: bool,
        edit: Option<(Duration, Edit)>,
    },
    Rebalance,
    /// A notice for another cluster's instance.
    Stray,
    Garbage,
    /// Another controller sets and lifts its own taint.
    Taint {
        times: u32,
    },
    Cordon {
        lifted_after: Option<Duration>,
    },
    /// Someone else excludes the node from load balancers.
    Exclude,
    /// A careless writer drops davit's taint, its cordon or both.
    Overwrite {
        drops_taint: bool,
        uncordons: bool,
    },
    /// A pod is bound past the scheduler.
    LatePod {
        tolerates_all: bool,
    },
    /// A pod is deleted by force, and may come back under the same name.
    KillPod,
    /// A finalizer keeps a pod well past its grace.
    Finalizer,
    /// A PDB is deleted, or edited to allow anything.
    RelaxBudget {
        deletes: bool,
    },
    /// A hand-written record for any cause that can wait.
    Request {
        cause: &'static str,
        cancelled_after: Option<Duration>,
    },
    /// cluster-autoscaler taints the node, and may think better of it.
    ScaleDown {
        lifted_after: Option<Duration>,
    },
    Pause {
        length: Duration,
    },
    /// A GitOps tool puts every Deployment's count back.
    Revert,
    /// A volume is still attached to the node for a while.
    SlowDetach,
    /// The kubelet falls silent, perhaps after it has reported that it is not Ready.
    Fail {
        reports_first: bool,
        /// When the machine is stopped, or else it hangs and still reads as running.
        stopped_after: Option<Duration>,
        back_after: Option<Duration>,
    },
    /// Someone else's NoExecute taint.
    NoExecute {
        length: Duration,
        is_dated: bool,
    },
    /// Every VPA gets the scenario's targets in turn.
    Recommend,
    UseMemory {
        calm_after: Duration,
    },
    /// A new template, and perhaps another or the old one again.
    Roll {
        then_version: Option<u32>,
    },
    ServerRestarts {
        length: Duration,
    },
    QueueUnreachable {
        length: Duration,
    },
    LeaderKilled,
    /// A backup is taken now, and restored when it is this old. The server is then away for `length`.
    EtcdRestored {
        backup_age: Duration,
        length: Duration,
    },
    /// davit's lists and watches of one kind fail.
    Unlisted {
        kind: Kind,
        code: u16,
        length: Duration,
    },
    ClockSteps {
        seconds: i64,
    },
    EvictionWebhook {
        webhook: Webhook,
        length: Duration,
    },
    /// The node's Ready condition has this status for a while.
    Flicker {
        status: &'static str,
        length: Duration,
    },
    /// The run lasts at least `length`, whether or not the shortage ends then.
    Shortage {
        of: Fault,
        length: Duration,
        ends: bool,
    },
    AppScaledDown {
        app: String,
    },
    /// An autoscaler takes one machine out of the group.
    GroupShrinks,
    OnlyCordon {
        length: Duration,
    },
}

impl Plot {
    /// A node has one of these: no two may switch the same machine.
    pub fn draw_main(rng: &mut Rng) -> Self {
        let fate = match rng.u8(..4) {
            0 => Fate::Stopped,
            n => Fate::Terminated { is_replaced: n == 1 },
        };
        match rng.u8(..20) {
            0..=7 => {
                let age = Duration::from_secs([0, 0, 45, 45, 80, 80, 110, 125][rng.usize(..8)]);
                Plot::Reclaim { age, fate, is_reserved: fate != Fate::Stopped && rng.u8(..6) == 0 }
            }
            8 => Plot::Shutdown { fate },
            9 => Plot::Joining { registers_after: spread(rng, 60_000) },
            16..=17 => Plot::ScaleIn { fate },
            18..=19 => Plot::Maintenance {
                starts_in: Duration::from_secs(rng.u64(20..=70)),
                withdrawn_after: rng.bool().then(|| spread(rng, 60_000)),
            },
            10 => Plot::Usurped { after: spread(rng, 20_000) },
            11 if rng.bool() => Plot::Hang { after: spread(rng, 10_000) },
            _ => Self::draw_manual(rng),
        }
    }

    pub fn draw_side(rng: &mut Rng) -> Self {
        match rng.u8(..32) {
            0..=5 => Plot::Taint { times: rng.u32(1..=8) },
            6..=7 => Plot::RelaxBudget { deletes: rng.bool() },
            8..=10 => Plot::Cordon { lifted_after: rng.bool().then(|| spread(rng, 30_000)) },
            11..=12 => Plot::Exclude,
            13..=15 => Plot::Overwrite { drops_taint: rng.bool(), uncordons: rng.bool() },
            16..=18 => Plot::LatePod { tolerates_all: rng.bool() },
            19..=22 => Plot::KillPod,
            23..=25 => Plot::Rebalance,
            26 if rng.bool() => Plot::Stray,
            26 => Plot::Finalizer,
            27 => Plot::Garbage,
            _ => Self::draw_manual(rng),
        }
    }

    pub fn draw_failure(rng: &mut Rng) -> Self {
        let sometime = |rng: &mut Rng| rng.bool().then(|| Duration::from_millis(rng.u64(..90_000)));
        Plot::Fail {
            reports_first: rng.u8(..4) == 0,
            stopped_after: sometime(rng),
            back_after: sometime(rng),
        }
    }

    pub fn draw_voluntary(rng: &mut Rng) -> Self {
        let later = |rng: &mut Rng| rng.bool().then(|| spread(rng, 60_000));
        match rng.u8(..20) {
            0..=7 => Plot::Request {
                cause: ["Manual", "Manual", "Unhealthy", "Rollout"][rng.usize(..4)],
                cancelled_after: later(rng),
            },
            8..=10 => Plot::Rebalance,
            11 => Plot::ScaleDown { lifted_after: later(rng) },
            12 => Plot::Cordon { lifted_after: later(rng) },
            13 => Plot::Pause { length: spread(rng, 90_000) },
            14 => Plot::Revert,
            15 => Plot::SlowDetach,
            _ => Self::draw_manual(rng),
        }
    }

    fn draw_manual(rng: &mut Rng) -> Self {
        let force_after = (rng.u8(..3) == 0).then(|| Duration::from_secs(rng.u64(..=60)));
        let deadline = Edit::SetDeadline(Duration::from_secs(rng.u64(..=60)));
        let edit = [None, Some(Edit::Cancel), Some(Edit::Delete), Some(deadline)][rng.usize(..4)];
        Plot::Manual {
            force_after,
            by_provider_id: rng.u8(..6) == 0,
            edit: edit.map(|edit| (spread(rng, 40_000), edit)),
        }
    }
}

impl Story {
    pub async fn play(self, stage: Stage) {
        // Even a sleep of no length would let davit's first calls go first.
        if !self.at.is_zero() {
            sleep(self.at).await;
        }
        stage.world.lock().trace.say("story", format_args!("{}: {:?}", stage.machine.name, self.plot));
        match self.plot {
            Plot::Reclaim { age, fate, is_reserved } => stage.reclaim(age, fate, is_reserved).await,
            Plot::Shutdown { fate } => stage.shut_down(fate).await,
            Plot::Joining { registers_after } => stage.join_doomed(registers_after).await,
            Plot::Usurped { after } => {
                stage.drain_by_hand(None, false, None).await;
                sleep(after).await;
                stage.replace().await;
            }
            Plot::Manual { force_after, by_provider_id, edit } => {
                stage.drain_by_hand(force_after, by_provider_id, edit).await
            }
            Plot::ScaleIn { fate } => stage.scale_in(fate).await,
            Plot::Maintenance { starts_in, withdrawn_after } => {
                stage.maintain(starts_in, withdrawn_after).await
            }
            Plot::Hang { after } => {
                stage.drain_by_hand(None, false, None).await;
                sleep(after).await;
                stage.hang().await;
            }
            Plot::Rebalance => stage.recommend_rebalance().await,
            Plot::Stray => stage.send_stray().await,
            Plot::Garbage => stage.send_garbage().await,
            Plot::Taint { times } => stage.toggle_taint(times).await,
            Plot::Cordon { lifted_after } => stage.cordon(lifted_after).await,
            Plot::Exclude => stage.exclude(),
            Plot::Overwrite { drops_taint, uncordons } => stage.overwrite(drops_taint, uncordons),
            Plot::LatePod { tolerates_all } => stage.bind_late_pod(tolerates_all),
            Plot::KillPod => stage.kill_pod(),
            Plot::Finalizer => stage.hold_pod().await,
            Plot::RelaxBudget { deletes } => stage.relax_budget(deletes),
            Plot::Request { cause, cancelled_after } => stage.request(cause, cancelled_after).await,
            Plot::ScaleDown { lifted_after } => stage.scale_down(lifted_after).await,
            Plot::Pause { length } => stage.pause(length).await,
            Plot::Revert => stage.revert_counts().await,
            Plot::SlowDetach => stage.detach_slowly().await,
            Plot::Fail { reports_first, stopped_after, back_after } => {
                stage.fail(reports_first, stopped_after, back_after).await
            }
            Plot::UseMemory { calm_after } => stage.use_memory(calm_after).await,
            Plot::Recommend => stage.recommend().await,
            Plot::ServerRestarts { length } => stage.restart_server(length),
            Plot::QueueUnreachable { length } => stage.cut_off_queue(length).await,
            Plot::LeaderKilled => stage.kill_leader(),
            Plot::EtcdRestored { backup_age, length } => stage.restore_etcd(backup_age, length).await,
            Plot::Unlisted { kind, code, length } => stage.refuse_to_list(kind, code, length).await,
            Plot::ClockSteps { seconds } => stage.step_clock(seconds),
            Plot::EvictionWebhook { webhook, length } => stage.guard_evictions(webhook, length).await,
            Plot::Flicker { status, length } => stage.flicker(status, length).await,
            Plot::Shortage { of, length, ends } => stage.run_short(of, length, ends).await,
            Plot::AppScaledDown { app } => stage.scale_app_down(&app),
            Plot::GroupShrinks => stage.shrink_group().await,
            Plot::OnlyCordon { length } => stage.only_cordon(length).await,
            Plot::Roll { then_version } => stage.roll(then_version).await,
            Plot::NoExecute { length, is_dated } => stage.turn_pods_out(length, is_dated).await,
        }
    }
}

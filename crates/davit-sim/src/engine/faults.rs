//! Every fault, and the fault_rates of them that a seed draws.

use fastrand::Rng;

macro_rules! faults {
    ($($name:ident, $rate_max:literal, $what:literal;)*) => {
        /// Something that goes wrong around davit.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault { $($name),* }

        impl Fault {
            /// Every fault, in the order of the report.
            pub const ALL: &[Fault] = &[$(Fault::$name),*];

            /// The most that a seed may make its chance, at each opportunity. At 0, only a story or a scenario brings it about.
            fn rate_max(self) -> f32 {
                match self { $(Fault::$name => $rate_max),* }
            }

            /// The fault's words in the timeline and the report.
            pub fn describe(self) -> &'static str {
                match self { $(Fault::$name => $what),* }
            }
        }
    };
}

faults! {
    Conflict, 0.3, "another writer gets in first";
    FlowControl, 0.15, "429 from priority and fairness";
    PdbLags, 0.3, "429 from a PDB whose status lags";
    ServerError, 0.15, "5xx before the write";
    Forbidden, 0.05, "403 from RBAC";
    RequestLost, 0.05, "the request never arrives";
    ReplyLost, 0.15, "the reply is lost after the write";
    LateWrite, 0.08, "a write lands after its caller gave up";
    SlowCall, 0.2, "a call takes seconds";
    Partition, 0.01, "one replica is cut off";
    WatchLags, 0.6, "a watch runs seconds behind";
    WatchStalls, 0.15, "a watch falls silent";
    WatchBreaks, 0.2, "a watch breaks in mid-line";
    WatchExpires, 0.2, "a watch expires and skips states";
    CrashBeforeWrite, 0.03, "a crash before a write";
    CrashAfterWrite, 0.03, "a crash after a write";
    Pause, 0.03, "a replica is paused";
    Terminate, 0.02, "a replica gets SIGTERM";
    ClockSkew, 1.0, "a replica's clock is wrong";
    QueueError, 0.2, "a queue call fails";
    QueueReplyLost, 0.2, "the queue's reply is lost";
    FleetError, 0.3, "a call to Auto Scaling or EC2 fails";
    FleetThrottled, 0.05, "AWS throttles the whole account for a while";
    FleetReplyLost, 0.3, "the reply from Auto Scaling or EC2 is lost";
    NoticeDuplicated, 0.8, "a notice comes twice";
    NoticeLate, 0.5, "a notice is late, or overtaken";
    WebhookFails, 0.9, "the webhook's receiver fails";
    WebhookHangs, 0.9, "the webhook's receiver hangs";
    ServerRestarts, 0.0, "the API server is restarted";
    QueueUnreachable, 0.0, "the queue is unreachable for a while";
    LeaderKilled, 0.0, "the leader is killed";
    FrozenBeforeGroupCall, 0.0, "a replica freezes before a call that changes a group";
    KindUnlisted, 0.0, "one kind cannot be listed or watched";
    EtcdRestored, 0.0, "etcd is restored from a backup";
    ClockSteps, 0.0, "davit's clock is stepped";
    EvictionsDenied, 0.0, "a webhook denies evictions";
    EvictionWebhookDown, 0.0, "an eviction webhook is unreachable";
    EvictionsIgnored, 0.0, "evictions are accepted and not carried out";
    BrieflyUnready, 0.0, "a node is unready for a while";
    PodsNeverStart, 0.0, "new pods never become Ready";
    NoRoom, 0.0, "no node has room for a new pod";
    LaunchesNothing, 0.0, "no machine is launched";
    MachinesNeverJoin, 0.0, "a group's new machines never join";
    BadImage, 0.0, "pods crash on a new image";
    NodeNeverReturns, 0.0, "a node does not return from its reboot";
    RebootDoesNothing, 0.0, "a reboot command does nothing";
    RebootFails, 0.0, "a reboot command fails";
    AgentDiesWithOrder, 0.0, "an agent dies with an order that it has claimed";
    SurgeTakenBack, 0.0, "an autoscaler takes a surge back";
    StaleResize, 0.0, "an autoscaler writes a size from its cache";
    GroupShrinks, 0.0, "an autoscaler makes a group smaller";
}

/// Each seed leaves out about half of the faults: one that always strikes hides the others.
#[derive(Clone, Debug)]
pub struct FaultRates {
    rates: [f32; Fault::ALL.len()],
}

impl Default for FaultRates {
    fn default() -> Self {
        Self { rates: [0.0; Fault::ALL.len()] }
    }
}

impl FaultRates {
    /// Draws a rate for each fault that can strike by chance.
    pub fn draw(rng: &mut Rng) -> Self {
        let share = [0.0, 0.2, 0.2, 0.5, 0.5, 0.5, 0.5, 1.0][rng.usize(..8)];
        let mut fault_rates = Self::default();
        for fault in Fault::ALL.iter().filter(|fault| fault.rate_max() > 0.0) {
            if rng.f32() < share {
                fault_rates.rates[*fault as usize] = rng.f32() * fault.rate_max();
            }
        }
        fault_rates
    }

    /// Sets one fault's rate.
    pub fn with(mut self, fault: Fault, rate: f32) -> Self {
        self.rates[fault as usize] = rate;
        self
    }

    /// The fault's chance at each opportunity.
    pub fn rate(&self, fault: Fault) -> f32 {
        self.rates[fault as usize]
    }

    /// Whether no fault strikes by chance.
    pub fn is_calm(&self) -> bool {
        self.rates.iter().all(|rate| *rate == 0.0)
    }
}

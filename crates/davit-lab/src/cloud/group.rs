//! An Auto Scaling group: a state machine that is told the time, and a loop that gives its instances their Nodes.
//!
//! The group has no instance weights and no warm pool.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use crate::{Api, Kubelets, Machine, object::name};

const TRANSITION_TIME: Duration = Duration::from_secs(1);

/// One member of the group.
#[derive(Clone, Debug)]
pub struct Instance {
    /// The identity that the instance registers its Node with.
    pub machine: Machine,
    /// The version of the launch template that the instance was launched from.
    pub version: u32,
    /// `Pending`, `InService` or `Terminating`.
    pub state: &'static str,
    /// Whether the instance is reported as protected from scale-in.
    pub is_protected: bool,
    /// What [`Group::image`] was at the launch.
    pub image: Option<&'static str>,
    since: Timestamp,
}

/// A group's settings and members. It launches and terminates only in [`Self::advance`].
#[derive(Clone, Debug)]
pub struct Group {
    /// The desired capacity, which the group moves toward.
    pub desired: usize,
    /// The lowest desired capacity that a call may set.
    pub min: usize,
    /// The highest desired capacity that a call may set.
    pub max: usize,
    /// The launch template's latest version, which the group follows.
    pub version: u32,
    /// The members, oldest first, including those that are launching or terminating.
    pub instances: Vec<Instance>,
    /// The names of the suspended processes. Only `AZRebalance` has any effect.
    pub suspended: BTreeSet<String>,
    /// While this is set nothing is launched, and the scaling activities give it as the reason.
    pub launch_error: Option<&'static str>,
    /// Whether an instance refresh is reported as in progress.
    pub is_refreshing: bool,
    /// Whether the group has cluster-autoscaler's tag.
    pub is_autoscaled: bool,
    /// What the template's `resolve:ssm:` image stands for now, if it has such an image.
    pub image: Option<&'static str>,
    /// The zones that the group spreads its instances over.
    pub zones: BTreeSet<String>,
    /// The IDs of the instances in `Terminating:Retained`.
    pub retained: Vec<String>,
    /// How many running instances the group has terminated by its own choice, to scale in or to even its zones.
    pub victims: usize,
    /// The most instances that the group has had at once.
    pub peak: usize,
    pool: String,
    launched: usize,
    /// Every machine that it has had, since EC2 remembers the group of a terminated instance.
    machines: Vec<Machine>,
}

/// What the kubelets must do to follow a change in the group.
pub enum Turnover {
    /// The machine has come into service, and is to register its Node.
    Boot(Machine),
    /// The machine has been terminated, and its Node is to go.
    Remove(Machine),
}

impl Group {
    /// A group of machines that run already, at version 1. There must be at least one.
    pub fn of(machines: &[Machine]) -> Self {
        let running = |machine: &Machine| Instance {
            machine: machine.clone(),
            version: 1,
            state: "InService",
            is_protected: false,
            image: None,
            since: Timestamp::UNIX_EPOCH,
        };
        Self {
            desired: machines.len(),
            min: 0,
            max: 100,
            version: 1,
            instances: machines.iter().map(running).collect(),
            suspended: BTreeSet::new(),
            launch_error: None,
            is_refreshing: false,
            is_autoscaled: false,
            image: None,
            zones: machines.iter().map(|machine| machine.zone.clone()).collect(),
            retained: Vec::new(),
            victims: 0,
            peak: machines.len(),
            pool: machines[0].labels["pool"].clone(),
            launched: 0,
            machines: machines.to_vec(),
        }
    }

    /// Finds a machine that the group has, or has had, by its instance ID.
    pub fn machine(&self, id: &str) -> Option<&Machine> {
        self.machines.iter().find(|machine| machine.instance_id == id)
    }

    /// Answers `SetDesiredCapacity`. The error is the message of a `ValidationError`.
    pub fn resize(&mut self, desired: usize) -> Result<(), &'static str> {
        if !(self.min..=self.max).contains(&desired) {
            return Err("New SetDesiredCapacity value is outside the group's limits");
        }
        self.desired = desired;
        Ok(())
    }

    /// Answers `TerminateInstanceInAutoScalingGroup`. It takes the worst view of AWS: a repeated call decrements
    /// again.
    pub fn terminate(&mut self, id: &str, decrements: bool, now: Timestamp) -> Result<(), &'static str> {
        let instance = self.instances.iter_mut().find(|instance| instance.machine.instance_id == id);
        let instance = instance.ok_or("Instance Id not found - No managed instance found")?;
        if decrements && self.desired <= self.min {
            return Err("Terminating instance without replacement will violate group's min size constraint");
        }
        self.desired -= usize::from(decrements);
        if instance.state != "Terminating" {
            instance.state = "Terminating";
            instance.since = now;
        }
        Ok(())
    }

    /// Moves the group on to `now`. `nodes` are the names of the Nodes that exist; an instance that has lost its own
    /// has been taken by the cloud.
    pub fn advance(&mut self, nodes: &BTreeSet<String>, now: Timestamp) -> Vec<Turnover> {
        let mut turnover = Vec::new();
        self.instances.retain_mut(|instance| match instance.state {
            _ if now < instance.since + TRANSITION_TIME => true,
            "Pending" => {
                instance.state = "InService";
                instance.since = now;
                turnover.push(Turnover::Boot(instance.machine.clone()));
                true
            }
            "InService" => nodes.contains(&instance.machine.name),
            _ => {
                turnover.push(Turnover::Remove(instance.machine.clone()));
                false
            }
        });
        let live = self.instances.iter().filter(|it| it.state != "Terminating").count();
        let excess = live.saturating_sub(self.desired);
        let is_settled = live == self.desired && self.instances.iter().all(|it| it.state == "InService");
        let may_rebalance =
            is_settled && self.launch_error.is_none() && !self.suspended.contains("AZRebalance");
        let zones = self.zones_by_size();
        let crowded =
            zones.last().filter(|(most, _)| may_rebalance && *most > zones[0].0 + 1).map(|(_, zone)| zone);
        let is_chosen = |it: &&mut Instance| {
            it.state != "Terminating" && crowded.is_none_or(|zone| it.machine.zone == *zone)
        };
        for instance in
            self.instances.iter_mut().filter(is_chosen).take(excess + usize::from(crowded.is_some()))
        {
            self.victims += usize::from(instance.state == "InService");
            instance.state = "Terminating";
            instance.since = now;
        }
        let missing = if self.launch_error.is_some() { 0 } else { self.desired.saturating_sub(live) };
        for _ in 0..missing {
            self.launched += 1;
            let machine = Machine::new(&self.pool, 100 + self.launched).in_zone(&self.zones_by_size()[0].1);
            self.machines.push(machine.clone());
            self.instances.push(Instance {
                machine,
                version: self.version,
                state: "Pending",
                is_protected: false,
                image: self.image,
                since: now,
            });
        }
        self.peak = self.peak.max(self.instances.len());
        turnover
    }

    /// Each zone with its number of live instances, the emptiest first.
    fn zones_by_size(&self) -> Vec<(usize, String)> {
        let live = || self.instances.iter().filter(|it| it.state != "Terminating");
        let sized = self
            .zones
            .iter()
            .map(|zone| (live().filter(|it| it.machine.zone == *zone).count(), zone.clone()));
        sized.collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(crate) fn describe(&self, name: &str) -> String {
        let template = |version: &str| {
            format!(
                "<LaunchTemplate><LaunchTemplateId>lt-{name}</LaunchTemplateId><Version>{version}</Version></LaunchTemplate>"
            )
        };
        let instance = |Instance { machine, version, state, is_protected, .. }: &Instance| {
            format!(
                "<member><InstanceId>{}</InstanceId><LifecycleState>{state}</LifecycleState><HealthStatus>Healthy</HealthStatus>\
                 <AvailabilityZone>{}</AvailabilityZone><ProtectedFromScaleIn>{is_protected}</ProtectedFromScaleIn>{}</member>",
                machine.instance_id,
                machine.zone,
                template(&version.to_string())
            )
        };
        let process = |name| format!("<member><ProcessName>{name}</ProcessName></member>");
        let retained = |id| {
            format!(
                "<member><InstanceId>{id}</InstanceId><LifecycleState>Terminating:Retained</LifecycleState></member>"
            )
        };
        let zones: String = self.zones.iter().map(|zone| format!("<member>{zone}</member>")).collect();
        let tags = if self.is_autoscaled {
            "<member><Key>k8s.io/cluster-autoscaler/enabled</Key></member>"
        } else {
            ""
        };
        let Self { desired, min, max, .. } = self;
        format!(
            "<member><AutoScalingGroupName>{name}</AutoScalingGroupName><DesiredCapacity>{desired}</DesiredCapacity>\
             <MinSize>{min}</MinSize><MaxSize>{max}</MaxSize>{}<Instances>{}</Instances><SuspendedProcesses>{}</SuspendedProcesses>\
             <AvailabilityZones>{zones}</AvailabilityZones><Tags>{tags}</Tags></member>",
            template("$Latest"),
            self.instances.iter().map(instance).chain(self.retained.iter().map(retained)).collect::<String>(),
            self.suspended.iter().map(process).collect::<String>()
        )
    }
}

/// Keeps the Nodes in step with a group, and never returns. `advance` is [`Group::advance`], behind whatever holds the
/// group.
pub async fn run(
    api: Api,
    kubelets: Kubelets,
    period: Duration,
    mut advance: impl FnMut(&BTreeSet<String>) -> Vec<Turnover>,
) {
    loop {
        tokio::time::sleep(period).await;
        let Ok(nodes) = api.list("/api/v1/nodes").await else { continue };
        for turnover in advance(&nodes.iter().map(|node| name(node).to_owned()).collect()) {
            // A machine that fails to register is replaced, as one that has lost its Node is.
            let _ = match turnover {
                Turnover::Boot(machine) => kubelets.boot(&[machine]).await,
                Turnover::Remove(machine) => kubelets.remove(&machine).await,
            };
        }
    }
}

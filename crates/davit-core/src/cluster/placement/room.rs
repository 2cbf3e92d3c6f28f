//! What a pod takes of a node, and what a node has left.
//!
//! Upstream: <https://github.com/kubernetes/kubernetes/blob/master/pkg/scheduler/framework/plugins/noderesources/fit.go>

use std::{borrow::Cow, collections::BTreeSet, rc::Rc};

use super::{load::Load, volumes::Attached};
use crate::{
    cluster::{Amounts, HostPort, Node, Pod, ResizeStage, Resource, Sizing, highest},
    kernel::{Name, Quantity},
};

/// Something of which a node has only so much. Pods and volumes are counted whole, and all else in thousandths.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Stock {
    Pods,
    Cpu,
    Memory,
    /// Any other resource.
    Named(Name),
    /// The volumes of this CSI driver.
    Attachments(Name),
}

impl Stock {
    pub fn name(&self) -> Cow<'_, str> {
        match self {
            Self::Pods => "pods".into(),
            Self::Cpu => "cpu".into(),
            Self::Memory => "memory".into(),
            Self::Named(name) => (&**name).into(),
            Self::Attachments(driver) => format!("volumes of {driver}").into(),
        }
    }
}

fn millis(quantity: Quantity) -> i64 {
    quantity.millis() as i64
}

/// What one pod takes, beside its place in the count of pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Needs {
    pub cpu: i64,
    pub memory: i64,
    /// Each amount is above zero.
    pub others: Vec<(Stock, i64)>,
    pub ports: Vec<HostPort>,
}

impl Needs {
    /// The needs of a pod whose containers request this much CPU and memory, less its volumes.
    pub fn of(sizing: &Sizing, requests: impl Fn(usize) -> Amounts) -> Self {
        let (containers, constraints) = (&sizing.containers, sizing.constraints());
        let of_pod =
            |name: &str| constraints.pod_resources.get(name).and_then(|(request, _)| request.if_set());
        let main = |it: Resource| {
            let sum = of_pod(it.as_str()).unwrap_or_else(|| highest(containers, |index| requests(index)[it]));
            millis(sum + sizing.overhead[it])
        };
        let named =
            containers.iter().filter_map(|it| it.extra.as_ref()).flat_map(|extra| extra.others.keys());
        let hugepages = constraints.pod_resources.keys().filter(|name| name.starts_with("hugepages-"));
        let mut others = Vec::new();
        for name in named.chain(hugepages).collect::<BTreeSet<_>>() {
            let sum =
                of_pod(name).unwrap_or_else(|| highest(containers, |index| containers[index].other(name).0));
            others.extend(sum.if_set().map(|sum| (Stock::Named(name.clone()), millis(sum))));
        }
        Self {
            cpu: main(Resource::Cpu),
            memory: main(Resource::Memory),
            others,
            ports: constraints.host_ports.clone(),
        }
    }

    /// What a pod holds on its node. During a resize that is the larger size, unless the node can never give it.
    pub fn held_by(pod: &Pod) -> Self {
        let is_infeasible =
            pod.sizing.open.as_ref().is_some_and(|open| open.stage == ResizeStage::Infeasible);
        Self::of(&pod.sizing, |index| {
            let container = &pod.sizing.containers[index];
            let (has, wants) = (container.allocated(), container.spec.requests);
            if is_infeasible { has } else { Amounts::of(|it| has[it].max(wants[it])) }
        })
    }

    /// Each stock that it takes some of, with the amount.
    pub fn amounts(&self) -> impl Iterator<Item = (&Stock, i64)> {
        let main = [(&Stock::Pods, 1), (&Stock::Cpu, self.cpu), (&Stock::Memory, self.memory)];
        main.into_iter()
            .filter(|(_, amount)| *amount > 0)
            .chain(self.others.iter().map(|(it, amount)| (it, *amount)))
    }

    pub fn amount(&self, stock: &Stock) -> i64 {
        self.amounts().find(|(it, _)| *it == stock).map_or(0, |(_, amount)| amount)
    }
}

/// What a node has left. An amount is negative where the node is overcommitted.
#[derive(Clone)]
pub(super) struct Room<'a> {
    pods: i64,
    cpu: i64,
    memory: i64,
    others: Vec<(Stock, i64)>,
    ports: Vec<HostPort>,
    /// The volumes of the pods that were there first, which `others` leaves out.
    pub attached: Option<Rc<Attached<'a>>>,
    /// The lowest priority among the node's pods.
    pub lowest_priority: i32,
}

impl Room<'_> {
    /// The room of a node that has no pod. A node that states no limit on pods is taken to have none.
    pub fn empty(node: &Node, attach_limits: &[(Name, u32)]) -> Self {
        let (mut pods, mut others) = (i64::MAX, Vec::new());
        for (name, amount) in node.other_allocatable.iter().map(|(name, amount)| (name, millis(*amount))) {
            if &**name == "pods" {
                pods = amount / 1000;
            } else if amount > 0 {
                others.push((Stock::Named(name.clone()), amount));
            }
        }
        others.extend(
            attach_limits.iter().map(|(driver, most)| (Stock::Attachments(driver.clone()), (*most).into())),
        );
        let (cpu, memory) = (millis(node.allocatable.cpu), millis(node.allocatable.memory));
        Self { pods, cpu, memory, others, ports: Vec::new(), attached: None, lowest_priority: i32::MAX }
    }

    /// What is left of the stock. A driver without a limit can attach any number of volumes.
    pub fn left(&self, stock: &Stock) -> i64 {
        let listed = || self.others.iter().find(|(it, _)| it == stock).map(|(_, left)| *left);
        match stock {
            Stock::Pods => self.pods,
            Stock::Cpu => self.cpu,
            Stock::Memory => self.memory,
            Stock::Named(_) => listed().unwrap_or(0),
            Stock::Attachments(driver) => listed()
                .map_or(i64::MAX, |left| left - self.attached.as_ref().map_or(0, |it| it.count(driver))),
        }
    }

    pub fn has_ports_for(&self, needs: &Needs) -> bool {
        !needs.ports.iter().any(|port| self.ports.iter().any(|taken| taken.conflicts_with(port)))
    }

    pub fn fits(&self, needs: &Needs) -> bool {
        self.pods > 0
            && needs.cpu <= self.cpu.max(0)
            && needs.memory <= self.memory.max(0)
            && needs.others.iter().all(|(stock, amount)| *amount <= self.left(stock))
            && self.has_ports_for(needs)
    }

    /// How many such pods it has room for.
    pub fn places_for(&self, needs: &Needs) -> usize {
        if !self.fits(needs) {
            return 0;
        }
        let most = if needs.ports.is_empty() { i64::MAX } else { 1 };
        let places = needs.amounts().map(|(stock, amount)| self.left(stock) / amount).fold(most, i64::min);
        places.try_into().unwrap_or(usize::MAX)
    }

    /// The share of the node's CPU and memory that the pod would leave free, which is the scheduler's main score.
    pub fn share_left(&self, needs: &Needs, node: &Node) -> f64 {
        let share = |left: i64, all: Quantity| left as f64 / millis(all).max(1) as f64;
        share(self.cpu.saturating_sub(needs.cpu), node.allocatable.cpu)
            + share(self.memory.saturating_sub(needs.memory), node.allocatable.memory)
    }

    pub fn take(&mut self, needs: &Needs) {
        self.change(needs, -1);
        self.ports.extend_from_slice(&needs.ports);
    }

    /// Takes the CPU, the memory and the places of all of a node's pods.
    pub fn take_load(&mut self, load: &Load) {
        let less = |left: i64, taken: i128| left - i64::try_from(taken).unwrap_or(i64::MAX);
        (self.cpu, self.memory) = (less(self.cpu, load.cpu), less(self.memory, load.memory));
        self.pods -= load.priorities.values().sum::<i64>();
        self.lowest_priority = load.priorities.keys().next().copied().unwrap_or(i32::MAX);
    }

    /// Takes what [`Self::take_load`] leaves out.
    pub fn take_rest(&mut self, needs: &Needs) {
        for (stock, amount) in &needs.others {
            self.add(stock, -amount);
        }
        self.ports.extend_from_slice(&needs.ports);
    }

    /// Undoes the last [`Self::take`].
    pub fn give_back(&mut self, needs: &Needs) {
        self.change(needs, 1);
        self.ports.truncate(self.ports.len().saturating_sub(needs.ports.len()));
    }

    fn change(&mut self, needs: &Needs, sign: i64) {
        self.pods = self.pods.saturating_add(sign);
        self.cpu = self.cpu.saturating_add(sign * needs.cpu);
        self.memory = self.memory.saturating_add(sign * needs.memory);
        for (stock, amount) in &needs.others {
            self.add(stock, sign * amount);
        }
    }

    fn add(&mut self, stock: &Stock, amount: i64) {
        if let Some((_, left)) = self.others.iter_mut().find(|(it, _)| it == stock) {
            *left = left.saturating_add(amount);
        }
    }
}

//! The workloads that are asked about, each with its pods, its VPA and its HPA.

use std::collections::BTreeMap;

use crate::{
    cluster::{Amounts, Autoscaler, Container, LimitRange, PerResource, Pod, Role, Size},
    jobs::vpa::{Checkpoint, HistoryRequest, PastKill, Ranges, Vpa},
    kernel::{Key, Labels, Name, Reference, Selector},
};

/// One of the built-in owners of pods, as it is listed.
#[derive(Clone, Debug, Default)]
pub struct Manifest {
    /// Its kind and name.
    pub workload: Reference,
    /// Its own labels.
    pub labels: Labels,
    /// Its controller.
    pub parent: Option<Reference>,
    /// The selector of its pods.
    pub selector: Option<Selector>,
    /// How many pods it wants.
    pub replicas: u32,
    /// The pod that it would ask for. A ReplicaSet or a Job that a built-in workload has made has none.
    pub template: Option<Pod>,
}

/// What has been listed.
#[derive(Debug, Default)]
pub struct Inventory {
    /// Deployments, StatefulSets, DaemonSets, CronJobs, and the ReplicaSets and Jobs below them.
    pub manifests: Vec<Manifest>,
    /// Every pod.
    pub pods: Vec<Pod>,
    /// The VPAs, of which there need be none.
    pub vpas: Vec<Vpa>,
    /// Their checkpoints.
    pub checkpoints: Vec<Checkpoint>,
    /// The HPAs.
    pub autoscalers: Vec<Autoscaler>,
    /// The LimitRanges.
    pub limit_ranges: Vec<LimitRange>,
}

/// One workload.
#[derive(Clone, Debug)]
pub struct App<'a> {
    /// Its kind and name.
    pub workload: Reference,
    /// `None` for another project's kind, such as a Rollout.
    pub manifest: Option<&'a Manifest>,
    /// Its pods, also those that have ended.
    pub pods: Vec<&'a Pod>,
    /// The VPA that has it.
    pub vpa: Option<&'a Vpa>,
    /// That VPA's checkpoints.
    pub checkpoints: Vec<&'a Checkpoint>,
    /// The HPA that scales it by each resource.
    pub autoscalers: PerResource<Option<&'a Name>>,
    /// Its namespace's LimitRanges.
    pub ranges: Ranges,
}

/// The items, by a key.
fn grouped<'a, T, K: Ord>(all: &'a [T], key: impl Fn(&'a T) -> K) -> BTreeMap<K, Vec<&'a T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    all.iter().for_each(|item| groups.entry(key(item)).or_default().push(item));
    groups
}

fn group<'a, T, K: Ord>(groups: &BTreeMap<K, Vec<&'a T>>, key: &K) -> Vec<&'a T> {
    groups.get(key).cloned().unwrap_or_default()
}

impl Inventory {
    /// The workloads whose own labels, or whose pods' labels, match. A pod with no owner is no workload.
    pub fn apps(&self, selector: &Selector) -> Vec<App<'_>> {
        let manifests: BTreeMap<_, _> = self.manifests.iter().map(|it| (&it.workload, it)).collect();
        let top = |pod: &Pod| {
            let controller = pod.controller().filter(|it| &*it.kind != "Node")?;
            let Some(manifest) = manifests.get(&controller) else { return pod.workload() };
            let parent = manifest.parent.clone().filter(|parent| match &*controller.kind {
                "ReplicaSet" => true,
                "Job" => &*parent.kind == "CronJob",
                _ => false,
            });
            Some(parent.unwrap_or(controller))
        };
        let mut pods = grouped(&self.pods, top);
        // These matter even while they have no pod.
        let is_lasting = |it: &Manifest| !["ReplicaSet", "Job"].contains(&&*it.workload.kind);
        for manifest in self.manifests.iter().filter(|it| is_lasting(it)) {
            pods.entry(Some(manifest.workload.clone())).or_default();
        }
        let id = |it: &Reference| (it.namespace.clone(), (it.kind.clone(), it.name.clone()));
        let vpas = grouped(&self.vpas, |it| id(&it.target));
        let checkpoints =
            grouped(&self.checkpoints, |it| Key::new(it.meta.key.namespace.clone(), it.vpa.clone()));
        let autoscalers = grouped(&self.autoscalers, |it| (it.meta.key.namespace.clone(), it.scales.clone()));
        let ranges = grouped(&self.limit_ranges, |it| it.meta.key.namespace.clone());
        let app = |(workload, pods): (Option<Reference>, _)| {
            let workload = workload?;
            let vpa = group(&vpas, &id(&workload)).into_iter().min_by_key(|it| it.rank());
            let autoscalers = group(&autoscalers, &id(&workload));
            let autoscaler = |resource| autoscalers.iter().copied().find(|it| it.measures[resource]);
            Some(App {
                manifest: manifests.get(&workload).copied(),
                pods,
                vpa,
                checkpoints: vpa.map(|vpa| group(&checkpoints, &vpa.meta.key)).unwrap_or_default(),
                autoscalers: PerResource::of(|resource| autoscaler(resource).map(|it| &it.meta.key.name)),
                ranges: Ranges::of(group(&ranges, &workload.namespace).into_iter()),
                workload,
            })
        };
        let apps = pods.into_iter().filter_map(app);
        apps.filter(|app| app.manifest.is_some_and(is_lasting) || app.active_pods().next().is_some())
            .filter(|app| selector.matches(&app.labels()))
            .collect()
    }
}

impl<'a> App<'a> {
    /// The pods that run or are going to.
    pub fn active_pods(&self) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().copied().filter(|pod| pod.is_active())
    }

    /// The pod that its manifest asks for.
    pub fn template(&self) -> Option<&'a Pod> {
        self.manifest?.template.as_ref()
    }

    /// The pod that stands for all: the newest, which has any injected sidecar, or else the template.
    pub(super) fn model(&self) -> Option<&'a Pod> {
        self.active_pods().max_by_key(|pod| pod.meta.created).or(self.template())
    }

    /// Its own labels and its pods' together. Were each tried alone, `tier!=db` would match through the one that
    /// lacks the label.
    fn labels(&self) -> Labels {
        let own = self.manifest.map(|it| &it.labels).into_iter().chain(self.model().map(|pod| &pod.labels));
        own.flat_map(Labels::iter).collect()
    }

    /// Its VPA with no status or, if it has none, one with no policy.
    pub(super) fn rules(&self) -> Vpa {
        let own = self.vpa.cloned().unwrap_or_default();
        Vpa { target: self.workload.clone(), recommendations: Vec::new(), conditions: Vec::new(), ..own }
    }

    /// The size of each container. A template's are those that its pod would have once it has its defaults.
    pub(super) fn sizes(&self, pod: &Pod) -> Vec<Size> {
        let sizes = pod.sizing.containers.iter().map(lasting_size);
        if !self.template().is_some_and(|template| std::ptr::eq(template, pod)) {
            return sizes.collect();
        }
        let requests = |size: Size| Amounts::of(|it| size.requests[it].if_set().unwrap_or(size.limits[it]));
        self.ranges
            .with_defaults(&Vec::from_iter(sizes.map(|size| Size { requests: requests(size), ..size })))
    }

    /// What to ask Prometheus.
    pub fn request(&self) -> HistoryRequest {
        let containers = self.model().into_iter().flat_map(sized_containers).map(|it| it.name.clone());
        let selector = self.manifest.and_then(|it| it.selector.clone());
        let sized = |pod: &Pod| {
            Vec::from_iter(pod.sizing.containers.iter().map(|it| it.name.clone()).zip(self.sizes(pod)))
        };
        let sizes = self.model().into_iter().flat_map(sized).collect();
        let mut request = HistoryRequest::new(self.rules(), selector, &self.pods, containers.collect());
        // A recommender that saw a kill knew the size that failed, and its checkpoint's peaks are counted instead.
        let is_stored = |kill: &PastKill| {
            let own = self.checkpoints.iter().filter(|it| it.container == kill.container);
            let mut windows = own.filter_map(|it| it.state.as_ref().ok()).flat_map(|it| &it.windows);
            windows.any(|(uid, window)| request.pods.get(&kill.pod) == Some(uid) && window.killed >= kill.at)
        };
        request.kills.retain(|kill| kill.request > 0 || !is_stored(kill));
        HistoryRequest { sizes, ..request }
    }
}

/// The containers that a VPA sizes.
fn sized_containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.sizing.containers.iter().filter(|it| it.role != Role::Init)
}

/// The container's size without any start-up boost.
pub(super) fn lasting_size(container: &Container) -> Size {
    container.before_boost().unwrap_or(container.spec)
}

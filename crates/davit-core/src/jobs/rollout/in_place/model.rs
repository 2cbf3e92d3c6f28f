//! A NodeRollout's `spec.inPlace` and `status.inPlace`. The comments on stored fields are the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::Work,
    jobs::rollout::brake::Brake,
    kernel::{Key, Meta, Name, NodeName, Selector, Uid, WeeklyWindow},
};

/// What is done to each node once it is drained. The node keeps its machine, and is given back when it is well.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InPlaceSpec {
    /// With Reboot, the node's agent reboots it. With Job, davit runs a Job on it. With External, another tool acts once the node's Drained condition is true, and a new boot ID ends that.
    pub method: Work,
    /// The Job, for that method.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobSpec>,
    /// A node is also due when its agent sees the reboot sentinel. By default true, unless the work is a Job with no reboot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_sentinel: Option<bool>,
    /// The days on which a node may start, such as Sat or Mon-Fri. By default every day. A policy's windows bind too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7), inner(length(max = 64)))]
    pub reboot_days: Vec<String>,
    /// From when a node may start on those days, such as "22:00". By default 00:00.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub start_time: Option<String>,
    /// Until when. A time before startTime is on the next day. By default 24:00.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub end_time: Option<String>,
    /// The time zone, such as Europe/Berlin. By default UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
    /// A node does not start while it has a pod that matches any of these selectors, in kubectl's syntax. At most 16.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(min = 1, max = 1024)))]
    pub blocking_pod_selector: Vec<String>,
}

/// The Job that runs on each drained node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobSpec {
    /// A suspended CronJob in davit's --job-namespace, whose jobTemplate is run. So only those who may write CronJobs there decide what runs.
    #[schemars(length(min = 1, max = 52))]
    pub cron_job: String,
    /// The node's agent reboots it once the Job has succeeded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reboot: bool,
}

impl InPlaceSpec {
    /// Whether the work needs an agent on the node.
    pub fn needs_agent(&self) -> bool {
        self.method == Work::Reboot
            || (self.method == Work::Job && self.job.as_ref().is_some_and(|job| job.reboot))
    }

    /// A Job alone clears no sentinel.
    pub(super) fn heeds_sentinel(&self) -> bool {
        self.on_sentinel != Some(false) && (self.needs_agent() || self.method == Work::External)
    }

    pub(super) fn window(&self) -> Result<WeeklyWindow, String> {
        let Self { reboot_days, start_time, end_time, time_zone, .. } = self;
        WeeklyWindow::new(reboot_days, start_time.as_deref(), end_time.as_deref(), time_zone.as_deref())
            .map_err(|error| format!("The window of spec.inPlace is wrong: {error}."))
    }

    pub(super) fn blockers(&self) -> Result<Vec<Selector>, String> {
        let parse = |text: &String| match text.parse::<Selector>() {
            Ok(selector) if selector.0.is_empty() => Err("it is blank, and would match every pod".into()),
            parsed => parsed,
        };
        let all = self.blocking_pod_selector.iter().map(parse);
        all.collect::<Result<_, _>>().map_err(|error| format!("blockingPodSelector is wrong: {error}."))
    }
}

/// How far the work in place has come.
// Nothing is skipped when empty, since a merge patch removes only what it names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct InPlaceState {
    /// The spec.after that is being answered, or last was.
    pub after: Option<Timestamp>,
    /// When that began. A node that has joined since is not due for it.
    pub asked_at: Option<Timestamp>,
    /// Every node has answered it.
    pub answered: bool,
    /// The nodes that are being drained, worked on or waited for.
    pub nodes: Vec<NodeInHand>,
    /// The nodes that could not go, and have lately been put off so that others could.
    pub deferred: Vec<Deferred>,
    /// The canary, and any halt.
    pub brake: Option<Box<Brake>>,
}

/// A node that the rollout has in hand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInHand {
    /// The Node's name.
    pub node: NodeName,
    /// Its UID.
    pub uid: Uid,
    /// The name of its NodeDisruption.
    pub disruption: Name,
    /// Its boot ID when it was chosen.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The spec.after that was in force then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Timestamp>,
    /// Its sentinel had asked for a reboot.
    pub sentinel: bool,
    /// How often its work has been ordered again, after a halt.
    #[schemars(with = "i32")]
    pub attempt: u32,
    /// Its failure is part of the rollout's halt.
    pub failed: bool,
    /// A person has let the rollout go on without it. It keeps its slot in the budgets until it is back.
    pub accepted: bool,
}

/// A node that has been put off.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Deferred {
    /// The Node's name.
    pub node: NodeName,
    /// When it was put off.
    pub at: Timestamp,
}

/// A look at a maintenance Job, or at only its template.
#[derive(Clone, Debug, PartialEq)]
pub struct JobCall {
    /// The CronJob that has the template.
    pub template: Key,
    /// The Job. With none, the call only checks the template.
    pub job: Option<JobOnNode>,
}

/// One run of the template.
#[derive(Clone, Debug, PartialEq)]
pub struct JobOnNode {
    /// The Job's name, on which a second creation conflicts.
    pub name: Name,
    /// The node that its pod is bound to.
    pub node: NodeName,
    /// The NodeDisruption that owns the Job, so that Kubernetes collects both together.
    pub owner: Meta,
    /// The node is still drained, so a Job that is missing is created.
    pub may_create: bool,
}

/// How a maintenance Job stands.
#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    /// It has yet to end, or to be created.
    Running,
    /// It has succeeded.
    Complete,
    /// It has failed, for this reason.
    Failed(String),
}

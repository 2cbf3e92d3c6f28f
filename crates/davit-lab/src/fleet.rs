//! Auto Scaling's lifecycle hooks and groups, and EC2's scheduled events: a state machine that is told the time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::Machine;
use crate::group::Group;

pub const GROUP: &str = "workers";
pub const HOOK: &str = "davit";
pub const MANAGED_TAG: &str = "aws-node-termination-handler/managed";
/// Small, so that a client that reads only the first page is caught.
const PAGE_SIZE: usize = 2;

/// A machine held by a hook.
#[derive(Clone, Debug)]
pub struct LifecycleAction {
    pub instance_id: String,
    /// Unless a heartbeat comes first.
    pub expires_at: Timestamp,
    pub heartbeats: usize,
    pub completed_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct ScheduledEvent {
    pub instance_id: String,
    pub not_before: Timestamp,
    pub is_cancelled: bool,
}

pub struct Fleet {
    pub hook_timeout: Duration,
    /// By token.
    pub actions: BTreeMap<String, LifecycleAction>,
    pub events: Vec<ScheduledEvent>,
    pub machines: Vec<Machine>,
    /// By id, the state of each machine that is not running.
    pub states: BTreeMap<String, &'static str>,
    /// The id in each call that had the group replace a machine.
    pub replaced: Vec<String>,
    /// Ids of the machines that lack the managed tag.
    pub untagged: BTreeSet<String>,
    /// The error code with which an operation fails.
    pub errors: BTreeMap<&'static str, &'static str>,
    /// Operations whose next call takes effect, and is answered with an error.
    pub lost_replies: BTreeSet<&'static str>,
    /// The one called [`GROUP`], for a rollout.
    pub group: Option<Group>,
}

impl Default for Fleet {
    fn default() -> Self {
        Self {
            hook_timeout: Duration::from_secs(300),
            actions: BTreeMap::new(),
            events: Vec::new(),
            machines: Vec::new(),
            states: BTreeMap::new(),
            replaced: Vec::new(),
            untagged: BTreeSet::new(),
            errors: BTreeMap::new(),
            lost_replies: BTreeSet::new(),
            group: None,
        }
    }
}

impl Fleet {
    /// Starts a lifecycle action, and returns its token.
    pub fn hold(&mut self, instance_id: &str, now: Timestamp) -> String {
        let token = format!("00000000-0000-4000-8000-{:012}", self.actions.len());
        let expires_at = now + self.hook_timeout;
        let action = LifecycleAction {
            instance_id: instance_id.into(),
            expires_at,
            heartbeats: 0,
            completed_at: None,
        };
        self.actions.insert(token.clone(), action);
        token
    }

    fn active(&mut self, token: &str, now: Timestamp) -> Option<&mut LifecycleAction> {
        self.actions.get_mut(token).filter(|action| action.completed_at.is_none() && now < action.expires_at)
    }

    /// Returns whether the action was active.
    pub fn heartbeat(&mut self, token: &str, now: Timestamp) -> bool {
        let expires_at = now + self.hook_timeout;
        self.active(token, now)
            .map(|action| (action.expires_at, action.heartbeats) = (expires_at, action.heartbeats + 1))
            .is_some()
    }

    /// Returns whether the action was active.
    pub fn complete(&mut self, token: &str, now: Timestamp) -> bool {
        self.active(token, now).map(|action| action.completed_at = Some(now)).is_some()
    }

    /// Answers a call in the Query protocol with a status and XML.
    pub(crate) fn answer(&mut self, form: &BTreeMap<String, String>, now: Timestamp) -> (u16, String) {
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        let (action, token) = (field("Action"), field("LifecycleActionToken"));
        if let Some(code) = self.errors.get(action) {
            return error(code, code);
        }
        let is_ours = (field("AutoScalingGroupName"), field("LifecycleHookName")) == (GROUP, HOOK);
        let for_group = self.group.as_mut().and_then(|group| call_group(group, form, now));
        if self.lost_replies.remove(action) {
            return (500, error("InternalFailure", "the reply is lost").1);
        }
        let body = match action {
            _ if let Some(answer) = for_group => match answer {
                Ok(body) => body,
                Err(message) => return error("ValidationError", message),
            },
            "CompleteLifecycleAction"
                if is_ours && field("LifecycleActionResult") == "CONTINUE" && self.complete(token, now) =>
            {
                String::new()
            }
            "RecordLifecycleActionHeartbeat" if is_ours && self.heartbeat(token, now) => String::new(),
            "CompleteLifecycleAction" | "RecordLifecycleActionHeartbeat" => {
                return error(
                    "ValidationError",
                    &format!("No active Lifecycle Action found with token {token}"),
                );
            }
            "TerminateInstanceInAutoScalingGroup" if field("ShouldDecrementDesiredCapacity") == "false" => {
                if self.machines.iter().all(|machine| machine.instance_id != field("InstanceId")) {
                    return error("ValidationError", "Instance Id not found - No managed instance found");
                }
                self.replaced.push(field("InstanceId").to_owned());
                String::new()
            }
            "DescribeLifecycleHooks" => format!(
                "<DescribeLifecycleHooksResult><LifecycleHooks><member><LifecycleHookName>{HOOK}</LifecycleHookName>\
                 <HeartbeatTimeout>{}</HeartbeatTimeout></member></LifecycleHooks></DescribeLifecycleHooksResult>",
                self.hook_timeout.as_secs()
            ),
            "DescribeInstances" => {
                let is_id =
                    |name: &str| name.starts_with("InstanceId.") || name.starts_with("Filter.1.Value.");
                let is_asked = |machine: &&Machine| {
                    form.iter().any(|(name, id)| is_id(name) && *id == machine.instance_id)
                        || ((field("Filter.1.Name"), field("Filter.1.Value.1")) == ("tag-key", MANAGED_TAG)
                            && !self.untagged.contains(&machine.instance_id))
                };
                let is_unlisted =
                    |it: &&Machine| self.machines.iter().all(|own| own.instance_id != it.instance_id);
                let launched =
                    form.values().filter_map(|id| self.group.as_ref()?.machine(id)).filter(is_unlisted);
                let machines = self.machines.iter().chain(launched);
                let found: Vec<_> = machines.filter(is_asked).map(|machine| self.describe(machine)).collect();
                if found.is_empty() && form.contains_key("InstanceId.1") {
                    return error("InvalidInstanceID.NotFound", "no such instance");
                }
                page("reservationSet", &found, field("NextToken"))
            }
            "DescribeInstanceStatus" => page(
                "instanceStatusSet",
                &self.events.iter().map(status).collect::<Vec<_>>(),
                field("NextToken"),
            ),
            _ => return error("InvalidAction", action),
        };
        (200, format!("<{action}Response xmlns=\"http://lab.invalid/\">{body}</{action}Response>"))
    }

    /// With the fields that aws-node-termination-handler reads, for the benchmark's peer.
    fn describe(&self, machine: &Machine) -> String {
        let Machine { name, instance_id, zone, .. } = machine;
        let state = self.states.get(instance_id).unwrap_or(&"running");
        let tag = if self.untagged.contains(instance_id) { "Name" } else { MANAGED_TAG };
        let group_tag = match self.group.as_ref().and_then(|group| group.machine(instance_id)) {
            Some(_) => format!("<item><key>aws:autoscaling:groupName</key><value>{GROUP}</value></item>"),
            None => String::new(),
        };
        format!(
            "<item><instancesSet><item><instanceId>{instance_id}</instanceId><instanceType>m5.large</instanceType>\
             <instanceState><code>16</code><name>{state}</name></instanceState>\
             <privateDnsName>{name}</privateDnsName><placement><availabilityZone>{zone}</availabilityZone></placement>\
             <tagSet><item><key>{tag}</key><value>true</value></item>{group_tag}</tagSet></item></instancesSet></item>"
        )
    }
}

/// `None` for a call that is about something else.
fn call_group(
    group: &mut Group,
    form: &BTreeMap<String, String>,
    now: Timestamp,
) -> Option<Result<String, &'static str>> {
    let field = |name: &str| form.get(name).map_or("", String::as_str);
    let action = field("Action");
    let listing = |list: &str, members: Option<String>| {
        Ok(format!("<{action}Result><{list}>{}</{list}></{action}Result>", members.unwrap_or_default()))
    };
    let done = |()| String::new();
    Some(match action {
        "DescribeAutoScalingGroups" => listing(
            "AutoScalingGroups",
            (field("AutoScalingGroupNames.member.1") == GROUP).then(|| group.describe(GROUP)),
        ),
        "DescribeInstanceRefreshes" => listing(
            "InstanceRefreshes",
            group.is_refreshing.then(|| "<member><Status>InProgress</Status></member>".into()),
        ),
        "DescribeScalingActivities" => {
            let failed = |why| {
                format!(
                    "<member><StatusCode>Failed</StatusCode><StatusMessage>{why}</StatusMessage></member>"
                )
            };
            listing("Activities", group.launch_error.map(failed))
        }
        "DescribeLaunchTemplates" => Ok(format!(
            "<launchTemplates><item><launchTemplateId>lt-{GROUP}</launchTemplateId><defaultVersionNumber>1</defaultVersionNumber>\
             <latestVersionNumber>{}</latestVersionNumber></item></launchTemplates>",
            group.version
        )),
        "SetDesiredCapacity" => group.resize(field("DesiredCapacity").parse().ok()?).map(done),
        "TerminateInstanceInAutoScalingGroup" => group
            .terminate(field("InstanceId"), field("ShouldDecrementDesiredCapacity") == "true", now)
            .map(done),
        "SuspendProcesses" => {
            group.suspended.insert(field("ScalingProcesses.member.1").into());
            Ok(String::new())
        }
        "ResumeProcesses" => {
            group.suspended.remove(field("ScalingProcesses.member.1"));
            Ok(String::new())
        }
        _ => return None,
    })
}

fn status(event: &ScheduledEvent) -> String {
    let ScheduledEvent { instance_id, not_before, is_cancelled } = event;
    let prefix = if *is_cancelled { "[Canceled] " } else { "" };
    format!(
        "<item><instanceId>{instance_id}</instanceId><eventsSet><item>\
         <instanceEventId>instance-event-{instance_id}</instanceEventId><code>system-reboot</code>\
         <description>{prefix}scheduled reboot</description><notBefore>{not_before:.3}</notBefore></item></eventsSet></item>"
    )
}

fn page(name: &str, items: &[String], token: &str) -> String {
    let start = token.parse().unwrap_or(0).min(items.len());
    let end = (start + PAGE_SIZE).min(items.len());
    let next = if end < items.len() { format!("<nextToken>{end}</nextToken>") } else { String::new() };
    format!("<{name}>{}</{name}>{next}", items[start..end].concat())
}

fn error(code: &str, message: &str) -> (u16, String) {
    (
        400,
        format!(
            "<Response><Errors><Error><Code>{code}</Code><Message>{message}</Message></Error></Errors></Response>"
        ),
    )
}

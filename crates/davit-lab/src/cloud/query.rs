//! The fleet as Auto Scaling and EC2 serve it: AWS's Query protocol, with its pages, limits and errors.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{
    Machine,
    fleet::{Fleet, GROUP, HOOK, MANAGED_TAG, ScheduledEvent},
    group::Group,
};

/// Pages are small, so that a client that reads only the first one is caught.
const PAGE_SIZE: usize = 2;
const EC2_VERSION: &str = "2016-11-15";

impl Fleet {
    /// Answers a call in the Query protocol with a status and XML.
    pub(crate) fn answer(&mut self, form: &BTreeMap<String, String>, now: Timestamp) -> (u16, String) {
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        let (action, token) = (field("Action"), field("LifecycleActionToken"));
        let is_ec2 = field("Version") == EC2_VERSION;
        let error = |code: &str, message: &str| error(is_ec2, code, message);
        if self.is_throttled {
            return error(if is_ec2 { "RequestLimitExceeded" } else { "Throttling" }, "Rate exceeded");
        }
        if form.get("NextToken").is_some_and(|token| token.parse::<usize>().is_err()) {
            return error("InvalidNextToken", "The token is not valid");
        }
        if let Some(code) = self.errors.get(action) {
            return error(code, code);
        }
        let is_ours = (field("AutoScalingGroupName"), field("LifecycleHookName")) == (GROUP, HOOK);
        let for_group = self.group.as_mut().and_then(|group| call_group(group, form, now));
        if self.lost_replies.remove(action) {
            return error("InternalFailure", "the reply is lost");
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
            "DescribeLifecycleHooks" => {
                let hook = |name| {
                    format!(
                        "<member><LifecycleHookName>{name}</LifecycleHookName><HeartbeatTimeout>{}</HeartbeatTimeout>\
                         <LifecycleTransition>autoscaling:EC2_INSTANCE_TERMINATING</LifecycleTransition></member>",
                        self.hook_timeout.as_secs()
                    )
                };
                let hooks: String = self.other_hooks.iter().chain([&HOOK]).map(hook).collect();
                format!("<{action}Result><LifecycleHooks>{hooks}</LifecycleHooks></{action}Result>")
            }
            "DescribeInstances" => match self.find_instances(form) {
                Ok(found) => page("reservationSet", &found, field("NextToken")),
                Err(code) => return error(code, "the instances cannot be listed"),
            },
            "DescribeInstanceStatus" => page(
                "instanceStatusSet",
                &self.events.iter().map(status).collect::<Vec<_>>(),
                field("NextToken"),
            ),
            _ => return error("InvalidAction", action),
        };
        (200, format!("<{action}Response xmlns=\"http://lab.invalid/\">{body}</{action}Response>"))
    }

    fn find_instances(&self, form: &BTreeMap<String, String>) -> Result<Vec<String>, &'static str> {
        let values = |prefix: &'static str| {
            form.iter().filter(move |(name, _)| name.starts_with(prefix)).map(|(_, value)| value)
        };
        let machine = |id: &String| {
            let listed = self.machines.iter().find(|machine| machine.instance_id == *id);
            listed.or_else(|| self.group.as_ref()?.machine(id))
        };
        let found: Vec<_> = match form.get("Filter.1.Name").map(String::as_str) {
            None if form.contains_key("MaxResults") => return Err("InvalidParameterCombination"),
            None => values("InstanceId.")
                .map(machine)
                .collect::<Option<_>>()
                .ok_or("InvalidInstanceID.NotFound")?,
            // Every instance is taken for one of EKS Auto Mode's, which a filter alone does not find.
            Some(_) if !form.contains_key("IncludeManagedResources") => Vec::new(),
            Some("tag-key") => {
                let is_asked = values("Filter.1.Value.").any(|key| key == MANAGED_TAG);
                self.machines
                    .iter()
                    .filter(|it| is_asked && !self.untagged.contains(&it.instance_id))
                    .collect()
            }
            Some(_) => values("Filter.1.Value.").filter_map(machine).collect(),
        };
        Ok(found.into_iter().map(|machine| self.describe(machine)).collect())
    }

    /// The instance's XML. It has the fields that aws-node-termination-handler reads too, for the benchmark's peer.
    fn describe(&self, machine: &Machine) -> String {
        let Machine { name, instance_id, zone, .. } = machine;
        let state = self.states.get(instance_id).unwrap_or(&"running");
        let tag = if self.untagged.contains(instance_id) { "Name" } else { MANAGED_TAG };
        let group_tag = match self.group.as_ref().and_then(|group| group.machine(instance_id)) {
            Some(_) => format!("<item><key>aws:autoscaling:groupName</key><value>{GROUP}</value></item>"),
            None => String::new(),
        };
        let mut instances = self.group.iter().flat_map(|group| &group.instances);
        let image = instances.find(|it| it.machine == *machine).and_then(|it| it.image).unwrap_or("ami-1");
        format!(
            "<item><instancesSet><item><instanceId>{instance_id}</instanceId><imageId>{image}</imageId><instanceType>m5.large</instanceType>\
             <instanceState><code>16</code><name>{state}</name></instanceState>\
             <privateDnsName>{name}</privateDnsName><placement><availabilityZone>{zone}</availabilityZone></placement>\
             <tagSet><item><key>{tag}</key><value>true</value></item>{group_tag}</tagSet></item></instancesSet></item>"
        )
    }
}

/// Answers a call about the group, or returns `None` for a call that is about something else.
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
        // A page may be empty, and still have a successor.
        "DescribeAutoScalingGroups" if field("NextToken").is_empty() => {
            Ok(format!("<{action}Result><AutoScalingGroups/><NextToken>1</NextToken></{action}Result>"))
        }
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
        "DescribeLaunchTemplateVersions" => {
            let resolved =
                |image| if field("ResolveAlias") == "true" { image } else { "resolve:ssm:/images/latest" };
            Ok(format!(
                "<launchTemplateVersionSet><item><launchTemplateData><imageId>{}</imageId></launchTemplateData></item></launchTemplateVersionSet>",
                group.image.map_or("ami-1", resolved)
            ))
        }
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

fn error(is_ec2: bool, code: &str, message: &str) -> (u16, String) {
    let status = match code {
        "InternalFailure" => 500,
        "RequestLimitExceeded" => 503,
        "AccessDenied" | "UnauthorizedOperation" => 403,
        _ => 400,
    };
    let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    let xml = if is_ec2 {
        format!("<Response><Errors>{error}</Errors></Response>")
    } else {
        format!("<ErrorResponse>{error}</ErrorResponse>")
    };
    (status, xml)
}

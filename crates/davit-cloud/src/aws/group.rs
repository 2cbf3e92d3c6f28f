//! Reading an Auto Scaling group, and the calls that roll it. None is retried here.

use std::collections::{BTreeMap, BTreeSet};

use davit_core::{
    disruption::PoolSnapshot,
    jobs::rollout::{Group, GroupCall, Instance, InstanceState},
    kernel::{InstanceId, Name},
};
use roxmltree::Node;

use super::{
    Aws,
    fleet::{AUTO_SCALING, EC2},
    query::{QueryError, elements, text},
};

const REBALANCING: &str = "AZRebalance";
const FAILURE_CHARS_MAX: usize = 400;

/// What an instance was, or would be, launched from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    /// A group may give only the id or the name, and its version may be `$Latest`, `$Default` or empty.
    Template {
        id: String,
        name: String,
        version: String,
    },
    Configuration(String),
}

/// A group whose templates have yet to be resolved.
struct Described {
    group: Group,
    /// For each instance: what it came from, and what would take its place. `None` if its type has been dropped.
    sources: Vec<(Source, Option<Source>)>,
    /// All that the group could launch from, whether or not an instance has.
    launches: BTreeSet<Source>,
}

impl Aws {
    pub(super) async fn act_on_group(
        &self,
        name: &str,
        call: &GroupCall,
    ) -> Result<Option<Group>, QueryError> {
        let (action, field, value) = match call {
            GroupCall::Describe { is_thorough, .. } => return self.read_group(name, *is_thorough).await,
            GroupCall::Terminate { instance, decrements } => {
                return self.terminate(instance, *decrements).await.map(|()| None);
            }
            GroupCall::Resize(size) => ("SetDesiredCapacity", "DesiredCapacity", size.to_string()),
            // A call that named no process would suspend or resume all of them.
            GroupCall::SetRebalancing { is_suspended } => {
                let action = if *is_suspended { "SuspendProcesses" } else { "ResumeProcesses" };
                (action, "ScalingProcesses.member.1", REBALANCING.into())
            }
        };
        let fields = [("AutoScalingGroupName".into(), name), (field.into(), &*value)];
        self.query(&AUTO_SCALING, action, &fields, |_| None).await
    }

    pub(super) async fn terminate(&self, instance: &InstanceId, decrements: bool) -> Result<(), QueryError> {
        let decrements = decrements.to_string();
        let fields =
            [("InstanceId".into(), &**instance), ("ShouldDecrementDesiredCapacity".into(), &*decrements)];
        self.query(&AUTO_SCALING, "TerminateInstanceInAutoScalingGroup", &fields, |_| ()).await
    }

    async fn describe_group(&self, name: &str) -> Result<Option<Described>, QueryError> {
        let fields = [("AutoScalingGroupNames.member.1".into(), name)];
        let read = |root: Node<'_, '_>| find_group(root, name).transpose();
        self.find(&AUTO_SCALING, "DescribeAutoScalingGroups", &fields, read).await?.transpose().map_err(
            |lack| {
                let message = format!("AWS's answer about group {name:?} has no {lack}.");
                QueryError::Other(crate::CloudError { message, needs_fixing: false, is_throttled: false })
            },
        )
    }

    pub(super) async fn read_pool(&self, name: &Name) -> Result<PoolSnapshot, QueryError> {
        let found = self.describe_group(name).await?;
        Ok(found.map_or(PoolSnapshot::NoGroup, |found| found.group.as_pool(name.clone())))
    }

    async fn read_group(&self, name: &str, is_thorough: bool) -> Result<Option<Group>, QueryError> {
        let Some(Described { mut group, sources, launches }) = self.describe_group(name).await? else {
            return Ok(None);
        };
        // Templates are read after the group, so that no instance can be newer than the version that it is judged by.
        let mut targets = BTreeMap::new();
        for target in &launches {
            targets.insert(target, self.resolve(target).await?);
        }
        for (instance, (source, target)) in group.instances.iter_mut().zip(&sources) {
            instance.has_drifted = !target.as_ref().is_some_and(|target| is_same(source, &targets[target]));
        }
        for (target, resolved) in &targets {
            let (id, version) = match resolved {
                Source::Template { id, version, .. } => (id, version),
                Source::Configuration(name) => {
                    group.revision += name;
                    continue;
                }
            };
            group.revision += &format!(" {id}/{version} ");
            let its =
                group.instances.iter_mut().zip(&sources).filter(|(_, (_, own))| own.as_ref() == Some(target));
            let mut current: Vec<_> =
                its.map(|(instance, _)| instance).filter(|it| !it.has_drifted).collect();
            match self.find_image_drift((id, version), &mut current).await {
                // Few templates have such an image, so the rest of the rollout does without that permission.
                Err(error) if error.needs_fixing => {
                    group.caveat = Some(format!(
                        "A change to an image that is given as resolve:ssm: is not seen. {error}"
                    ))
                }
                result => group.revision += &result.map_err(QueryError::Other)?,
            }
        }
        if is_thorough {
            self.add_activity(name, &mut group).await?;
        }
        Ok(Some(group))
    }

    async fn resolve(&self, target: &Source) -> Result<Source, QueryError> {
        let Source::Template { id, name, version } = target else { return Ok(target.clone()) };
        let field = if id.is_empty() {
            ("LaunchTemplateName.1".into(), &**name)
        } else {
            ("LaunchTemplateId.1".into(), &**id)
        };
        let read = |root: Node<'_, '_>| {
            let template = *elements(root, &["launchTemplates", "item"]).first()?;
            let version = match &**version {
                "$Latest" => text(template, "latestVersionNumber"),
                "$Default" | "" => text(template, "defaultVersionNumber"),
                number => number,
            };
            let id = text(template, "launchTemplateId");
            (!version.is_empty()).then(|| Source::Template {
                id: id.into(),
                name: name.clone(),
                version: version.into(),
            })
        };
        let unknown = || {
            let message = format!("EC2 does not know the group's launch template {id}{name}.");
            QueryError::Other(crate::CloudError { message, needs_fixing: true, is_throttled: false })
        };
        self.find(&EC2, "DescribeLaunchTemplates", &[field], read).await?.ok_or_else(unknown)
    }

    async fn add_activity(&self, name: &str, group: &mut Group) -> Result<(), QueryError> {
        let fields = [("AutoScalingGroupName".into(), name), ("MaxRecords".into(), "1")];
        let is_running = |root: Node<'_, '_>| {
            let latest = elements(root, &["DescribeInstanceRefreshesResult", "InstanceRefreshes", "member"]);
            let is_live = |status: &str| {
                matches!(status, "Pending" | "InProgress" | "Cancelling" | "RollbackInProgress" | "Baking")
            };
            latest.first().map(|refresh| is_live(text(*refresh, "Status")))
        };
        if self.find(&AUTO_SCALING, "DescribeInstanceRefreshes", &fields, is_running).await? == Some(true) {
            group.hazard.get_or_insert("has an instance refresh under way".into());
        }
        let failure = |root: Node<'_, '_>| {
            let latest =
                *elements(root, &["DescribeScalingActivitiesResult", "Activities", "member"]).first()?;
            let words = text(latest, "StatusMessage").chars().filter(|letter| !letter.is_control());
            Some(
                matches!(text(latest, "StatusCode"), "Failed" | "Cancelled")
                    .then(|| words.take(FAILURE_CHARS_MAX).collect()),
            )
        };
        if group.instances.iter().filter(|it| it.state != InstanceState::Terminating).count()
            < group.desired as usize
        {
            group.launch_failure =
                self.find(&AUTO_SCALING, "DescribeScalingActivities", &fields, failure).await?.flatten();
        }
        Ok(())
    }
}

/// Finds the group in an answer. The error is what the answer lacks, since such an answer must not pass for a group
/// that is gone or has a size of 0.
fn find_group(root: Node<'_, '_>, name: &str) -> Result<Option<Described>, &'static str> {
    let lists = elements(root, &["DescribeAutoScalingGroupsResult", "AutoScalingGroups"]);
    let groups = elements(*lists.first().ok_or("list of groups")?, &["member"]);
    match groups.into_iter().find(|group| text(*group, "AutoScalingGroupName") == name) {
        Some(group) if text(group, "DesiredCapacity").parse::<u32>().is_err() => Err("DesiredCapacity"),
        found => Ok(found.map(describe)),
    }
}

/// Whether an instance came from the target. Any other version counts as drift, even a higher one, since a rollback
/// goes to a lower number.
fn is_same(source: &Source, target: &Source) -> bool {
    match (source, target) {
        (Source::Template { id, version, .. }, Source::Template { id: wanted, version: current, .. }) => {
            id == wanted && version == current
        }
        _ => source == target,
    }
}

fn template_at(node: Node<'_, '_>, path: &[&str]) -> Option<Source> {
    let template = *elements(node, path).first()?;
    let [id, name, version] =
        ["LaunchTemplateId", "LaunchTemplateName", "Version"].map(|field| text(template, field).to_owned());
    (!id.is_empty() || !name.is_empty()).then_some(Source::Template { id, name, version })
}

fn describe(group: Node<'_, '_>) -> Described {
    let configuration = |node| Source::Configuration(text(node, "LaunchConfigurationName").into());
    let overrides = elements(group, &["MixedInstancesPolicy", "LaunchTemplate", "Overrides", "member"]);
    let common = template_at(group, &["LaunchTemplate"])
        .or_else(|| {
            template_at(group, &["MixedInstancesPolicy", "LaunchTemplate", "LaunchTemplateSpecification"])
        })
        .unwrap_or_else(|| configuration(group));
    let own_template =
        |entry: Node<'_, '_>| template_at(entry, &["LaunchTemplateSpecification"]).unwrap_or(common.clone());
    let (mut instances, mut sources, mut retained) = (Vec::new(), Vec::new(), Vec::new());
    for instance in elements(group, &["Instances", "member"]) {
        let state = match text(instance, "LifecycleState") {
            "InService" if text(instance, "HealthStatus").eq_ignore_ascii_case("Healthy") => {
                InstanceState::Serving
            }
            "Terminating:Retained" => {
                retained.push(text(instance, "InstanceId").into());
                continue;
            }
            state if state.starts_with("Terminat") => InstanceState::Terminating,
            // These no longer count towards the desired capacity, and are someone else's to deal with.
            state
                if state.contains("Standby")
                    || state.starts_with("Detach")
                    || state.starts_with("Warmed") =>
            {
                continue;
            }
            _ => InstanceState::Idle,
        };
        let is_protected = text(instance, "ProtectedFromScaleIn").eq_ignore_ascii_case("true");
        instances.push(Instance {
            id: text(instance, "InstanceId").into(),
            zone: text(instance, "AvailabilityZone").into(),
            state,
            has_drifted: false,
            is_protected,
        });
        let source = template_at(instance, &["LaunchTemplate"]).unwrap_or_else(|| configuration(instance));
        let of_type = |kind: &str| {
            overrides.iter().copied().filter(|entry| text(*entry, "InstanceType") == kind).collect::<Vec<_>>()
        };
        // An entry with no type picks by attributes, so any instance may be its.
        let entries = [of_type(text(instance, "InstanceType")), of_type("")].concat();
        let candidates: Vec<_> = entries.into_iter().map(own_template).collect();
        let is_its = |target: &&Source| match (target, &source) {
            (Source::Template { id, name, .. }, Source::Template { id: own, name: called, .. }) => {
                id == own || (id.is_empty() && name == called)
            }
            _ => false,
        };
        let target = candidates
            .iter()
            .find(is_its)
            .or(candidates.first())
            .cloned()
            .or_else(|| overrides.is_empty().then(|| common.clone()));
        sources.push((source, target));
    }
    let mut launches: BTreeSet<_> = overrides.iter().copied().map(own_template).collect();
    launches.extend(overrides.is_empty().then_some(common));
    let number = |field| text(group, field).parse().unwrap_or(0);
    let suspended = elements(group, &["SuspendedProcesses", "member"]);
    let is_suspended = |process| suspended.iter().any(|entry| text(*entry, "ProcessName") == process);
    let tags = elements(group, &["Tags", "member"]);
    let hazards = [
        (!text(group, "Status").is_empty(), "is being deleted"),
        (
            tags.iter().any(|tag| text(*tag, "Key") == "eks:nodegroup-name"),
            "belongs to an EKS managed node group, which EKS rolls itself",
        ),
        (
            overrides.iter().any(|entry| !matches!(text(*entry, "WeightedCapacity"), "" | "1")),
            "has instances with a WeightedCapacity",
        ),
        (
            !matches!(text(group, "DesiredCapacityType"), "" | "units"),
            "has a DesiredCapacityType other than units",
        ),
        (!elements(group, &["WarmPoolConfiguration"]).is_empty(), "has a warm pool"),
        (is_suspended("Launch"), "has the Launch process suspended"),
        (is_suspended("Terminate"), "has the Terminate process suspended"),
    ];
    let group = Group {
        desired: number("DesiredCapacity"),
        min: number("MinSize"),
        max: number("MaxSize"),
        revision: String::new(),
        instances,
        zones: elements(group, &["AvailabilityZones", "member"])
            .iter()
            .filter_map(Node::text)
            .map(Into::into)
            .collect(),
        retained,
        caveat: None,
        is_rebalancing_suspended: is_suspended(REBALANCING),
        is_autoscaled: tags.iter().any(|tag| text(*tag, "Key").starts_with("k8s.io/cluster-autoscaler/")),
        hazard: hazards.into_iter().find(|(holds, _)| *holds).map(|(_, words)| words.into()),
        launch_failure: None,
    };
    Described { group, sources, launches }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(xml: &str) -> Described {
        describe(roxmltree::Document::parse(&format!("<member>{xml}</member>")).unwrap().root_element())
    }

    fn mixed(overrides: &str) -> String {
        let common = "<LaunchTemplateSpecification><LaunchTemplateId>lt-x86</LaunchTemplateId></LaunchTemplateSpecification>";
        format!(
            "<MixedInstancesPolicy><LaunchTemplate>{common}<Overrides>{overrides}</Overrides></LaunchTemplate></MixedInstancesPolicy>"
        )
    }

    #[test]
    fn each_instance_is_judged_by_the_entry_for_its_own_type() {
        let instance = |(kind, state)| {
            format!(
                "<member><InstanceType>{kind}</InstanceType><LifecycleState>{state}</LifecycleState></member>"
            )
        };
        let instances =
            [("m5", "InService"), ("m6g", "Pending:Wait"), ("m4", "Terminating:Wait"), ("m5", "Standby")];
        let policy = mixed(
            "<member><InstanceType>m5</InstanceType></member><member><InstanceType>m6g</InstanceType>\
             <LaunchTemplateSpecification><LaunchTemplateId>lt-arm</LaunchTemplateId></LaunchTemplateSpecification></member>",
        );
        let Described { group, sources, .. } =
            described(&format!("{policy}<Instances>{}</Instances>", instances.map(instance).concat()));
        let template =
            |id: &str| Some(Source::Template { id: id.into(), name: String::new(), version: String::new() });
        let targets: Vec<_> = sources.into_iter().map(|(_, target)| target).collect();
        assert_eq!(targets, [template("lt-x86"), template("lt-arm"), None]);
        assert_eq!(
            (group.instances[1].state, group.instances[2].state),
            (InstanceState::Idle, InstanceState::Terminating)
        );
        assert_eq!(group.hazard, None);
    }

    #[test]
    fn only_a_list_without_the_group_says_that_it_is_gone() {
        let found = |xml: &str| {
            let document = roxmltree::Document::parse(xml).unwrap();
            find_group(document.root_element(), "g").map(|found| found.map(|it| it.group.desired))
        };
        let list = |members: &str| {
            format!(
                "<R><DescribeAutoScalingGroupsResult><AutoScalingGroups>{members}</AutoScalingGroups></DescribeAutoScalingGroupsResult></R>"
            )
        };
        let group =
            |rest| list(&format!("<member><AutoScalingGroupName>g</AutoScalingGroupName>{rest}</member>"));
        assert_eq!(found(&list("")), Ok(None));
        assert_eq!(found(&group("<DesiredCapacity>3</DesiredCapacity>")), Ok(Some(3)));
        assert_eq!((found("<R/>"), found(&group(""))), (Err("list of groups"), Err("DesiredCapacity")));
    }

    #[test]
    fn each_hazard_is_named() {
        let suspended = |name| {
            format!(
                "<SuspendedProcesses><member><ProcessName>{name}</ProcessName></member></SuspendedProcesses>"
            )
        };
        for (xml, word) in [
            (mixed("<member><WeightedCapacity>4</WeightedCapacity></member>"), "WeightedCapacity"),
            ("<DesiredCapacityType>vcpu</DesiredCapacityType>".into(), "DesiredCapacityType"),
            ("<WarmPoolConfiguration/>".into(), "warm pool"),
            ("<Tags><member><Key>eks:nodegroup-name</Key></member></Tags>".into(), "EKS"),
            ("<Status>Delete in progress</Status>".into(), "deleted"),
            (suspended("Launch"), "Launch"),
            (suspended("Terminate"), "Terminate"),
        ] {
            assert!(described(&xml).group.hazard.unwrap().contains(word), "{word}");
        }
    }
}

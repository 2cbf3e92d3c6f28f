//! Go templates, over the fields that aws-node-termination-handler (NTH) gives them:
//! <https://github.com/aws/aws-node-termination-handler/blob/main/pkg/webhook/webhook.go>.
//!
//! davit differs in that times are in UTC; `.StartTime` of maintenance is when the notice came; the agent's
//! `.Description` of maintenance is the event's code; a missing label is empty where Go fails; and `toJson` gives
//! `[]` for no pods. `go_renderings.jsonl` comes from Go 1.26 and sprig 3.2.3.

mod functions;
mod prepare;
mod printf;
mod time;

use std::sync::Arc;

use anyhow::{Result, bail};
use davit_core::{
    cluster::instance_of,
    disruption::{DrainAccount, Record, ShortWorkload, Stage},
    jobs::notify::{MachineIdentity, Notification},
    nth::{NthEvent, QUEUE_MONITOR},
};
use gotmpl::{ToValue, Value, parse::Parser, tmap};

/// The template's name, with which its errors begin. It is the one that NTH uses.
const NAME: &str = "message";
/// Rendering shares the controller's thread, so a runaway loop must end quickly.
const ITERATIONS_MAX: u64 = 100_000;
const BODY_BYTES_MAX: usize = 1 << 20;

/// A template that has been checked, and is ready to render.
pub struct Template(gotmpl::Template);

impl Template {
    /// Parses a template, and tries it on empty data, as NTH does.
    pub fn parse(source: &str) -> Result<Self> {
        // The space around a template is a part of the body, so `clean` would take off too much.
        let source = source.trim_start_matches('\u{feff}');
        let functions = functions::all();
        let blank = Notification {
            stage: Stage::End,
            record: Record::default(),
            drain: DrainAccount::default(),
            halt: None,
        };
        let machine = MachineIdentity::default();
        let preparer = prepare::Preparer { source, functions: &functions, fields: &fields(&blank, &machine) };

        let (mut main, definitions) = Parser::with_name(Some(NAME), source, "{{", "}}")?.parse()?;
        preparer.check_balance()?;
        preparer.prepare(&mut main, true)?;
        let mut template = gotmpl::Template::new(NAME).add_parse_tree(NAME, main);
        for mut definition in definitions {
            preparer.prepare(&mut definition.body, false)?;
            template = template.add_parse_tree(&definition.name, definition.body);
        }
        let template = Self(template.funcs(functions).max_range_iters(ITERATIONS_MAX));
        template.render(&blank, &machine)?;
        Ok(template)
    }

    /// The body for one notification. It fails if the template does, or outgrows a limit.
    pub fn render(&self, notification: &Notification, machine: &MachineIdentity) -> Result<String> {
        let mut body = Bounded::default();
        match self.0.execute_template_fmt(&mut body, NAME, &fields(notification, machine)) {
            Ok(()) => Ok(body.0),
            Err(gotmpl::TemplateError::Write) => bail!("the body is longer than {BODY_BYTES_MAX} bytes"),
            Err(error) => Err(error.into()),
        }
    }
}

#[derive(Default)]
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        if self.0.len() + text.len() > BODY_BYTES_MAX {
            return Err(std::fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

fn fields(notification: &Notification, machine: &MachineIdentity) -> Value {
    let Notification { record, drain, halt, .. } = notification;
    let mut event = NthEvent::of(record);
    if let Some(halt) = halt {
        (event.id, event.kind, event.description) =
            (notification.id(), "ROLLOUT_HALTED", halt.message.clone());
    }
    let end = drain.end.as_ref();
    let labels = drain.labels().map(|(key, value)| (Arc::from(key), value.to_value()));
    let mut pods: Vec<_> = drain.pods.iter().chain(&drain.other_pods).collect();
    pods.sort();
    let pod_names: Vec<_> = pods.iter().filter_map(|pod| pod.rsplit('/').next()).collect();
    let known_or = |known: &str, other: &str| if known.is_empty() { other } else { known }.to_owned();
    let instance_type = drain.labels().find(|(key, _)| *key == "node.kubernetes.io/instance-type");
    tmap! {
        "EventID" => event.id,
        "Kind" => event.kind,
        "Monitor" => event.monitor,
        "Description" => event.description,
        "State" => event.state,
        "AutoScalingGroupName" => record.spec.hook.as_ref().map_or("", |hook| &hook.group),
        "NodeName" => notification.node(),
        "NodeLabels" => Value::Map(Arc::new(labels.collect())),
        "Pods" => pod_names,
        "InstanceID" => known_or(&machine.instance_id, &instance_of(&drain.provider_id)),
        "ProviderID" => drain.provider_id,
        "InstanceType" => known_or(&machine.instance_type, instance_type.map_or("", |(_, value)| value)),
        "IsManaged" => event.monitor == QUEUE_MONITOR,
        "StartTime" => time::value(Some(event.start_time)),
        "EndTime" => time::value(event.end_time),
        // NTH posts while it still holds the event.
        "NodeProcessed" => false,
        "InProgress" => true,

        "AccountId" => machine.account_id,
        "InstanceLifeCycle" => machine.life_cycle,
        "PublicHostname" => machine.public_hostname,
        "PublicIP" => machine.public_ip,
        "LocalHostname" => machine.local_hostname,
        "LocalIP" => machine.local_ip,
        "AvailabilityZone" => machine.availability_zone,
        "Region" => machine.region,

        "Stage" => notification.stage_name(),
        "Cause" => record.spec.cause.as_str(),
        "Deadline" => time::value(record.spec.deadline),
        "Outcome" => end.map_or("", |end| end.outcome.as_str()),
        "PodsLeft" => end.map(|end| end.pods_left.clone()).unwrap_or_default(),
        "ShortWorkloads" => end.iter().flat_map(|end| &end.short_workloads).map(short_workload).collect::<Vec<_>>(),
    }
}

fn short_workload(short: &ShortWorkload) -> Value {
    tmap! {
        "Kind" => short.kind,
        "Name" => short.name,
        "Ready" => i64::from(short.ready),
        "Wanted" => i64::from(short.wanted),
        "Because" => short.because,
    }
}

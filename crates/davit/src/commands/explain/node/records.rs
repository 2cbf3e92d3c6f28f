//! The paragraphs about a node's NodeDisruptions and its fence.

use davit_core::{
    cluster::{Node, Readiness, UNGUARDED_ANNOTATION},
    disruption::{Deadline, Phase, Record},
};

use super::NodeExplanation;
use crate::commands::{
    explain::queued::Wait,
    output::{Phrase, Tone},
    settings::Source,
    summary::cause,
    words::{moment, relative},
};

impl NodeExplanation<'_> {
    pub(super) fn record(&self, record: &Record) -> Vec<Phrase> {
        let spec = &record.spec;
        let now = self.now;
        let phase = record.status.phase.map(|phase| format!(", {phase}")).unwrap_or_default();
        let noticed = relative(record.noticed_at(), now);
        let mut lines = vec![(
            Tone::Heading,
            format!("NodeDisruption {}: {}{phase}, noticed {noticed}", record.meta.key, cause(record)),
        )];
        let mut say = |tone, text: &str| lines.push((tone, format!("  {text}")));
        match (spec.deadline, Deadline::of(record, now)) {
            (Some(at), Some(_)) => say(Tone::Plain, &format!("The deadline is {}.", moment(at, now))),
            (Some(at), None) => say(
                Tone::Plain,
                &format!(
                    "The deadline, {}, had passed on arrival, so it overrides nothing.",
                    moment(at, now)
                ),
            ),
            (None, _) => {}
        }
        if let Some(message) = &record.status.message {
            say(Tone::Plain, &format!("The controller last reported: {message}"));
        }
        if let Some(wait) = Wait::of(record, self.node) {
            say(Tone::Plain, &format!("To unblock: {}", wait.remedy));
        }
        if let Some(origin) = &spec.eviction {
            for blocker in record.status.blockers.iter().flatten() {
                say(Tone::Bad, &format!("Blocked: {}. {}", blocker.pod, blocker.message));
            }
            say(Tone::Plain, &format!("It last asked {}.", relative(origin.asked_at, now)));
            if let Some(time) = record.status.hold_ends_at {
                say(
                    Tone::Warning,
                    &format!("Whatever it waits for, this hold ends at {}.", moment(time, now)),
                );
            }
            let pass = format!("kubectl annotate node {} {UNGUARDED_ANNOTATION}=true", self.name);
            say(Tone::Plain, &format!("To let every eviction through in an emergency, run `{pass}`."));
        }
        if spec.cancelled {
            say(Tone::Warning, "It is cancelled, and a controller has yet to undo it.");
        } else if record.status.phase.is_none() {
            say(
                Tone::Bad,
                &format!(
                    "No controller has written to it since it was created {}.",
                    relative(record.meta.created, now)
                ),
            );
            if let Some(node) = self.node
                && !self.in_force.is_known()
            {
                let rule = match self.in_force.source {
                    Source::Unselected => "No running controller's --node-selector matches this node.",
                    _ => "A running davit ignores a node that its --node-selector does not match.",
                };
                let labels: Vec<_> =
                    node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
                say(Tone::Plain, &format!("{rule} Its labels: {}", labels.join(", ")));
            }
            if self.in_force.source != Source::Unselected {
                say(
                    Tone::Plain,
                    "davit writes nothing under --dry-run, or without permission; its log and /readyz then say so.",
                );
            }
        }
        lines
    }

    pub(super) fn fence(&self, node: &Node) -> Vec<Phrase> {
        let mut lines = Vec::new();
        let mut say = |tone, text: &str| lines.push((tone, text.to_owned()));
        let cure = "  To unblock: see the controller's report above. Admission must allow davit's change to the Node, and davit needs permission to patch nodes.";
        if node.is_suspect() {
            say(Tone::Warning, "A rollout suspects this node, so it repels new pods. See `davit status`.");
        }
        match node.fence() {
            Some(_) if self.live.is_empty() && node.maintenance.order.is_some() => {
                say(Tone::Warning, "davit's fence stays up while the node may still be rebooting.")
            }
            Some(_) if self.live.is_empty() && node.is_rebooting => {
                say(Tone::Warning, "davit's fence stays up until kured has finished with the node.")
            }
            Some(_) if self.live.is_empty() => say(
                Tone::Warning,
                "davit's fence is still up. A running controller lifts it, and so does `davit release`.",
            ),
            Some(note) if node.cordoned && node.own_taint().is_some() => say(
                Tone::Plain,
                &format!("The node was fenced {}, and takes no new pods.", relative(note.since, self.now)),
            ),
            Some(_) => {
                say(
                    Tone::Warning,
                    &format!(
                        "The fence lacks its {}. The drain goes on without it.",
                        if node.cordoned { "taint, which is refused or switched off" } else { "cordon" }
                    ),
                );
            }
            None if self.is_in(Phase::Draining) => {
                let until = self.halfway.map_or("until it is".into(), |time| {
                    format!("before {}, halfway to the deadline", moment(time, self.now))
                });
                say(Tone::Bad, &format!("The node is not fenced, so davit evicts nothing {until}."));
                say(Tone::Plain, cure);
            }
            None if node.cordoned && self.live.iter().all(|record| record.spec.eviction.is_none()) => {
                say(Tone::Plain, "The node is cordoned, but not by davit. A cordon alone starts no drain.")
            }
            None => {}
        }
        if node.is_unguarded {
            say(
                Tone::Warning,
                &format!("The node has {UNGUARDED_ANNOTATION}, so the guard protects none of its pods."),
            );
        }
        match node.readiness {
            Readiness::Ready => {}
            Readiness::NotReady => say(Tone::Warning, "The node is not Ready."),
            Readiness::Unreachable => say(
                Tone::Warning,
                "The node's kubelet is silent, so it confirms no pod's end. A pod counts as gone 60 s after its grace.",
            ),
        }
        if self.live.is_empty() {
            let why = match node.provider_id {
                Some(_) => {
                    "If the cloud sent a notice, check davit's --queue-url and --node-selector, and that nothing else reads its queue."
                }
                None => "It has no providerID, so no cloud notice can match it.",
            };
            say(Tone::Plain, &format!("To drain it, run `davit drain {}`.", self.name));
            say(Tone::Plain, why);
        }
        lines
    }

    pub(super) fn past(&self, record: &Record) -> Phrase {
        let status = &record.status;
        let cause = cause(record);
        let ended = relative(status.ended_at.unwrap_or(record.meta.created), self.now);
        let message = status.message.as_deref().unwrap_or_default();
        (Tone::Plain, format!("NodeDisruption {} ({cause}) ended {ended}: {message}", record.meta.key))
    }
}

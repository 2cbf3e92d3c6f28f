//! Every flag of aws-node-termination-handler (NTH), and what becomes of it.
//!
//! NTH defines them in <https://github.com/aws/aws-node-termination-handler/blob/main/pkg/config/config.go>.

use Fate::{Deprecated, Kept, Translated, Unused};
use Scope::{Both, Imds, Queue};
use Value::{Number, Switch};

/// A flag's value, in one of the three types that NTH's flags have.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Switch(bool),
    Number(i64),
    Text(std::borrow::Cow<'static, str>),
}

/// The mode in which a flag counts. The other ignores it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Both,
    Queue,
    Imds,
}

/// What davit does with one of NTH's flags.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// davit has a flag of the same name and meaning. Empty text and a negative number leave it unset.
    Kept,
    /// `translate` has a rule for it.
    Translated,
    /// An old name of this flag, which counts only when the new one is not given.
    Deprecated(&'static str),
    /// The flag has no effect. The text completes "it has no effect, because ...".
    Unused(&'static str),
}

/// One of NTH's flags. Its default also gives its type.
#[derive(Debug)]
pub struct Flag {
    pub name: &'static str,
    pub default: Value,
    pub scope: Scope,
    pub fate: Fate,
}

impl Flag {
    /// Finds a flag by its name, without the dashes.
    pub fn named(name: &str) -> Option<&'static Self> {
        FLAGS.iter().find(|flag| flag.name == name)
    }

    /// The environment variable that NTH reads for the flag.
    pub fn variable(&self) -> String {
        match self.name {
            "pod-namespace" => "NAMESPACE".into(),
            "metadata-url" => "INSTANCE_METADATA_URL".into(),
            name => name.to_ascii_uppercase().replace('-', "_"),
        }
    }
}

impl std::fmt::Display for Value {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Switch(value) => value.fmt(out),
            Self::Number(value) => value.fmt(out),
            Self::Text(value) => value.fmt(out),
        }
    }
}

const fn flag(name: &'static str, default: Value, scope: Scope, fate: Fate) -> Flag {
    Flag { name, default, scope, fate }
}

const fn text(text: &'static str) -> Value {
    Value::Text(std::borrow::Cow::Borrowed(text))
}

const MANAGED_TAG: &str = "aws-node-termination-handler/managed";
const NO_RATE: Fate = Unused("davit follows the API server's own flow control");

/// The flags, in the order of the help and the reference.
pub static FLAGS: [Flag; 57] = [
    flag("enable-sqs-termination-draining", Switch(false), Both, Translated),
    flag("node-name", text(""), Both, Translated),
    flag("pod-name", text(""), Both, Kept),
    flag("pod-namespace", text(""), Both, Kept),
    flag("dry-run", Switch(false), Both, Kept),
    flag("cordon-only", Switch(false), Both, Kept),
    flag("taint-node", Switch(false), Both, Kept),
    flag("taint-effect", text("NoSchedule"), Both, Translated),
    flag("enable-out-of-service-taint", Switch(false), Both, Translated),
    flag("exclude-from-load-balancers", Switch(false), Both, Kept),
    flag("ignore-daemon-sets", Switch(true), Both, Kept),
    flag("delete-local-data", Switch(true), Both, Kept),
    flag("pod-termination-grace-period", Number(-1), Both, Kept),
    flag("node-termination-grace-period", Number(120), Both, Translated),
    flag("workers", Number(10), Both, Unused("davit drains every node at once")),
    flag("use-apiserver-cache", Switch(false), Both, Unused("davit watches pods")),
    flag("kube-api-qps", Number(5), Both, NO_RATE),
    flag("kube-api-burst", Number(10), Both, NO_RATE),
    flag("kubernetes-service-host", text(""), Both, Translated),
    flag("kubernetes-service-port", text(""), Both, Translated),
    flag("metadata-url", text(""), Imds, Kept),
    flag("metadata-tries", Number(3), Imds, Translated),
    flag("enable-spot-interruption-draining", Switch(true), Imds, Kept),
    flag("enable-scheduled-event-draining", Switch(true), Imds, Kept),
    flag("enable-asg-lifecycle-draining", Switch(false), Imds, Kept),
    flag("enable-rebalance-monitoring", Switch(false), Imds, Kept),
    flag("enable-rebalance-draining", Switch(false), Imds, Kept),
    flag("uptime-from-file", text(""), Imds, Unused("a reboot shows in the Node's boot ID")),
    flag("queue-url", text(""), Queue, Kept),
    flag("aws-region", text(""), Queue, Kept),
    flag("aws-endpoint", text(""), Queue, Kept),
    flag("check-tag-before-draining", Switch(true), Queue, Kept),
    flag("managed-tag", text(MANAGED_TAG), Queue, Kept),
    flag("use-provider-id", Switch(false), Queue, Unused("davit always finds a node by its providerID")),
    flag("delete-sqs-msg-if-node-not-found", Switch(false), Queue, Kept),
    flag("complete-lifecycle-action-delay-seconds", Number(-1), Queue, Kept),
    flag("heartbeat-interval", Number(-1), Queue, Translated),
    flag("heartbeat-until", Number(-1), Queue, Translated),
    flag("sqs-msg-visibility-timeout-sec", Number(20), Queue, Unused("a message goes once it is recorded")),
    flag("webhook-url", text(""), Both, Kept),
    flag("webhook-proxy", text(""), Both, Kept),
    flag("webhook-headers", text(""), Both, Kept),
    flag("webhook-template", text(""), Both, Kept),
    flag("webhook-template-file", text(""), Both, Kept),
    flag("emit-kubernetes-events", Switch(false), Both, Kept),
    flag("kubernetes-events-extra-annotations", text(""), Both, Kept),
    flag("enable-prometheus-server", Switch(false), Both, Kept),
    flag("prometheus-server-port", Number(9092), Both, Kept),
    flag("enable-probes-server", Switch(false), Both, Kept),
    flag("probes-server-port", Number(8080), Both, Kept),
    flag("probes-server-endpoint", text("/healthz"), Both, Kept),
    flag("json-logging", Switch(false), Both, Kept),
    flag("log-level", text("info"), Both, Kept),
    flag("log-format-version", Number(1), Both, Unused("davit's log has its own lines and keys")),
    flag("grace-period", Number(-1), Both, Deprecated("pod-termination-grace-period")),
    flag("check-asg-tag-before-draining", Switch(true), Queue, Deprecated("check-tag-before-draining")),
    flag("managed-asg-tag", text(MANAGED_TAG), Queue, Deprecated("managed-tag")),
];

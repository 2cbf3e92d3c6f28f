//! The kinds of constraint that the made-up clusters have, and the scheduler's words for each.

const TOO_BIG: &[&str] = &["Insufficient cpu", "Insufficient memory"];
const WRONG_NODE: &[&str] = &["didn't match Pod's node affinity/selector"];
/// What the scheduler says in its place when the affinity names nodes, and it has not even tried the others.
const UNNAMED_NODE: &str = "didn't satisfy plugin(s) [NodeAffinity]";
const AFFINITY: &str = "didn't match pod affinity rules";
const ANTI_AFFINITY: &str = "didn't match pod anti-affinity rules";
const SKEWED: &[&str] = &["didn't match pod topology spread constraints"];

macro_rules! constraints {
    ($($variant:ident: $name:literal, $causes:expr;)*) => {
        /// Something that can keep a pod off a node.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Constraint {
            $($variant,)*
        }

        impl Constraint {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// What the scheduler says of a node that this rules out. With none, it may be behind any message.
            fn causes(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => $causes,)*
                }
            }
        }
    };
}

constraints! {
    Requests: "CPU and memory", TOO_BIG;
    InitContainer: "init container", TOO_BIG;
    Sidecar: "sidecar", TOO_BIG;
    Overhead: "overhead", TOO_BIG;
    PodLevel: "pod-level resources", TOO_BIG;
    EphemeralStorage: "ephemeral storage", &["Insufficient ephemeral-storage"];
    Extended: "extended resource", &["Insufficient example.com/gpu"];
    PodCount: "pod count", &["Too many pods"];
    HostPort: "host port", &["didn't have free ports"];
    Taint: "taint", &["untolerated taint"];
    NodeSelector: "node selector", WRONG_NODE;
    NodeAffinity: "node affinity", WRONG_NODE;
    Comparison: "node affinity: Gt, Lt", WRONG_NODE;
    MatchFields: "node affinity: matchFields", WRONG_NODE;
    PodAffinity: "pod affinity", &[AFFINITY];
    AntiAffinity: "anti-affinity", &[ANTI_AFFINITY];
    Repelled: "anti-affinity of other pods", &["didn't satisfy existing pods anti-affinity rules"];
    AcrossNamespaces: "either, across namespaces", &[AFFINITY, ANTI_AFFINITY];
    Spread: "spread", SKEWED;
    MinDomains: "spread: minDomains", SKEWED;
    MatchLabelKeys: "spread: matchLabelKeys", SKEWED;
    NodeAffinityPolicy: "spread: nodeAffinityPolicy", SKEWED;
    NodeTaintsPolicy: "spread: nodeTaintsPolicy", SKEWED;
    VolumeAffinity: "volume's node affinity", &["didn't match PersistentVolume's node affinity"];
    AttachLimit: "attach limit", &["exceed max volume count"];
    Priority: "priority", &[];
    ChangedTemplate: "changed template", &[];
    Surge: "surge", &[];
    Quota: "quota for a surge", &["exceeded quota"];
}

impl Constraint {
    /// Whether this may be among the reasons that `message` gives for a pod having no node.
    pub fn is_blamed_by(self, message: &str) -> bool {
        self.causes().is_empty() || causes_in(message).iter().any(|cause| self.causes().contains(cause))
    }
}

/// The causes that a message names, whatever their order and their counts of nodes.
pub fn causes_in(message: &str) -> Vec<&'static str> {
    // What follows says why preemption would not help.
    let message =
        message.split("preemption:").next().unwrap_or_default().replace(UNNAMED_NODE, WRONG_NODE[0]);
    let known = Constraint::ALL.iter().flat_map(|constraint| constraint.causes());
    known.copied().filter(|cause| message.contains(cause)).collect()
}

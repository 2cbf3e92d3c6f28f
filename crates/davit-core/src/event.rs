//! Things worth telling people, once: each becomes a log line, a Kubernetes Event and perhaps a metric.

use jiff::Timestamp;

use crate::model::{Cause, Meta, Name};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub happening: Happening,
    /// The Node, or for [`Happening::BudgetOverridden`] the pod.
    pub about: Meta,
    pub node: Name,
    pub cause: Option<Cause>,
    pub message: String,
    /// Tells one occurrence from the next, and is the same for any leader that sees it.
    pub occasion: String,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Happening {
    Noted,
    Fenced { noticed_at: Timestamp },
    FenceIncomplete,
    PodsTolerateFence,
    BudgetOverridden,
    Drained { fenced_at: Timestamp },
    FenceLifted,
}

impl Event {
    pub fn label(&self) -> &'static str {
        match self.happening {
            Happening::Noted => "Noted",
            Happening::Fenced { .. } => "Fenced",
            Happening::FenceIncomplete => "FenceIncomplete",
            Happening::PodsTolerateFence => "PodsTolerateFence",
            Happening::BudgetOverridden => "DisruptionBudgetOverridden",
            Happening::Drained { .. } => "Drained",
            Happening::FenceLifted => "FenceLifted",
        }
    }

    /// A disruption's first Event has its cause as the reason, which is what people filter on.
    pub fn reason(&self) -> &'static str {
        match (self.happening, self.cause) {
            (Happening::Noted | Happening::Fenced { .. }, Some(cause)) => cause.as_str(),
            _ => self.label(),
        }
    }

    pub fn is_warning(&self) -> bool {
        matches!(
            self.happening,
            Happening::FenceIncomplete | Happening::PodsTolerateFence | Happening::BudgetOverridden
        )
    }

    /// The Event's name, which makes a second creation harmless.
    pub fn name(&self) -> Name {
        format!("davit.{}.{}.{}", self.about.uid, self.label(), self.occasion).to_ascii_lowercase().into()
    }
}

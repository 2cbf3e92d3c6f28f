//! Counts, percentages and lengths of time, as a custom resource holds them.

use std::{borrow::Cow, fmt};

use jiff::SignedDuration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{text::clean, time};

/// A length of time, as it was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span(pub String);

impl Span {
    /// The length, or `None` if the text is not one.
    pub fn get(&self) -> Option<SignedDuration> {
        self.parse().ok()
    }

    /// The length, or advice on how to write one. A span keeps its text for messages, so it is cleaned here.
    pub(crate) fn parse(&self) -> Result<SignedDuration, &'static str> {
        time::duration(clean(&self.0))
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 32})
    }
}

/// A number of things, or a share of them, as Kubernetes' `IntOrString` holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Amount {
    /// A plain number.
    Count(i64),
    /// A percentage such as `25%`, which is rounded up, or a number in quotes.
    Text(String),
}

impl Amount {
    /// How many of `total` it comes to. `None` if it is neither a count nor a percentage.
    pub fn of(&self, total: usize) -> Option<usize> {
        match self {
            Self::Count(count) => usize::try_from(*count).ok(),
            Self::Text(text) => match text.trim().strip_suffix('%') {
                Some(share) => {
                    let share = share.trim().parse::<usize>().ok().filter(|share| *share <= 100)?;
                    Some((total * share).div_ceil(100))
                }
                None => text.trim().parse().ok(),
            },
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(out),
            Self::Text(text) => text.fmt(out),
        }
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": "^[0-9]+%?$"})
    }
}

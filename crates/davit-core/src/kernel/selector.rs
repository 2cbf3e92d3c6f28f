//! Labels and label selectors.

use std::{collections::BTreeMap, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{ids::Name, share::Share};

/// An object's labels. They are a sorted slice, since a map's smallest node is larger than most pods' labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Arc<[(Name, Name)]>);

impl Labels {
    /// The value of the label with this key.
    pub fn get(&self, key: &str) -> Option<&str> {
        let index = self.0.binary_search_by(|(name, _)| (**name).cmp(key)).ok()?;
        Some(&self.0[index].1)
    }

    /// Each key with its value, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// Where the labels are stored. It is the same for labels that are shared, and far quicker to compare.
    pub(crate) fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }
}

impl Share for Labels {
    fn share(self) -> Self {
        let pairs = self.0.iter().cloned().map(|(key, value)| (key.share(), value.share()));
        Self(pairs.collect::<Arc<[_]>>().share())
    }
}

impl<S: Into<Name>> FromIterator<(S, S)> for Labels {
    fn from_iter<I: IntoIterator<Item = (S, S)>>(pairs: I) -> Self {
        let sorted: BTreeMap<_, _> = pairs.into_iter().map(|(k, v)| (k.into(), v.into())).collect();
        Self(sorted.into_iter().collect())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let sorted = Option::<BTreeMap<Name, Name>>::deserialize(deserializer)?;
        Ok(Self(sorted.unwrap_or_default().into_iter().collect()))
    }
}

/// One condition on the label whose key it holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Requirement {
    /// The label has one of these values.
    In(String, Vec<String>),
    /// The label is absent, or has none of these values.
    NotIn(String, Vec<String>),
    /// The label is there, with any value.
    Exists(String),
    /// The label is not there.
    Absent(String),
    /// The label is an integer above this one. Only node affinity asks that.
    Greater(String, i64),
    /// The label is an integer below this one. Only node affinity asks that.
    Less(String, i64),
}

impl Requirement {
    /// The key of the label that it is about.
    pub fn key(&self) -> &str {
        let (Self::In(key, _)
        | Self::NotIn(key, _)
        | Self::Exists(key)
        | Self::Absent(key)
        | Self::Greater(key, _)
        | Self::Less(key, _)) = self;
        key
    }

    /// The values that it lists.
    pub fn values(&self) -> &[String] {
        if let Self::In(_, values) | Self::NotIn(_, values) = self { values } else { &[] }
    }
}

/// A label selector. Every requirement must hold, so the empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(pub Vec<Requirement>);

impl Selector {
    /// The first key or value that no label could have.
    pub fn flaw(&self) -> Option<&str> {
        self.0.iter().find_map(|requirement| {
            let bad_value =
                || requirement.values().iter().map(String::as_str).find(|value| !is_label_text(value));
            Some(requirement.key()).filter(|name| !is_label_key(name)).or_else(bad_value)
        })
    }

    /// Whether these labels meet every requirement.
    pub fn matches(&self, labels: &Labels) -> bool {
        let is_among = |key: &str, values: &[String]| {
            labels.get(key).is_some_and(|found| values.iter().any(|value| value == found))
        };
        let integer = |key: &str| labels.get(key)?.parse::<i64>().ok();
        self.0.iter().all(|requirement| match requirement {
            Requirement::In(key, values) => is_among(key, values),
            Requirement::NotIn(key, values) => !is_among(key, values),
            Requirement::Exists(key) => labels.get(key).is_some(),
            Requirement::Absent(key) => labels.get(key).is_none(),
            Requirement::Greater(key, bound) => integer(key).is_some_and(|found| found > *bound),
            Requirement::Less(key, bound) => integer(key).is_some_and(|found| found < *bound),
        })
    }
}

/// A selector as API objects hold it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that must all be present, with these values.
    match_labels: Option<BTreeMap<String, String>>,
    /// Requirements that must all hold.
    #[schemars(length(max = 50))]
    match_expressions: Option<Vec<Expression>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Expression {
    /// The label's key.
    key: String,
    /// How it relates to the values.
    operator: Operator,
    /// For In and NotIn.
    values: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl From<LabelSelector> for Selector {
    fn from(selector: LabelSelector) -> Self {
        let equalities =
            selector.match_labels.into_iter().flatten().map(|(key, value)| Requirement::In(key, vec![value]));
        let expressions =
            selector.match_expressions.into_iter().flatten().map(|Expression { key, operator, values }| {
                match operator {
                    Operator::In => Requirement::In(key, values.unwrap_or_default()),
                    Operator::NotIn => Requirement::NotIn(key, values.unwrap_or_default()),
                    Operator::Exists => Requirement::Exists(key),
                    Operator::DoesNotExist => Requirement::Absent(key),
                }
            });
        Self(equalities.chain(expressions).collect())
    }
}

/// A comparison, which only a pod's node affinity can have, becomes a requirement that no node meets.
impl From<Selector> for LabelSelector {
    fn from(selector: Selector) -> Self {
        let expression = |requirement| {
            let (key, operator, values) = match requirement {
                Requirement::In(key, values) => (key, Operator::In, Some(values)),
                Requirement::NotIn(key, values) => (key, Operator::NotIn, Some(values)),
                Requirement::Exists(key) => (key, Operator::Exists, None),
                Requirement::Absent(key) => (key, Operator::DoesNotExist, None),
                Requirement::Greater(key, _) | Requirement::Less(key, _) => {
                    (key, Operator::In, Some(Vec::new()))
                }
            };
            Expression { key, operator, values }
        };
        Self { match_labels: None, match_expressions: Some(selector.0.into_iter().map(expression).collect()) }
    }
}

/// Reads kubectl's syntax: `a=b,c!=d,e in (f,g),!h`.
impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|letter| {
            in_set = (in_set || letter == '(') && letter != ')';
            letter == ',' && !in_set
        });
        let parsed = terms.map(|term| {
            requirement(term.trim()).ok_or_else(|| {
                format!(
                    "{:?} is not a label requirement; write key=value, key!=value, key in (a,b), key notin (a,b), key or !key",
                    term.trim()
                )
            })
        });
        parsed.collect::<Result<_, _>>().map(Self)
    }
}

fn requirement(term: &str) -> Option<Requirement> {
    if let Some((head, set)) = term.split_once('(') {
        let values = set.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>()?;
        let (name, operator) = head.trim_end().split_once(char::is_whitespace)?;
        return match operator.trim().to_ascii_lowercase().as_str() {
            "in" => Some(Requirement::In(key(name)?, values)),
            "notin" => Some(Requirement::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    if let Some((name, text)) = term.split_once("!=") {
        return Some(Requirement::NotIn(key(name)?, vec![value(text)?]));
    }
    if let Some((name, text)) = term.split_once("==").or_else(|| term.split_once('=')) {
        return Some(Requirement::In(key(name)?, vec![value(text)?]));
    }
    match term.strip_prefix('!') {
        Some(name) => key(name).map(Requirement::Absent),
        None => key(term).map(Requirement::Exists),
    }
}

fn key(text: &str) -> Option<String> {
    let text = text.trim();
    is_label_key(text).then(|| text.to_owned())
}

pub(crate) fn is_label_key(text: &str) -> bool {
    text.splitn(2, '/').all(|part| !part.is_empty() && is_label_text(part))
}

fn value(text: &str) -> Option<String> {
    let text = text.trim();
    is_label_text(text).then(|| text.to_owned())
}

fn is_label_text(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_kubectls_do() {
        let labels: Labels = [("pool", "web"), ("example.com/spot", "")].into_iter().collect();
        for (text, expected) in [
            ("", true),
            ("pool=web", true),
            (" pool == web \r\n", true),
            ("pool=Web", false),
            ("pool!=web", false),
            ("zone!=a,example.com/spot=", true),
            ("pool IN(db, web), !zone", true),
            ("pool notin (db,web)", false),
            ("example.com/spot,zone", false),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap().matches(&labels), expected, "{text:?}");
        }
    }

    #[test]
    fn a_mistyped_selector_is_refused_and_never_widened() {
        for text in
            ["pool: web", "pool=web,", "=web", "pool in (a", "pool is (a)", "a=b c=d", "pool='web'", ","]
        {
            assert!(text.parse::<Selector>().unwrap_err().contains("not a label requirement"), "{text:?}");
        }
    }

    #[test]
    fn any_text_that_parses_and_is_not_blank_requires_something() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = ["a", "b/c", "=", "!", "(", ")", ",", " ", " in ", " notin ", "é"];
        for _ in 0..20_000 {
            let text: String = (0..rng.u8(1..7)).filter_map(|_| rng.choice(pieces)).collect();
            assert!(
                text.parse::<Selector>()
                    .map_or(true, |selector| selector.0.is_empty() == text.trim().is_empty()),
                "{text:?}"
            );
        }
    }
}

//! The fields of a JSON object from the cloud, in any letter case. Only those that are asked for are parsed.

use std::collections::BTreeMap;

use davit_core::kernel::Json;
use jiff::Timestamp;

const YEAR_8000: Timestamp = Timestamp::constant(190_288_396_800, 0);

/// An object's fields, by their names in lower case. Anything but an object has none.
#[derive(Default)]
pub(crate) struct Fields<'a>(BTreeMap<String, Json<'a>>);

pub(crate) fn json(text: &str) -> Result<Json<'_>, String> {
    Json::parse(text).map_err(|error| format!("it is not JSON: {error}"))
}

impl<'a> Fields<'a> {
    pub fn of(object: Json<'a>) -> Self {
        let fields = object.fields().into_iter().flatten().filter(|(_, value)| !value.is_null());
        Self(fields.map(|(name, value)| (name.trim().to_ascii_lowercase(), value)).collect())
    }

    pub fn parse(text: &'a str) -> Result<Self, String> {
        json(text).map(Self::of)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<Json<'a>> {
        self.0.get(&name.to_ascii_lowercase()).copied()
    }

    pub fn object(&self, name: &str) -> Self {
        self.get(name).map(Self::of).unwrap_or_default()
    }

    pub fn list(&self, name: &str) -> Option<Vec<Json<'a>>> {
        self.get(name)?.items()
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name)?.text()
    }

    /// A text field as it is compared: trimmed and in lower case. Empty if absent.
    pub fn word(&self, name: &str) -> String {
        self.text(name).unwrap_or_default().trim().to_ascii_lowercase()
    }

    /// A time in RFC 3339 or RFC 2822 form, if its year is one that a record's name and its CRD take.
    pub fn time(&self, name: &str) -> Option<Timestamp> {
        let text = self.text(name)?;
        let in_email_form = |_| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text.trim());
        let time = text.trim().parse().or_else(in_email_form).ok()?;
        (Timestamp::UNIX_EPOCH..YEAR_8000).contains(&time).then_some(time)
    }
}

//! JSON that is taken apart one level at a time.
//!
//! A part that nobody asks for is never built, so it costs no memory, and no depth or bad escape in it is an error.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, de::Visitor};
use serde_json::value::RawValue;

/// One well-formed value.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Json<'a>(#[serde(borrow)] &'a RawValue);

impl<'a> Json<'a> {
    /// Checks that the text is JSON, and builds nothing.
    pub fn parse(text: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    /// The value as it was written.
    pub fn source(self) -> &'a str {
        self.0.get()
    }

    /// Whether the value is a literal `null`.
    pub fn is_null(self) -> bool {
        self.source() == "null"
    }

    /// An object's fields. Of two with one name, the last counts.
    pub fn fields(self) -> Option<impl Iterator<Item = (String, Self)>> {
        let fields: BTreeMap<Text, Self> = self.read_if('{')?;
        Some(fields.into_iter().map(|(name, value)| (name.0, value)))
    }

    /// A list's items. `None` for anything but a list.
    pub fn items(self) -> Option<Vec<Self>> {
        self.read_if('[')
    }

    /// A string, with U+FFFD for half of a surrogate pair.
    pub fn text(self) -> Option<String> {
        self.read_if('"').map(|Text(text)| text)
    }

    fn read_if<T: Deserialize<'a>>(self, opener: char) -> Option<T> {
        if self.source().starts_with(opener) { serde_json::from_str(self.source()).ok() } else { None }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Lossy;
        impl Visitor<'_> for Lossy {
            type Value = Text;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text, E> {
                Ok(Text(String::from_utf8_lossy(bytes).into_owned()))
            }
        }
        deserializer.deserialize_bytes(Lossy)
    }
}

//! Reads any type from JSON that serde_json refuses, so that one odd field never hides an object.
//!
//! A null is an absent field, a number or a time that is out of range is the nearest that fits, and bad text is
//! replaced. Whatever still cannot be read is left out, and its path is reported so that the caller can decide what is safe.

use std::{any::type_name, collections::BTreeMap, fmt, rc::Rc};

use davit_core::kernel::{Json, clean, switch};
use jiff::Timestamp;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess,
    SeqAccess, Visitor,
};

use super::{reply::one_line, time};

/// No schema that davit reads comes near this. Deeper lists and objects read as empty.
const DEPTH_MAX: usize = 32;
/// A path has at most this many steps, of this many characters, so that a long key is not copied for each of its items.
const PATH_STEPS_MAX: usize = 8;
const STEP_CHARS_MAX: usize = 64;
/// Each flaw costs another reading. After this many, whole fields of the spec and the status are left out.
const EXACT_FLAWS_MAX: usize = 8;
const FLAWS_MAX: usize = 64;

pub(crate) struct Reading<T> {
    pub value: T,
    /// Why each path was left out. A path such as `status.blockers[].reason` stands for that field of every item.
    pub flaws: BTreeMap<String, String>,
}

impl<T> Reading<T> {
    /// The flaw whose path begins with `prefix`, in words.
    pub fn flaw_under(&self, prefix: &str) -> Option<String> {
        let flaws = self.flaws.iter().filter(|(path, _)| path.starts_with(prefix));
        // A field that was required takes its parent with it, and the longest path is where that began.
        flaws.max_by_key(|(path, _)| path.len()).map(|(path, why)| format!("{path}: {why}"))
    }
}

/// Reads a type that is safe to use with any field left out. Most objects need only the first, faster reading.
pub(crate) fn read<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    serde_json::from_str(json).or_else(|_| Ok(read_without(json, &[])?.value))
}

/// Reads the JSON that davit keeps in an annotation.
pub(crate) fn note<T: DeserializeOwned>(json: &str) -> Option<T> {
    read_without(json, &[]).ok().map(|reading| reading.value)
}

/// Reads a type without the `unwanted` paths, and reports each further path that had to be left out.
pub(crate) fn read_without<T: DeserializeOwned>(
    json: &str,
    unwanted: &[String],
) -> serde_json::Result<Reading<T>> {
    let (json, mut flaws) = (Json::parse(json)?, BTreeMap::new());
    loop {
        let is_left_out = |path: &str| flaws.contains_key(path) || unwanted.iter().any(|it| it == path);
        let whole = Part { json, path: "".into(), depth: 0, is_left_out: &is_left_out };
        let Flaw { path, why } = match T::deserialize(whole) {
            Ok(value) => return Ok(Reading { value, flaws }),
            Err(flaw) => flaw,
        };
        // An object with no version cannot be ordered, and no write to it could have a precondition.
        let path = path.filter(|path| &**path != "metadata.resourceVersion" && flaws.len() < FLAWS_MAX);
        let Some(path) = path else { return Err(serde_json::Error::custom(why)) };
        let cut = if flaws.len() >= EXACT_FLAWS_MAX { path.match_indices('.').nth(1) } else { None };
        if flaws.insert(path[..cut.map_or(path.len(), |(at, _)| at)].to_owned(), why.clone()).is_some() {
            return Err(serde_json::Error::custom(why));
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{why}")]
struct Flaw {
    /// The innermost value that failed. `None` for the whole.
    path: Option<Rc<str>>,
    why: String,
}

impl de::Error for Flaw {
    fn custom<T: fmt::Display>(why: T) -> Self {
        Self { path: None, why: one_line(&why.to_string()) }
    }
}

struct Part<'a> {
    json: Json<'a>,
    path: Rc<str>,
    depth: usize,
    is_left_out: &'a dyn Fn(&str) -> bool,
}

impl<'a> Part<'a> {
    /// The part for a field or an item, or `None` if that counts as absent.
    fn child(&self, name: Option<&str>, json: Json<'a>) -> Option<Self> {
        let path = match name {
            _ if self.depth >= PATH_STEPS_MAX => self.path.clone(),
            None => format!("{}[]", self.path).into(),
            Some(name) if self.depth == 0 => format!("{name:.STEP_CHARS_MAX$}").into(),
            Some(name) => format!("{}.{name:.STEP_CHARS_MAX$}", self.path).into(),
        };
        let is_present = self.depth < DEPTH_MAX && !json.is_null() && !(self.is_left_out)(&path);
        is_present.then_some(Self { json, path, depth: self.depth + 1, is_left_out: self.is_left_out })
    }

    fn read<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Flaw> {
        let own = self.path.clone();
        seed.deserialize(self).map_err(|Flaw { path, why }| Flaw { path: path.or(Some(own)), why })
    }

    /// A string, or how a number or a boolean is written.
    fn text(&self) -> Result<String, Flaw> {
        match self.json.text() {
            Some(text) => Ok(text),
            None if self.json.source().starts_with(['{', '[']) => {
                Err(Flaw::custom("it is not a single value"))
            }
            None => Ok(self.json.source().to_owned()),
        }
    }

    fn float(&self) -> Result<f64, Flaw> {
        let number = self.text()?.trim().parse::<f64>().ok().filter(|number| !number.is_nan());
        number.map(|it| it.clamp(f64::MIN, f64::MAX)).ok_or_else(|| Flaw::custom("it is not a number"))
    }

    fn integer(&self) -> Result<i64, Flaw> {
        self.text()?.trim().parse().or_else(|_| Ok(self.float()? as i64))
    }
}

/// An unsigned field is a signed one in the API, so it is kept to that range too. A negative count is a flaw.
macro_rules! integers {
    ($($method:ident: $least:expr, $most:expr;)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
            visitor.visit_i64(self.integer()?.clamp($least.into(), $most.into()))
        }
    )*};
}

impl<'de> Deserializer<'de> for Part<'_> {
    type Error = Flaw;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let source = self.json.source();
        match (source.bytes().next(), source.parse()) {
            (Some(b'{'), _) => self.deserialize_map(visitor),
            (Some(b'['), _) => self.deserialize_seq(visitor),
            (Some(b'"'), _) => self.deserialize_string(visitor),
            (Some(b't' | b'f'), _) => self.deserialize_bool(visitor),
            (Some(b'n'), _) => visitor.visit_unit(),
            (_, Ok(integer)) => visitor.visit_i64(integer),
            _ => visitor.visit_f64(self.float()?),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor
            .visit_bool(switch(clean(&self.text()?)).ok_or_else(|| Flaw::custom("it is not true or false"))?)
    }

    integers! {
        deserialize_i32: i32::MIN, i32::MAX;
        deserialize_u32: i32::MIN, i32::MAX;
        deserialize_i64: i64::MIN, i64::MAX;
        deserialize_u64: i64::MIN, i64::MAX;
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let text = self.text()?;
        // serde has no hint for a time, so only the type that is asked for tells one from other text.
        if type_name::<V::Value>() != type_name::<Timestamp>() {
            return visitor.visit_string(text);
        }
        visitor.visit_string(time::parse(&text).ok_or_else(|| Flaw::custom("it is not a time"))?.to_string())
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        if self.json.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        names: &[&str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        let text = self.text()?;
        let known = names.iter().find(|name| name.eq_ignore_ascii_case(text.trim()));
        visitor.visit_enum(known.copied().unwrap_or(&text).into_deserializer())
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let items = self.json.items().ok_or_else(|| Flaw::custom("it is not a list"))?;
        visitor.visit_seq(Items(items.into_iter().filter_map(|json| self.child(None, json))))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let fields = self.json.fields().ok_or_else(|| Flaw::custom("it is not an object"))?;
        let rest = fields.filter_map(|(name, json)| Some((self.child(Some(&name), json)?, name)));
        visitor.visit_map(Fields { rest, value: None })
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Flaw> {
        self.deserialize_map(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 u8 u16 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

struct Items<I>(I);

impl<'de, 'a, I: Iterator<Item = Part<'a>>> SeqAccess<'de> for Items<I> {
    type Error = Flaw;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Flaw> {
        self.0.next().map(|item| item.read(seed)).transpose()
    }
}

struct Fields<'a, I> {
    rest: I,
    value: Option<Part<'a>>,
}

impl<'de, 'a, I: Iterator<Item = (Part<'a>, String)>> MapAccess<'de> for Fields<'a, I> {
    type Error = Flaw;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Flaw> {
        let Some((value, name)) = self.rest.next() else { return Ok(None) };
        self.value = Some(value);
        seed.deserialize(name.into_deserializer()).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Flaw> {
        self.value.take().ok_or_else(|| Flaw::custom("a value has no name"))?.read(seed)
    }
}

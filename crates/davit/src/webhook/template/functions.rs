//! The functions of sprig that templates use. As there, the piped value is the last argument.
//!
//! The originals are in <https://github.com/Masterminds/sprig/blob/master/functions.go>.

use std::sync::Arc;

use gotmpl::{FuncMap, TemplateError, ToValue, Value, ValueFunc};
use jiff::Timestamp;
use serde_json::json;

use super::{printf, time};

/// A function returns `None` for arguments that it cannot take.
type Function = fn(&[Value]) -> Option<Value>;

const SPRIG: [(&str, Function); 17] = [
    ("lower", |arguments| texts(arguments).map(|[text]| each_char(text, char::to_lowercase))),
    ("upper", |arguments| texts(arguments).map(|[text]| each_char(text, char::to_uppercase))),
    ("trim", |arguments| texts(arguments).map(|[text]| text.trim().to_value())),
    ("trimPrefix", |arguments| {
        texts(arguments).map(|[part, text]| text.strip_prefix(part).unwrap_or(text).to_value())
    }),
    ("trimSuffix", |arguments| {
        texts(arguments).map(|[part, text]| text.strip_suffix(part).unwrap_or(text).to_value())
    }),
    ("replace", |arguments| texts(arguments).map(|[old, new, text]| text.replace(old, new).to_value())),
    ("contains", |arguments| texts(arguments).map(|[part, text]| text.contains(part).to_value())),
    ("hasPrefix", |arguments| texts(arguments).map(|[part, text]| text.starts_with(part).to_value())),
    ("hasSuffix", |arguments| texts(arguments).map(|[part, text]| text.ends_with(part).to_value())),
    ("env", |arguments| texts(arguments).map(|[name]| std::env::var(name).unwrap_or_default().to_value())),
    ("now", |arguments| arguments.is_empty().then(|| time::value(Some(Timestamp::now())))),
    ("default", |arguments| {
        arguments.get(1).filter(|given| given.is_truthy()).or(arguments.first()).cloned()
    }),
    ("slice", slice),
    ("join", join),
    ("quote", quote),
    ("toJson", to_json),
    ("date", date),
];

/// Every function that davit adds to the engine's own, or replaces.
pub fn all() -> FuncMap {
    let mut functions = FuncMap::new();
    for (name, function) in SPRIG {
        functions.insert(name.into(), checked(name, function));
    }
    for method in time::METHODS {
        functions.insert(
            time::function_name(method),
            checked(method, move |arguments| time::call(method, arguments)),
        );
    }
    functions.insert("index".into(), Arc::new(index));
    functions.insert("printf".into(), Arc::new(printf::printf));
    functions
}

fn checked(
    name: &'static str,
    function: impl Fn(&[Value]) -> Option<Value> + Send + Sync + 'static,
) -> ValueFunc {
    Arc::new(move |arguments| {
        function(arguments).ok_or_else(|| {
            let types: Vec<_> = arguments.iter().map(Value::type_name).collect();
            TemplateError::Exec(format!("{name} cannot be called with ({})", types.join(", ")))
        })
    })
}

/// A label that the node lacks counts as empty. Go would fail, and the notification be lost.
fn texts<const N: usize>(arguments: &[Value]) -> Option<[&str; N]> {
    let texts =
        arguments.iter().map(|value| if matches!(value, Value::Nil) { Some("") } else { value.as_str() });
    texts.collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// Changes case as Go does, which maps each character to exactly one.
fn each_char<Mapped: ExactSizeIterator<Item = char>>(text: &str, map: fn(char) -> Mapped) -> Value {
    let one = |original| {
        Some(map(original)).filter(|mapped| mapped.len() == 1).and_then(|mut mapped| mapped.next())
    };
    text.chars().map(|original| one(original).unwrap_or(original)).collect::<String>().to_value()
}

/// A missing label is the empty string here, as it is in a Go map of strings.
fn index(arguments: &[Value]) -> gotmpl::Result<Value> {
    let (collection, keys) =
        arguments.split_first().ok_or_else(|| TemplateError::Exec("index needs an argument".into()))?;
    let found = keys.iter().try_fold(collection.clone(), |value, key| value.index(key))?;
    Ok(if matches!(found, Value::Nil) { "".to_value() } else { found })
}

/// Sprig's `slice` replaces Go's, and takes any bounds for an empty list.
fn slice(arguments: &[Value]) -> Option<Value> {
    let (whole, bounds) = arguments.split_first()?;
    if matches!(whole, Value::List(items) if items.is_empty()) {
        return Some(Value::Nil);
    }
    let bounds = bounds.iter().map(Value::as_int).collect::<Option<Vec<_>>>()?;
    whole.slice(bounds.first().copied(), bounds.get(1).copied()).ok()
}

fn join(arguments: &[Value]) -> Option<Value> {
    let [separator, items] = arguments else { return None };
    let texts: Vec<_> = match items {
        Value::List(items) => items.iter().map(Value::to_string).collect(),
        Value::Nil => Vec::new(),
        other => vec![other.to_string()],
    };
    Some(texts.join(separator.as_str()?).to_value())
}

fn quote(arguments: &[Value]) -> Option<Value> {
    let present = arguments.iter().filter(|value| !matches!(value, Value::Nil));
    let quoted = present.map(|value| printf::each("%q", &value.to_string().to_value()).ok());
    Some(quoted.collect::<Option<Vec<_>>>()?.join(" ").to_value())
}

fn to_json(arguments: &[Value]) -> Option<Value> {
    let [value] = arguments else { return None };
    let mut text = json_of(value).to_string();
    // Go makes its JSON safe to embed in HTML.
    for special in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
        text = text.replace(special, &format!("\\u{:04x}", u32::from(special)));
    }
    Some(text.to_value())
}

fn json_of(value: &Value) -> serde_json::Value {
    match value {
        Value::Bool(value) => json!(value),
        Value::Int(value) => json!(value),
        Value::Uint(value) => json!(value),
        Value::Float(value) => json!(value),
        Value::String(text) => time::read(value).map_or_else(|| json!(text), |time| json!(time)),
        Value::List(items) => items.iter().map(json_of).collect(),
        Value::Map(entries) => entries.iter().map(|(key, value)| (key.to_string(), json_of(value))).collect(),
        Value::Nil | Value::Function(_) => serde_json::Value::Null,
    }
}

fn date(arguments: &[Value]) -> Option<Value> {
    let [layout, when] = arguments else { return None };
    let when = match when {
        Value::Int(seconds) => Timestamp::from_second(*seconds).ok()?,
        other => time::read(other)?,
    };
    Some(time::format(when, layout.as_str()?).to_value())
}

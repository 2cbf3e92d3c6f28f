//! `printf` over lists and maps. Go applies the verb to each element, and the engine only knows single values.

use gotmpl::{Result, TemplateError, ToValue, Value};

/// Go's `printf`, whose first argument is the format.
pub fn printf(arguments: &[Value]) -> Result<Value> {
    let Some((Value::String(format), values)) = arguments.split_first() else {
        return Err(TemplateError::Exec("printf needs a format".into()));
    };
    let mut values = values.to_vec();
    let mut plain = String::new();
    let mut rest = &**format;
    let mut index = 0;
    // From a `*` or a `[n]` on, verbs and values no longer pair up in order.
    while let Some((before, verb, after)) =
        split_at_verb(rest).filter(|(_, verb, _)| !verb.ends_with(['*', '[']))
    {
        plain.push_str(before);
        rest = after;
        if verb.ends_with('%') {
            plain.push_str(verb);
            continue;
        }
        match values.get_mut(index) {
            Some(value @ (Value::List(_) | Value::Map(_))) => {
                *value = each(verb, value)?.to_value();
                plain.push_str("%s");
            }
            _ => plain.push_str(verb),
        }
        index += 1;
    }
    plain.push_str(rest);
    Ok(built_in(&plain, &values)?.to_value())
}

fn split_at_verb(format: &str) -> Option<(&str, &str, &str)> {
    let (before, from_verb) = format.split_at(format.find('%')?);
    let (position, letter) =
        from_verb.char_indices().skip(1).find(|(_, next)| !"+-# .0123456789".contains(*next))?;
    let (verb, after) = from_verb.split_at(position + letter.len_utf8());
    Some((before, verb, after))
}

/// Applies one verb to a value, or to each element of a list or a map.
pub fn each(verb: &str, value: &Value) -> Result<String> {
    Ok(match value {
        Value::List(items) => {
            format!("[{}]", items.iter().map(|item| each(verb, item)).collect::<Result<Vec<_>>>()?.join(" "))
        }
        Value::Map(entries) => {
            let entries = entries
                .iter()
                .map(|(key, item)| Ok(format!("{}:{}", each(verb, &key.to_value())?, each(verb, item)?)));
            format!("map[{}]", entries.collect::<Result<Vec<_>>>()?.join(" "))
        }
        single => built_in(verb, std::slice::from_ref(single))?,
    })
}

/// The engine offers its own `printf` only to templates.
fn built_in(format: &str, values: &[Value]) -> Result<String> {
    let arguments: Vec<_> = std::iter::once(format.to_value()).chain(values.iter().cloned()).collect();
    let uses: String = (0..arguments.len()).map(|index| format!(" (index . {index})")).collect();
    gotmpl::execute(&format!("{{{{printf{uses}}}}}"), &arguments.to_value())
}

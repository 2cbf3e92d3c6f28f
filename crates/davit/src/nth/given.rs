//! Reads NTH's flags and variables, by the spelling rules of Go's `flag` package:
//! <https://github.com/golang/go/blob/master/src/flag/flag.go>.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail};
use davit_core::kernel::clean;

use super::table::{FLAGS, Fate, Flag, Value};

/// What the user set.
#[derive(Debug, Default)]
pub struct Given {
    values: BTreeMap<&'static str, Value>,
    on_command_line: BTreeSet<&'static str>,
    /// The flags that are not NTH's. They are davit's own, or its parser will refuse them.
    pub others: Vec<String>,
    /// Whether `--print-native` was given.
    pub prints_native: bool,
    /// Whether `-h` or `--help` was given.
    pub wants_help: bool,
    /// Warnings about the settings, each of which is logged once at start-up.
    pub remarks: Vec<String>,
}

impl Given {
    /// Reads the variables and then the flags, so that a flag wins.
    pub fn read(arguments: &[String], variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut given = Self::default();
        for flag in &FLAGS {
            let name = flag.variable();
            if let Some(text) = variable(&name).filter(|text| !clean(text).is_empty()) {
                let value = value(flag, &text, |digits| digits.parse().ok());
                given.values.insert(flag.name, value.with_context(|| format!("${name} cannot be read"))?);
            }
        }
        given.read_flags(arguments)?;
        given.resolve_old_names();
        Ok(given)
    }

    fn read_flags(&mut self, arguments: &[String]) -> Result<()> {
        let mut rest = arguments.iter().peekable();
        while let Some(argument) = rest.next_if(|next| next.len() > 1 && next.starts_with('-')) {
            let bare = argument.strip_prefix("--").unwrap_or(&argument[1..]);
            if bare.is_empty() {
                break;
            }
            let (name, attached) =
                bare.split_once('=').map_or((bare, None), |(name, text)| (name, Some(text)));
            match (name, Flag::named(name)) {
                ("h" | "help", _) => self.wants_help = true,
                ("print-native", _) => {
                    self.prints_native = attached.map_or(Ok(true), switch).context("--print-native")?
                }
                (_, None) => {
                    self.others.push(format!("--{bare}"));
                    if attached.is_none()
                        && let Some(value) = rest.next_if(|next| !next.starts_with('-'))
                    {
                        self.others.push(value.clone());
                    }
                }
                (_, Some(flag)) => {
                    let text = match (attached, &flag.default) {
                        (Some(text), _) => text,
                        (None, Value::Switch(_)) => "true",
                        (None, _) => rest.next().with_context(|| format!("--{name} needs a value"))?,
                    };
                    let value = value(flag, text, go_integer);
                    self.values.insert(flag.name, value.with_context(|| format!("--{name} cannot be read"))?);
                    self.on_command_line.insert(flag.name);
                }
            }
        }
        // The ignored arguments are not quoted, since one may be a webhook's secret URL.
        if rest.len() > 0 {
            self.remarks.push(format!(
                "As in NTH, flags end at the first word that is not one, so the last {} of the arguments are ignored. Write a switch as --name=false.",
                rest.len()
            ));
        }
        Ok(())
    }

    fn resolve_old_names(&mut self) {
        for flag in &FLAGS {
            let Fate::Deprecated(new) = flag.fate else { continue };
            let Some(value) = self.values.remove(flag.name) else { continue };
            let effect = if self.has(new) { "is ignored in favour of" } else { "is taken for" };
            self.remarks.push(format!("{} is deprecated, and {effect} {new}.", flag.name));
            self.values.entry(new).or_insert(value);
        }
    }

    /// Whether the user set this, by a flag or by a variable.
    pub fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    /// Whether the user set this on the command line.
    pub fn has_flag(&self, name: &str) -> bool {
        self.on_command_line.contains(name)
    }

    /// The value given, or else NTH's default.
    pub fn value(&self, name: &str) -> Option<&Value> {
        self.values.get(name).or_else(|| Flag::named(name).map(|flag| &flag.default))
    }

    /// Whether a switch is on, by the user's choice or by NTH's default.
    pub fn is_on(&self, name: &str) -> bool {
        self.value(name) == Some(&Value::Switch(true))
    }

    /// The value of a number, or `None` for -1, which is how NTH says "off".
    pub fn number(&self, name: &str) -> Option<i64> {
        match self.value(name) {
            Some(&Value::Number(number)) if number != -1 => Some(number),
            _ => None,
        }
    }

    /// The value of a text, or `None` if it is empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        match self.value(name) {
            Some(Value::Text(text)) if !text.is_empty() => Some(text),
            _ => None,
        }
    }
}

fn value(flag: &Flag, text: &str, integer: impl Fn(&str) -> Option<i64>) -> Result<Value> {
    Ok(match flag.default {
        Value::Switch(_) => Value::Switch(switch(text)?),
        Value::Number(_) => {
            Value::Number(integer(clean(text)).ok_or_else(|| anyhow!("{text:?} is not a whole number"))?)
        }
        // A template's white space is a part of the body.
        Value::Text(_) if flag.name == "webhook-template" => Value::Text(text.to_owned().into()),
        Value::Text(_) => Value::Text(clean(text).to_owned().into()),
    })
}

fn switch(text: &str) -> Result<bool> {
    match clean(text).to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => bail!("{text:?} is neither true nor false"),
    }
}

/// Go reads a flag's number as it would a literal, so 010 is 8. A variable's is always decimal.
fn go_integer(text: &str) -> Option<i64> {
    let (sign, literal) = match text.strip_prefix('-') {
        Some(literal) => (-1, literal),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let literal = literal.to_ascii_lowercase();
    let prefixed = |(prefix, radix): (&str, u32)| Some((literal.strip_prefix(prefix)?, radix));
    let (digits, radix) = [("0x", 16), ("0b", 2), ("0o", 8)]
        .into_iter()
        .find_map(prefixed)
        .unwrap_or((&literal, if literal.starts_with('0') { 8 } else { 10 }));
    if literal.split('_').any(str::is_empty) || digits.contains(['+', '-']) {
        return None;
    }
    Some(sign * i64::from_str_radix(&digits.replace('_', ""), radix).ok()?)
}

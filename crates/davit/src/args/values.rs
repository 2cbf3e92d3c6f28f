//! The parsers that several flags share. Each expects clean text, so a flag names it through [`cleaned`].

use davit_core::kernel::clean;
pub use davit_core::kernel::time::duration;

/// Wraps a flag's parser, so that it gets the value without a byte-order mark or space around it.
///
/// A value from a file or a Secret often has those. This is the one place where they are taken off, for a flag and for
/// its variable alike: clap reads the variables itself, so they cannot be cleaned any earlier.
pub fn cleaned<T, E>(parse: fn(&str) -> Result<T, E>) -> impl Fn(&str) -> Result<T, E> + Clone {
    move |value| parse(clean(value))
}

/// Reads true or false, in any of their usual spellings.
pub fn switch(value: &str) -> Result<bool, &'static str> {
    davit_core::kernel::switch(value).ok_or("write true or false")
}

/// Reads how davit stands to another tool that does the same job.
pub fn stance<T>(value: &str, assist: T, replace: T, off: T) -> Result<T, &'static str> {
    match value.to_ascii_lowercase().as_str() {
        "assist" => Ok(assist),
        "replace" => Ok(replace),
        "off" => Ok(off),
        _ => Err("write assist, replace or off"),
    }
}

/// Reads any type that has `FromStr`.
pub fn parsed<T: std::str::FromStr>(value: &str) -> Result<T, T::Err> {
    value.parse()
}

/// Reads a duration of at least a second.
pub fn positive(value: &str) -> Result<jiff::SignedDuration, &'static str> {
    let span = duration(value)?;
    if span.as_secs() >= 1 { Ok(span) } else { Err("write at least 1s") }
}

/// Reads a finite number that is not negative.
pub fn rate(value: &str) -> Result<f64, &'static str> {
    let is_sane = |rate: &f64| rate.is_finite() && *rate >= 0.0;
    parsed(value).ok().filter(is_sane).ok_or("write a number from 0, such as 0.1")
}

/// Reads a share of a whole, as a fraction or a percentage.
pub fn share(value: &str) -> Result<f64, &'static str> {
    let share = match value.strip_suffix('%') {
        Some(percent) => rate(percent.trim_end()).map(|percent| percent / 100.0),
        None => rate(value),
    };
    share.ok().filter(|share| *share <= 1.0).ok_or("write a share from 0 to 1, such as 0.55 or 55%")
}

/// Reads an HTTP or HTTPS URL. Credentials are refused, because such a URL may be logged.
pub fn url(value: &str) -> Result<String, String> {
    match value.parse::<http::Uri>() {
        Ok(uri) if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) => {
            Err("a URL may not hold credentials".into())
        }
        Ok(uri) if matches!(uri.scheme_str(), Some("http" | "https")) => Ok(value.to_owned()),
        _ if value.starts_with("arn:") => {
            Err("this is an ARN; give the URL, as in https://sqs.REGION.amazonaws.com/ACCOUNT/NAME".into())
        }
        _ => Err("give a whole URL that begins with https:// or http://".into()),
    }
}

/// Reads the name of a Kubernetes object or namespace, which is always in lower case.
pub fn object_name(value: &str) -> Result<String, String> {
    let name = value.to_ascii_lowercase();
    let is_valid = (1..=253).contains(&name.len())
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    if is_valid { Ok(name) } else { Err("a name has 1 to 253 letters, digits, dashes and dots".into()) }
}

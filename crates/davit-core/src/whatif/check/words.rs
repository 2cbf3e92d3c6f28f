//! Counts and lists for a finding's sentences, which stay short however large the cluster is.

/// A number and its noun, such as "1 pod" or "2 pods".
pub(super) fn count(number: usize, noun: &str) -> String {
    if number == 1 { format!("1 {noun}") } else { format!("{number} {noun}s") }
}

/// Names the first few, and counts the rest.
pub(super) fn few(names: impl IntoIterator<Item = impl ToString>, named_max: usize) -> String {
    let mut names = names.into_iter();
    let named: Vec<_> = names.by_ref().take(named_max).map(|name| name.to_string()).collect();
    match names.count() {
        0 => named.join(", "),
        rest => format!("{} and {rest} more", named.join(", ")),
    }
}

/// "node a", or "nodes a, b and 3 more".
pub(super) fn nodes(names: &[impl ToString + Clone]) -> String {
    format!("{} {}", if names.len() == 1 { "node" } else { "nodes" }, few(names.iter().cloned(), 2))
}

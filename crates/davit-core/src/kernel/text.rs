//! Text that people have typed or saved.

/// Yes or no, as people write it in a flag or an annotation.
pub fn switch(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "y" | "on" => Some(true),
        "false" | "f" | "0" | "no" | "n" | "off" => Some(false),
        _ => None,
    }
}

/// The text without a byte-order mark, which Windows' editors put first, and without the space around it.
///
/// Call it once, where the text enters davit: a flag, a file, an annotation or a message. Parsers forgive space,
/// but not the mark.
pub fn clean(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

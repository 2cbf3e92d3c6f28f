//! Text that people have typed or saved.

/// Yes or no, as people write it in a flag or an annotation.
pub fn switch(text: &str) -> Option<bool> {
    match text.trim_start_matches('\u{feff}').trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "y" | "on" => Some(true),
        "false" | "f" | "0" | "no" | "n" | "off" => Some(false),
        _ => None,
    }
}

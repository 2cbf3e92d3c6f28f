//! What the commands' HTML pages share. A page has no script, and nothing to fetch.

use super::words::plain;

/// A whole page. `style` is added to the shared one, and `body` is HTML.
pub fn page(title: &str, style: &str, body: &str) -> String {
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{shared}{style}</style>
{body}</html>
"#,
        title = escape(title),
        shared = include_str!("html.css"),
    )
}

/// The attribute that marks a bad figure.
pub fn alarm(is_bad: bool) -> &'static str {
    if is_bad { r#" class="alarm""# } else { "" }
}

/// Makes text safe between tags, and in an attribute in double quotes.
pub fn escape(text: &str) -> String {
    plain(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

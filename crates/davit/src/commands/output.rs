//! Output as kubectl's users expect it: tables, JSON or YAML, and colour only on a terminal.

use std::io::{IsTerminal, Write};

use anyhow::{Result, bail};
use davit_core::kernel::{clean, switch};
use serde::Serialize;

use super::words::plain;

/// The values of `-o`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Wide,
}

/// The `-o` flag of the commands that can print data.
#[derive(clap::Args)]
pub struct OutputArgs {
    /// Print JSON or YAML, or text with more in it
    #[arg(short, long, value_name = "FORMAT", ignore_case = true)]
    output: Option<Format>,
}

impl OutputArgs {
    /// Whether the output is for people, and not JSON or YAML.
    pub fn is_text(&self) -> bool {
        matches!(self.output, None | Some(Format::Wide))
    }

    /// Serialises `data`, or calls `text`, as `-o` asks.
    pub fn render(&self, data: &impl Serialize, text: impl FnOnce(Style) -> String) -> Result<String> {
        Ok(match self.output {
            Some(Format::Json) => json(data)?,
            Some(Format::Yaml) => yaml(data)?,
            format => text(Style::of_stdout(format.is_some())),
        })
    }
}

/// The data as JSON that people can read.
pub fn json(data: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(data)? + "\n")
}

/// The data as one document of YAML.
pub fn yaml(data: &impl Serialize) -> Result<String> {
    Ok(format!("---\n{}", serde_saphyr::to_string(data)?))
}

/// Whether standard output is a terminal that understands escape codes.
pub fn is_terminal() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Writes to standard output. Unlike `print!`, it returns an error for a closed pipe.
pub fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout().lock();
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}

/// Writes a line to standard error, so that it never spoils JSON.
pub fn remark(text: &str) {
    // With standard error closed there is nobody to tell.
    let _ = writeln!(std::io::stderr(), "{}", plain(text));
}

/// Asks, and fails unless the answer is yes. `otherwise` says what has then not happened.
pub fn agree(question: &str, otherwise: &str) -> Result<()> {
    write!(std::io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    match switch(clean(&answer)) {
        Some(true) => Ok(()),
        _ if answer.is_empty() => {
            bail!("{otherwise}, as there was no answer; pass --yes to go on without one.")
        }
        _ => bail!("{otherwise}."),
    }
}

/// What a piece of text means to its reader, which decides its colour.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Heading,
    Good,
    Warning,
    Bad,
}

/// A line or a cell, with its tone.
pub type Phrase = (Tone, String);

/// How text is to be laid out, given `-o` and the terminal.
#[derive(Clone, Copy, Default)]
pub struct Style {
    pub is_wide: bool,
    pub is_terminal: bool,
    pub has_colour: bool,
}

impl Style {
    /// The style that suits standard output.
    pub fn of_stdout(is_wide: bool) -> Self {
        let is_terminal = is_terminal();
        let has_colour = is_terminal && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
        Self { is_wide, is_terminal, has_colour }
    }

    /// All text reaches the terminal through here, and so is made plain here.
    fn paint(self, tone: Tone, text: &str) -> String {
        let code = match tone {
            _ if !self.has_colour => return plain(text),
            Tone::Plain => return plain(text),
            Tone::Heading => 1,
            Tone::Bad => 31,
            Tone::Good => 32,
            Tone::Warning => 33,
        };
        format!("\x1b[{code}m{}\x1b[0m", plain(text))
    }

    /// Each phrase on a line of its own.
    pub fn lines(self, lines: &[Phrase]) -> String {
        lines.iter().map(|(tone, text)| self.paint(*tone, text) + "\n").collect()
    }

    /// Rows in aligned columns. Every row must have as many cells as the first.
    pub fn table(self, rows: &[Vec<Phrase>]) -> String {
        let width = |column: usize| rows.iter().map(|row| row[column].1.chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
        let line = |row: &Vec<Phrase>| {
            let cells = row.iter().zip(&widths).map(|((tone, text), width)| {
                self.paint(*tone, text) + &" ".repeat(width + 2 - text.chars().count())
            });
            cells.collect::<String>().trim_end().to_owned() + "\n"
        };
        rows.iter().map(line).collect()
    }
}

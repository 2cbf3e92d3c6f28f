//! A progress bar on standard error. A pipe or a log gets none.

use std::{
    cell::Cell,
    io::{IsTerminal, Write},
};

const WIDTH: usize = 24;

/// The bar, which is wiped when this is dropped.
pub struct Progress {
    done: Cell<usize>,
    total: usize,
    is_shown: bool,
}

impl Progress {
    pub fn start(total: usize) -> Self {
        let is_shown =
            std::io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        let progress = Self { done: Cell::new(0), total, is_shown };
        progress.advance(0);
        progress
    }

    /// Counts more workloads as read.
    pub fn advance(&self, count: usize) {
        self.done.set(self.done.get() + count);
        self.draw(&line(self.done.get(), self.total));
    }

    fn draw(&self, text: &str) {
        if self.is_shown {
            // With standard error closed there is nobody to tell.
            let _ = write!(std::io::stderr(), "\r\x1b[K{text}");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.draw("");
    }
}

pub(super) fn line(done: usize, total: usize) -> String {
    format!("Reading history [{:<WIDTH$}] {done}/{total} workloads", "#".repeat(done * WIDTH / total.max(1)))
}

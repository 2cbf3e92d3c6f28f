//! What a person is shown of a container's use. No recommendation rests on it.

use std::{collections::BTreeMap, ops::Range};

use jiff::Timestamp;

use super::MEMORY_STEP;

/// How many equal parts the history has in a plot.
pub const PLOT_CELLS: usize = 96;

/// The use of one container, over all of its pods.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsageSummary {
    /// The millicores that it stayed within for 90% of the time.
    pub usual_millicores: Option<u64>,
    /// The most millicores in any sample.
    pub peak_millicores: Option<u64>,
    /// The most memory that it used.
    pub peak_bytes: Option<u64>,
    /// When it was last killed for memory.
    pub killed_at: Option<Timestamp>,
    /// Its use in each part of the history, oldest first. It is empty if only a checkpoint was read.
    pub plot: Vec<PlotCell>,
}

/// The use in one part of the history. A part with no sample has `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PlotCell {
    /// The mean and the most of CPU, in millicores.
    pub cpu: Option<(f32, f32)>,
    /// The most memory, in bytes.
    pub memory: Option<f32>,
}

/// Gathers a [`UsageSummary`].
#[derive(Clone, Debug)]
pub(super) struct Tally {
    summary: UsageSummary,
    range: Range<i64>,
    /// The seconds spent at each number of millicores, which is cut to three digits to bound the size.
    seconds_at: BTreeMap<u64, i64>,
    /// How many samples of CPU each cell has.
    counts: Vec<u32>,
}

impl Tally {
    pub fn new(range: Range<i64>) -> Self {
        let summary = UsageSummary { plot: vec![PlotCell::default(); PLOT_CELLS], ..UsageSummary::default() };
        Self { summary, range, seconds_at: BTreeMap::new(), counts: vec![0; PLOT_CELLS] }
    }

    fn cell(&self, second: i64) -> usize {
        let share = (second - self.range.start) as f64 / (self.range.end - self.range.start) as f64;
        ((share * PLOT_CELLS as f64) as usize).min(PLOT_CELLS - 1)
    }

    pub fn add_cpu(&mut self, second: i64, cores: f64, covers: i64) {
        let (millis, cell) = ((cores * 1000.0 + 0.5) as u64, self.cell(second));
        let unit = 10_u64.pow(millis.max(100).ilog10() - 2);
        *self.seconds_at.entry(millis / unit * unit).or_default() += covers;
        self.summary.peak_millicores = self.summary.peak_millicores.max(Some(millis));
        self.counts[cell] += 1;
        let (mean, most) = self.summary.plot[cell].cpu.get_or_insert_default();
        *mean += (millis as f32 - *mean) / self.counts[cell] as f32;
        *most = most.max(millis as f32);
    }

    pub fn add_memory(&mut self, second: i64, bytes: u64) {
        self.summary.peak_bytes = self.summary.peak_bytes.max(Some(bytes));
        // It is the peak of an hour, which in a short history spans several cells.
        for cell in self.cell(second - MEMORY_STEP + 1)..=self.cell(second) {
            let most = self.summary.plot[cell].memory.get_or_insert_default();
            *most = most.max(bytes as f32);
        }
    }

    pub fn add_kill(&mut self, at: Timestamp) {
        self.summary.killed_at = self.summary.killed_at.max(Some(at));
    }

    pub fn finish(self) -> UsageSummary {
        let mut left = self.seconds_at.values().sum::<i64>() * 9;
        let usual = self.seconds_at.into_iter().find(|(_, seconds)| {
            left -= seconds * 10;
            left <= 0
        });
        UsageSummary { usual_millicores: usual.map(|(millis, _)| millis), ..self.summary }
    }
}

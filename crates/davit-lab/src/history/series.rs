//! One time series.

use std::collections::BTreeMap;

use super::Seconds;

/// The samples of one metric under one set of labels.
#[derive(Clone, Debug)]
pub struct Series {
    /// The labels, with the metric's name under `__name__`.
    pub labels: BTreeMap<String, String>,
    /// Times and values, oldest first.
    pub samples: Vec<(Seconds, f64)>,
}

impl Series {
    /// A series with no label but its name.
    pub fn new(metric: &str, samples: Vec<(Seconds, f64)>) -> Self {
        Self { labels: BTreeMap::new(), samples }.with("__name__", metric)
    }

    /// Sets a label. An empty value removes it, since Prometheus takes the two to be the same.
    pub fn with(mut self, label: &str, value: &str) -> Self {
        if value.is_empty() {
            self.labels.remove(label);
        } else {
            self.labels.insert(label.to_owned(), value.to_owned());
        }
        self
    }

    /// The value of a label, which is empty if the series lacks it.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    pub(super) fn with_all(self, labels: &[(&str, &str)]) -> Self {
        labels.iter().fold(self, |series, (label, value)| series.with(label, value))
    }
}

//! The Helm chart, with its dashboard and alerts.

mod chart;
mod monitoring;

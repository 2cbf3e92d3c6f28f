//! Why a watch has broken, and what readiness and the gauge say of its kind meanwhile.

use std::{collections::BTreeMap, marker::PhantomData, time::Duration};

use davit_api::wire::Kind;
use davit_core::kernel::{Key, Name};

use crate::{Telemetry, runtime::call::Failure};

/// The breaks in a row that fail the readiness probe. They take about a second if each comes at once.
const BREAKS_TO_REPORT: u32 = 5;

/// Why a list or a watch ended before its time.
pub enum Break {
    /// The server no longer has the version, or its cache is not moving.
    Expired,
    /// etcd may have been restored.
    RestoreSuspected,
    Stalled,
    Failed(Failure),
}

impl From<Failure> for Break {
    fn from(failure: Failure) -> Self {
        if failure.code == Some(410) { Self::Expired } else { Self::Failed(failure) }
    }
}

impl Break {
    pub fn reason(&self) -> &str {
        match self {
            Self::Expired => "the watch has expired",
            Self::RestoreSuspected => "resourceVersions have gone back",
            Self::Stalled => "the watch has stalled",
            Self::Failed(failure) => failure.message(),
        }
    }

    pub fn retry_after(&self) -> Duration {
        if let Self::Failed(failure) = self { failure.retry_after } else { Duration::ZERO }
    }

    fn label(&self) -> &'static str {
        match self {
            Self::Expired | Self::RestoreSuspected => "expired",
            Self::Stalled => "stalled",
            Self::Failed(_) => "failed",
        }
    }
}

/// How far an attempt has come.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Listing,
    Opening,
    Streaming,
}

/// Reports the state of one kind's watch to the readiness probe and the metrics.
pub struct WatchStatus<'a, T> {
    telemetry: &'a Telemetry,
    /// The breaks since the last whole round. A list does not clear them, or a watch that is always refused would list
    /// without pause.
    pub breaks: u32,
    /// The stage that must be passed before the last break is over.
    broke_at: Option<Stage>,
    undecodable: Option<String>,
    /// What follows from the kind being unknown, if davit is ready without it.
    consequence: Option<&'static str>,
    kind: PhantomData<fn() -> T>,
}

impl<'a, T: Kind> WatchStatus<'a, T> {
    pub fn new(telemetry: &'a Telemetry) -> Self {
        telemetry.probes.waiting(T::LABEL, format!("Still listing {}.", T::LABEL));
        telemetry.metrics.view.kind_is_unknown(T::LABEL, true);
        Self {
            telemetry,
            breaks: 0,
            broke_at: Some(Stage::Listing),
            undecodable: None,
            consequence: None,
            kind: PhantomData,
        }
    }

    /// Has the kind's troubles logged, and kept from the readiness probe. Its watch may start late, or never.
    pub fn dispense(&mut self, consequence: &'static str) {
        self.consequence = Some(consequence);
        self.telemetry.probes.forget(T::LABEL);
        self.telemetry.metrics.view.kind_is_unknown(T::LABEL, false);
    }

    pub fn is_dispensable(&self) -> bool {
        self.consequence.is_some()
    }

    fn report(&self, sentence: String) {
        match self.consequence {
            Some(consequence) => self.telemetry.probes.advise(T::LABEL, &format!("{sentence} {consequence}")),
            None => self.telemetry.probes.report(T::LABEL, sentence),
        }
    }

    pub fn broke(&mut self, stage: Stage, cause: &Break) {
        let metrics = &self.telemetry.metrics;
        self.breaks = self.breaks.saturating_add(1);
        self.broke_at = Some(stage);
        metrics.view.watch_restarted(T::LABEL, cause.label());
        // A role may leave a dispensable kind out on purpose, and that must set off no alert.
        let is_forbidden = matches!(cause, Break::Failed(failure) if failure.code == Some(403));
        metrics.view.kind_is_unknown(T::LABEL, !(is_forbidden && self.is_dispensable()));
        let (remedy, is_slow) = match cause {
            Break::Failed(failure) => (failure.remedy_for::<T>(), failure.has_timed_out),
            Break::Stalled => (None, self.breaks > 1),
            Break::Expired | Break::RestoreSuspected => (None, false),
        };
        match remedy {
            Some(remedy) => self.report(remedy),
            None if is_slow || self.breaks >= BREAKS_TO_REPORT => {
                self.report(format!("Cannot watch {}: {}.", T::LABEL, cause.reason()))
            }
            None if matches!(cause, Break::Stalled) => {
                tracing::warn!(kind = T::LABEL, "The watch has stalled; starting another.")
            }
            None => tracing::debug!(kind = T::LABEL, error = cause.reason(), "The watch failed."),
        }
    }

    pub fn passed(&mut self, stage: Stage) {
        if self.broke_at.take_if(|broke_at| *broke_at <= stage).is_some() {
            self.show();
        }
    }

    pub fn is_current(&self) {
        self.telemetry.metrics.view.kind_is_unknown(T::LABEL, self.undecodable.is_some());
    }

    /// The kind is not installed, so it is known to be empty.
    pub fn absent(&mut self) {
        self.breaks = 0;
        self.broke_at = None;
        if let Some(sentence) = T::ABSENCE {
            self.telemetry.probes.advise(T::LABEL, sentence);
        }
        self.show();
    }

    pub fn cannot_decode(&mut self, objects: &BTreeMap<Key, Name>) {
        let sentence = |why| format!("Among the {}, {why}; correct or delete it.", T::PLURAL);
        self.undecodable = objects.values().next().map(sentence);
        if self.broke_at.is_none() {
            self.show();
        }
    }

    fn show(&self) {
        self.is_current();
        match &self.undecodable {
            Some(sentence) => self.report(sentence.clone()),
            None => self.telemetry.probes.resolve(T::LABEL),
        }
    }
}

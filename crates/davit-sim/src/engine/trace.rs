//! The record of a run: always a hash, and a timeline when someone will read it.

use std::{
    fmt::{Arguments, Write},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    sync::{Arc, Mutex},
};

use serde_json::Value;
use tokio::time::Instant;

use crate::server::{Change, list, text};

/// The readable account of a run.
#[derive(Clone)]
pub struct Timeline {
    start: Instant,
    text: Arc<Mutex<String>>,
}

impl Timeline {
    /// Adds a line, with the time since the run began.
    pub fn line(&self, who: impl std::fmt::Display, what: Arguments) {
        let (at, who) = (self.start.elapsed().as_secs_f64(), who.to_string());
        let mut text = self.text.lock().expect("writing a line does not panic");
        writeln!(text, "{at:8.3}  {who:<10} {what}").expect("a String takes any write");
    }

    /// Puts the controller's log in the timeline, until the guard is dropped.
    pub fn capture_log(&self) -> tracing::subscriber::DefaultGuard {
        let timeline = self.clone();
        let log = tracing_subscriber::fmt().without_time().with_target(false).with_ansi(false);
        tracing::subscriber::set_default(log.with_writer(move || timeline.clone()).finish())
    }
}

impl io::Write for Timeline {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        self.line("log", format_args!("{}", String::from_utf8_lossy(entry).trim()));
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The hash covers every request, reply and change, with its time.
pub struct Trace {
    start: Instant,
    // `DefaultHasher::new` has fixed keys, so one build gives one hash in every process.
    hasher: DefaultHasher,
    pub timeline: Option<Timeline>,
}

impl Trace {
    /// An empty trace.
    pub fn new(with_timeline: bool) -> Self {
        let start = Instant::now();
        let timeline = if with_timeline { Some(Timeline { start, text: Arc::default() }) } else { None };
        Self { start, hasher: DefaultHasher::new(), timeline }
    }

    /// Adds a fact and the time to the hash.
    pub fn mix_in(&mut self, fact: impl Hash) {
        (self.start.elapsed(), fact).hash(&mut self.hasher);
    }

    /// Adds a line to the timeline, if there is one.
    pub fn say(&self, who: impl std::fmt::Display, what: Arguments) {
        if let Some(timeline) = &self.timeline {
            timeline.line(who, what);
        }
    }

    /// The hash so far.
    pub fn hash(&self) -> u64 {
        self.hasher.finish()
    }

    /// The timeline so far.
    pub fn text(&self) -> String {
        let text = self.timeline.as_ref().and_then(|timeline| timeline.text.lock().ok());
        text.map(|text| text.clone()).unwrap_or_default()
    }
}

/// What a write changed, field by field.
pub fn describe_change(change: &Change) -> String {
    let object = &change.object;
    let mut line = format!("{} {} @{}", object.kind.shape().name, object.key, object.revision);
    match &change.before {
        _ if change.removed => line.push_str(" removed"),
        Some(before) => differences(&mut line, "", &before.value, &object.value),
        None => {
            line.push_str(" created");
            differences(&mut line, "reason", &Value::Null, &object.value["reason"]);
            differences(&mut line, "", &Value::Null, object.spec());
        }
    }
    line
}

fn differences(line: &mut String, field: &str, old: &Value, new: &Value) {
    if old == new || matches!(field, "resourceVersion" | "generation" | "containers" | "containerStatuses") {
        return;
    }
    if old.is_object() || new.is_object() {
        let added = new.as_object().into_iter().flatten().filter(|(name, _)| old.get(name).is_none());
        for (name, _) in old.as_object().into_iter().flatten().chain(added) {
            differences(line, name, &old[name], &new[name]);
        }
    } else if field == "conditions" {
        for condition in list(new).iter().filter(|condition| !list(old).contains(condition)) {
            line.push_str(&format!(" {}={}", text(&condition["type"]), text(&condition["status"])));
        }
        for condition in list(old) {
            if list(new).iter().all(|kept| kept["type"] != condition["type"]) {
                line.push_str(&format!(" -{}", text(&condition["type"])));
            }
        }
    } else if new.is_null() {
        line.push_str(&format!(" -{field}"));
    } else {
        let shown = new.as_str().map_or_else(|| new.to_string(), str::to_owned);
        line.push_str(&format!(" {field}={shown}"));
    }
}

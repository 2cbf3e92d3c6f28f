//! How many Ready pods each app has had, from a watch that sees every change.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use serde_json::Value;
use tokio::{task::JoinSet, time::Instant};

use crate::{Api, Change, follow, lock, object::is_ready};

/// Follows each app's Ready pods. Apps are told apart by the `app` label, and only those that have a Ready pod at the
/// start are followed.
pub struct Availability {
    state: Arc<Mutex<State>>,
    _task: JoinSet<()>,
}

#[derive(Default)]
struct State {
    /// The app of each Ready pod, by UID.
    ready: BTreeMap<String, String>,
    fewest: BTreeMap<String, usize>,
    down_since: Option<Instant>,
    downtime: Duration,
}

impl Availability {
    /// Follows the collection at the path `pods`, and returns once the first list is in.
    pub async fn start(api: &Api, pods: &str) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let mut changes = follow(api, pods).map(move |change| lock(&shared).apply(change));
        changes.next().await;
        let mut task = JoinSet::new();
        task.spawn(changes.collect());
        Self { state, _task: task }
    }

    /// The fewest Ready pods that each app has had.
    pub fn fewest(&self) -> BTreeMap<String, usize> {
        lock(&self.state).fewest.clone()
    }

    /// How many pods are Ready now, in all apps together.
    pub fn ready(&self) -> usize {
        lock(&self.state).ready.len()
    }

    /// For how long any app has had no Ready pod.
    pub fn downtime(&self) -> Duration {
        let state = lock(&self.state);
        state.downtime + state.down_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl State {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Listed(pods) => {
                self.ready.clear();
                for pod in &pods {
                    self.note(pod, is_ready(pod));
                }
                if self.fewest.is_empty() {
                    self.fewest = self.ready.values().map(|app| (app.clone(), usize::MAX)).collect();
                }
            }
            Change::Applied(pod) => self.note(&pod, is_ready(&pod)),
            Change::Deleted(pod) => self.note(&pod, false),
        }
        let mut is_any_down = false;
        for (app, fewest) in &mut self.fewest {
            let ready = self.ready.values().filter(|own| *own == app).count();
            *fewest = ready.min(*fewest);
            is_any_down |= ready == 0;
        }
        if is_any_down {
            self.down_since.get_or_insert_with(Instant::now);
        } else if let Some(since) = self.down_since.take() {
            self.downtime += since.elapsed();
        }
    }

    fn note(&mut self, pod: &Value, is_ready: bool) {
        let (uid, app) = (pod["metadata"]["uid"].to_string(), pod["metadata"]["labels"]["app"].as_str());
        if is_ready && let Some(app) = app {
            self.ready.insert(uid, app.to_owned());
        } else {
            self.ready.remove(&uid);
        }
    }
}

//! List and watch as one endless stream, with no jitter and no wall clock.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{
    AsyncBufReadExt, Stream, StreamExt, TryStreamExt,
    channel::mpsc::{UnboundedSender, unbounded},
    stream,
};
use serde_json::Value;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{Api, lock};

const WATCH_SECONDS: u64 = 300;

/// One item of the stream that [`follow`] returns.
#[derive(Debug)]
pub enum Change {
    /// Everything that exists. It comes first, and again after any break in the watch.
    Listed(Vec<Value>),
    /// An object was added or modified.
    Applied(Value),
    /// An object was deleted. This is its last state.
    Deleted(Value),
}

/// Follows a collection such as `/api/v1/pods`. It spawns nothing.
pub fn follow(api: &Api, path: &str) -> impl Stream<Item = Change> + Send + Unpin + use<> {
    let (api, path) = (api.clone(), path.to_owned());
    let (sender, changes) = unbounded();
    let pump = stream::once(async move {
        loop {
            // A fresh list cures every way in which a watch can end.
            let _ = list_and_watch(&api, &path, &sender).await;
            sleep(Duration::from_secs(1)).await;
        }
    });
    Box::pin(stream::select(changes, pump))
}

/// A live copy of a collection. It costs the machine far less than listing again and again.
pub struct Mirror {
    by_uid: Arc<Mutex<BTreeMap<String, Value>>>,
    _task: JoinSet<()>,
}

impl Mirror {
    /// Returns once the first list is in.
    pub async fn start(api: &Api, path: &str) -> Self {
        let by_uid = Arc::<Mutex<BTreeMap<String, Value>>>::default();
        let copy = by_uid.clone();
        let apply = move |change| {
            let uid = |object: &Value| object["metadata"]["uid"].to_string();
            let mut copy = lock(&copy);
            match change {
                Change::Listed(all) => *copy = all.into_iter().map(|object| (uid(&object), object)).collect(),
                Change::Applied(object) => {
                    copy.insert(uid(&object), object);
                }
                Change::Deleted(object) => {
                    copy.remove(&uid(&object));
                }
            }
        };
        let mut changes = follow(api, path).map(apply);
        changes.next().await;
        let mut task = JoinSet::new();
        task.spawn(changes.collect());
        Self { by_uid, _task: task }
    }

    /// The objects as they are now, in the order of their UIDs.
    pub fn objects(&self) -> Vec<Value> {
        lock(&self.by_uid).values().cloned().collect()
    }

    /// How many of the objects pass `test` now.
    pub fn count(&self, test: impl Fn(&Value) -> bool) -> usize {
        lock(&self.by_uid).values().filter(|object| test(object)).count()
    }
}

async fn list_and_watch(api: &Api, path: &str, sender: &UnboundedSender<Change>) -> Result<()> {
    let mut list = timeout(Duration::from_secs(60), api.get(path)).await??;
    let mut version = resource_version(&list)?;
    let items = list["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
    sender.unbounded_send(Change::Listed(items))?;
    loop {
        let limit = Duration::from_secs(WATCH_SECONDS + 5);
        timeout(limit, watch(api, path, &mut version, sender)).await??;
    }
}

async fn watch(api: &Api, path: &str, version: &mut String, sender: &UnboundedSender<Change>) -> Result<()> {
    let joint = if path.contains('?') { '&' } else { '?' };
    let query = format!("watch=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={version}");
    let request = http::Request::get(format!("{path}{joint}{query}")).body(Vec::new())?;
    let mut lines = api.client.request_stream(request).await?.lines().boxed();
    while let Some(line) = lines.try_next().await? {
        let mut event: Value = serde_json::from_str(&line)?;
        ensure!(event["type"] != "ERROR", "the watch failed: {line}");
        let object = event["object"].take();
        *version = resource_version(&object)?;
        match event["type"].as_str() {
            Some("ADDED" | "MODIFIED") => sender.unbounded_send(Change::Applied(object))?,
            Some("DELETED") => sender.unbounded_send(Change::Deleted(object))?,
            _ => {}
        }
    }
    Ok(())
}

fn resource_version(object: &Value) -> Result<String> {
    let version = object["metadata"]["resourceVersion"].as_str();
    Ok(version.context("the object has no resourceVersion")?.to_owned())
}

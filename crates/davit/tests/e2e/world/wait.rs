//! Waiting for davit's work to show in the cluster, the proxy or the queue.

use anyhow::{Context, Result, ensure};
use davit_lab::{Call, eventually, object::phase};
use serde_json::{Value, json};

use super::World;

impl World {
    pub async fn await_message(&self, node: usize, words: &str) -> Result<Value> {
        let says =
            |record: &Value| record["status"]["message"].as_str().is_some_and(|text| text.contains(words));
        self.await_record(node, &format!("to say {words:?}"), says).await
    }

    pub async fn await_event(&self, node: usize, reason: &str) -> Result<Value> {
        eventually(&format!("an Event with reason {reason}"), || async {
            let events = self.events(node).await?;
            events.iter().find(|event| event["reason"] == reason).cloned().context(format!("{events:?}"))
        })
        .await
    }

    pub async fn await_object(&self, path: &str, what: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(&format!("{path} {what}"), || async {
            let object = self.api.get(path).await?;
            ensure!(test(&object), "{object}");
            Ok(object)
        })
        .await
    }

    pub async fn await_node(&self, node: usize, what: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        self.await_object(&self.nodes[node].node_path(), what, test).await
    }

    /// Waits until the node has a record and all of its records pass `test`. Returns the first.
    pub async fn await_record(
        &self,
        node: usize,
        what: &str,
        test: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        eventually(&format!("the records of node {node} {what}"), || async {
            let records = self.records(node).await?;
            ensure!(!records.is_empty() && records.iter().all(&test), "{}", json!(records));
            Ok(records[0].clone())
        })
        .await
    }

    pub async fn await_phase(&self, node: usize, wanted: &str) -> Result<Value> {
        self.await_record(node, &format!("to be {wanted}"), |record| phase(record) == wanted).await
    }

    /// Waits until only `pods` pods are left on the node, and all are blocked.
    pub async fn await_blocked(&self, node: usize, pods: usize) -> Result<Value> {
        self.await_record(node, "to be blocked", |record| {
            record["status"]["podsLeft"] == pods && record["status"]["blockers"][pods - 1].is_object()
        })
        .await
    }

    /// Waits until the proxy has seen `count` such calls, and returns them.
    pub async fn await_calls(
        &self,
        count: usize,
        what: &str,
        wanted: impl Fn(&Call) -> bool,
    ) -> Result<Vec<Call>> {
        eventually(what, || async {
            let calls = self.proxy.calls(&wanted);
            ensure!(calls.len() >= count, "{} of {count} so far", calls.len());
            Ok(calls)
        })
        .await
    }

    pub async fn await_empty_queue(&self) -> Result<()> {
        eventually("the queue to empty", || async {
            ensure!(self.cloud.queue().is_empty(), "messages remain");
            Ok(())
        })
        .await
    }
}

//! Sends requests to one server, and keeps what each answer says.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use davit_api::{
    request::{self, Request},
    wire::Kind,
};
use davit_core::{jobs::Action, kernel::Key};
use davit_lab::Api;
use jiff::Timestamp;
use serde_json::{Value, json};

pub const NAMESPACE: &str = "contract";
pub const NOW: Timestamp = Timestamp::constant(1_798_804_800, 0);

pub struct Session {
    pub api: Api,
    pub transcript: Vec<(String, Value)>,
    /// The versions seen of each object, by UID. Their order is compared, and not their numbers.
    versions: BTreeMap<String, Vec<u64>>,
}

impl Session {
    pub fn new(api: Api) -> Self {
        Self { api, transcript: Vec::new(), versions: BTreeMap::new() }
    }

    pub async fn act(&mut self, step: &str, code: u16, action: &Action) -> Result<Value> {
        self.send(step, code, request::of_action(action, NOW).context("not a request")?).await
    }

    /// `code` proves that the step reaches the case that it is named for.
    pub async fn send(&mut self, step: &str, code: u16, request: Request) -> Result<Value> {
        let request = request.into_http()?;
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let (head, body) = self.api.client.send(request.map(Into::into)).await?.into_parts();
        let body = body.collect_bytes().await?;
        ensure!(head.status == code, "{step}: {} and not {code}: {body:?}", head.status);
        let documents = serde_json::Deserializer::from_slice(&body).into_iter();
        let mut documents: Vec<Value> = documents.collect::<Result<_, _>>()?;
        let gist = if is_watch {
            // When a bookmark comes is the server's choice.
            let events = documents.iter().filter(|event| event["type"] != "BOOKMARK");
            events.map(|event| json!([event["type"], self.gist(&event["object"])])).collect()
        } else if head.status.is_success() {
            self.gist(&documents[0])
        } else {
            let status = &documents[0];
            json!({
                "reason": status["reason"],
                "about": status["details"]["kind"],
                "retry after": head.headers.get("retry-after").map(|value| value.to_str().ok()),
                "davit reads it as": format!("{:?}", davit_api::reply::failure(code, &body).refusal()),
            })
        };
        self.transcript.push((step.to_owned(), gist));
        Ok(documents.pop().unwrap_or_default())
    }

    /// Reads an object as davit does, and notes its state.
    pub async fn read<T: Kind>(&mut self, key: &Key) -> Result<T> {
        let step = format!("{key} after \"{}\"", self.transcript.last().map_or("", |(step, _)| step));
        Ok(T::decode(&self.send(&step, 200, request::read::<T>(key)).await?.to_string())?)
    }

    fn gist(&mut self, object: &Value) -> Value {
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        if let Some(items) = object["items"].as_array() {
            let has_more = metadata["continue"].as_str().is_some_and(|token| !token.is_empty());
            return json!({"items": items.iter().map(|item| self.gist(item)).collect::<Vec<_>>(), "more": has_more});
        }
        if object["kind"] == "Status" {
            return status.clone();
        }
        let version = metadata["resourceVersion"].as_str().and_then(|text| text.parse().ok()).unwrap_or(0);
        let seen = self.versions.entry(metadata["uid"].to_string()).or_default();
        let novelty = seen.last().map(|last| version.cmp(last) as i8);
        seen.push(version);

        let mut conditions: Vec<_> = status["conditions"].as_array().into_iter().flatten().collect();
        conditions.sort_by_key(|condition| condition["type"].as_str());
        let conditions: Vec<_> = conditions.iter().map(|c| pick(c, "type status reason message")).collect();
        let disrupted = status["disruptedPods"].as_object().map(|pods| pods.keys().collect::<Vec<_>>());
        let mut gist = json!({
            "metadata": pick(metadata, "name namespace labels annotations finalizers generation deletionGracePeriodSeconds"),
            "version": novelty,
            "terminating": metadata["deletionTimestamp"].is_string(),
            "spec": pick(spec, "taints unschedulable nodeName holderIdentity leaseTransitions renewTime cause deadline cancelled notice replicas paused"),
            "status": pick(status, "phase podsLeft blockers disruptionsAllowed holders"),
            "disrupted": disrupted,
            "other": pick(object, "reason message data"),
        });
        // The real server keeps a condition of its own on PDBs, which davit does not read.
        if spec.get("selector").is_none() {
            gist["conditions"] = conditions.into();
        }
        gist
    }
}

fn pick(object: &Value, fields: &str) -> Value {
    let present = fields.split(' ').filter_map(|field| Some((field.to_owned(), object.get(field)?.clone())));
    Value::Object(present.collect())
}

use davit_core::model::{Meta, Name};
use serde::{Deserialize, de::IgnoredAny};

use super::{Kind, Wire};

/// Cluster API's.
#[derive(Clone, Debug)]
pub struct Machine {
    pub meta: Meta,
    pub node: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    node_ref: Option<NodeRef>,
}

#[derive(Deserialize)]
struct NodeRef {
    name: Name,
}

impl Kind for Machine {
    const API: &'static str = "/apis/cluster.x-k8s.io/v1beta2";
    const PLURAL: &'static str = "machines";

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<IgnoredAny, Status> { metadata, status, .. } = serde_json::from_str(json)?;
        Ok(Self { meta: metadata.meta(), node: status.node_ref.map(|node| node.name) })
    }
}

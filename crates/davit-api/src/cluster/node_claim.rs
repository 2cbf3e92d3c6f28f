//! Karpenter's NodeClaims.

use davit_core::{
    cluster::{NodeClaim, instance_of},
    kernel::NodeName,
};
use serde::{Deserialize, de::IgnoredAny};

use crate::kernel::{
    kind::Kind,
    lenient,
    metadata::{Wire, WireCondition, holds, or_default},
};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    node_name: Option<NodeName>,
    #[serde(default, deserialize_with = "or_default")]
    conditions: Vec<WireCondition>,
}

impl Kind for NodeClaim {
    const API: &'static str = "/apis/karpenter.sh/v1";
    const PLURAL: &'static str = "nodeclaims";
    const IS_OPTIONAL: bool = true;

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<IgnoredAny, Status> { metadata, status, .. } = lenient::read(json)?;
        Ok(Self {
            meta: metadata.meta(),
            instance: status.provider_id.as_deref().filter(|id| !id.is_empty()).map(instance_of),
            node_name: status.node_name,
            is_deleting: metadata.deletion_timestamp.is_some(),
            disruption_reason: holds(&status.conditions, "DisruptionReason")
                .map(|it| it.reason.as_str().into()),
            has_deadline: metadata.annotations.is_some_and(|it| it.karpenter_deadline.is_some()),
        })
    }
}

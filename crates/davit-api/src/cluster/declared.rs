//! Deployments and StatefulSets, as far as `davit check` reads them: their size, and the findings that they accept.

use davit_core::{kernel::Reference, whatif::check::Declared};
use serde::{Deserialize, de::IgnoredAny};

use crate::kernel::{kind::Kind, lenient, metadata::Wire};

#[derive(Default, Deserialize)]
struct Spec {
    replicas: Option<u32>,
}

fn decode(kind: &str, json: &str) -> serde_json::Result<Declared> {
    let Wire::<Spec, IgnoredAny> { metadata, spec, .. } = lenient::read(json)?;
    Ok(Declared {
        workload: Reference::new(&metadata.namespace, "apps/v1", kind, &metadata.name),
        replicas: spec.replicas.unwrap_or(1),
        accepts: metadata.annotations.and_then(|annotations| annotations.accept),
    })
}

/// What a Deployment says of itself.
pub struct DeclaredDeployment(pub Declared);

impl Kind for DeclaredDeployment {
    const API: &'static str = "/apis/apps/v1";
    const PLURAL: &'static str = "deployments";

    fn decode(json: &str) -> serde_json::Result<Self> {
        decode("Deployment", json).map(Self)
    }
}

/// What a StatefulSet says of itself.
pub struct DeclaredStatefulSet(pub Declared);

impl Kind for DeclaredStatefulSet {
    const API: &'static str = "/apis/apps/v1";
    const PLURAL: &'static str = "statefulsets";

    fn decode(json: &str) -> serde_json::Result<Self> {
        decode("StatefulSet", json).map(Self)
    }
}

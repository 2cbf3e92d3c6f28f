//! The Events of pods that the kubelet evicted, which say how much memory each container was using.

use davit_core::{
    jobs::vpa::KubeletEviction,
    kernel::{Key, clean},
};
use serde::Deserialize;
use serde_json::Value;

use crate::kernel::{kind::Kind, lenient, metadata::Metadata};

impl Kind for KubeletEviction {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "events";
    const MAY_LAG: bool = true;

    fn decode(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Event {
            metadata: Metadata,
            #[serde(default)]
            involved_object: Value,
        }
        let Event { metadata, involved_object } = lenient::read(json)?;
        let (meta, annotations) = (metadata.meta(), metadata.annotations.unwrap_or_default());
        let [names, used, resources] = [
            &annotations.offending_containers,
            &annotations.offending_containers_usage,
            &annotations.starved_resource,
        ]
        .map(|list| list.iter().flat_map(|list| list.split(',')).map(str::trim));
        // The kubelet names the resource once for all.
        let is_memory = resources.cycle().map(|resource| resource == "memory");
        let containers = names
            .zip(used)
            .zip(is_memory)
            .filter(|(_, it)| *it)
            .filter_map(|((name, used), _)| Some((name.into(), clean(used).parse().ok()?)));
        let pod = Key::new(meta.key.namespace.clone(), involved_object["name"].as_str().unwrap_or_default());
        Ok(Self { meta, pod, containers: containers.collect() })
    }
}

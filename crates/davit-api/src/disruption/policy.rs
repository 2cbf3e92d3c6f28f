//! Reading DisruptionPolicies.

use davit_core::disruption::{Policy, PolicySpec, PolicyStatus};

use crate::kernel::{kind::Kind, lenient, metadata::Wire};

impl Kind for Policy {
    const API: &'static str = "/apis/davit.dev/v1alpha1";
    const PLURAL: &'static str = "disruptionpolicies";

    /// A spec with a field left out might lack a limit, so the policy is then invalid, and holds voluntary work.
    fn decode(json: &str) -> serde_json::Result<Self> {
        let reading = lenient::read_without::<Wire<PolicySpec, PolicyStatus>>(json, &[])?;
        let flaw = reading.flaw_under("spec").map(|flaw| format!("spec cannot be read: {flaw}"));
        let Wire { metadata, spec, status } = reading.value;
        Ok(Self::new(metadata.meta(), metadata.generation, flaw.map_or(Ok(spec), Err), status))
    }
}

//! What an error from the API server says about a write.

use davit_core::kernel::{Outcome, Refusal};
use serde::Deserialize;

/// Errors end up in statuses and Events, and a webhook may send any amount of text.
const MESSAGE_CHARS_MAX: usize = 400;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub code: u16,
    pub message: String,
    details: Option<Details>,
}

#[derive(Deserialize)]
struct Details {
    causes: Option<Vec<StatusCause>>,
}

#[derive(Deserialize)]
struct StatusCause {
    reason: Option<String>,
}

/// Reads a reply whose status code is not 2xx.
///
/// The ways in which a PDB refuses an eviction are those of
/// <https://github.com/kubernetes/kubernetes/blob/master/pkg/registry/core/pod/storage/eviction.go>.
pub fn failure(code: u16, body: &[u8]) -> Outcome {
    let status = serde_json::from_slice::<Status>(body).ok().filter(|status| !status.message.is_empty());
    // Flow control and proxies answer in plain text.
    let status = status.unwrap_or_else(|| Status {
        message: format!("HTTP {code} {}", String::from_utf8_lossy(body)),
        ..Status::default()
    });
    let causes = status.details.iter().flat_map(|details| details.causes.iter().flatten());
    let causes = causes.filter_map(|cause| cause.reason.as_deref());
    // These causes say that the pod's node cannot do a resize. The message alone does not tell that from a quota.
    if let Some(cause) = causes.clone().find(|cause| ["NodeCapacity", "UnsupportedPlatform"].contains(cause))
    {
        return Outcome::Refused(Refusal::Denied, one_line(&format!("{cause}: {}", status.message)));
    }
    let says = |text| status.message.contains(text);
    let has_cause = |wanted| causes.clone().any(|cause| cause == wanted);
    let refusal = match code {
        // Admission picks its own code and causes, so these come before any reading of them.
        _ if says("admission webhook") && says("denied the request") => Refusal::Denied,
        _ if says("ValidatingAdmissionPolicy") && says("denied request") => Refusal::Denied,
        _ if has_cause("DisruptionBudget") => Refusal::Pdb,
        500 if says("more than one PodDisruptionBudget") => Refusal::Pdb,
        403 if says("pdb disruptions allowed is negative") || says("DisruptedPods map too big") => {
            Refusal::Pdb
        }
        // Nothing can be created in a terminating namespace, not even an eviction. That is no verdict on the pod.
        403 if has_cause("NamespaceTerminating") => return Outcome::Unknown(one_line(&status.message)),
        404 | 409 | 410 => Refusal::Outdated,
        429 => Refusal::Throttled,
        401 => Refusal::Forbidden,
        403 if says(" cannot ") && says(" resource \"") => Refusal::Forbidden,
        400..=499 if code != 408 => Refusal::Denied,
        _ => return Outcome::Unknown(one_line(&status.message)),
    };
    Outcome::Refused(refusal, one_line(&status.message))
}

/// Makes foreign text safe for a log line or a terminal.
pub fn one_line(text: &str) -> String {
    text.trim()
        .chars()
        .take(MESSAGE_CHARS_MAX)
        .map(|letter| if letter.is_control() { ' ' } else { letter })
        .collect()
}

//! The requests of `--resize`.

use davit_core::{
    action::ResizeAction,
    model::{BUILT_IN_OWNERS, Pod, RESIZE_ANNOTATION, Reference, Vpa},
};
use percent_encoding::utf8_percent_encode;
use serde_json::json;

use super::{MERGE_PATCH, RESERVED, Request, STRATEGIC_PATCH, path, read};
use crate::wire::Lease;

/// For an owner that is not built in, this asks which kinds its API has, and [`scale`] comes next.
pub(super) fn of_action(action: &ResizeAction) -> Request {
    match action {
        ResizeAction::Resize { pod, spec, .. } => {
            Request::patch(path::<Pod>(&pod.key) + "/resize", STRATEGIC_PATCH, pod, json!({"spec": spec}))
        }
        ResizeAction::Annotate { pod, annotations, .. } => Request::patch(
            path::<Pod>(&pod.key),
            MERGE_PATCH,
            pod,
            json!({"metadata": {"annotations": annotations}}),
        ),
        ResizeAction::NoteTurns { vpa, note, .. } => {
            let note = (*note != Default::default()).then(|| json!(note).to_string());
            let annotations = json!({RESIZE_ANNOTATION: note});
            Request::patch(
                path::<Vpa>(&vpa.key),
                MERGE_PATCH,
                vpa,
                json!({"metadata": {"annotations": annotations}}),
            )
        }
        ResizeAction::ReadAdmission { lease, .. } => read::<Lease>(lease),
        ResizeAction::ReadOwner { owner, .. } => {
            match BUILT_IN_OWNERS
                .iter()
                .find(|(kind, ..)| owner.api_version.is_none() && **kind == *owner.kind)
            {
                Some((_, api, plural)) => Request::get(object(api, plural, owner)),
                None => Request::get(api_of(owner)),
            }
        }
    }
}

pub fn scale(owner: &Reference, plural: &str) -> Request {
    Request::get(object(&api_of(owner), plural, owner) + "/scale")
}

fn api_of(owner: &Reference) -> String {
    let encode = |part| utf8_percent_encode(part, RESERVED);
    match owner.api_version.as_deref().unwrap_or_default().split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", encode(group), encode(version)),
        None => "/api/v1".into(),
    }
}

fn object(api: &str, plural: &str, owner: &Reference) -> String {
    let parts = ["namespaces", &owner.namespace, plural, &owner.name];
    parts.iter().fold(api.into(), |path, part| format!("{path}/{}", utf8_percent_encode(part, RESERVED)))
}

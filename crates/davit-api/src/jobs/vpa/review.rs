//! AdmissionReviews: what the API server asks the webhook, and its answers.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use davit_core::{
    cluster::{BOOST_ANNOTATION, Container, Pod, Resource, Role, Size},
    jobs::vpa::{InitialResources, UpdateMode},
    kernel::Json,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::spec::{Verdict, judge_vpa};
use crate::kernel::{kind::Kind, lenient};

/// A pod that is larger, or has more containers or labels, passes unsized. etcd stores no more than 1.5 MiB.
const POD_BYTES_MAX: usize = 3 << 19;
const CONTAINERS_MAX: usize = 256;
const LABELS_MAX: usize = 1024;
/// Any other field of the spec that is larger is taken to be absent.
const FIELD_BYTES_MAX: usize = 64 << 10;
/// A larger spec passes unchecked. It is room for as many container policies as davit takes.
const VPA_SPEC_BYTES_MAX: usize = 128 << 10;
/// The API server calls again if a later webhook changes the pod, and a size that no longer fits must then be undone.
const UNSIZED_ANNOTATION: &str = "davit.dev/unsized";
const UPDATES_ANNOTATION: &str = "vpaUpdates";

/// The request of an AdmissionReview. Its objects stay text, so that a review costs little more memory than its body.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review<'a> {
    uid: String,
    #[serde(default)]
    namespace: String,
    kind: GroupVersionKind,
    #[serde(default)]
    operation: String,
    #[serde(borrow)]
    object: Option<Json<'a>>,
    #[serde(borrow)]
    old_object: Option<Json<'a>>,
}

#[derive(Deserialize)]
struct GroupVersionKind {
    #[serde(default)]
    kind: String,
}

#[derive(Default, Deserialize)]
struct Sections<'a> {
    #[serde(borrow)]
    metadata: Option<Json<'a>>,
    #[serde(borrow)]
    spec: Option<Json<'a>>,
}

impl<'a> Sections<'a> {
    fn of(object: Option<Json<'a>>) -> Self {
        object.and_then(|object| serde_json::from_str(object.source()).ok()).unwrap_or_default()
    }
}

/// All of a pod's spec that has a say in its size.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec<'a> {
    #[serde(borrow)]
    init_containers: Option<Vec<Json<'a>>>,
    #[serde(borrow)]
    containers: Option<Vec<Json<'a>>>,
    #[serde(borrow)]
    resources: Option<Json<'a>>,
    #[serde(borrow)]
    overhead: Option<Json<'a>>,
    #[serde(borrow)]
    affinity: Option<Json<'a>>,
    #[serde(borrow)]
    priority_class_name: Option<Json<'a>>,
    #[serde(borrow)]
    active_deadline_seconds: Option<Json<'a>>,
}

/// What an earlier call for the same pod has left.
#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "davit.dev/unsized")]
    originals: Option<String>,
    #[serde(rename = "vpaUpdates")]
    updates: Option<String>,
}

/// A pod that is being created, and the parts of it that a patch builds on.
pub struct NewPod<'a> {
    /// The pod, with only the fields that have a say in its size.
    pub pod: Pod,
    /// What each container had before any call to this webhook.
    pub originals: Vec<Size>,
    annotations: Option<Annotations>,
    /// Init containers first.
    containers: Vec<Json<'a>>,
}

fn field<'a>(object: Json<'a>, name: &str) -> Option<Json<'a>> {
    object.fields()?.find(|(key, value)| key == name && !value.is_null()).map(|(_, value)| value)
}

impl<'a> Review<'a> {
    /// Reads the body that the API server posted.
    pub fn decode(body: &'a str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            request: Review<'a>,
        }
        serde_json::from_str::<Envelope<'_>>(body).map(|envelope| envelope.request)
    }

    /// Whether the review is about a VerticalPodAutoscaler that is being created or changed.
    pub fn is_of_vpa(&self) -> bool {
        self.kind.kind == "VerticalPodAutoscaler" && self.object.is_some()
    }

    /// The pod that is being created, or `None` for anything that is to pass unchanged.
    pub fn new_pod(&self) -> Option<NewPod<'a>> {
        #[derive(Deserialize)]
        struct Metadata {
            labels: Option<BTreeMap<String, IgnoredAny>>,
            annotations: Option<Annotations>,
        }
        if self.kind.kind != "Pod" || self.operation != "CREATE" {
            return None;
        }
        let Sections { metadata, spec } =
            Sections::of(self.object.filter(|it| it.source().len() <= POD_BYTES_MAX));
        let metadata = metadata?.source();
        let Metadata { labels, annotations } = lenient::read(metadata).ok()?;
        let spec: PodSpec<'a> = serde_json::from_str(spec?.source()).ok()?;
        let lists = [spec.init_containers, spec.containers].map(Option::unwrap_or_default);

        let is_huge = lists[0].len() + lists[1].len() > CONTAINERS_MAX
            || labels.is_some_and(|it| it.len() > LABELS_MAX);
        if is_huge {
            return None;
        }
        let [first, main] =
            lists.each_ref().map(|list| list.iter().map(|it| it.source()).collect::<Vec<_>>().join(","));
        let others = [
            ("resources", spec.resources),
            ("overhead", spec.overhead),
            ("affinity", spec.affinity),
            ("priorityClassName", spec.priority_class_name),
            ("activeDeadlineSeconds", spec.active_deadline_seconds),
        ];
        let small = |(name, value): (&str, Option<Json<'_>>)| {
            Some(format!(
                r#","{name}":{}"#,
                value.map(Json::source).filter(|it| it.len() <= FIELD_BYTES_MAX)?
            ))
        };
        let others: String = others.into_iter().filter_map(small).collect();
        let trimmed = format!(
            r#"{{"metadata":{metadata},"spec":{{"initContainers":[{first}],"containers":[{main}]{others}}}}}"#
        );
        let mut pod = Pod::decode(&trimmed).ok()?;
        pod.meta.key.namespace = self.namespace.as_str().into();
        // A patch names containers by their place, so none may have been left out.
        let containers = lists.concat();
        let noted = annotations.as_ref().and_then(|it| serde_json::from_str(it.originals.as_ref()?).ok());
        let noted: BTreeMap<String, Size> = noted.unwrap_or_default();
        let original =
            |it: &Container| noted.get(&*it.name).copied().or(it.before_boost()).unwrap_or(it.spec);
        let originals: Vec<_> = pod.sizing.containers.iter().map(original).collect();
        (originals.len() == containers.len()).then_some(NewPod { pod, originals, annotations, containers })
    }

    fn answer(&self, mut response: Value) -> Value {
        response["uid"] = self.uid.as_str().into();
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }

    /// The answer that admits the object. Each change is a path and its new value.
    pub fn allow(&self, changes: &[(String, Value)], warnings: &[&str]) -> Value {
        let mut response = json!({"allowed": true, "warnings": warnings});
        if !changes.is_empty() {
            let patch: Value = changes
                .iter()
                .map(|(path, value)| json!({"op": "add", "path": path, "value": value}))
                .collect();
            response["patchType"] = "JSONPatch".into();
            response["patch"] = STANDARD.encode(patch.to_string()).into();
        }
        self.answer(response)
    }

    /// The answer that gives the pod its initial resources, with the annotations that upstream's webhook writes:
    /// <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/admission-controller/resource/pod/patch/resource_updates.go>
    pub fn allow_sized(&self, new: &NewPod<'_>, initial: &InitialResources) -> Value {
        let (pod, mut changes, mut updates) = (&new.pod, Vec::new(), Vec::new());
        let mut annotations = BTreeMap::<String, Value>::new();
        let first_main = pod.sizing.containers.iter().filter(|it| it.role != Role::Main).count();
        for (place, (container, (size, before_boost))) in
            pod.sizing.containers.iter().zip(&initial.sizes).enumerate()
        {
            let (list, noun, index) = match place.checked_sub(first_main) {
                Some(index) => ("containers", "container", index),
                None => ("initContainers", "init container", place),
            };
            let (path, before) =
                (format!("/spec/{list}/{index}/resources"), field(new.containers[place], "resources"));
            let words = resize(&path, before, container.spec, *size, &mut changes);
            if !words.is_empty() {
                updates.push(format!("{noun} {index}: {}", words.join(", ")));
            }
            let original = before_boost.map(Size::to_json);
            if let Some(original) = original {
                annotations
                    .insert(format!("{BOOST_ANNOTATION}{}", container.name), original.to_string().into());
            }
        }
        let seen: Vec<_> =
            pod.sizing.containers.iter().filter(|it| it.role != Role::Init).map(|it| &*it.name).collect();
        annotations.insert("vpaObservedContainers".into(), seen.join(", ").into());
        if !updates.is_empty() {
            let (opening, updates) =
                (format!("Pod resources updated by {}: ", initial.vpa), updates.join("; "));
            let earlier = new.annotations.as_ref().and_then(|it| it.updates.as_ref()?.strip_prefix(&opening));
            let summary = earlier
                .map_or_else(|| format!("{opening}{updates}"), |it| format!("{opening}{it}; {updates}"));
            annotations.insert(UPDATES_ANNOTATION.into(), summary.into());
        }
        if initial.is_bounded {
            let named = pod.sizing.containers.iter().zip(&new.originals);
            let originals: Value = named.map(|(it, size)| (it.name.to_string(), size.to_json())).collect();
            annotations.insert(UNSIZED_ANNOTATION.into(), originals.to_string().into());
        }
        if new.annotations.is_none() {
            changes.push(("/metadata/annotations".into(), json!({})));
        }
        let path =
            |key: String| format!("/metadata/annotations/{}", key.replace('~', "~0").replace('/', "~1"));
        changes.extend(annotations.into_iter().map(|(key, value)| (path(key), value)));
        self.allow(&changes, &[])
    }

    /// The answer about a VPA. A change that leaves the spec alone always passes, so that a bad VPA can still be
    /// annotated or deleted.
    pub fn judge_vpa(&self) -> Value {
        let [spec, old_spec] = [self.object, self.old_object].map(|object| {
            let spec = Sections::of(object).spec.map_or("null", Json::source);
            if spec.len() <= VPA_SPEC_BYTES_MAX { lenient::read::<Value>(spec).ok() } else { None }
        });
        let spec = match &spec {
            Some(spec) if Some(spec) != old_spec.as_ref() => spec,
            _ => return self.allow(&[], &[]),
        };
        let Verdict { refusal, flaw, mode } = judge_vpa(spec);
        if let Some(message) = refusal {
            return self.answer(json!({"allowed": false, "status": {"code": 400, "message": message}}));
        }
        let default = spec["updatePolicy"]
            .is_null()
            .then(|| ("/spec/updatePolicy".into(), json!({"updateMode": "Recreate"})));
        let deprecation = (mode == UpdateMode::Auto)
            .then_some("updateMode Auto is deprecated; write Recreate or InPlaceOrRecreate");
        self.allow(default.as_slice(), &Vec::from_iter(flaw.as_deref().into_iter().chain(deprecation)))
    }
}

/// Adds the changes that give the `resources` at `path` their new size, and returns the name of each part that changed.
fn resize(
    path: &str,
    resources: Option<Json<'_>>,
    old: Size,
    new: Size,
    changes: &mut Vec<(String, Value)>,
) -> Vec<String> {
    let mut words = Vec::new();
    if resources.is_none() && old != new {
        changes.push((path.into(), json!({})));
    }
    for (name, noun, old, new) in
        [("requests", "request", old.requests, new.requests), ("limits", "limit", old.limits, new.limits)]
    {
        let is_missing = old != new && resources.and_then(|it| field(it, name)).is_none();
        if is_missing {
            changes.push((format!("{path}/{name}"), json!({})));
        }
        for it in Resource::ALL.into_iter().filter(|it| old[*it] != new[*it]) {
            changes.push((format!("{path}/{name}/{}", it.as_str()), it.print(new[it]).into()));
            words.push(format!("{} {noun}", it.as_str()));
        }
    }
    words
}

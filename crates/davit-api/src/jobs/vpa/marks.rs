//! The labels and annotations by which a namespace or a workload asks for VPAs.
//!
//! Goldilocks' keys count where Goldilocks reads them:
//! <https://github.com/FairwindsOps/goldilocks/blob/master/pkg/vpa/vpa.go>

use std::collections::BTreeMap;

use davit_core::{
    jobs::vpa::{MARKED_KINDS, Marked, MarkedAs, Marks, UpdateMode},
    kernel::{Labels, Reference, clean},
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::spec::judge_vpa;
use crate::kernel::{
    keys::NAME_LABEL,
    kind::Kind,
    lenient,
    metadata::{Wire, annotations_under, listed},
    reply::one_line,
};

const OWN_KEY: &str = "davit.dev/vpa";
const GOLDILOCKS: &str = "goldilocks.fairwinds.com/";
/// The most containers that a policy, or an exclusion, may name. Both together must fit a VPA that davit can read.
const CONTAINERS_MAX: usize = 100;
/// The fields of a container's policy. The API server drops any other without a word, and a bound with it.
const POLICY_FIELDS: [&str; 11] = [
    "containerName",
    "mode",
    "minAllowed",
    "maxAllowed",
    "controlledResources",
    "controlledValues",
    "oomBumpUpRatio",
    "oomMinBumpUp",
    "memoryAggregationIntervalSeconds",
    "memoryAggregationIntervalCount",
    "startupBoost",
];

impl<const KIND: usize> Kind for MarkedAs<KIND> {
    const API: &'static str =
        ["/api/v1", "/apis/apps/v1", "/apis/apps/v1", "/apis/apps/v1", "/apis/batch/v1"][KIND];
    const PLURAL: &'static str =
        ["namespaces", "deployments", "statefulsets", "daemonsets", "cronjobs"][KIND];
    const LABEL: &'static str =
        ["namespace-labels", "deployment-labels", "statefulset-labels", "daemonset-labels", "cronjob-labels"]
            [KIND];
    const MAY_LAG: bool = true;

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<IgnoredAny, IgnoredAny> { metadata, .. } = lenient::read(json)?;
        let (meta, is_namespace) = (metadata.meta(), MARKED_KINDS[KIND].1 == "Namespace");
        let is_davits = !is_namespace && metadata.labels.get(NAME_LABEL) == Some("davit");
        let marks = if is_davits || metadata.deletion_timestamp.is_some() {
            Marks { is_enabled: Some(false), ..Marks::default() }
        } else {
            let annotations = annotations_under(GOLDILOCKS, json);
            let reader = Reader { labels: &metadata.labels, annotations, marks: Marks::default() };
            if is_namespace { reader.namespace() } else { reader.workload(json) }
        };
        let controller = metadata.owner_references.iter().flatten().find(|it| it.controller);
        let controller =
            controller.map(|it| Reference::new(&meta.key.namespace, &it.api_version, &it.kind, &it.name));
        let marks = (marks != Marks::default()).then(|| Box::new(marks));
        Ok(Self(Marked { meta, marks, controller: controller.map(Box::new) }))
    }
}

struct Reader<'a> {
    labels: &'a Labels,
    /// Goldilocks' annotations, by the rest of their keys.
    annotations: BTreeMap<String, String>,
    marks: Marks,
}

impl<'a> Reader<'a> {
    fn namespace(mut self) -> Marks {
        self.choose(self.labels.get(OWN_KEY));
        self.read_policy();
        match self.annotation("vpa-min-replicas").map(|text| (text.parse::<i32>(), text)) {
            // Goldilocks takes a count below 1 for none.
            Some((Ok(count), _)) => self.marks.min_replicas = u32::try_from(count).ok().filter(|it| *it > 0),
            Some((Err(_), text)) => {
                self.note(format!("{GOLDILOCKS}vpa-min-replicas is {text:?}; write a whole number"))
            }
            None => {}
        }
        self.marks
    }

    fn workload(mut self, json: &str) -> Marks {
        let annotated = annotations_under(OWN_KEY, json).remove("");
        self.choose(self.labels.get(OWN_KEY).or(annotated.as_deref()));
        self.read_policy();
        // Goldilocks' manual calls this a label, and its code reads an annotation.
        let (annotation, label) = (self.annotation("exclude-containers"), self.label("exclude-containers"));
        let names = format!("{},{}", annotation.unwrap_or_default(), label.unwrap_or_default());
        match listed(&names) {
            names if names.len() > CONTAINERS_MAX => {
                self.note(format!("{GOLDILOCKS}exclude-containers has more than {CONTAINERS_MAX} names"))
            }
            names => self.marks.excluded = names.into_iter().map(Into::into).collect(),
        }
        self.marks
    }

    /// Reads whether there are to be VPAs, and in which mode. davit's own key settles both.
    fn choose(&mut self, own: Option<&str>) {
        if let Some(text) = own.map(clean) {
            self.marks.is_enabled = Some(!text.eq_ignore_ascii_case("false"));
            if text.eq_ignore_ascii_case("true") {
                self.marks.mode = Some(UpdateMode::Off);
            } else if self.marks.is_enabled == Some(true) {
                self.read_mode(OWN_KEY, text, "true, false or ");
            }
            return;
        }
        if let Some(text) = self.label("enabled") {
            // Goldilocks knows no `yes` and no `on`, so those must not wake a mode that it has left idle.
            let is_among = |words: [&str; 3]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
            self.marks.is_enabled = Some(!is_among(["false", "f", "0"]));
            if !is_among(["false", "f", "0"]) && !is_among(["true", "t", "1"]) {
                self.note(format!("{GOLDILOCKS}enabled is {text:?}; write true or false"));
            }
        }
        let label = self.label("vpa-update-mode").filter(|text| !text.is_empty()).map(String::from);
        if let Some(text) = self.annotation("vpa-update-mode").or(label) {
            self.read_mode(&format!("{GOLDILOCKS}vpa-update-mode"), &text, "");
        }
    }

    fn read_mode(&mut self, key: &str, text: &str, other_choices: &str) {
        self.marks.mode = UpdateMode::ALL.iter().copied().find(|it| it.as_str().eq_ignore_ascii_case(text));
        if self.marks.mode.is_none() {
            let modes: Vec<_> = UpdateMode::ALL.iter().map(|mode| mode.as_str()).collect();
            self.note(format!("{key} is {text:?}; write {other_choices}one of {}", modes.join(", ")));
        }
    }

    fn read_policy(&mut self) {
        match self.annotation("vpa-resource-policy").map(|text| policies(&text)) {
            Some(Ok(policies)) => self.marks.policies = Some(policies),
            Some(Err(why)) => self.note(format!("in {GOLDILOCKS}vpa-resource-policy, {why}")),
            None => {}
        }
    }

    fn label(&self, name: &str) -> Option<&'a str> {
        self.labels.get(&format!("{GOLDILOCKS}{name}"))
    }

    /// Templates often leave an annotation empty, and mean it to be unset.
    fn annotation(&self, name: &str) -> Option<String> {
        self.annotations.get(name).map(|text| clean(text).to_owned()).filter(|text| !text.is_empty())
    }

    fn note(&mut self, flaw: String) {
        self.marks.flaw.get_or_insert_with(|| one_line(&flaw));
    }
}

/// The container policies in a `resourcePolicy`, if all of it would be stored and heeded as it is written.
fn policies(text: &str) -> Result<Vec<Value>, String> {
    let policy: Value =
        serde_json::from_str(text).map_err(|error| format!("the JSON is not valid: {error}"))?;
    only_fields(&policy, "the policy", &["containerPolicies"])?;
    let all = items(&policy["containerPolicies"], "containerPolicies")?;
    if all.len() > CONTAINERS_MAX {
        return Err(format!("containerPolicies has more than {CONTAINERS_MAX} entries"));
    }
    for one in all {
        only_fields(one, "a container's policy", &POLICY_FIELDS)?;
        for bound in ["minAllowed", "maxAllowed"].into_iter().filter(|name| !one[name].is_null()) {
            only_fields(&one[bound], bound, &["cpu", "memory"])?;
        }
        let resources = items(&one["controlledResources"], "controlledResources")?;
        if let Some(other) = resources.iter().find(|it| **it != "cpu" && **it != "memory") {
            return Err(format!("controlledResources has {other}; write cpu or memory"));
        }
    }
    let verdict =
        judge_vpa(&json!({"targetRef": {"kind": "Deployment", "name": "any"}, "resourcePolicy": policy}));
    // A flaw goes on to say how a VPA that has it is read, and no VPA will have this one.
    let flaw = verdict.flaw.map(|flaw| flaw.rsplit_once(". ").map_or(&*flaw, |(what, _)| what).to_owned());
    match verdict.refusal.or(flaw) {
        Some(why) => Err(why.trim_start_matches("spec.resourcePolicy.").to_owned()),
        None => Ok(all.to_vec()),
    }
}

fn only_fields(value: &Value, what: &str, known: &[&str]) -> Result<(), String> {
    let fields = value.as_object().ok_or_else(|| format!("{what} is not an object"))?;
    match fields.keys().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(format!("{what} has the unknown field {name:?}")),
        None => Ok(()),
    }
}

fn items<'a>(value: &'a Value, what: &str) -> Result<&'a [Value], String> {
    match value {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => Err(format!("{what} is not a list")),
    }
}

//! The Job that a NodeRollout runs on a drained node, made from a suspended CronJob's template.

use davit_core::{
    jobs::rollout::{JobOnNode, JobState},
    kernel::Key,
};
use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use crate::kernel::{
    plain::read_plain,
    reply::one_line,
    request::{RESERVED, Request},
};

/// The environment variable that tells each container of the Job which node it is on.
const NODE_VARIABLE: &str = "NODE_NAME";

fn collection(namespace: &str, plural: &str) -> String {
    format!("/apis/batch/v1/namespaces/{}/{plural}", utf8_percent_encode(namespace, RESERVED))
}

/// Reads the CronJob that has the template.
pub fn read_job_template(template: &Key) -> Request {
    read_plain(&collection(&template.namespace, "cronjobs"), &template.name)
}

/// Reads the Job, which is in its template's namespace.
pub fn read_job(template: &Key, job: &JobOnNode) -> Request {
    read_plain(&collection(&template.namespace, "jobs"), &job.name)
}

/// The CronJob's template. One that runs by its own schedule was not written for this, and is refused.
pub fn job_template(cron_job: &Value) -> Result<&Value, &'static str> {
    let (spec, template) = (&cron_job["spec"], &cron_job["spec"]["jobTemplate"]);
    if spec["suspend"] != true {
        Err("it must have suspend: true")
    } else if !template["spec"]["template"]["spec"].is_object() {
        Err("it has no pod template")
    } else {
        Ok(template)
    }
}

/// Creates the Job from a [`job_template`]. A NodeRollout has no say in its pod but for the node.
pub fn create_job(namespace: &str, template: &Value, job: &JobOnNode) -> Request {
    let mut spec = template["spec"].clone();
    // The Job is the proof that it has run, so it must stay for as long as its record does.
    for field in ["ttlSecondsAfterFinished", "suspend"] {
        spec[field] = Value::Null;
    }
    let pod = &mut spec["template"];
    // The drain leaves such a pod alone.
    pod["metadata"]["labels"]["cluster.x-k8s.io/drain"] = "skip".into();
    pod["spec"]["nodeName"] = json!(job.node);
    pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    for container in pod["spec"]["containers"].as_array_mut().into_iter().flatten() {
        let mut variables = vec![json!({"name": NODE_VARIABLE, "value": job.node})];
        let own = container["env"].as_array().into_iter().flatten();
        variables.extend(own.filter(|it| it["name"] != NODE_VARIABLE).cloned());
        container["env"] = variables.into();
    }
    let owner = &job.owner;
    let metadata = json!({
        "name": job.name,
        "labels": template["metadata"]["labels"],
        "annotations": template["metadata"]["annotations"],
        "ownerReferences":
            [{"apiVersion": "davit.dev/v1alpha1", "kind": "NodeDisruption", "name": owner.key.name, "uid": owner.uid}],
    });
    let body = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec});
    Request::post(collection(namespace, "jobs"), body)
}

/// How the Job stands, by its conditions.
pub fn job_state(job: &Value) -> JobState {
    let conditions = || job["status"]["conditions"].as_array().into_iter().flatten();
    let find = |kind: &str| conditions().find(|it| it["type"] == kind && it["status"] == "True");
    match (find("Failed"), find("Complete")) {
        (Some(failed), _) => {
            let why = [&failed["message"], &failed["reason"]]
                .into_iter()
                .filter_map(Value::as_str)
                .find(|it| !it.is_empty());
            JobState::Failed(one_line(why.unwrap_or("it gives no reason")))
        }
        (None, Some(_)) => JobState::Complete,
        (None, None) => JobState::Running,
    }
}

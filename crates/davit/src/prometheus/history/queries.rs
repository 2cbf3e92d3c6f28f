//! The PromQL for a container's past. Every name from the cluster goes through [`quoted`].

/// The names of the metrics and labels in one Prometheus. Flags have checked that each is a plain name.
#[derive(Clone, Debug)]
pub struct Schema {
    pub cpu_metric: String,
    pub memory_metric: String,
    pub namespace_label: String,
    pub pod_label: String,
    pub container_label: String,
    /// The `job` of cAdvisor's series. With none, any will do.
    pub job: Option<String>,
    /// Labels that every series must have, such as the one that picks a cluster.
    pub labels: Vec<(String, String)>,
    pub pod_labels: Option<PodLabelSource>,
}

/// A metric whose series carry the labels of pods.
#[derive(Clone, Debug)]
pub struct PodLabelSource {
    pub metric: String,
    /// Its own matchers, as the user wrote them.
    pub matchers: String,
    pub namespace_label: String,
    pub pod_label: String,
    /// What the name of each of a pod's labels begins with.
    pub prefix: String,
}

/// A string in PromQL, whose escapes are a superset of JSON's.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn equals(label: &str, value: &str) -> String {
    format!("{label}={}", quoted(value))
}

/// Matches exactly these values. Prometheus looks each one up, where any other pattern makes it try every pod's name.
fn one_of(label: &str, values: &[impl AsRef<str>]) -> String {
    let mut pattern = String::new();
    for (place, value) in values.iter().enumerate() {
        pattern.extend((place > 0).then_some('|'));
        for letter in value.as_ref().chars() {
            pattern.extend(r"\.+*?()|[]{}^$".contains(letter).then_some('\\').into_iter().chain([letter]));
        }
    }
    format!("{label}=~{}", quoted(&pattern))
}

impl Schema {
    fn select(&self, metric: &str, matchers: impl IntoIterator<Item = String>) -> String {
        let shared = self.labels.iter().map(|(label, value)| equals(label, value));
        let all: Vec<_> = matchers.into_iter().chain(shared).filter(|it| !it.is_empty()).collect();
        format!("{metric}{{{}}}", all.join(","))
    }

    /// One of cAdvisor's metrics, less the series of each pod's own cgroup and of its pause container.
    pub fn usage(&self, metric: &str, namespace: Option<&str>, pods: Option<&[impl AsRef<str>]>) -> String {
        let container = &self.container_label;
        let matchers = [
            namespace.map(|name| equals(&self.namespace_label, name)),
            pods.map(|pods| one_of(&self.pod_label, pods)),
            Some(format!(r#"{container}!="",{container}!="POD""#)),
            self.job.as_ref().map(|job| equals("job", job)),
        ];
        self.select(metric, matchers.into_iter().flatten())
    }

    /// The same, for every pod.
    pub fn all_usage(&self, metric: &str, namespace: Option<&str>) -> String {
        self.usage(metric, namespace, None::<&[&str]>)
    }

    /// The rate between two scrapes, which is what the metrics API reports. A longer mean would hide bursts.
    pub fn cpu(&self, namespace: &str, pods: &[impl AsRef<str>]) -> String {
        format!("irate({}[5m])", self.usage(&self.cpu_metric, Some(namespace), Some(pods)))
    }

    /// The peak of each hour, from whichever scraper saw it.
    pub fn memory(&self, namespace: &str, pods: &[impl AsRef<str>]) -> String {
        let series = self.usage(&self.memory_metric, Some(namespace), Some(pods));
        format!("max by ({},{}) (max_over_time({series}[1h]))", self.pod_label, self.container_label)
    }

    /// kube-state-metrics' series that name owners.
    pub fn owners(&self, namespace: &str) -> [String; 3] {
        let matchers = [equals("namespace", namespace), r#"owner_is_controller!="false""#.into()];
        ["kube_pod_owner", "kube_replicaset_owner", "kube_job_owner"]
            .map(|it| self.select(it, matchers.clone()))
    }

    /// The hours in which a container's last run had ended for want of memory.
    pub fn kills(&self, namespace: &str) -> String {
        let matchers = [equals("namespace", namespace), equals("reason", "OOMKilled")];
        let series = self.select("kube_pod_container_status_last_terminated_reason", matchers);
        format!("max by (pod,container) (max_over_time({series}[1h])) > 0")
    }

    /// The least memory of each hour, in `requests` or `limits`. A resize may have followed a kill within the hour.
    pub fn memory_size(&self, field: &str, namespace: &str, pods: &[impl AsRef<str>]) -> String {
        let matchers = [equals("namespace", namespace), one_of("pod", pods), equals("resource", "memory")];
        let series = self.select(&format!("kube_pod_container_resource_{field}"), matchers);
        format!("min by (pod,container) (min_over_time({series}[1h]))")
    }

    /// The series that carry the labels of one namespace's pods, or of all.
    pub fn pod_labels(&self, source: &PodLabelSource, namespace: Option<&str>) -> String {
        let own = namespace.map(|name| equals(&source.namespace_label, name));
        self.select(&source.metric, own.into_iter().chain([source.matchers.clone()]))
    }
}

//! What a kubelet's cAdvisor says about a pod, with systemd's cgroups.

use super::{ContainerLife, PodLife, Seconds, Series, Usage};

const PAUSE: Usage = Usage::new(0.0, 512.0 * 1024.0);

/// The container runtime, which decides how the pause container is labelled.
#[derive(Clone, Copy, Debug)]
pub enum Runtime {
    Containerd,
    Docker,
}

/// The readings of one cgroup.
#[derive(Default)]
struct Cgroup {
    cpu_seconds: Vec<(Seconds, f64)>,
    bytes: Vec<(Seconds, f64)>,
}

impl Cgroup {
    /// Takes a reading at each time. The counter adds what was used since the reading before.
    fn read(times: &[Seconds], usage: &[Usage], counter_resets: &[Seconds]) -> Self {
        let (mut cgroup, mut counter) = (Self::default(), 0.0);
        for index in 0..times.len() {
            let at = times[index];
            if index > 0 {
                let mut since = times[index - 1];
                for &reset in counter_resets {
                    if since < reset && reset <= at {
                        (counter, since) = (0.0, reset);
                    }
                }
                counter += usage[index - 1].cores * (at - since) as f64;
            }
            cgroup.cpu_seconds.push((at, counter));
            cgroup.bytes.push((at, usage[index].bytes as u64 as f64));
        }
        cgroup
    }

    fn series(self, labels: &[(&str, &str)]) -> [Series; 2] {
        let cpu = Series::new("container_cpu_usage_seconds_total", self.cpu_seconds).with("cpu", "total");
        [cpu, Series::new("container_memory_working_set_bytes", self.bytes)].map(|one| one.with_all(labels))
    }
}

/// The series of each run of each container, of the pause container, and of the pod's cgroup, which sums them.
pub fn series(pod: &PodLife, times: &[Seconds], runtime: Runtime) -> Vec<Series> {
    let mut all = Vec::new();
    let mut total = vec![PAUSE; times.len()];
    for container in &pod.containers {
        let usage: Vec<Usage> = times.iter().map(|at| (container.usage)(*at)).collect();
        for (total, usage) in total.iter_mut().zip(&usage) {
            *total = Usage::new(total.cores + usage.cores, total.bytes + usage.bytes);
        }
        for (run, range) in runs(container, times).enumerate() {
            let cgroup = Cgroup::read(&times[range.clone()], &usage[range], &container.counter_resets);
            all.extend(container_series(cgroup, pod, Some(&container.name), run, runtime));
        }
    }
    let pause = Cgroup::read(times, &vec![PAUSE; times.len()], &[]);
    all.extend(container_series(pause, pod, None, 0, runtime));
    all.extend(Cgroup::read(times, &total, &[]).series(&[("id", &pod_cgroup(pod))]));
    all.into_iter().map(|one| one.with("namespace", &pod.namespace).with("pod", &pod.name)).collect()
}

/// The indices of the times that fall in each of the container's runs.
fn runs(container: &ContainerLife, times: &[Seconds]) -> impl Iterator<Item = std::ops::Range<usize>> {
    let ends = container.restarts.iter().map(|(restart, _)| times.partition_point(|at| at < restart));
    ends.chain([times.len()]).scan(0, |start, end| Some(std::mem::replace(start, end)..end))
}

/// Labels one run of a container, or with no name the pause container.
fn container_series(
    cgroup: Cgroup,
    pod: &PodLife,
    name: Option<&str>,
    run: usize,
    runtime: Runtime,
) -> [Series; 2] {
    let uid = pod.uid();
    let hash = format!("{:x}", md5::compute(format!("{uid}/{name:?}/{run}"))).repeat(2);
    let (container, scope, runtime_name) = match runtime {
        Runtime::Containerd => (name.unwrap_or_default(), "cri-containerd", hash.clone()),
        Runtime::Docker => {
            let container = name.unwrap_or("POD");
            (container, "docker", format!("k8s_{container}_{}_{}_{uid}_{run}", pod.name, pod.namespace))
        }
    };
    cgroup.series(&[
        ("container", container),
        ("id", &format!("{}/{scope}-{hash}.scope", pod_cgroup(pod))),
        ("image", &format!("lab.invalid/{}:1", name.unwrap_or("pause"))),
        ("name", &runtime_name),
    ])
}

fn pod_cgroup(pod: &PodLife) -> String {
    let uid = pod.uid().replace('-', "_");
    format!("/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid}.slice")
}

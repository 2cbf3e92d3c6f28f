//! The metrics of the apps that disruptions have left short, and of the room that drains wait for.

use davit_core::{
    disruption::{AppSummary, Shortage},
    kernel::Cause,
};
use prometheus_client::metrics::{family::Family, gauge::Gauge};

use crate::runtime::metrics::{Label, Registry};

type ByWorkload = Family<[(&'static str, String); 4], Gauge>;

/// The gauges that the plan for the shortages sets.
pub(crate) struct AppGauges {
    short: Family<[Label; 1], Gauge>,
    down: Family<[Label; 1], Gauge>,
    short_since: ByWorkload,
    down_since: ByWorkload,
    awaiting_room: Gauge,
    placeholders: Gauge,
}

impl AppGauges {
    pub fn register(registry: &mut Registry) -> Self {
        let gauges = Self {
            short: registry.add(
                "workloads_short",
                "Workloads that a disruption has left with fewer Ready pods than they want, or none. Labels: cause",
                Family::default(),
            ),
            down: registry.add("workloads_down", "Those that have no Ready pod. Labels: cause", Family::default()),
            short_since: registry.add(
                "workload_short_timestamp_seconds",
                "Since when each of the 50 worst of them has been short. The series goes when it is back. Labels: kind, workload (namespace/name), cause, disrupted_node",
                Family::default(),
            ),
            down_since: registry.add(
                "workload_down_timestamp_seconds",
                "Since when each of those 50 has had no Ready pod, if it has none. Labels: kind, workload, cause, disrupted_node",
                Family::default(),
            ),
            awaiting_room: registry.add(
                "disruptions_awaiting_room",
                "NodeDisruptions that are Queued because a pod would fit nowhere",
                Gauge::default(),
            ),
            placeholders: registry.add(
                "placeholder_pods",
                "Pods that davit has made to ask an autoscaler for room",
                Gauge::default(),
            ),
        };
        gauges.replace(None, None);
        gauges
    }

    pub fn clear(&self) {
        self.short_since.clear();
        self.down_since.clear();
        self.replace(None, None);
    }

    /// Puts a summary in the place of the last one. A series that both have is never missing from a scrape.
    pub fn replace(&self, old: Option<&AppSummary>, new: Option<&AppSummary>) {
        let blank = AppSummary::default();
        let (old, new) = (old.unwrap_or(&blank), new.unwrap_or(&blank));
        for cause in Cause::ALL.iter() {
            let (short, down) = new.counts.get(cause).copied().unwrap_or_default();
            self.short.get_or_create(&[("cause", cause.as_str())]).set(short as i64);
            self.down.get_or_create(&[("cause", cause.as_str())]).set(down as i64);
        }
        self.awaiting_room.set(new.awaiting_room as i64);
        self.placeholders.set(new.placeholders as i64);
        let named: Vec<_> = new.worst.iter().map(labels).collect();
        for gone in old.worst.iter().map(labels).filter(|labels| !named.contains(labels)) {
            self.short_since.remove(&gone);
            self.down_since.remove(&gone);
        }
        for (shortage, labels) in new.worst.iter().zip(&named) {
            self.short_since.get_or_create(labels).set(shortage.since.as_second());
            if let Some(since) = shortage.down_since {
                self.down_since.get_or_create(labels).set(since.as_second());
            } else {
                self.down_since.remove(labels);
            }
        }
    }
}

/// Prometheus gives a target its own `namespace` and `node`, so neither name is used here.
fn labels(shortage: &Shortage) -> [(&'static str, String); 4] {
    let workload = &shortage.workload;
    let node = shortage.culprits.first().map_or("", |culprit| &culprit.node);
    [
        ("kind", workload.kind.to_string()),
        ("workload", format!("{}/{}", workload.namespace, workload.name)),
        ("cause", shortage.cause().to_string()),
        ("disrupted_node", node.to_owned()),
    ]
}

#[cfg(test)]
mod tests {
    use davit_core::{disruption::Culprit, kernel::Reference};
    use jiff::Timestamp;

    use super::*;
    use crate::runtime::metrics::scrape;

    #[test]
    fn an_app_has_a_series_with_its_cause_only_while_it_is_short() {
        let mut registry = Registry::with_prefix("davit_");
        registry.serve();
        let gauges = AppGauges::register(&mut registry);
        let since = Timestamp::constant(100, 0);
        let summary = |down_since: Option<Timestamp>| AppSummary {
            counts: [(Cause::Rollout, (1, usize::from(down_since.is_some())))].into(),
            worst: vec![Shortage {
                workload: Reference::new(&"shop".into(), "", "Deployment", "w\"eb"),
                since,
                down_since,
                wanted: 2,
                culprits: vec![Culprit {
                    record: "r".into(),
                    node: "n".into(),
                    cause: Cause::Rollout,
                    asked_by: None,
                }],
            }],
            ..AppSummary::default()
        };
        let (down, degraded) = (summary(Some(since)), summary(None));
        let step = |old, new| {
            gauges.replace(old, new);
            let text = scrape([&registry].into_iter());
            let set = text.lines().filter(|line| !line.starts_with('#') && !line.ends_with(" 0"));
            set.map(str::to_owned).collect::<Vec<_>>()
        };
        assert_eq!(step(None, Some(&down)).len(), 4);
        assert_eq!(
            step(Some(&down), Some(&degraded)),
            [
                r#"davit_workloads_short{cause="Rollout"} 1"#,
                r#"davit_workload_short_timestamp_seconds{kind="Deployment",workload="shop/w\"eb",cause="Rollout",disrupted_node="n"} 100"#
            ]
        );
        assert_eq!(step(Some(&degraded), None), [""; 0]);
    }
}

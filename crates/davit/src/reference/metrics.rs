//! The metrics, from the families that the controller registers.

use std::collections::BTreeMap;

use davit_controller::Telemetry;

use super::markdown::{code, table};

/// Each section's title, what turns its metrics on, and how their names begin. The last takes all that are left.
const SECTIONS: [(&str, &str, &[&str]); 5] = [
    ("davit's own", "`davit run` and `davit agent` serve these on `/metrics`.", &["davit_"]),
    (
        "Node health",
        "`--node-health=replace` adds these, under kube-controller-manager's names.",
        &["node_collector_", "taint_eviction_"],
    ),
    ("Resizes", "`--resize` adds these, under the names of the VPA's updater.", &["vpa_updater_"]),
    ("Recommendations", "`--recommend` or `--admission` adds these, under the VPA's names.", &["vpa_"]),
    ("NTH's names", "`--nth-names` and `davit nth` add these.", &[""]),
];

pub fn page() -> String {
    let families = Telemetry::with_nth_metrics().metric_families();
    let mut metrics: BTreeMap<_, _> =
        families.into_iter().map(|family| (family.name, (family.kind, family.help))).collect();
    let mut page = String::new();
    for (title, preface, prefixes) in SECTIONS {
        let own = metrics.extract_if(.., |name, _| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        let rows = own.map(|(name, (kind, help))| vec![code(&name), kind, help]);
        page += &format!("\n## {title}\n\n{preface}\n{}", table(&["Name", "Type", "Meaning"], rows));
    }
    page
}

//! The metrics, from a scrape of a controller that has just started.

use std::collections::BTreeMap;

use davit_controller::Telemetry;

use super::markdown::{code, table};

/// A scrape leaves out each family that has no sample yet, and those of a job that is off.
/// This file lists them, a line each: the name, the type and the help text, with tabs between.
const UNSAMPLED: &str = include_str!("unsampled_metrics.tsv");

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
    let mut metrics = scraped();
    for line in UNSAMPLED.lines() {
        let [name, kind, help] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("not three fields: {line}");
        };
        let known = metrics.insert(name.into(), (kind.into(), help.into()));
        assert!(known.is_none(), "a scrape shows {name}, so remove it from unsampled_metrics.tsv");
    }
    let mut page = String::new();
    for (title, preface, prefixes) in SECTIONS {
        let own = metrics.extract_if(.., |name, _| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        let rows = own.map(|(name, (kind, help))| vec![code(&name), kind, help]);
        page += &format!("\n## {title}\n\n{preface}\n{}", table(&["Name", "Type", "Meaning"], rows));
    }
    page
}

/// The type and the help text of each metric, by the name that a query uses.
fn scraped() -> BTreeMap<String, (String, String)> {
    let (mut metrics, mut help) = (BTreeMap::new(), "");
    let scrape = Telemetry::with_nth_metrics().render_metrics();
    for line in scrape.lines() {
        match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
            ["#", "HELP", _, text] => help = text.trim_end_matches('.'),
            ["#", "TYPE", name, kind] => {
                let suffix = if kind == "counter" { "_total" } else { "" };
                metrics.insert(format!("{name}{suffix}"), (kind.to_owned(), help.to_owned()));
            }
            _ => {}
        }
    }
    metrics
}

//! Makes `docs/reference.md` and `docs/reference/` from the things that they describe, and fails when a page is behind.

mod aws;
mod chart;
mod commands;
mod markdown;
mod metrics;
mod nth;
mod resources;

use std::{
    fs,
    path::{Path, PathBuf},
};

const REWRITE: &str = "UPDATE_REFERENCE=1 cargo test --workspace --bin davit reference";

struct Page {
    file: &'static str,
    title: &'static str,
    covers: &'static str,
    body: fn() -> String,
}

const PAGES: [Page; 7] = [
    Page {
        file: "commands.md",
        title: "Commands and flags",
        covers: "Every command, with each flag, its variable and its default",
        body: commands::page,
    },
    Page {
        file: "resources.md",
        title: "Custom resources",
        covers: "Every field of NodeDisruption, DisruptionPolicy and NodeRollout",
        body: resources::page,
    },
    Page { file: "chart.md", title: "Chart values", covers: "Every value of the chart", body: chart::values },
    Page {
        file: "aws.md",
        title: "The AWS stack",
        covers: "The CloudFormation template's parameters, events and IAM permissions",
        body: aws::page,
    },
    Page { file: "metrics.md", title: "Metrics", covers: "Every Prometheus metric", body: metrics::page },
    Page {
        file: "alerts.md",
        title: "Alerts",
        covers: "The chart's alerts, and what to do about each",
        body: chart::alerts,
    },
    Page {
        file: "nth.md",
        title: "NTH's flags",
        covers: "What `davit nth` does with each flag of aws-node-termination-handler",
        body: nth::page,
    },
];

#[test]
fn the_reference_matches_the_code() {
    check("docs/reference.md", &index());
    for page in PAGES {
        let preface = "This page is part of the [generated reference](../reference.md).";
        let text = format!("# {}\n\n{preface}\n{}", page.title, (page.body)());
        check(&format!("docs/reference/{}", page.file), &text);
    }
}

fn index() -> String {
    let rows =
        PAGES.map(|page| vec![format!("[{}](reference/{})", page.title, page.file), page.covers.into()]);
    format!(
        "# Reference\n\nThese pages are generated from the code, the chart and the CloudFormation template. \
         To rewrite them, run `{REWRITE}`.\n{}\n\
         Labels, annotations and Events are listed [on a page of their own](names.md).\n",
        markdown::table(&["Page", "Covers"], rows)
    )
}

fn check(file: &str, wanted: &str) {
    let path = in_project(file);
    if std::env::var_os("UPDATE_REFERENCE").is_some() {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, wanted).unwrap();
    }
    let stored = fs::read_to_string(path).unwrap_or_default().replace("\r\n", "\n");
    assert!(stored == wanted, "{file} is stale; run `{REWRITE}`");
}

fn in_project(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(file)
}

fn read(file: &str) -> String {
    fs::read_to_string(in_project(file)).unwrap()
}

//! The dashboard and the alerts, against the series that a running davit exposes.

use std::fs;

use anyhow::{Result, ensure};
use davit_lab::{Chart, Fault, Workload, eventually, object::items};
use serde_json::{Value, json};

use crate::world::World;

/// Labels that Prometheus adds.
const TARGET_LABELS: [&str; 2] = ["job", "pod"];

fn queries() -> Result<Vec<String>> {
    let read = |name: &str| fs::read_to_string(Chart::directory().join("files").join(name));
    let (dashboard, alerts): (Value, Value) =
        (read("dashboard.json")?.parse()?, serde_saphyr::from_str(&read("alerts.yaml")?)?);
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let rules = items(&alerts["groups"]).iter().flat_map(|group| items(&group["rules"]));
    let variables =
        items(&dashboard["templating"]["list"]).iter().filter(|variable| variable["type"] == "query");
    let queries =
        targets.chain(rules).map(|query| &query["expr"]).chain(variables.map(|variable| &variable["query"]));
    Ok(queries.map(|query| query.as_str().unwrap().to_owned()).collect())
}

/// The list in `text`, up to `end`, without Prometheus's own labels.
fn labels(text: &str, end: char) -> impl Iterator<Item = &str> {
    let list = text.split(end).next().unwrap_or_default().split(',').map(str::trim);
    list.filter(|label| {
        !label.is_empty() && !TARGET_LABELS.contains(&label.split('=').next().unwrap_or_default())
    })
}

/// Whether the series matches a label selector. Of a list of alternatives, any one will do.
fn has(series: &str, label: &str) -> bool {
    let Some((name, values)) = label.split_once("=~") else { return series.contains(label) };
    values.trim_matches('"').split('|').any(|value| series.contains(&format!("{name}=\"{value}\"")))
}

/// Each metric in the query must have a series with the labels that the query selects and groups by.
fn check(query: &str, series: &[String]) -> Result<()> {
    ensure!(query.contains("davit_"), "{query} names no metric");
    let groups: Vec<_> = query
        .split("by (")
        .skip(1)
        .flat_map(|list| labels(list, ')'))
        .map(|label| format!("{label}="))
        .collect();
    for (start, _) in query.match_indices("davit_") {
        let rest = &query[start..];
        let (name, rest) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len()));
        let mut wanted: Vec<_> = labels(rest.strip_prefix('{').unwrap_or_default(), '}').collect();
        wanted.extend(groups.iter().map(String::as_str));
        let matches = |series: &String| {
            series.split('{').next() == Some(name) && wanted.iter().all(|label| has(series, label))
        };
        ensure!(series.iter().any(matches), "no series is {name} with {wanted:?}, as in {query}");
    }
    Ok(())
}

#[tokio::test]
async fn every_metric_and_label_that_the_dashboard_and_alerts_name_exists() -> Result<()> {
    let (world, guard) = World::guarded("dashboard", 2).await?;
    world.run_guarded(world.app("db", 0)).await?;
    // Its replacement fits nowhere else, so it stays down.
    let hostname = json!({"kubernetes.io/hostname": world.nodes[0].name});
    world.api.create(&Workload::new(world.name, "web").with("nodeSelector", hostname).deployment(1)).await?;
    let path = format!("/apis/apps/v1/namespaces/{}/deployments/web", world.name);
    world.await_object(&path, "to run", |it: &Value| it["status"]["readyReplicas"] == 1).await?;
    // Some series appear only with their first occurrence.
    let mut is_first = true;
    world
        .proxy
        .inject(move |call| (call.is_watch() && std::mem::take(&mut is_first)).then_some(Fault::Refuse(500)));
    let davit = guard.start(&world.api, world.launch()).await?;
    world.reclaim_in(0, 3600);
    world.await_blocked(0, 1).await?;
    world.govern(json!({"paused": true})).await?;
    world.drain_by_hand(1).await?;

    let queries = queries()?;
    let series = eventually("every series", || async {
        let series: Vec<_> = davit.metrics().await?.into_keys().collect();
        queries.iter().try_for_each(|query| check(query, &series))?;
        Ok(series)
    })
    .await?;
    for wrong in ["davit_lead", "davit_disruptions{phase=\"Busy\"}", "sum by (node) (davit_leader)"] {
        assert!(check(wrong, &series).is_err(), "{wrong}");
    }
    Ok(())
}

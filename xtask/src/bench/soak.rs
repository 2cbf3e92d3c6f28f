//! `cargo xtask bench soak`: plays one worst day after another, and fails if memory or the number of series grows.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use davit_lab::{Api, RECORDS, WorstDay, eventually, object::name};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::cargo::DavitBinary;

/// How much more than in its first half the run's second half may use.
const GROWTH_MAX: f64 = 1.1;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    davit: DavitBinary,
    #[arg(long, value_name = "N", default_value_t = 30)]
    minutes: u32,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let mut day = WorstDay::prepare(&arguments.davit.or_build_in("release")?).await?;
    let (began, mut rows) = (Instant::now(), Vec::new());
    println!("Minute  Controller KiB  Sizing KiB  Series  Records  Slots");
    while rows.len() < 2 || began.elapsed() < Duration::from_secs(60) * arguments.minutes {
        // The leader is spared, since a killed one would take its memory with it.
        day.pass(false).await?;
        let (mut memory, mut series) = (0, 0);
        for davit in &day.controllers {
            memory = memory.max(davit.process.memory_kib()?);
            series = series.max(davit.metrics().await?.len() as u64);
        }
        let ledger = day.api.get("/api/v1/namespaces/shop/configmaps/davit-ledger").await?;
        let slots = ledger["data"]["slots"].as_str().unwrap_or_default().matches("\"record\"").count();
        let (sizing, records) = (day.sizing.process.memory_kib()?, age_records(&day.api).await?);
        let minute = began.elapsed().as_secs_f64() / 60.0;
        println!("{minute:6.1}  {memory:14}  {sizing:10}  {series:6}  {records:7}  {slots:5}");
        rows.push([memory, sizing, series]);
    }
    let (early, late) = rows.split_at(rows.len() / 2);
    for (column, what) in
        ["the controller's memory", "the recommender's memory", "the number of series"].iter().enumerate()
    {
        let [early, late] = [early, late].map(|rows| rows.iter().map(|row| row[column]).max().unwrap_or(0));
        ensure!(late as f64 <= early as f64 * GROWTH_MAX, "{what} grew from {early} to {late}");
    }
    println!("{} days passed, and every promise held", rows.len());
    Ok(())
}

/// Dates the end of every record a day back, and waits for davit to collect them. Returns how many there were.
async fn age_records(api: &Api) -> Result<usize> {
    let (records, yesterday) = (api.list(RECORDS).await?, Timestamp::now() - SignedDuration::from_hours(24));
    for record in &records {
        api.merge(&format!("{RECORDS}/{}/status", name(record)), &json!({"status": {"endedAt": yesterday}}))
            .await?;
    }
    eventually("the records to be collected", || async {
        ensure!(api.list(RECORDS).await?.is_empty(), "some are left");
        Ok(records.len())
    })
    .await
}

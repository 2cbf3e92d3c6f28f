//! `davit rightsize`: what each container should request.
//!
//! This file reads the cluster and Prometheus. `data.rs` has the JSON, YAML and CSV, `table.rs` the table and `page.rs`
//! the HTML, and those two share `wording.rs`. `manifests.rs` prints VPAs and patches.

mod data;
mod manifests;
mod page;
mod progress;
mod table;
#[cfg(test)]
mod tests;
mod wording;

use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use davit_api::{request, wire::ListedOwner};
use davit_core::{
    jobs::vpa::{PastOfWorkload, RecommendSettings, UpdateMode},
    kernel::Selector,
    whatif::rightsize::{Advised, App, Inventory, Manifest, Source},
};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use progress::Progress;

use super::{
    output::{self, Style},
    session::Session,
};
use crate::{
    args::{
        help::COMMON,
        values::{self, cleaned},
        vpa::{prometheus::PrometheusArgs, tuning::TuningArgs},
    },
    prometheus::history::{CALLS_IN_FLIGHT, Reader},
};

/// The arguments of `davit rightsize`.
#[derive(clap::Args)]
#[group(id = "rightsize")]
#[command(next_help_heading = COMMON)]
// The gates' flag is the one that people know, and `davit run` has both.
#[command(mut_arg("prometheus_address", |flag| flag.alias("prometheus-url")))]
pub struct Args {
    /// Only the workloads of this namespace. By default those of all
    #[arg(short, long, value_name = "NAME", value_parser = cleaned(values::object_name))]
    namespace: Option<String>,
    /// The workloads of all namespaces, even with --namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only the workloads whose labels, with those of their pods, match
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = cleaned(values::parsed::<Selector>))]
    selector: Option<Selector>,
    /// Print data, a page, a table with more in it, or the VPAs or patches that would apply the advice
    #[arg(short, long, value_name = "FORMAT", ignore_case = true)]
    output: Option<Format>,
    /// Also write the page, which plots use against request and target, to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The updateMode of the VPAs that -o vpa prints
    #[arg(long, value_name = "MODE", default_value = "InPlaceOrRecreate", value_parser = cleaned(update_mode))]
    update_mode: UpdateMode,
    #[command(flatten)]
    prometheus: PrometheusArgs,
    #[command(flatten)]
    tuning: TuningArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
    Csv,
    Html,
    Wide,
    Vpa,
    Patch,
}

fn update_mode(value: &str) -> Result<UpdateMode, &'static str> {
    let mode = UpdateMode::ALL.iter().find(|mode| mode.as_str().eq_ignore_ascii_case(value));
    mode.copied().ok_or("write InPlaceOrRecreate, InPlace, Recreate, Initial or Off")
}

/// All that the formats are made from.
struct Report<'a> {
    apps: Vec<Advised<'a>>,
    inventory: &'a Inventory,
    settings: RecommendSettings,
    has_prometheus: bool,
    now: Timestamp,
}

/// Prints the advice, and returns whether some workload's history could not be read.
pub async fn run(session: &Session, args: Args) -> Result<bool> {
    let (settings, now) = (args.tuning.settings(), session.now());
    let reader = args.prometheus.connect(settings.clone())?;
    if let Some(reader) = &reader {
        reader.check(now).await.map_err(Error::msg)?;
    }
    let namespace = args.namespace.as_deref().filter(|_| !args.all_namespaces).unwrap_or_default();
    let inventory =
        list(session, namespace, matches!(args.output, Some(Format::Vpa | Format::Patch))).await?;
    let apps = inventory.apps(&args.selector.unwrap_or_default());
    let mut pasts = match &reader {
        Some(reader) => read(reader, &apps, now).await.into_iter(),
        None => Vec::new().into_iter(),
    };
    let apps = apps.into_iter().map(|app| app.advised(&settings, pasts.next(), now)).collect();
    let report = Report { apps, inventory: &inventory, settings, has_prometheus: reader.is_some(), now };

    let is_page = args.html.as_ref().is_some_and(|path| path.as_os_str() == "-");
    let printed = output::print(&match if is_page { Some(Format::Html) } else { args.output } {
        Some(Format::Json) => output::json(&data::Data::of(&report))?,
        Some(Format::Yaml) => output::yaml(&data::Data::of(&report))?,
        Some(Format::Csv) => data::csv(&report)?,
        Some(Format::Html) => page::render(&report),
        Some(Format::Vpa) => manifests::vpas(&report, args.update_mode)?,
        Some(Format::Patch) => manifests::patches(&report)?,
        Some(Format::Wide) => table::render(&report, Style::of_stdout(true)),
        Some(Format::Table) | None => table::render(&report, Style::of_stdout(false)),
    });
    if let Some(path) = args.html.filter(|_| !is_page) {
        std::fs::write(&path, page::render(&report))
            .with_context(|| format!("Cannot write {}", path.display()))?;
        output::remark(&format!("Wrote {}.", path.display()));
    }
    printed?;
    report.remarks(reader.as_ref()).iter().for_each(|remark| output::remark(remark));
    Ok(report.apps.iter().any(|app| app.failure.is_some()))
}

impl Report<'_> {
    /// What goes to standard error, whatever the format.
    fn remarks(&self, reader: Option<&Reader>) -> Vec<String> {
        let mut remarks: Vec<_> =
            wording::failures(self).into_iter().map(|it| format!("warning: {it}")).collect();
        let is_blank = |app: &Advised<'_>| {
            app.failure.is_none() && app.containers.iter().all(|it| it.source != Some(Source::Prometheus))
        };
        match (reader, self.apps.first()) {
            (_, None) => remarks.push("No workload matches; check --namespace and --selector.".into()),
            (Some(reader), Some(first)) if self.apps.iter().all(is_blank) => {
                remarks.push(format!("warning: {}", reader.absence(&first.app.workload.namespace)));
            }
            (Some(_), _) => {}
            (None, _) => remarks.push(wording::HOW_TO_GET_MORE.into()),
        }
        remarks
    }
}

/// What `is_applied` must not fight an HPA, break a LimitRange or take a VPA over, so it cannot do without them.
async fn list(session: &Session, namespace: &str, is_applied: bool) -> Result<Inventory> {
    async fn owners<const PLACE: usize>(session: &Session, namespace: &str) -> Result<Vec<Manifest>> {
        let all =
            session.list::<ListedOwner<PLACE>>(&request::all_in::<ListedOwner<PLACE>>(namespace)).await?;
        Ok(all.into_iter().map(|it| it.0).collect())
    }
    // One after another, since each holds a page of JSON while it is read.
    let manifests = [
        owners::<0>(session, namespace).await?,
        owners::<1>(session, namespace).await?,
        owners::<2>(session, namespace).await?,
        owners::<3>(session, namespace).await?,
        owners::<4>(session, namespace).await?,
        owners::<5>(session, namespace).await?,
    ];
    Ok(Inventory {
        manifests: manifests.into_iter().flatten().collect(),
        pods: session.list(&request::all_in::<davit_core::cluster::Pod>(namespace)).await?,
        vpas: session.any_in(namespace).await?.whole_if(is_applied)?,
        checkpoints: session.any_in(namespace).await?.items,
        autoscalers: session.any_in(namespace).await?.whole_if(is_applied)?,
        limit_ranges: session.any_in(namespace).await?.whole_if(is_applied)?,
    })
}

/// The past of each workload, in their order, which keeps each namespace's together.
async fn read(reader: &Reader, apps: &[App<'_>], now: Timestamp) -> Vec<PastOfWorkload> {
    let progress = Progress::start(apps.len());
    let read_namespace = async |apps: &[App<'_>]| {
        let requests: Vec<_> = apps.iter().map(App::request).collect();
        reader.read(&requests, now, || progress.advance(1)).await.unwrap_or_else(|why| {
            progress.advance(apps.len());
            vec![Err(why); apps.len()]
        })
    };
    let namespaces = apps.chunk_by(|one, next| one.workload.namespace == next.workload.namespace);
    stream::iter(namespaces).map(&read_namespace).buffered(CALLS_IN_FLIGHT).concat().await
}

//! The time that the guard takes to answer, over TLS and in the large cluster.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use davit_lab::{Machine, Port, Scratch, client_trusting, guard::review};
use tokio::time::{MissedTickBehavior, interval};

use super::host::Host;
use crate::server::Kind;

const REVIEWS: usize = 10_000;
/// The reviews are spread out, so that they meet whatever else the control loop does.
const PERIOD: Duration = Duration::from_millis(2);

/// The guard's port and certificate. The in-memory server holds no Secrets, and calls no webhook.
pub struct Webhook {
    pub flags: Vec<String>,
    port: Port,
    certificate: String,
    _files: Scratch,
}

impl Webhook {
    pub fn new() -> Result<Self> {
        let (files, port) = (Scratch::new()?, Port::claim()?);
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let certificate = made.cert.pem();
        let (chain, key) = (
            files.write("tls.crt", &certificate)?,
            files.write("tls.key", &made.signing_key.serialize_pem())?,
        );
        let flags = vec![
            "--guard-evictions".into(),
            "--register-webhook=false".into(),
            format!("--admission-port={port}"),
            format!("--tls-cert-file={}", chain.display()),
            format!("--client-ca-file={}", chain.display()),
            format!("--tls-private-key={}", key.display()),
        ];
        Ok(Self { flags, port, certificate, _files: files })
    }

    /// Asks again and again for the pods of these machines, and prints how long the answers took.
    ///
    /// A node's first eviction waits for its slot, which takes writes. It is timed apart from the rest.
    pub async fn measure(&self, host: &Host, machines: &[Machine]) -> Result<()> {
        let client = client_trusting(&BASE64_STANDARD.encode(&self.certificate), &self.port).await?;
        let ask = async |review| {
            let began = Instant::now();
            let response = client.post("/evictions", review).await?["response"].take();
            let is_unguarded = response["warnings"].to_string().contains("not guarded");
            ensure!(
                response["allowed"].is_boolean() && !is_unguarded,
                "the guard did not decide: {response}"
            );
            Ok(began.elapsed())
        };
        let mut by_node = Vec::new();
        for machine in machines {
            let server = &mut host.lock().server;
            let pods = server.store.pods_on(&machine.name).map(|pod| review(pod.namespace(), pod.name()));
            by_node.push(pods.collect::<Vec<_>>());
        }
        let mut rounds = Vec::new();
        for reviews in &by_node {
            let mut slowest = Duration::ZERO;
            for review in reviews {
                slowest = slowest.max(ask(review).await?);
            }
            rounds.push(slowest);
        }
        let records =
            host.lock().server.store.all(Kind::Record).filter(|it| it.spec()["cause"] == "Eviction").count();
        ensure!(records >= machines.len(), "only {records} nodes have a record of their evictions");

        let (mut ticks, mut times) = (interval(PERIOD), Vec::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for review in by_node.iter().flatten().cycle().take(REVIEWS) {
            ticks.tick().await;
            times.push(ask(review).await?);
        }
        println!(
            "  The first eviction from each of {} nodes, with its slot: {}",
            machines.len(),
            spread(rounds)
        );
        println!("  {REVIEWS} more evictions from them, over TLS: {}", spread(times));
        Ok(())
    }
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let [median, high, slowest] =
        [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
    format!("median {median:.2?}, 99th percentile {high:.2?}, slowest {slowest:.2?}")
}

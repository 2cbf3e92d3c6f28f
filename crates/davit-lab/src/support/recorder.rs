//! A proxy that records a client's HTTP requests, and can send them again without the client.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, task::JoinSet};

use crate::{
    lock,
    serve::{Server, fetch_bytes, reply},
};

/// Stands before a plain HTTP server that answers in JSON. It ends when dropped.
pub struct Recorder {
    server: Server,
    host: String,
    tape: Arc<Mutex<Tape>>,
}

#[derive(Default)]
struct Tape {
    /// Each request as the client sent it, and the status that it got.
    calls: Vec<(Request<Bytes>, StatusCode)>,
    in_flight: usize,
    in_flight_max: usize,
}

/// What sending the recorded requests again came to.
#[derive(Clone, Copy, Debug)]
pub struct Replay {
    /// From the first request until the end of the last reply.
    pub time: Duration,
    /// The size of the replies' bodies, as they were sent.
    pub bytes: usize,
}

impl Recorder {
    /// Starts a proxy for the server at `url`, which has no path.
    pub fn start(url: &str) -> Result<Self> {
        let host = url.strip_prefix("http://").context("only plain HTTP can be recorded")?.to_owned();
        let tape = Arc::<Mutex<Tape>>::default();
        let (url, shared) = (url.to_owned(), tape.clone());
        let server = Server::start(move |request: Request<Bytes>| {
            let (url, tape) = (url.clone(), shared.clone());
            async move {
                let mut forwarded = request.clone();
                *forwarded.uri_mut() = format!("{url}{}", request.uri()).parse()?;
                // The reply is passed on as text. A replay asks for whatever encoding the client did.
                forwarded.headers_mut().remove("accept-encoding");
                lock(&tape).begin();
                let response = fetch_bytes(forwarded).await;
                lock(&tape).in_flight -= 1;
                let (parts, body) = response?.into_parts();
                lock(&tape).calls.push((request, parts.status));
                Ok(reply(parts.status.as_u16(), "application/json", body))
            }
        })?;
        Ok(Self { server, host, tape })
    }

    /// The address to give the client.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// How many requests have been answered.
    pub fn requests(&self) -> usize {
        lock(&self.tape).calls.len()
    }

    /// The most requests that the client has had open at once.
    pub fn concurrency(&self) -> usize {
        lock(&self.tape).in_flight_max
    }

    /// Sends every request straight to the server, over as many connections as the client kept busy, and discards
    /// the replies. Each must have the status that it had before.
    pub async fn replay(&self) -> Result<Replay> {
        let calls = Arc::new(Mutex::new(lock(&self.tape).calls.clone().into_iter()));
        let (began, mut connections) = (Instant::now(), JoinSet::new());
        for _ in 0..self.concurrency() {
            let calls = calls.clone();
            connections.spawn(send_in_turn(self.host.clone(), move || lock(&calls).next()));
        }
        let bytes = connections.join_all().await.into_iter().sum::<Result<_>>()?;
        Ok(Replay { time: began.elapsed(), bytes })
    }
}

impl Tape {
    fn begin(&mut self) {
        self.in_flight += 1;
        self.in_flight_max = self.in_flight_max.max(self.in_flight);
    }
}

/// Sends requests over one connection until `next` has none, and returns the size of the replies.
async fn send_in_turn(
    host: String,
    next: impl Fn() -> Option<(Request<Bytes>, StatusCode)>,
) -> Result<usize> {
    let stream = TcpStream::connect(&host).await.with_context(|| format!("connecting to {host}"))?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let mut bytes = 0;
    while let Some((request, status)) = next() {
        sender.ready().await?;
        let mut response = sender.send_request(request.map(Full::new)).await?;
        ensure!(response.status() == status, "a request that got {status} now got {}", response.status());
        while let Some(frame) = response.frame().await {
            bytes += frame?.data_ref().map_or(0, Bytes::len);
        }
    }
    Ok(bytes)
}

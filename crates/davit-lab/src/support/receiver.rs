//! Stand-ins for a webhook's receiver, and for the proxy in front of it.

use std::{
    net::Ipv4Addr,
    sync::{Arc, Mutex},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, Request};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::{
    lock,
    serve::{Server, reply},
};

/// One request that a [`Receiver`] got.
#[derive(Clone, Debug)]
pub struct Post {
    /// When the request arrived.
    pub at: Instant,
    /// The path and query of the request.
    pub target: String,
    /// Every header, as it was sent.
    pub headers: HeaderMap,
    /// The body, read as UTF-8.
    pub body: String,
    /// The status of the answer, or `None` if the request was left to hang.
    pub status: Option<u16>,
}

/// An HTTP server that records every request, and answers with the status that the test has chosen.
pub struct Receiver {
    server: Server,
    status: Arc<Mutex<Option<u16>>>,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl Receiver {
    /// The seconds that a 429 asks for.
    pub const RETRY_AFTER: u64 = 2;

    /// Listens on a free loopback port, and answers 200 at first.
    pub fn start() -> Result<Self> {
        let (status, posts) = (Arc::new(Mutex::new(Some(200))), Arc::<Mutex<Vec<Post>>>::default());
        let shared = (status.clone(), posts.clone());
        let server = Server::start(move |request: Request<Bytes>| {
            let (status, target) = (*lock(&shared.0), request.uri().to_string());
            let body = String::from_utf8_lossy(request.body()).into_owned();
            lock(&shared.1).push(Post {
                at: Instant::now(),
                target: target.clone(),
                headers: request.headers().clone(),
                body,
                status,
            });
            async move {
                let Some(status) = status else { return std::future::pending().await };
                // Like many real servers, the receiver quotes the path in its answer.
                let mut response = reply(status, "text/plain", target);
                if status == 429 {
                    response.headers_mut().insert("retry-after", Self::RETRY_AFTER.into());
                }
                Ok(response)
            }
        })?;
        Ok(Self { server, status, posts })
    }

    /// The address to give davit as its webhook.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Sets the status of every later answer. `None` leaves the requests hanging.
    pub fn answer(&self, status: Option<u16>) {
        *lock(&self.status) = status;
    }

    /// Every request so far, in order of arrival.
    pub fn posts(&self) -> Vec<Post> {
        lock(&self.posts).clone()
    }
}

/// An HTTP proxy that takes CONNECT, to loopback only.
pub struct TunnelProxy {
    /// Where the proxy listens, as `host:port`.
    pub address: String,
    heads: Arc<Mutex<Vec<String>>>,
    _task: JoinSet<()>,
}

impl TunnelProxy {
    /// Listens on a free loopback port until dropped.
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, heads) = (listener.local_addr()?.to_string(), Arc::<Mutex<Vec<String>>>::default());
        let (mut task, seen) = (JoinSet::new(), heads.clone());
        task.spawn(async move {
            let mut tunnels = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                tunnels.spawn(tunnel(stream, seen.clone()));
            }
        });
        Ok(Self { address, heads, _task: task })
    }

    /// The request line and headers of each CONNECT.
    pub fn heads(&self) -> Vec<String> {
        lock(&self.heads).clone()
    }
}

async fn tunnel(stream: TcpStream, heads: Arc<Mutex<Vec<String>>>) -> Result<()> {
    let (mut client, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        ensure!(client.read_line(&mut head).await? > 0, "the request was cut short");
    }
    lock(&heads).push(head.clone());
    let port = head.strip_prefix("CONNECT 127.0.0.1:").and_then(|rest| rest.split(' ').next());
    let port: u16 = port.context("not a CONNECT to loopback")?.parse()?;
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

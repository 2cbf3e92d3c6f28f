//! The little HTTP that the stand-ins and the proxy need.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpSocket, TcpStream},
    task::JoinSet,
};

/// The body of a reply, which may be a stream.
pub type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

/// A server on a free loopback port. Dropping it closes every connection.
pub struct Server {
    address: SocketAddr,
    _task: JoinSet<()>,
}

impl Server {
    /// Has `handle` answer every request. An error from it closes the connection without a reply.
    pub fn start<H, F>(handle: H) -> Result<Self>
    where
        H: Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Result<Response<Body>>> + Send + 'static,
    {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(1024)?;
        let address = listener.local_addr()?;
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        connections.spawn(serve_connection(stream, handle.clone()));
                    }
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, _task: task })
    }

    /// The server's plain HTTP address, with no trailing slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

async fn serve_connection<H, F>(stream: TcpStream, handle: H) -> Result<()>
where
    H: Fn(Request<Bytes>) -> F + Clone,
    F: Future<Output = Result<Response<Body>>>,
{
    stream.set_nodelay(true)?;
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let handle = handle.clone();
        async move {
            let (parts, body) = request.into_parts();
            handle(Request::from_parts(parts, body.collect().await?.to_bytes())).await
        }
    });
    let builder = hyper::server::conn::http1::Builder::new();
    Ok(builder.serve_connection(TokioIo::new(stream), service).await?)
}

/// A complete reply. A `status` that is not valid becomes 502.
pub fn reply(status: u16, content_type: &'static str, body: String) -> Response<Body> {
    let body = Full::from(body).map_err(|never: Infallible| match never {});
    let mut response = Response::new(body.boxed_unsync());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    response.headers_mut().insert("content-type", HeaderValue::from_static(content_type));
    response
}

/// Sends one plain HTTP request and reads the whole reply.
pub async fn fetch(request: Request<String>) -> Result<Response<String>> {
    fetch_bytes(request.map(Bytes::from)).await
}

/// As [`fetch`], for a request whose body is not text.
pub async fn fetch_bytes(request: Request<Bytes>) -> Result<Response<String>> {
    let (mut parts, body) = request.into_parts();
    let host = parts.uri.authority().context("the URL has no host")?.to_string();
    parts.headers.insert("host", host.parse()?);
    parts.uri = parts.uri.path_and_query().map_or("/", |path| path.as_str()).parse()?;
    let stream = TcpStream::connect(&host).await.with_context(|| format!("connecting to {host}"))?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let (parts, body) = sender.send_request(Request::from_parts(parts, Full::new(body))).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    Ok(Response::from_parts(parts, String::from_utf8_lossy(&body).into_owned()))
}

//! The webhooks' HTTPS server. The API server lets a pod or an eviction through whatever error it is answered with.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use davit_controller::{Environment, admission, guard};
use http::{Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpStream,
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use crate::http_server::listener::{self, Waiting};

/// This is twice the largest object that etcd stores, with room to spare, because an update carries the old object
/// too.
const BODY_BYTES_MAX: usize = 5 << 20;
/// The review of an eviction has about a kilobyte, and the rest is room for a caller with many groups. A larger one
/// is refused unread, so that it takes no time from the others.
const EVICTION_BYTES_MAX: usize = 256 << 10;
/// Every connection may hold a body of this size, so no crowd of large reviews keeps an ordinary one out.
const SMALL_BODY_BYTES: usize = 64 << 10;
/// What all larger bodies, and the answers to them, may hold together.
const LARGE_BODIES_BYTES_MAX: usize = 20 << 20;
const HEAD_BYTES_MAX: usize = 32 << 10;
/// How long a client may take over a handshake, and again over a body.
const READ_TIME_MAX: Duration = Duration::from_secs(5);
/// This is longer than the API server keeps an idle connection, so that it never sends on one that is closing.
const IDLE_TIME_MAX: Duration = Duration::from_secs(120);

type Refusal = (StatusCode, String);

struct Server {
    env: Arc<Environment>,
    controller: Handle,
    /// Without the sizing webhook, every path is the guard's.
    sizes: bool,
    tls: watch::Receiver<Option<TlsAcceptor>>,
    /// The allowance for large bodies, with one permit for each byte.
    memory: Arc<Semaphore>,
}

/// Bytes that count against the server's memory until they are dropped.
#[derive(Default)]
struct Counted {
    bytes: Vec<u8>,
    permit: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Counted {
    /// Adds bytes, or returns `None` if there is no room. Only bytes that have arrived count, so a promised length
    /// reserves nothing.
    fn extended(mut self, more: &[u8], memory: &Arc<Semaphore>) -> Option<Self> {
        if self.bytes.len() + more.len() > SMALL_BODY_BYTES {
            let permit = memory.clone().try_acquire_many_owned(more.len().try_into().ok()?).ok()?;
            match &mut self.permit {
                Some(held) => held.merge(permit),
                None => self.permit = Some(permit),
            }
        }
        self.bytes.extend_from_slice(more);
        Some(self)
    }
}

/// Serves reviews until the process ends. Connections are closed at once until `tls` has a certificate.
pub(super) fn serve(
    address: SocketAddr,
    tls: watch::Receiver<Option<TlsAcceptor>>,
    env: Environment,
    sizes: bool,
) -> io::Result<SocketAddr> {
    let memory = Arc::new(Semaphore::new(LARGE_BODIES_BYTES_MAX));
    let server = Arc::new(Server { env: Arc::new(env), controller: Handle::current(), sizes, tls, memory });
    listener::serve(address, IDLE_TIME_MAX, move |stream, waiting| server.clone().converse(stream, waiting))
}

impl Server {
    async fn converse(self: Arc<Self>, stream: TcpStream, waiting: Waiting) {
        let Some(acceptor) = self.tls.borrow().clone() else { return };
        let _ = stream.set_nodelay(true);
        let Ok(Ok(stream)) = timeout(READ_TIME_MAX, acceptor.accept(stream)).await else { return };
        waiting.restart();
        let service = service_fn(|request| async {
            waiting.restart();
            let answer = self.answer(request, &waiting).await;
            waiting.restart();
            Ok::<_, Infallible>(respond(answer))
        });
        let _ = http1::Builder::new()
            .max_buf_size(HEAD_BYTES_MAX)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }

    async fn answer(&self, request: Request<Incoming>, waiting: &Waiting) -> Result<Counted, Refusal> {
        if request.method() != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "POST an AdmissionReview.".into()));
        }
        let is_eviction = !self.sizes || request.uri().path().ends_with(davit_api::guard::PATH);
        let limit = if is_eviction { EVICTION_BYTES_MAX } else { BODY_BYTES_MAX };
        let body = timeout(READ_TIME_MAX, self.read(request.into_body(), limit))
            .await
            .map_err(|_| cut_short())??;
        waiting.restart_after(admission::PATIENCE.max(guard::PATIENCE));
        let answer = match is_eviction {
            true => guard::review(&self.env, &body.bytes).await,
            false => admission::review(&self.env, &self.controller, &body.bytes).await,
        };
        let answer = answer.map_err(|error| {
            (StatusCode::BAD_REQUEST, format!("That is no AdmissionReview: {:.200}.", error.to_string()))
        })?;
        drop(body);
        Counted::default().extended(answer.to_string().as_bytes(), &self.memory).ok_or_else(busy)
    }

    /// A body for which there is no room is still read to its end, or its sender would never hear the refusal.
    async fn read(&self, mut body: Incoming, limit: usize) -> Result<Counted, Refusal> {
        let mut kept = Some(Counted::default());
        let mut length = 0;
        while body.size_hint().lower().saturating_add(length) <= limit as u64 {
            let Some(frame) = body.frame().await else { return kept.ok_or_else(busy) };
            let chunk = frame.map_err(|_| cut_short())?.into_data().unwrap_or_default();
            length += chunk.len() as u64;
            kept = kept.and_then(|kept| kept.extended(&chunk, &self.memory));
        }
        Err((StatusCode::PAYLOAD_TOO_LARGE, format!("A review has at most {} KiB.", limit >> 10)))
    }
}

fn cut_short() -> Refusal {
    (StatusCode::BAD_REQUEST, "The body did not arrive.".into())
}

fn busy() -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, "Too many large reviews are under way.".into())
}

fn respond(answer: Result<Counted, Refusal>) -> Response<Full<Bytes>> {
    let (status, kind, body) = match answer {
        Ok(json) => (StatusCode::OK, "application/json", Bytes::from_owner(json)),
        Err((status, text)) => (status, "text/plain; charset=utf-8", (text + "\n").into()),
    };
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(kind));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_bodies_share_one_allowance_and_small_ones_need_none() {
        let memory = Arc::new(Semaphore::new(3 * SMALL_BODY_BYTES));
        let body = |chunks: usize| {
            (0..chunks).try_fold(Counted::default(), |body, _| body.extended(&[0; SMALL_BODY_BYTES], &memory))
        };
        let held = body(4);
        assert!(held.is_some() && body(2).is_none() && body(1).is_some());
        drop(held);
        assert!(body(5).is_none() && body(4).is_some());
    }
}

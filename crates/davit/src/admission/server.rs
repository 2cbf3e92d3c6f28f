//! The webhook's HTTPS listener.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use davit_controller::{Environment, admission};
use http::{Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

/// Twice the largest object that etcd stores, as an update carries the old one too, with room to spare.
const BODY_BYTES_MAX: usize = 5 << 20;
const CONNECTIONS_MAX: usize = 512;
/// For a handshake, and for a body.
const READ_TIME_MAX: Duration = Duration::from_secs(5);
/// Longer than the API server keeps an idle connection, so that it never sends on one that is closing.
const IDLE_TIME_MAX: Duration = Duration::from_secs(120);

pub(super) async fn serve(
    listener: TcpListener,
    tls: watch::Receiver<Option<TlsAcceptor>>,
    env: Environment,
) {
    let (slots, env) = (Arc::new(Semaphore::new(CONNECTIONS_MAX)), Arc::new(env));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (Some(acceptor), env) = (tls.borrow().clone(), env.clone()) else { continue };
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
            let Ok(Ok(stream)) = timeout(READ_TIME_MAX, acceptor.accept(stream)).await else { return };
            let service =
                service_fn(|request| async { Ok::<_, Infallible>(respond(answer(request, &env).await)) });
            let mut http = http1::Builder::new();
            let _ = http
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE_TIME_MAX)
                .serve_connection(TokioIo::new(stream), service)
                .await;
            drop(slot);
        });
    }
}

async fn answer(request: Request<Incoming>, env: &Environment) -> Result<String, (StatusCode, String)> {
    let too_large =
        || (StatusCode::PAYLOAD_TOO_LARGE, format!("A review has at most {} MiB.", BODY_BYTES_MAX >> 20));
    if request.method() != Method::POST {
        return Err((StatusCode::METHOD_NOT_ALLOWED, "POST an AdmissionReview.".into()));
    }
    if request.body().size_hint().lower() > BODY_BYTES_MAX as u64 {
        return Err(too_large());
    }
    let body = match timeout(READ_TIME_MAX, Limited::new(request.into_body(), BODY_BYTES_MAX).collect()).await
    {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
        _ => return Err((StatusCode::BAD_REQUEST, "The body did not arrive.".into())),
    };
    let review = admission::review(env, &body).await;
    review
        .map(|it| it.to_string())
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("That is no AdmissionReview: {error}.")))
}

fn respond(answer: Result<String, (StatusCode, String)>) -> Response<Full<Bytes>> {
    let (status, kind, body) = match answer {
        Ok(json) => (StatusCode::OK, "application/json", json),
        Err((status, text)) => (status, "text/plain; charset=utf-8", text + "\n"),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(kind));
    response
}

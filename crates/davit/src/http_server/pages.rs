//! Serves the metrics and the probes.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use davit_controller::Telemetry;
use futures::FutureExt;
use http::{Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;

use super::listener;

/// A connection carries one request, and is closed after this long, so that a stalled client frees its place.
const CONNECTION_TIME_MAX: Duration = Duration::from_secs(10);
const REQUEST_BYTES_MAX: usize = 16 << 10;
const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What the answers are made from.
pub(super) struct Pages {
    pub telemetry: Arc<Telemetry>,
    /// A second path for `/healthz`.
    pub liveness_path: String,
    /// Whether `/healthz` answers with aws-node-termination-handler's JSON.
    pub nth_names: bool,
}

/// Serves every path on the address until the process ends, and returns the address that it got.
pub(super) fn serve(address: SocketAddr, pages: Arc<Pages>) -> Result<SocketAddr> {
    let converse = move |stream, _| {
        let pages = pages.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &pages)))
        });
        let mut http = http1::Builder::new();
        http.keep_alive(false)
            .max_buf_size(REQUEST_BYTES_MAX)
            .serve_connection(TokioIo::new(stream), service)
            .map(drop)
    };
    listener::serve(address, CONNECTION_TIME_MAX, converse)
        .with_context(|| format!("Cannot listen on {address}"))
}

fn answer(path: &str, pages: &Pages) -> Response<Full<Bytes>> {
    let telemetry = &pages.telemetry;
    let path = if path == pages.liveness_path { "/healthz" } else { path };
    let (status, content_type, body) = match path {
        "/metrics" => (StatusCode::OK, OPEN_METRICS, telemetry.render_metrics()),
        "/healthz" if telemetry.is_alive() && pages.nth_names => {
            (StatusCode::OK, "application/json", r#"{"health":"OK"}"#.into())
        }
        "/healthz" if telemetry.is_alive() => (StatusCode::OK, TEXT, "ok\n".into()),
        "/healthz" => (StatusCode::SERVICE_UNAVAILABLE, TEXT, "The control loop has stopped.\n".into()),
        "/readyz" => match telemetry.problems().as_slice() {
            [] => (StatusCode::OK, TEXT, "ok\n".into()),
            problems => (StatusCode::SERVICE_UNAVAILABLE, TEXT, problems.join("\n") + "\n"),
        },
        _ => (StatusCode::NOT_FOUND, TEXT, "Try /metrics, /healthz or /readyz.\n".into()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    response
}

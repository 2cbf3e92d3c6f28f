//! One POST, direct or through a proxy. No error made here holds any part of a URL or a header's value.

use std::{collections::BTreeMap, error::Error, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use davit_controller::PostError;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use tower::{Service, ServiceExt};

type BoxError = Box<dyn Error + Send + Sync>;

pub struct Endpoint {
    url: Uri,
    headers: HeaderMap,
    route: Route,
}

enum Route {
    Direct(Hop),
    /// The proxy is handed the whole request.
    Forwarded(Hop, Uri),
    /// The proxy learns only the host and port, by CONNECT.
    Tunnelled(HttpsConnector<Tunnel<HttpsConnector<HttpConnector>>>),
}

/// Plain HTTP must work on a machine that has no root certificates.
enum Hop {
    Plain(HttpConnector),
    Secure(HttpsConnector<HttpConnector>),
}

impl Endpoint {
    pub fn new(url: &str, proxy: Option<&str>, headers: Option<&str>) -> Result<Self> {
        let (url, credentials) = parse_url(url).context("Check --webhook-url")?;
        let mut headers = parse_headers(headers).context("Check --webhook-headers")?;
        let host = url.authority().map_or("", |authority| authority.as_str());
        headers.insert(header::HOST, HeaderValue::from_str(host)?);
        let user_agent = HeaderValue::from_static(concat!("davit/", env!("CARGO_PKG_VERSION")));
        headers.entry(header::USER_AGENT).or_insert(user_agent);
        if let Some(credentials) = credentials {
            headers.entry(header::AUTHORIZATION).or_insert(credentials);
        }
        let Some(proxy) = proxy else {
            return Ok(Self { route: Route::Direct(Hop::to(&url)?), url, headers });
        };

        let proxy = if proxy.contains("://") { proxy.to_owned() } else { format!("http://{proxy}") };
        let (proxy, credentials) = parse_url(&proxy).context("Check --webhook-proxy")?;
        let route = if is_secure(&url) {
            let tunnel = Tunnel::new(proxy, with_tls(tcp())?);
            Route::Tunnelled(with_tls(credentials.into_iter().fold(tunnel, Tunnel::with_auth))?)
        } else {
            headers.extend(credentials.map(|credentials| (header::PROXY_AUTHORIZATION, credentials)));
            Route::Forwarded(Hop::to(&proxy)?, proxy)
        };
        Ok(Self { url, headers, route })
    }

    pub async fn post(&self, id: &str, body: String) -> Result<(), PostError> {
        let response =
            self.send(id, body).await.map_err(|error| PostError::passing(self.describe(&*error)))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        // The answer's body is left unread: it often quotes the path.
        let message = format!("the receiver answered {status}");
        let may_pass = status.is_server_error()
            || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        let pause =
            response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(PostError { message, retry_after: may_pass.then(|| Duration::from_secs(pause.unwrap_or(0))) })
    }

    async fn send(&self, id: &str, body: String) -> Result<Response<Incoming>, BoxError> {
        let mut request = Request::new(body);
        *request.method_mut() = Method::POST;
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().entry("idempotency-key").or_insert(HeaderValue::from_str(id)?);
        *request.uri_mut() = match (&self.route, self.url.query()) {
            (Route::Forwarded(..), _) => self.url.clone(),
            (_, Some(query)) => format!("{}?{query}", self.url.path()).parse()?,
            (_, None) => self.url.path().parse()?,
        };
        match &self.route {
            Route::Direct(hop) => hop.exchange(&self.url, request).await,
            Route::Forwarded(hop, proxy) => hop.exchange(proxy, request).await,
            Route::Tunnelled(tunnel) => exchange(tunnel.clone(), self.url.clone(), request).await,
        }
    }

    /// A certificate error names the host, and some services put their secret there.
    fn describe(&self, error: &(dyn Error + 'static)) -> String {
        let causes = std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string);
        let text = causes.collect::<Vec<_>>().join(": ");
        match text.find("certificate not valid for name") {
            Some(position) => format!("{}it is for another host", &text[..position]),
            None => text.replace(self.url.host().unwrap_or("://"), "the receiver"),
        }
    }
}

impl Hop {
    fn to(url: &Uri) -> Result<Self> {
        Ok(if is_secure(url) { Self::Secure(with_tls(tcp())?) } else { Self::Plain(tcp()) })
    }

    async fn exchange(&self, url: &Uri, request: Request<String>) -> Result<Response<Incoming>, BoxError> {
        match self {
            Self::Plain(connector) => exchange(connector.clone(), url.clone(), request).await,
            Self::Secure(connector) => exchange(connector.clone(), url.clone(), request).await,
        }
    }
}

/// A connection for each post, and no task: dropping the future closes it.
async fn exchange<C>(connector: C, url: Uri, request: Request<String>) -> Result<Response<Incoming>, BoxError>
where
    C: Service<Uri, Error: Into<BoxError>, Response: hyper::rt::Read + hyper::rt::Write + Unpin>,
{
    let stream = connector.oneshot(url).await.map_err(Into::<BoxError>::into)?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let mut response = std::pin::pin!(sender.send_request(request));
    tokio::select! {
        response = &mut response => return Ok(response?),
        _ = connection => {}
    }
    // The connection hands over its answer, or its error, as it ends.
    Ok(response.await?)
}

fn tcp() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector
}

fn with_tls<C>(connector: C) -> Result<HttpsConnector<C>> {
    let builder = HttpsConnectorBuilder::new()
        .with_provider_and_native_roots(crate::tls_provider())
        .context("The webhook needs root certificates; check SSL_CERT_FILE and SSL_CERT_DIR")?;
    Ok(builder.https_or_http().enable_http1().wrap_connector(connector))
}

fn is_secure(url: &Uri) -> bool {
    url.scheme() == Some(&http::uri::Scheme::HTTPS)
}

/// Returns the URL without its `user:password@`, and that as Basic credentials.
fn parse_url(text: &str) -> Result<(Uri, Option<HeaderValue>)> {
    const EXPECTED: &str = "give a whole URL that begins with https:// or http://";
    let url: Uri = text.parse().map_err(|error| anyhow!("{error}; {EXPECTED}"))?;
    let (Some("http" | "https"), Some(authority)) = (url.scheme_str(), url.authority().cloned()) else {
        bail!(EXPECTED)
    };
    let (user, address) = authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
    ensure!(!authority.host().is_empty(), EXPECTED);
    ensure!(
        address == authority.host() || authority.port().is_some(),
        "its port is not a number up to 65535"
    );
    let mut parts = url.into_parts();
    parts.authority = Some(address.parse()?);
    let mut pair: Vec<u8> = percent_encoding::percent_decode_str(user).collect();
    if !user.contains(':') {
        pair.push(b':');
    }
    let credentials = HeaderValue::from_str(&format!("Basic {}", BASE64_STANDARD.encode(pair)))?;
    Ok((Uri::from_parts(parts)?, (!user.is_empty()).then_some(credentials)))
}

fn parse_headers(text: Option<&str>) -> Result<HeaderMap> {
    let text = text.unwrap_or(r#"{"Content-Type": "application/json"}"#);
    // serde's own message can quote a value.
    let pairs: BTreeMap<String, String> = serde_json::from_str(text).map_err(|error| {
        anyhow!(
            r#"give a JSON object of strings, such as {{"Name": "value"}}; see line {}, column {}"#,
            error.line(),
            error.column()
        )
    })?;
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let name: HeaderName =
            name.trim().parse().context("a name may hold only letters, digits and dashes")?;
        let value = HeaderValue::from_bytes(value.trim().as_bytes())
            .with_context(|| format!("the value of {name} holds a control character"))?;
        // These follow from the body.
        if name != header::CONTENT_LENGTH && name != header::TRANSFER_ENCODING {
            headers.try_insert(name, value)?;
        }
    }
    Ok(headers)
}

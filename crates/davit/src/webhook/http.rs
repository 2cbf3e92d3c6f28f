//! One POST, direct or through a proxy. No error made here holds any part of a URL or a header's value.

use std::{collections::BTreeMap, error::Error};

use anyhow::{Context, Result, anyhow};
use davit_controller::PostError;
use futures::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use hyper::{
    body::Incoming,
    rt::{Read, Write},
};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use tower::{Service, ServiceExt};

use crate::net::{
    proxy::{self, BoxError, Connector, Proxy, is_secure},
    retry_after,
    target::{parse_url, tls},
};

/// The receiver of notifications, and the way to it.
pub struct Endpoint {
    url: Uri,
    headers: HeaderMap,
    route: Route,
}

enum Route {
    /// Plain HTTP must work on a machine that has no root certificates.
    Plain(Connector),
    Secure(HttpsConnector<Connector>),
    /// The proxy at this URL is handed the whole request.
    Forwarded(Connector, Uri),
}

impl Endpoint {
    /// Checks the settings. An error names the flag that is wrong.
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
        let connector = match proxy.map(Proxy::parse).transpose().context("Check --webhook-proxy")? {
            Some(proxy) if !is_secure(&url) && !proxy.is_socks() => {
                if let Some(credentials) = proxy.credentials() {
                    headers.insert(header::PROXY_AUTHORIZATION, credentials);
                }
                let route = Route::Forwarded(proxy::direct_to(proxy.url(), tls)?, proxy.url().clone());
                return Ok(Self { url, headers, route });
            }
            Some(proxy) => proxy.tunnel(tls)?,
            None => proxy::direct(),
        };
        let route = if is_secure(&url) {
            let https = HttpsConnectorBuilder::new().with_tls_config(tls()?).https_only().enable_http1();
            Route::Secure(https.wrap_connector(connector))
        } else {
            Route::Plain(connector)
        };
        Ok(Self { url, headers, route })
    }

    /// Posts once. `id` becomes the Idempotency-Key, and an error says whether another try may help.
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
        let pause = retry_after(response.headers());
        let is_throttled = status == StatusCode::TOO_MANY_REQUESTS || (may_pass && pause.is_some());
        Err(PostError { message, retry_after: may_pass.then(|| pause.unwrap_or_default()), is_throttled })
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
            Route::Plain(connector) => exchange(connector.clone(), self.url.clone(), request).await,
            Route::Secure(connector) => exchange(connector.clone(), self.url.clone(), request).await,
            Route::Forwarded(connector, proxy) => exchange(connector.clone(), proxy.clone(), request).await,
        }
    }

    /// Describes an error without the host, because some services put their secret there.
    fn describe(&self, error: &(dyn Error + 'static)) -> String {
        let causes = std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string);
        let text = causes.collect::<Vec<_>>().join(": ");
        match text.find("certificate not valid for name") {
            Some(position) => format!("{}it is for another host", &text[..position]),
            None => text.replace(self.url.host().unwrap_or("://"), "the receiver"),
        }
    }
}

/// Sends one request on a connection of its own. No task is spawned, so dropping the future closes the connection.
fn exchange<C>(
    connector: C,
    url: Uri,
    request: Request<String>,
) -> BoxFuture<'static, Result<Response<Incoming>, BoxError>>
where
    C: Service<Uri, Error = BoxError, Future: Send, Response: Read + Write + Unpin + Send> + Send + 'static,
{
    Box::pin(async move {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(connector.oneshot(url).await?).await?;
        let mut response = std::pin::pin!(sender.send_request(request));
        tokio::select! {
            response = &mut response => return Ok(response?),
            _ = connection => {}
        }
        // The connection hands over its answer, or its error, as it ends.
        Ok(response.await?)
    })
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
        // The length and the encoding follow from the body.
        if name != header::CONTENT_LENGTH && name != header::TRANSFER_ENCODING {
            headers.try_insert(name, value)?;
        }
    }
    Ok(headers)
}

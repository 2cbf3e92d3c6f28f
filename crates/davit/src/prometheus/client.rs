//! One GET to Prometheus. No error made here holds a credential, or the path or the parameters of the URL.

use anyhow::{Result, anyhow, ensure};
use http::{HeaderMap, HeaderValue, Request, Response, Uri, header};
use http_body_util::BodyExt;
use hyper_util::{client::legacy, rt::TokioExecutor};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::ClientConfig;

use super::failure::{Failure, Remedy};
use crate::{
    cluster::TokenFile,
    net::{
        proxy::{self, Connector},
        target::{parse_url, tls},
    },
};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// What a Prometheus wants of its clients, beyond its URL.
#[derive(Default)]
pub struct Access {
    pub token_file: Option<TokenFile>,
    /// Sent with every call. One of them may be `Authorization`.
    pub headers: HeaderMap,
    /// In place of the machine's root certificates.
    pub tls: Option<ClientConfig>,
    /// How many connections are kept. One that is kept may have been closed, so a caller that keeps any must retry.
    pub connections_kept: usize,
}

/// A Prometheus, and the way to it. It uses no proxy, and follows no redirect.
pub struct Client {
    http: legacy::Client<Connector, String>,
    /// The address that `/api/v1` is under, without its credentials.
    url: Uri,
    headers: HeaderMap,
    token_file: Option<TokenFile>,
}

impl Client {
    /// Checks the URL, and contacts nothing. A `user:password@` in it becomes Basic credentials.
    pub fn new(url: &str, access: Access) -> Result<Self> {
        let Access { token_file, mut headers, tls: own_tls, connections_kept } = access;
        let (url, basic) = parse_url(url)?;
        if let Some(basic) = basic {
            let has_other = headers.insert(header::AUTHORIZATION, basic).is_some() || token_file.is_some();
            ensure!(!has_other, "give a password in it or other credentials, and not both");
        }
        headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        let agent = HeaderValue::from_static(concat!("davit/", env!("CARGO_PKG_VERSION")));
        headers.entry(header::USER_AGENT).or_insert(agent);
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(connections_kept)
            .build(proxy::direct_to(&url, || own_tls.map_or_else(tls, Ok))?);
        Ok(Self { http, url, headers, token_file })
    }

    /// Calls an endpoint, such as `query`, and returns whatever it answers. The caller sets the deadline.
    pub async fn get(
        &self,
        endpoint: &str,
        parameters: &[(&str, &str)],
        mib_max: usize,
    ) -> Result<Response<Vec<u8>>, Failure> {
        let mut request = Request::get(self.address(endpoint, parameters))
            .body(String::new())
            .map_err(|_| Failure::new(Remedy::AskLess, "the query does not fit in a URL"))?;
        request.headers_mut().clone_from(&self.headers);
        request.headers_mut().extend(self.token_file.iter().map(|it| (header::AUTHORIZATION, it.header())));
        let unreachable =
            |error: legacy::Error| format!("Prometheus cannot be reached: {}", anyhow!(error).root_cause());
        let response = self.http.request(request).await;
        let (head, mut body) =
            response.map_err(|error| Failure::new(Remedy::Retry, unreachable(error)))?.into_parts();
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| {
                Failure::new(Remedy::Retry, format!("Prometheus' reply broke off: {error}"))
            })?;
            bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
            if bytes.len() > mib_max << 20 {
                let message =
                    format!("Prometheus' reply is over {mib_max} MiB, as the query returns too many series");
                return Err(Failure::new(Remedy::AskLess, message));
            }
        }
        Ok(Response::from_parts(head, bytes))
    }

    /// The text without the credentials and headers that are sent, since a gateway's error may quote them.
    pub fn redacted(&self, text: &str) -> String {
        let own =
            self.headers.iter().filter(|(name, _)| ![header::ACCEPT, header::USER_AGENT].contains(name));
        let values = own.map(|(_, value)| value.clone()).chain(self.token_file.iter().map(TokenFile::header));
        values.fold(text.to_owned(), |text, value| {
            // A shorter one is no secret, and would be found in ordinary words.
            let secret = value.to_str().ok().and_then(|it| it.rsplit(' ').next()).filter(|it| it.len() >= 4);
            secret.map_or(text.clone(), |secret| text.replace(secret, "[hidden]"))
        })
    }

    /// The URL's own parameters are kept, since some servers take their tenant or their options there.
    fn address(&self, endpoint: &str, parameters: &[(&str, &str)]) -> String {
        let encode = |(name, value): &(&str, &str)| {
            format!("{}={}", utf8_percent_encode(name, RESERVED), utf8_percent_encode(value, RESERVED))
        };
        let query: Vec<_> = parameters.iter().map(encode).chain(self.url.query().map(Into::into)).collect();
        format!(
            "{}://{}{}/api/v1/{endpoint}?{}",
            self.url.scheme_str().unwrap_or_default(),
            self.url.authority().map_or("", |authority| authority.as_str()),
            self.url.path().trim_end_matches('/'),
            query.join("&")
        )
    }
}

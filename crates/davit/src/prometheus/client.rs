//! One GET to Prometheus. No error made here holds a credential, or the path or the parameters of the URL.

use anyhow::{Context, Result, anyhow, ensure};
use http::{HeaderValue, Request, Uri, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper_util::{client::legacy, rt::TokioExecutor};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::reply::{self, Series};
use crate::{
    cluster::TokenFile,
    net::{
        proxy::{self, Connector},
        target::{parse_url, tls},
    },
};

/// A Prometheus, and the way to it. It uses no proxy, and follows no redirect.
pub struct Client {
    http: legacy::Client<Connector, String>,
    /// The address that `/api/v1` is under, without its credentials.
    url: Uri,
    basic: Option<HeaderValue>,
    token: Option<TokenFile>,
}

impl Client {
    /// Checks the URL, and contacts nothing. A `user:password@` in it becomes Basic credentials.
    pub fn new(url: &str, token: Option<TokenFile>) -> Result<Self> {
        let (url, basic) = parse_url(url)?;
        ensure!(basic.is_none() || token.is_none(), "give a password in it or a token file, and not both");
        // A connection that is kept may have been closed meanwhile, and that error would hold work.
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(0)
            .build(proxy::direct_to(&url, tls)?);
        Ok(Self { http, url, basic, token })
    }

    /// Calls an endpoint that returns series, such as `query`. The caller sets the deadline.
    pub async fn get(
        &self,
        endpoint: &str,
        parameters: &[(&str, &str)],
        mib_max: usize,
    ) -> Result<Vec<Series>> {
        let mut request = Request::get(self.address(endpoint, parameters))
            .header(header::ACCEPT, "application/json")
            .header(header::USER_AGENT, concat!("davit/", env!("CARGO_PKG_VERSION")));
        if let Some(credentials) = self.token.as_ref().map(TokenFile::header).or_else(|| self.basic.clone()) {
            request = request.header(header::AUTHORIZATION, credentials);
        }
        let request = request.body(String::new()).context("the query does not fit in a URL")?;
        let response = self.http.request(request).await;
        let (head, body) = response
            .map_err(|error| anyhow!("Prometheus cannot be reached: {}", anyhow!(error).root_cause()))?
            .into_parts();
        let body = Limited::new(body, mib_max << 20).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                anyhow!("Prometheus' reply is over {mib_max} MiB; have the query return fewer series")
            } else {
                anyhow!("Prometheus' reply broke off: {error}")
            }
        })?;
        reply::parse(head.status, &body.to_bytes())
    }

    /// The URL's own parameters are kept, since some servers take their tenant or their options there.
    fn address(&self, endpoint: &str, parameters: &[(&str, &str)]) -> String {
        let encode =
            |(name, value): &(&str, &str)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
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

//! Calls to the metadata service: headers, EC2's token, deadlines and tries.
//!
//! The cloud comes from the Node's providerID or a flag, and no address is probed to find it. The [`Transport`] that
//! the binary supplies ignores proxy variables.

use std::{sync::Arc, time::Duration};

use davit_cloud::metadata;
use davit_core::jobs::notices::{Provider, Topic};
use futures::future::BoxFuture;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

pub const TIMEOUT: Duration = Duration::from_secs(2);
const TRY_PAUSE: Duration = Duration::from_millis(100);
const TOKEN_PATH: &str = "/latest/api/token";
const TOKEN_HEADER: &str = "x-aws-ec2-metadata-token";
const TOKEN_LIFE_HEADER: &str = "x-aws-ec2-metadata-token-ttl-seconds";
const TOKEN_LIFE_SECONDS: u64 = 3600;
/// How long to go without a token that could not be had, where the instance allows that.
const TOKENLESS: Duration = Duration::from_secs(60);

/// The way to the metadata service. A request's URI is only a path. The caller sets the deadline.
pub trait Transport: Send + Sync {
    /// Makes one attempt. The error says why no response came.
    fn send(&self, request: Request<String>) -> BoxFuture<'_, Result<Response<String>, String>>;
}

#[derive(Clone, PartialEq)]
struct Token {
    /// The token, or the reason why there is none.
    value: Result<HeaderValue, String>,
    renew_at: Instant,
}

pub struct MetadataClient {
    pub provider: Provider,
    transport: Arc<dyn Transport>,
    tries: u32,
    token: Mutex<Option<Token>>,
}

impl MetadataClient {
    pub fn new(provider: Provider, transport: Arc<dyn Transport>, tries: u32) -> Self {
        Self { provider, transport, tries, token: Mutex::new(None) }
    }

    /// Reads a path, with `limit` for each try. Returns `None` for a 404.
    pub async fn get(&self, path: &str, limit: Duration) -> Result<Option<String>, String> {
        for _ in 1..self.tries {
            match self.get_once(path, limit).await {
                Err(_) => sleep(TRY_PAUSE).await,
                answer => return answer,
            }
        }
        self.get_once(path, limit).await
    }

    pub async fn post(&self, path: &str, body: String) -> Result<(), String> {
        let content_type = ("content-type", HeaderValue::from_static("application/json"));
        success(self.send(Method::POST, path, Some(content_type), body, TIMEOUT).await?).map(drop)
    }

    async fn get_once(&self, path: &str, limit: Duration) -> Result<Option<String>, String> {
        let response = match self.provider {
            Provider::Aws => self.get_with_token(path, limit).await?,
            _ => self.send(Method::GET, path, None, String::new(), limit).await?,
        };
        match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            // This is how GCE says that nothing is planned. Without its usual body, it calls nothing off.
            StatusCode::SERVICE_UNAVAILABLE if path == metadata::path(Topic::GceUpcoming) => {
                Ok(Some(response.into_body()).filter(|body| body.contains("\"error\"")))
            }
            _ => success(response).map(Some),
        }
    }

    async fn get_with_token(&self, path: &str, limit: Duration) -> Result<Response<String>, String> {
        let mut rejected = None;
        loop {
            let token = self.token(rejected.as_ref()).await;
            let header = token.value.clone().ok().map(|value| (TOKEN_HEADER, value));
            let response = self.send(Method::GET, path, header, String::new(), limit).await?;
            match &token.value {
                _ if response.status() != StatusCode::UNAUTHORIZED => return Ok(response),
                _ if rejected.is_none() => rejected = Some(token),
                Ok(_) => return Ok(response),
                Err(why) => {
                    return Err(format!(
                        "it needs a token and gave none ({why}); off the host network, the instance's hop limit must be 2"
                    ));
                }
            }
        }
    }

    /// Every topic shares one token, and the first to find it spent gets the next.
    async fn token(&self, rejected: Option<&Token>) -> Token {
        let mut held = self.token.lock().await;
        let asked_at = Instant::now();
        if let Some(token) =
            held.as_ref().filter(|token| asked_at < token.renew_at && Some(*token) != rejected)
        {
            return token.clone();
        }
        let token = match self.request_token().await {
            Ok((value, life)) => Token { value: Ok(value), renew_at: asked_at + life.mul_f32(0.75) },
            Err(why) => Token { value: Err(why), renew_at: asked_at + TOKENLESS },
        };
        held.insert(token).clone()
    }

    async fn request_token(&self) -> Result<(HeaderValue, Duration), String> {
        let life = (TOKEN_LIFE_HEADER, HeaderValue::from(TOKEN_LIFE_SECONDS));
        let response = self.send(Method::PUT, TOKEN_PATH, Some(life), String::new(), TIMEOUT).await?;
        let granted =
            response.headers().get(TOKEN_LIFE_HEADER).and_then(|life| life.to_str().ok()?.parse().ok());
        let value =
            HeaderValue::try_from(success(response)?.trim()).map_err(|_| "the token is unreadable")?;
        Ok((value, Duration::from_secs(granted.unwrap_or(TOKEN_LIFE_SECONDS).min(TOKEN_LIFE_SECONDS))))
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        header: Option<(&str, HeaderValue)>,
        body: String,
        limit: Duration,
    ) -> Result<Response<String>, String> {
        let usual =
            metadata::header(self.provider).map(|(name, value)| (name, HeaderValue::from_static(value)));
        let mut request = Request::builder().method(method).uri(path);
        for (name, value) in header.into_iter().chain(usual) {
            request = request.header(name, value);
        }
        let sending = self.transport.send(request.body(body).map_err(|error| error.to_string())?);
        timeout(limit, sending).await.unwrap_or_else(|_| Err("it did not answer in time".into()))
    }
}

fn success(response: Response<String>) -> Result<String, String> {
    match response.status() {
        status if status.is_success() => Ok(response.into_body()),
        status => Err(format!("it answered {status}")),
    }
}

//! Plain HTTP to the metadata service: a connection for each call, and never a proxy or a redirect.

use davit_controller::agent::Transport;
use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{Request, Response, Uri, header::HOST};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::args::values;

/// The longest answer that is read. It is far above any real one, and well within the agent's memory.
const BODY_BYTES_MAX: usize = 256 << 10;

type Error = Box<dyn std::error::Error + Send + Sync>;

/// Where a metadata service is, and the client for it.
#[derive(Clone, Debug)]
pub struct MetadataUrl {
    authority: String,
    /// The host and the port to connect to.
    address: String,
    prefix: String,
}

impl MetadataUrl {
    /// Reads the value of `--metadata-url`.
    pub fn parse(value: &str) -> Result<Self, String> {
        let uri: Uri = values::url(value)?.parse().map_err(|_| "it is not a URL")?;
        let (Some("http"), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err("a metadata service speaks plain HTTP; begin with http://".into());
        };
        let address = format!("{}:{}", authority.host(), authority.port_u16().unwrap_or(80));
        Ok(Self {
            authority: authority.to_string(),
            address,
            prefix: uri.path().trim_end_matches('/').to_owned(),
        })
    }

    async fn exchange(&self, mut request: Request<String>) -> Result<Response<String>, Error> {
        *request.uri_mut() = format!("{}{}", self.prefix, request.uri()).parse()?;
        request.headers_mut().insert(HOST, self.authority.parse()?);
        // hyper leaves Content-Length out of a PUT with no body, and some servers insist on it.
        if request.method() == http::Method::PUT {
            let length = request.body().len().into();
            request.headers_mut().insert(http::header::CONTENT_LENGTH, length);
        }
        let stream = TcpStream::connect(&self.address).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let answer = async {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, BODY_BYTES_MAX).collect().await?.to_bytes();
            Ok(Response::from_parts(head, String::from_utf8_lossy(&body).into_owned()))
        };
        // The connection is driven here, so that giving up on the call closes it. Its errors reach the answer.
        tokio::select! {
            answer = answer => answer,
            answer = connection.then(|_| std::future::pending()) => answer,
        }
    }
}

impl Transport for MetadataUrl {
    fn send(&self, request: Request<String>) -> BoxFuture<'_, Result<Response<String>, String>> {
        self.exchange(request).map_err(|error| format!("no answer from {}: {error}", self.address)).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_the_address_to_connect_to() {
        for (url, address, prefix) in [
            (" http://127.0.0.1/\n", "127.0.0.1:80", ""),
            ("http://[::1]:1338", "[::1]:1338", ""),
            ("HTTP://localhost:1338/imds/", "localhost:1338", "/imds"),
        ] {
            let parsed = values::cleaned(MetadataUrl::parse)(url).unwrap();
            assert_eq!((&*parsed.address, &*parsed.prefix), (address, prefix));
        }
        assert!(MetadataUrl::parse("https://127.0.0.1").unwrap_err().contains("plain HTTP"));
        assert!(MetadataUrl::parse("127.0.0.1").unwrap_err().contains("whole URL"));
    }
}

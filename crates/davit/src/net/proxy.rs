//! HTTP and SOCKS proxies, as Go's tools read and use them. No error made here quotes an address, which may hold a
//! password.
//!
//! Go's rules are in <https://github.com/golang/net/blob/master/http/httpproxy/proxy.go>.

use std::{error::Error, net::IpAddr};

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderValue, Uri, uri::Scheme};
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::{ServiceExt, util::BoxCloneSyncService};

/// The error type that hyper and tower pass along.
pub type BoxError = Box<dyn Error + Send + Sync>;
/// Opens a stream to a URL's host. TLS with that host goes on top.
pub type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

const SOCKS_PORT: u16 = 1080;

/// A proxy's address, with any credentials for it.
pub struct Proxy(Intercept);

impl Proxy {
    /// Go speaks HTTP to a proxy with no scheme, and to one with `tcp://`, as NTH's help spells it.
    pub fn parse(text: &str) -> Result<Self> {
        let (scheme, address) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let scheme = match scheme.to_ascii_lowercase().as_str() {
            "http" | "tcp" => "http",
            "https" => "https",
            "socks5" | "socks5h" => "socks5",
            _ => bail!("a proxy's address begins with http://, https:// or socks5://"),
        };
        let matcher = Matcher::builder().all(format!("{scheme}://{address}")).build();
        let proxy = matcher
            .intercept(&Uri::from_static("https://any"))
            .context("the proxy's address is not a URL")?;
        let authority = proxy
            .uri()
            .authority()
            .filter(|it| !it.host().is_empty())
            .context("the proxy's address has no host")?;
        ensure!(
            authority.as_str() == authority.host() || authority.port().is_some(),
            "the proxy's port is not a number up to 65535"
        );
        Ok(Self(proxy))
    }

    /// The proxy that `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` choose for a server.
    pub fn from_variables(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let read = |name: &str| {
            [name, &name.to_ascii_lowercase()]
                .into_iter()
                .filter_map(&variable)
                .find(|value| !value.trim().is_empty())
        };
        let name = if is_secure(server) { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        match read(name) {
            Some(proxy) if !is_exempt(server, &read("NO_PROXY").unwrap_or_default()) => {
                Self::parse(&proxy).map(Some).with_context(|| format!("Check {name}"))
            }
            _ => Ok(None),
        }
    }

    /// The proxy's address, without its credentials.
    pub fn url(&self) -> &Uri {
        self.0.uri()
    }

    /// Whether the proxy speaks SOCKS5, and so cannot be handed a plain HTTP request.
    pub fn is_socks(&self) -> bool {
        self.url().scheme_str() == Some("socks5")
    }

    /// The value of `Proxy-Authorization`.
    pub fn credentials(&self) -> Option<HeaderValue> {
        self.0.basic_auth().cloned()
    }

    /// A connector that goes through the proxy, by CONNECT or SOCKS. `tls` is asked only for an `https://` proxy.
    pub fn tunnel(&self, tls: impl FnOnce() -> Result<ClientConfig>) -> Result<Connector> {
        let tunnel = if self.is_socks() {
            let mut socks = SocksV5::new(with_port(self.url(), SOCKS_PORT), tcp());
            if let Some((user, password)) = self.0.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            Connector::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from))
        } else {
            let mut tunnel = Tunnel::new(self.url().clone(), direct_to(self.url(), tls)?);
            if let Some(credentials) = self.credentials() {
                tunnel = tunnel.with_auth(credentials);
            }
            Connector::new(tunnel.map_err(BoxError::from))
        };
        // Both kinds of tunnel would take a URL with no port for HTTPS.
        Ok(Connector::new(tunnel.map_request(|url: Uri| with_port(&url, port(&url)))))
    }
}

/// A connector that uses no proxy.
pub fn direct() -> Connector {
    Connector::new(tcp().map_response(MaybeHttpsStream::Http).map_err(BoxError::from))
}

/// A connector that uses no proxy, and speaks TLS if the URL asks for it.
pub fn direct_to(url: &Uri, tls: impl FnOnce() -> Result<ClientConfig>) -> Result<Connector> {
    if !is_secure(url) {
        return Ok(direct());
    }
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls()?).https_only().enable_http1();
    Ok(Connector::new(builder.wrap_connector(tcp())))
}

/// Whether the URL asks for TLS.
pub fn is_secure(url: &Uri) -> bool {
    url.scheme() == Some(&Scheme::HTTPS)
}

fn tcp() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector
}

fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if is_secure(url) { 443 } else { 80 })
}

fn with_port(url: &Uri, default: u16) -> Uri {
    let scheme = url.scheme_str().unwrap_or("http");
    let host = url.host().unwrap_or_default();
    format!("{scheme}://{host}:{}", url.port_u16().unwrap_or(default)).parse().unwrap_or_else(|_| url.clone())
}

/// Go never sends loopback through a proxy, and its `NO_PROXY` may have ports and `*.`, which hyper's matcher lacks.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let unbracketed = |host: &str| host.trim_matches(['[', ']']).to_owned();
    let host = unbracketed(server.host().unwrap_or_default());
    if host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    {
        return true;
    }
    let own_port = format!(":{}", port(server));
    let entries: Vec<String> = no_proxy
        .split(',')
        .map(|entry| unbracketed(entry.trim().trim_end_matches(&own_port)).replacen("*.", ".", 1))
        // With a leading dot, Go means only the names below it.
        .filter(|entry| !entry.eq_ignore_ascii_case(&format!(".{host}")))
        .collect();
    let matcher = Matcher::builder().all("proxy").no(entries.join(",")).build();
    entries.iter().any(|entry| entry == "*") || matcher.intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        Proxy::from_variables(&server.parse().unwrap(), variable)
            .unwrap()
            .map(|proxy| proxy.url().to_string())
    }

    #[test]
    fn a_proxy_is_read_in_every_spelling_and_a_bad_one_is_not_quoted() {
        for (text, url) in [
            ("tcp://squid:3128", "http://squid:3128/"),
            (" squid:3128 ", "http://squid:3128/"),
            ("HTTP://me:secret@squid/", "http://squid/"),
            ("socks5h://me:secret@[::1]:9", "socks5://[::1]:9/"),
        ] {
            assert_eq!(Proxy::parse(text).unwrap().url(), url);
        }
        for text in ["ftp://me:secret@squid", "http://me:secret@squid:99999", "http://", "me:secret@sq uid"] {
            assert!(!Proxy::parse(text).err().expect(text).to_string().contains("secret"));
        }
    }

    #[test]
    fn the_variables_choose_a_proxy_as_they_do_for_kubectl() {
        let both = [("https_proxy", "secure:1"), ("HTTPS_PROXY", ""), ("HTTP_PROXY", "plain:1")];
        assert_eq!(chosen("https://api.example", &both).unwrap(), "http://secure:1/");
        assert_eq!(chosen("http://api.example", &both).unwrap(), "http://plain:1/");
        for server in ["https://127.0.0.2:6443", "https://localhost", "https://[::1]:6443"] {
            assert_eq!(chosen(server, &both), None, "{server}");
        }
        for (server, no_proxy, is_direct) in [
            ("https://api.example", "other, example,", true),
            ("https://api.example", "*.example", true),
            ("https://api.example", "api.example:443", true),
            ("https://api.example:6443", "api.example:443", false),
            ("https://api.example", ".api.example", false),
            ("https://badexample", "example", false),
            ("https://10.1.2.3:6443", ",10.0.0.0/8", true),
            ("https://10.1.2.3:6443", "10.1.2.3:6443", true),
            ("https://10.1.2.3:6443", "*", true),
            ("https://10.1.2.3:6443", "10.2.0.0/16", false),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", true),
            ("https://[fd00::1]:6443", "fd00::/8", true),
        ] {
            let proxy = chosen(server, &[("HTTPS_PROXY", "p:1"), ("no_proxy", no_proxy)]);
            assert_eq!(proxy.is_none(), is_direct, "{server} {no_proxy}");
        }
    }
}

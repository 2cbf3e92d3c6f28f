//! The server that a flag names: its URL, and TLS with it. No error made here holds any part of the URL.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use hyper_rustls::ConfigBuilderExt;
use kube::client::ConfigExt;
use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, pem::PemObject},
};

/// TLS that trusts the machine's root certificates.
pub fn tls() -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(super::tls_provider().into())
        .with_safe_default_protocol_versions()?
        .with_native_roots()
        .context("HTTPS needs root certificates; check SSL_CERT_FILE and SSL_CERT_DIR")?;
    Ok(builder.with_no_client_auth())
}

/// TLS that trusts only the authorities in a PEM file or, with `accepts_any`, whatever it is shown.
pub fn tls_trusting(authorities: Option<&Path>, accepts_any: bool) -> Result<ClientConfig> {
    let mut roots = Vec::new();
    if let Some(path) = authorities {
        let text =
            std::fs::read_to_string(path).with_context(|| format!("reading {} as PEM", path.display()))?;
        for certificate in CertificateDer::pem_slice_iter(davit_core::kernel::clean(&text).as_bytes()) {
            roots.push(certificate?.to_vec());
        }
        ensure!(!roots.is_empty(), "{} holds no certificate in PEM", path.display());
    }
    let mut config = kube::Config::new(Uri::default());
    (config.root_cert, config.accept_invalid_certs) = (Some(roots), accepts_any);
    Ok(config.rustls_client_config()?)
}

/// The value of `Authorization` for `user:password`.
pub fn basic_credentials(pair: impl AsRef<[u8]>) -> Result<HeaderValue> {
    Ok(HeaderValue::from_str(&format!("Basic {}", BASE64_STANDARD.encode(pair)))?)
}

/// Returns the URL without its `user:password@`, and that as Basic credentials.
pub fn parse_url(text: &str) -> Result<(Uri, Option<HeaderValue>)> {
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
    let credentials = basic_credentials(pair)?;
    Ok((Uri::from_parts(parts)?, (!user.is_empty()).then_some(credentials)))
}

//! The client of the API server. kube's own reads `NO_PROXY` unlike kubectl, and refuses an X.509 version 1 certificate.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::{Client, Config, client::ConfigExt, config::AuthInfo};
use rustls::{
    ClientConfig, InconsistentKeys,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;
use tower::ServiceBuilder;

use super::token_file::TokenFile;
use crate::net::proxy::{self, BoxError, Proxy};

/// Makes the client. It has no layer that retries, which would send a timed-out write again unasked.
pub fn build(mut config: Config, proxy: Option<Proxy>) -> Result<Client> {
    let identity = take_identity(&mut config.auth_info)?;
    let token_file = Arc::new(TokenFile::take(&mut config.auth_info)?);
    let mut tls = config.rustls_client_config()?;
    // A certificate from an exec plugin wins, as it does in kubectl.
    if let Some(identity) = identity
        && !tls.client_auth_cert_resolver.has_certs()
    {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    let route = match proxy {
        Some(proxy) => proxy.tunnel(|| Ok::<ClientConfig, _>(tls.clone()))?,
        None => proxy::direct(),
    };
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone().filter(|name| !name.is_empty()) {
        let name = name.try_into().context("tls-server-name is not a host name")?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(route));
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_write_timeout(config.write_timeout);
    let http = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_request(move |mut request: http::Request<_>| {
            if let Some(file) = token_file.as_ref() {
                request.headers_mut().insert(http::header::AUTHORIZATION, file.header());
            }
            request
        })
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// Takes the client certificate out of the configuration, so that kube does not try to parse it.
fn take_identity(user: &mut AuthInfo) -> Result<Option<CertifiedKey>> {
    let key_data = user.client_key_data.take().map(|data| data.expose_secret().to_owned());
    let chain = load(user.client_certificate_data.take(), user.client_certificate.take())
        .context("client-certificate")?;
    let key = load(key_data, user.client_key.take()).context("client-key")?;
    let Some(chain) = chain else { return Ok(None) };
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>().context("client-certificate")?;
    ensure!(!chain.is_empty(), "client-certificate holds no certificate in PEM");
    // The parser's error can quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(&key.context("client-certificate has no client-key")?)
        .ok()
        .context("client-key holds no unencrypted key in PEM")?;
    let key = crate::net::tls_provider()
        .key_provider
        .load_private_key(key)
        .context("client-key must be RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519")?;
    let identity = CertifiedKey::new(chain, key);
    // Only the server judges the certificate, so one that rustls cannot parse is still sent.
    ensure!(
        identity.keys_match() != Err(InconsistentKeys::KeyMismatch.into()),
        "client-key is not the key of client-certificate"
    );
    Ok(Some(identity))
}

fn load(data: Option<String>, path: Option<String>) -> Result<Option<Vec<u8>>> {
    match (data, path) {
        (Some(data), _) => Ok(Some(BASE64_STANDARD.decode(data)?)),
        (None, Some(path)) => Ok(Some(std::fs::read(&path).context(path)?)),
        (None, None) => Ok(None),
    }
}

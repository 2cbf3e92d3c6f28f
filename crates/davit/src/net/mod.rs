//! What davit's clients and servers share: proxies, TLS and pauses.

pub mod proxy;
mod retry_after;
pub mod target;

pub use retry_after::retry_after;

/// The cryptography for every TLS connection that this crate makes or accepts.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is davit's one TLS provider")]
pub fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

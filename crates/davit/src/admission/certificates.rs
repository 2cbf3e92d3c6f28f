//! The webhook's own certificates. Each is trusted for a whole period before it is served, and for one after.

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;

const DAY: SignedDuration = SignedDuration::from_hours(24);

/// A certificate and its key, in PEM. It has no `Debug`, to keep the key out of logs.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Pair {
    pub certificate: String,
    pub key: String,
}

/// What the Secret holds. This is a stored format: only add to it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Chain {
    host: String,
    rotated: Timestamp,
    previous: String,
    /// The pair that is served now.
    pub current: Pair,
    next: Pair,
}

impl Pair {
    /// Makes a self-signed certificate. It outlasts its three periods by a year, so that a long outage of davit does
    /// not matter.
    fn new(host: &str, now: Timestamp, period: SignedDuration) -> Result<Self> {
        let date = |time: Timestamp| {
            let date = time.to_zoned(TimeZone::UTC).date();
            rcgen::date_time_ymd(date.year().into(), date.month().unsigned_abs(), date.day().unsigned_abs())
        };
        let key = rcgen::KeyPair::generate()?;
        let mut parameters = rcgen::CertificateParams::new([host.to_owned()])?;
        parameters.not_before = date(now - DAY);
        parameters.not_after = date(now + period * 3 + DAY * 366);
        parameters
            .distinguished_name
            .push(rcgen::DnType::CommonName, format!("davit {:016x}", fastrand::u64(..)));
        parameters.extended_key_usages.push(rcgen::ExtendedKeyUsagePurpose::ServerAuth);
        Ok(Self { certificate: parameters.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// A TLS server with this certificate. An error says what is wrong with the pair, and never quotes it.
    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let certificates =
            CertificateDer::pem_slice_iter(self.certificate.as_bytes()).collect::<Result<Vec<_>, _>>();
        let certificates =
            certificates.ok().filter(|all| !all.is_empty()).context("its certificate is not in PEM")?;
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).ok().context("its key is not in PEM")?;
        let builder = rustls::ServerConfig::builder_with_provider(Arc::new(crate::net::tls_provider()));
        let config = builder
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(certificates, key);
        Ok(Arc::new(config.context("its certificate and key are no pair")?).into())
    }
}

impl Chain {
    /// The chain that should be stored in place of this one, or `None` while this one is current.
    pub fn successor(&self, host: &str, now: Timestamp, period: SignedDuration) -> Result<Option<Self>> {
        let age = now.duration_since(self.rotated);
        let is_usable = self.host == host
            && age < period + DAY * 365
            && [&self.current, &self.next].iter().all(|it| it.acceptor().is_ok());
        if is_usable && age < period {
            return Ok(None);
        }
        let current = if is_usable { self.next.clone() } else { Pair::new(host, now, period)? };
        let previous = self.current.acceptor().map(|_| self.current.certificate.clone()).unwrap_or_default();
        Ok(Some(Self {
            host: host.into(),
            rotated: now,
            previous,
            current,
            next: Pair::new(host, now, period)?,
        }))
    }

    /// Every certificate that the API server is to trust: the previous one, the current one and the next.
    pub fn bundle(&self) -> String {
        [&*self.previous, &self.current.certificate, &self.next.certificate].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_trusted_before_it_is_served_and_after() {
        let now = Timestamp::constant(1_800_000_000, 0);
        let next =
            |chain: &Chain, host, days: i32| chain.successor(host, now + DAY * days, DAY * 30).unwrap();
        let first = next(&Chain::default(), "a.example", 0).unwrap();
        assert!(next(&first, "a.example", 29).is_none());
        let second = next(&first, "a.example", 30).unwrap();
        assert!(second.current != first.current && first.bundle().contains(&second.current.certificate));
        assert!(second.bundle().contains(&first.current.certificate));
        for fresh in [next(&first, "b.example", 1), next(&first, "a.example", 400)] {
            assert!(!first.bundle().contains(&fresh.unwrap().current.certificate));
        }
    }
}

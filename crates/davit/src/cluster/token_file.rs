//! A bearer token that is kept in a file. kube's own reader leaves the newline in, and lets an inline token win.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use davit_core::kernel::clean;
use http::HeaderValue;
use kube::config::AuthInfo;
use secrecy::ExposeSecret;

/// The kubelet renews a pod's token minutes before it expires. With a much longer time, davit would send an expired
/// one.
const REREAD_AFTER: Duration = Duration::from_secs(60);

/// The file, and the header that was last made from it.
pub struct TokenFile {
    path: String,
    last: Mutex<(Instant, HeaderValue)>,
}

fn header(token: &str) -> Result<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("Bearer {}", clean(token)))?;
    header.set_sensitive(true);
    Ok(header)
}

fn read(path: &str) -> Result<HeaderValue> {
    let token = std::fs::read_to_string(path)?;
    // A file is also empty for a moment while it is rewritten.
    ensure!(!clean(&token).is_empty(), "the file is empty");
    header(&token)
}

impl TokenFile {
    /// Reads the file for the first time.
    pub fn open(path: &str) -> Result<Self> {
        let first = read(path).with_context(|| path.to_owned())?;
        Ok(Self { path: path.into(), last: Mutex::new((Instant::now(), first)) })
    }

    /// As in kubectl, the file wins over an inline token, which serves only while the file cannot be read.
    pub fn take(user: &mut AuthInfo) -> Result<Option<Self>> {
        let Some(path) = user.token_file.take() else { return Ok(None) };
        let inline = user.token.take();
        user.exec = None;
        let first = read(&path).or_else(|error| header(inline.ok_or(error)?.expose_secret()));
        let first = first.with_context(|| format!("tokenFile {path}"))?;
        Ok(Some(Self { path, last: Mutex::new((Instant::now(), first)) }))
    }

    /// The value of `Authorization`. If the file can no longer be read, the last token is used.
    pub fn header(&self) -> HeaderValue {
        let (read_at, header) = &mut *self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if read_at.elapsed() >= REREAD_AFTER {
            *read_at = Instant::now();
            *header = read(&self.path).unwrap_or_else(|_| header.clone());
        }
        header.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_wins_is_trimmed_is_read_again_and_may_go_empty_or_missing() -> Result<()> {
        let scratch = davit_lab::Scratch::new()?;
        let path = scratch.write("token", "first\n")?;
        let mut user = AuthInfo {
            token: Some("stale".into()),
            token_file: path.to_str().map(Into::into),
            ..AuthInfo::default()
        };
        let file = TokenFile::take(&mut user)?.unwrap();
        let later = || {
            file.last.lock().unwrap().0 -= REREAD_AFTER;
            file.header()
        };
        scratch.write("token", "\u{feff}second\r\n")?;
        assert_eq!([file.header(), later()], ["Bearer first", "Bearer second"]);
        scratch.write("token", "\n")?;
        assert_eq!(later(), "Bearer second");
        let refusal = TokenFile::open(&path.to_string_lossy()).err().unwrap();
        assert_eq!(refusal.root_cause().to_string(), "the file is empty");
        std::fs::remove_file(path)?;
        assert_eq!(later(), "Bearer second");
        Ok(())
    }
}

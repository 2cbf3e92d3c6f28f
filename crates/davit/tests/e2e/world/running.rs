//! A davit process that belongs to one test.

use std::ops::Deref;

use anyhow::{Result, ensure};
use davit_lab::{Davit, Launch, eventually};

/// A davit whose log joins the test's output, which is shown on failure.
pub struct Running(pub Davit);

impl Running {
    pub fn spawn(launch: &Launch) -> Result<Self> {
        launch.spawn().map(Self)
    }

    pub async fn start(launch: &Launch) -> Result<Self> {
        let davit = Self::spawn(launch)?;
        davit.await_ready().await?;
        Ok(davit)
    }

    /// Waits until `/readyz` fails with a cause that contains `word`, and returns that cause.
    pub async fn await_unready(&self, word: &str) -> Result<String> {
        eventually(&format!("readiness to name {word:?}"), || async {
            let answer = self.probe("/readyz").await?;
            ensure!(answer.status() == 503 && answer.body().contains(word), "{answer:?}");
            Ok(answer.into_body())
        })
        .await
    }
}

impl Deref for Running {
    type Target = Davit;

    fn deref(&self) -> &Davit {
        &self.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        eprintln!("--- davit's log ends:\n{}", self.process.log_tail(40));
    }
}

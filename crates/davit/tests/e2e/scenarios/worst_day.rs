//! Every job at once, and every failure.

use anyhow::Result;
use davit_lab::WorstDay;

use crate::world::{MACHINE, binary};

#[tokio::test]
async fn every_promise_holds_on_the_worst_day_and_everything_settles() -> Result<()> {
    let _all_of_it = MACHINE.write().await;
    let mut day = WorstDay::prepare(binary()).await?;
    day.pass(true).await.inspect_err(|_| {
        for davit in &day.controllers {
            eprintln!("--- davit's log ends:\n{}", davit.process.log_tail(80));
        }
    })
}

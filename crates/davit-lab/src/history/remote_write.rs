//! Prometheus' remote write protocol, version 1: a protobuf `WriteRequest` in a snappy block.
//!
//! Writing it takes so little that crates for the two formats would cost more to build than they save.

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::Request;
use tokio::task::JoinSet;

use super::Series;
use crate::serve;

/// A request is sent once it has this many bytes.
const REQUEST_BYTES: usize = 512 * 1024;
/// Prometheus appends each request on one thread, so it takes several to keep it busy.
const REQUESTS_AT_ONCE: usize = 3;
const SAMPLE_BYTES: usize = 18;

/// Sends the series to a receiver's URL. Only a few requests' worth are in memory at a time.
pub async fn write(url: &str, series: impl IntoIterator<Item = Series>) -> Result<()> {
    let (mut sending, mut message) = (JoinSet::new(), Vec::new());
    for series in series {
        put_field(&mut message, 1, &time_series(&series)?);
        if message.len() >= REQUEST_BYTES {
            sending.spawn(post(url.to_owned(), std::mem::take(&mut message)));
        }
        if sending.len() == REQUESTS_AT_ONCE {
            sending.join_next().await.transpose()?.transpose()?;
        }
    }
    if !message.is_empty() {
        sending.spawn(post(url.to_owned(), message));
    }
    sending.join_all().await.into_iter().collect()
}

async fn post(url: String, message: Vec<u8>) -> Result<()> {
    let request = Request::post(url)
        .header("content-type", "application/x-protobuf")
        .header("content-encoding", "snappy")
        .header("x-prometheus-remote-write-version", "0.1.0");
    let response = serve::fetch_bytes(request.body(snappy_block(&message)?)?).await?;
    ensure!(response.status().is_success(), "Prometheus refused the samples: {}", response.body().trim());
    Ok(())
}

fn time_series(series: &Series) -> Result<Vec<u8>> {
    let mut message = Vec::with_capacity(series.samples.len() * SAMPLE_BYTES);
    // The protocol wants the labels sorted by name, as the map has them.
    for (name, value) in &series.labels {
        let mut label = Vec::new();
        put_field(&mut label, 1, name.as_bytes());
        put_field(&mut label, 2, value.as_bytes());
        put_field(&mut message, 1, &label);
    }
    for &(at, value) in &series.samples {
        ensure!(at >= 0 && at >> 32 == 0, "{at} is not a Unix time in seconds");
        message.extend_from_slice(&sample(at * 1000, value));
    }
    Ok(message)
}

/// A whole `Sample` field. Its time always takes six bytes, which spares an unoptimised build a loop.
fn sample(milliseconds: i64, value: f64) -> [u8; SAMPLE_BYTES] {
    const SAMPLES: u8 = 2 << 3 | 2;
    const VALUE: u8 = 1 << 3 | 1;
    const TIMESTAMP: u8 = 2 << 3;
    const LENGTH: u8 = SAMPLE_BYTES as u8 - 2;
    let [a, b, c, d, e, f, g, h] = value.to_le_bytes();
    let part = |shift: u32| (milliseconds >> shift) as u8 | 0x80;
    let (t0, t1, t2, t3, t4, t5) = (part(0), part(7), part(14), part(21), part(28), part(35) & 0x7f);
    [SAMPLES, LENGTH, VALUE, a, b, c, d, e, f, g, h, TIMESTAMP, t0, t1, t2, t3, t4, t5]
}

/// Appends a protobuf field that is preceded by its length.
fn put_field(message: &mut Vec<u8>, number: u8, contents: &[u8]) {
    message.push(number << 3 | 2);
    put_varint(message, contents.len());
    message.extend_from_slice(contents);
}

fn put_varint(message: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        message.push(number as u8 | 0x80);
        number >>= 7;
    }
    message.push(number as u8);
}

/// A block of one literal, which compresses nothing. The message must not be empty.
fn snappy_block(message: &[u8]) -> Result<Bytes> {
    const LITERAL_WITH_FOUR_BYTES_OF_LENGTH: u8 = 63 << 2;
    let mut block = Vec::new();
    put_varint(&mut block, message.len());
    block.push(LITERAL_WITH_FOUR_BYTES_OF_LENGTH);
    block.extend_from_slice(&u32::try_from(message.len() - 1)?.to_le_bytes());
    block.extend_from_slice(message);
    Ok(block.into())
}

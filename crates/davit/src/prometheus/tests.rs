//! The replies that a healthy Prometheus does not give. The end-to-end tests ask a real one.

use std::time::Duration;

use anyhow::Result;
use davit_controller::Prometheus;
use http::Response;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::{
    client::{Access, Client},
    reply::{self, Series},
};
use crate::cluster::TokenFile;

fn success(kind: &str, result: Value) -> Value {
    json!({"status": "success", "data": {"resultType": kind, "result": result}})
}

fn read(status: u16, body: impl ToString) -> Result<Vec<String>, String> {
    let response = Response::builder().status(status).body(body.to_string().into_bytes()).unwrap();
    Ok(reply::series(&response)?.iter().map(Series::name).collect())
}

/// Asks `up == 0` of a server that sends `reply`. Returns the request's head and the answer.
async fn exchange(
    url: &str,
    token: Option<TokenFile>,
    reply: String,
) -> Result<(String, Result<Vec<String>, String>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let client = Client::new(
        &url.replace("HOST", &listener.local_addr()?.to_string()),
        Access { token_file: token, ..Access::default() },
    )?;
    let serve = async {
        let (mut stream, mut head) = (listener.accept().await?.0, Vec::new());
        while !head.ends_with(b"\r\n\r\n") {
            head.push(stream.read_u8().await?);
        }
        // The client hangs up on a reply that is too long.
        let _ = stream.write_all(reply.as_bytes()).await;
        anyhow::Ok(String::from_utf8(head)?)
    };
    let (head, answer) = tokio::join!(serve, client.series("up == 0", Duration::from_secs(4)));
    Ok((head?, answer))
}

fn ok(body: &str) -> String {
    format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

#[test]
fn series_are_named_as_plain_text_whatever_their_values() {
    let metrics = [
        json!({"__name__": "ALERTS", "alertname": "Disk\u{1b}[2JFull", "severity": "page"}),
        json!({"__name__": "up", "job": "a\"\n\u{202e}", "zone": "b"}),
        json!({"__name__": "up"}),
        json!({"job": "a"}),
        json!({}),
    ];
    let result = json!(metrics.map(|metric| json!({"metric": metric, "value": [1.5, "0"]})));
    let names = [
        r"Disk\u{1b}[2JFull",
        r#"up{job="a\"\n\u{202e}", zone="b"}"#,
        "up",
        r#"{job="a"}"#,
        "a series with no labels",
    ];
    assert_eq!(read(200, success("vector", result)).unwrap(), names);
    let range = json!([{"metric": {"__name__": "up"}, "values": [[1, "1"]]}]);
    assert_eq!(read(200, success("matrix", range)).unwrap(), ["up"]);
    assert_eq!(read(200, success("vector", json!([]))), Ok(Vec::new()));
}

#[test]
fn no_reply_but_an_empty_vector_passes_for_one() {
    let refusal = json!({"status": "error", "errorType": "bad_data", "error": "1:4: parse error"});
    for (status, body, words) in [
        (400, refusal.to_string(), "answered 400 Bad Request: 1:4: parse error"),
        (200, refusal.to_string(), "parse error"),
        (502, "<h1>secret</h1>".into(), "answered 502 Bad Gateway"),
        (503, success("vector", json!([])).to_string(), "answered 503"),
        (302, String::new(), "answered 302"),
        (200, "<h1>secret</h1>".into(), "not that of Prometheus' API"),
        (200, String::new(), "not that of"),
        (200, json!({"status": "success"}).to_string(), "not that of"),
        (200, success("vector", Value::Null).to_string(), "not that of"),
        (200, success("vector", json!(["secret"])).to_string(), "not that of"),
        (200, success("streams", json!([])).to_string(), "not that of"),
        (200, success("scalar", json!([1, "0"])).to_string(), "is a scalar"),
        (200, success("string", json!([1, ""])).to_string(), "is a string"),
    ] {
        let error = read(status, &body).expect_err(&body);
        assert!(error.contains(words) && !error.contains("secret"), "{body}: {error}");
    }
}

#[test]
fn an_empty_answer_from_only_some_stores_is_an_error() {
    let warned = |result: Value, warning: &str| {
        let mut body = success("vector", result);
        body["warnings"] = json!([warning]);
        read(200, body)
    };
    assert!(warned(json!([]), "store 3 is down").unwrap_err().ends_with("incomplete: store 3 is down"));
    assert_eq!(warned(json!([]), "PromQL info: metric might not be a counter"), Ok(Vec::new()));
    assert_eq!(warned(json!([{"metric": {"__name__": "up"}}]), "store 3 is down").unwrap(), ["up"]);
}

#[tokio::test]
async fn the_urls_path_parameters_and_credentials_reach_the_server() -> Result<()> {
    let empty = ok(&success("vector", json!([])).to_string());
    let (head, answer) = exchange("http://me:secret@HOST/prom/?tenant=a", None, empty.clone()).await?;
    assert!(head.starts_with("GET /prom/api/v1/query?query=up%20%3D%3D%200&timeout=4&tenant=a "), "{head}");
    assert!(head.contains("authorization: Basic bWU6c2VjcmV0\r\n") && !head.contains("secret"), "{head}");
    assert_eq!(answer, Ok(Vec::new()));

    let scratch = davit_lab::Scratch::new()?;
    let path = scratch.write("token", "abc\n")?;
    let token = || TokenFile::open(&path.to_string_lossy()).ok();
    let (head, _) = exchange("http://HOST", token(), empty).await?;
    assert!(
        head.starts_with("GET /api/v1/query?") && head.contains("authorization: Bearer abc\r\n"),
        "{head}"
    );
    assert!(
        Client::new("http://me:secret@127.0.0.1", Access { token_file: token(), ..Access::default() })
            .is_err()
    );
    Ok(())
}

#[tokio::test]
async fn a_reply_that_is_too_long_cut_short_or_missing_is_named_without_the_url() -> Result<()> {
    for (reply, words) in [
        (ok(&" ".repeat((1 << 20) + 1)), "over 1 MiB"),
        ("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{".into(), "broke off"),
        (String::new(), "cannot be reached"),
    ] {
        let error = exchange("http://me:secret@HOST/secret?key=secret", None, reply).await?.1.unwrap_err();
        assert!(error.contains(words) && !error.contains("secret"), "{error}");
    }
    Ok(())
}

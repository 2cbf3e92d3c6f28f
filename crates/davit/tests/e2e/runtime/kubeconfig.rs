//! Kubeconfigs in the shapes that people have.

use std::process::Output;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use davit_lab::{Scratch, TunnelProxy};
use serde_json::{Value, json};

use crate::world::{World, binary};

/// A certificate that says that it is X.509 version 1, and its key, as a kubeconfig holds them.
fn version_1_identity() -> Result<(String, String)> {
    let made = rcgen::generate_simple_self_signed(["someone".to_owned()])?;
    let mut der = made.cert.der().to_vec();
    let version = der.windows(5).position(|bytes| bytes == [0xa0, 3, 2, 1, 2]).unwrap();
    der[version + 4] = 0;
    let pem =
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
    Ok((BASE64_STANDARD.encode(pem), BASE64_STANDARD.encode(made.signing_key.serialize_pem())))
}

#[tokio::test]
async fn a_proxy_a_list_with_an_absent_file_and_an_old_certificate_work_as_in_kubectl() -> Result<()> {
    let (world, proxy, scratch) =
        (World::new("kubeconfig", 1).await?, TunnelProxy::start().await?, Scratch::new()?);
    let plain: Value = serde_saphyr::from_str(&std::fs::read_to_string(world.cluster.kubeconfig())?)?;
    let (path, absent) = (scratch.path().join("config"), scratch.path().join("absent"));
    let plan = async |config: &Value, variables: &[(&str, &str)]| -> Result<Output> {
        std::fs::write(&path, config.to_string())?;
        let mut davit = tokio::process::Command::new(binary());
        davit.env_clear().env("KUBECONFIG", format!("{}::{}", absent.display(), path.display()));
        Ok(davit.envs(variables.iter().copied()).args(["plan", &world.nodes[0].name]).output().await?)
    };
    let output = plan(&plain, &[("HTTPS_PROXY", &proxy.address)]).await?;
    assert!(output.status.success() && proxy.heads().is_empty(), "loopback is never proxied: {output:?}");

    let (mut config, (certificate, key)) = (plain.clone(), version_1_identity()?);
    config["clusters"][0]["cluster"]["proxy-url"] = json!(format!("http://me:p%40ss@{}", proxy.address));
    config["users"][0]["user"]["client-certificate-data"] = json!(certificate);
    config["users"][0]["user"]["client-key-data"] = json!(key);
    let output = plan(&config, &[("NO_PROXY", "127.0.0.1,")]).await?;
    assert!(output.status.success() && proxy.heads()[0].contains("Basic bWU6cEBzcw=="), "{output:?}");

    config["clusters"][0]["cluster"]["proxy-url"] = json!("ftp://me:s3cret@127.0.0.1:1");
    let error = String::from_utf8(plan(&config, &[]).await?.stderr)?;
    assert!(error.contains("proxy-url") && !error.contains("s3cret"), "{error}");
    Ok(())
}

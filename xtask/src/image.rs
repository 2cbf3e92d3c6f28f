//! `cargo xtask image`: the container image, made with no daemon and no base image.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::cargo::DavitBinary;

const BINARY: &str = "/usr/local/bin/davit";
const ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";
const USER: &str = "65532:65532";
/// Before 2.34, glibc loads these at its first name look-up, so `ldd` does not list them.
const RESOLVERS: [&str; 3] = ["libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2"];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    davit: DavitBinary,
    /// The name that the image is loaded under
    #[arg(long, value_name = "REPOSITORY:TAG", default_value = concat!("localhost/davit:", env!("CARGO_PKG_VERSION")))]
    name: ImageName,
    /// The archive to write
    #[arg(long, value_name = "FILE", default_value = "target/davit-image.tar")]
    output: PathBuf,
}

#[derive(Clone, Debug)]
pub struct ImageName {
    pub repository: String,
    pub tag: String,
}

impl std::str::FromStr for ImageName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_made_of = |part: &str, marks: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        match text.trim().rsplit_once(':') {
            Some((repository, tag)) if is_made_of(repository, "._-/:") && is_made_of(tag, "._-") => {
                Ok(Self { repository: repository.to_ascii_lowercase(), tag: tag.to_owned() })
            }
            _ => Err("write REPOSITORY:TAG, as in registry.example/davit:1.2.3"),
        }
    }
}

impl std::fmt::Display for ImageName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.repository, self.tag)
    }
}

/// The contents of each file, by path.
type Files = BTreeMap<PathBuf, Vec<u8>>;

pub fn run(Arguments { davit, name, output }: Arguments) -> Result<()> {
    let binary = davit.or_build_in("release")?;
    let archive = archive(&binary, &name)?;
    let written =
        output.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&output, &archive));
    written.with_context(|| format!("writing {}", output.display()))?;
    println!("Wrote {name} to {}: {:.1} MB compressed.", output.display(), archive.len() as f64 / 1e6);
    Ok(())
}

/// An OCI layout that is also a Docker archive. The same input gives the same bytes.
fn archive(binary: &Path, name: &ImageName) -> Result<Vec<u8>> {
    let program = read(binary)?;
    let architecture = architecture(&program).with_context(|| binary.display().to_string())?;
    let mut root = libraries(binary)?;
    let directories: BTreeSet<_> = root.keys().filter_map(|library| library.parent()).collect();
    // There is no ld.so.cache in the image.
    let library_path = format!("LD_LIBRARY_PATH={}", std::env::join_paths(directories)?.display());
    root.extend([
        (BINARY.into(), program),
        (ROOTS.into(), root_certificates().into()),
        ("/etc/nsswitch.conf".into(), "hosts: files dns\n".into()),
        ("/etc/passwd".into(), format!("nonroot:x:{USER}::/:/sbin/nologin\n").into()),
        ("/usr/share/doc/davit/LICENSE".into(), include_bytes!("../../LICENSE").into()),
    ]);
    let layer = tar(&root)?;
    let config = json!({
        "architecture": architecture,
        "os": "linux",
        "config": {
            "User": USER,
            "Entrypoint": [BINARY],
            "Cmd": ["run"],
            "Env": ["PATH=/usr/local/bin", format!("SSL_CERT_FILE={ROOTS}"), library_path],
        },
        "rootfs": {"type": "layers", "diff_ids": [digest(&layer)]},
    });
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&layer)?;
    layout(name, &config, gzip.finish()?)
}

fn layout(name: &ImageName, config: &Value, layer: Vec<u8>) -> Result<Vec<u8>> {
    let media_type = |kind: &str| format!("application/vnd.oci.image.{kind}");
    let mut files = Files::new();
    let mut add_blob = |kind: &str, bytes: Vec<u8>| {
        let digest = digest(&bytes);
        let descriptor = json!({"mediaType": media_type(kind), "digest": digest, "size": bytes.len()});
        let path = format!("blobs/{}", digest.replace(':', "/"));
        files.insert(path.clone().into(), bytes);
        (descriptor, path)
    };
    let (config, config_path) = add_blob("config.v1+json", config.to_string().into());
    let (layer, layer_path) = add_blob("layer.v1.tar+gzip", layer);
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": media_type("manifest.v1+json"),
        "config": config,
        "layers": [layer],
    });
    let (mut manifest, _) = add_blob("manifest.v1+json", manifest.to_string().into());
    manifest["annotations"] =
        json!({"io.containerd.image.name": name.to_string(), "org.opencontainers.image.ref.name": name.tag});
    let documents = [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        ("index.json", json!({"schemaVersion": 2, "manifests": [manifest]})),
        (
            "manifest.json",
            json!([{"Config": config_path, "RepoTags": [name.to_string()], "Layers": [layer_path]}]),
        ),
    ];
    files.extend(documents.map(|(path, document)| (path.into(), document.to_string().into())));
    tar(&files)
}

fn architecture(program: &[u8]) -> Result<&'static str> {
    match program.strip_prefix(b"\x7fELF").and_then(|header| header.get(14..16)) {
        Some([0x3e, 0]) => Ok("amd64"),
        Some([0xb7, 0]) => Ok("arm64"),
        _ => bail!("it is not a Linux program for x86-64 or 64-bit Arm"),
    }
}

/// The loader and libraries that the binary uses on this machine; none for a static one.
///
/// Linking glibc statically would cost a second build of every dependency, for the same code.
fn libraries(binary: &Path) -> Result<Files> {
    let ldd = Command::new("ldd").arg(binary).env_remove("LD_LIBRARY_PATH").env_remove("LD_PRELOAD").output();
    let ldd = ldd.context("starting ldd")?;
    let listing = String::from_utf8_lossy(&ldd.stdout);
    ensure!(
        ldd.status.success() && !listing.contains("not found"),
        "ldd cannot find this binary's libraries; make the image on the kind of machine that built it:\n{listing}{}",
        String::from_utf8_lossy(&ldd.stderr).trim_end()
    );
    let linked = listing.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from);
    let libc = linked.clone().find(|path| path.ends_with("libc.so.6"));
    let resolvers = libc.iter().flat_map(|libc| RESOLVERS.map(|name| libc.with_file_name(name)));
    linked
        .chain(resolvers.filter(|path| path.exists()))
        .map(|path| Ok((path.clone(), read(&path)?)))
        .collect()
}

/// Mozilla's roots, and not this machine's, which may include a private authority.
fn root_certificates() -> String {
    let mut pem = String::new();
    for certificate in webpki_root_certs::TLS_SERVER_ROOT_CERTS {
        let lines: Vec<_> = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
        pem += &format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"));
    }
    pem
}

fn tar(files: &Files) -> Result<Vec<u8>> {
    let mut entries = BTreeMap::new();
    for (path, contents) in files {
        let path = path.strip_prefix("/").unwrap_or(path);
        let parents = path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty());
        entries.extend(parents.map(|parent| (parent, (tar::EntryType::Directory, 0o755, &[][..]))));
        let mode = if contents.starts_with(b"\x7fELF") { 0o755 } else { 0o644 };
        entries.insert(path, (tar::EntryType::Regular, mode, contents));
    }
    let mut builder = tar::Builder::new(Vec::new());
    for (path, (kind, mode, contents)) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(contents.len() as u64);
        builder.append_data(&mut header, path, contents)?;
    }
    Ok(builder.into_inner()?)
}

fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().fold("sha256:".to_owned(), |text, byte| text + &format!("{byte:02x}"))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("reading {}", path.display()))
}

#[cfg(test)]
mod tests {
    use davit_lab::Scratch;
    use flate2::read::GzDecoder;

    use super::*;

    #[test]
    fn an_image_is_reproducible_and_holds_all_that_its_program_loads() -> Result<()> {
        let (shell, name) = (Path::new("/bin/sh"), "localhost:5000/davit:1".parse().unwrap());
        let (image, scratch) = (archive(shell, &name)?, Scratch::new()?);
        assert!(image == archive(shell, &name)?);
        tar::Archive::new(&image[..]).unpack(scratch.path())?;
        let blob = |descriptor: &Value| {
            let wanted = descriptor["digest"].as_str().unwrap();
            let bytes = read(&scratch.path().join("blobs").join(wanted.replace(':', "/"))).unwrap();
            assert_eq!(digest(&bytes), wanted);
            bytes
        };
        let index: Value = serde_json::from_slice(&read(&scratch.path().join("index.json"))?)?;
        let manifest: Value = serde_json::from_slice(&blob(&index["manifests"][0]))?;
        let config: Value = serde_json::from_slice(&blob(&manifest["config"]))?;
        assert_eq!(config["config"]["User"], USER);

        let root = scratch.path().join("root");
        tar::Archive::new(GzDecoder::new(&blob(&manifest["layers"][0])[..])).unpack(&root)?;
        let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap());
        let libraries: Vec<_> = libraries(shell)?.keys().map(|path| inside(path)).collect();
        let loader = libraries.iter().find(|path| path.to_string_lossy().contains("/ld-")).unwrap();
        let directories = std::env::join_paths(libraries.iter().filter_map(|path| path.parent()))?;
        let mut list = Command::new(loader);
        list.env("LD_LIBRARY_PATH", directories).arg("--list").arg(inside(Path::new(BINARY)));
        let loaded = String::from_utf8(list.output()?.stdout)?;
        let mut paths = loaded.split("=> ").skip(1).peekable();
        assert!(
            paths.peek().is_some() && paths.all(|path| path.starts_with(&*root.to_string_lossy())),
            "{loaded}"
        );
        assert!(fs::read_to_string(inside(Path::new(ROOTS)))?.matches("BEGIN CERTIFICATE").count() > 50);
        Ok(())
    }

    #[test]
    fn what_is_not_a_program_or_an_image_name_is_refused() {
        assert!(architecture(b"#!/bin/sh").is_err() && architecture(b"\x7fELF").is_err());
        for name in ["davit", "localhost:5000/davit", "davit:", "a b:1", "davit@sha256:00"] {
            assert!(name.parse::<ImageName>().is_err(), "{name}");
        }
    }
}

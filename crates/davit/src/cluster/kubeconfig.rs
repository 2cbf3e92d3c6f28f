//! Reads kubeconfig files as kubectl does. kube's own reader takes an empty value for a setting.
//!
//! kubectl's rules are in
//! <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/client-go/tools/clientcmd/loader.go>.

use std::{
    fs::File,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use kube::config::Kubeconfig;
use serde_json::Value;
use serde_saphyr::UserMessageFormatter;

const PATH_KEYS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];

/// Merges the files, or returns `None` if none of them exists. The first file to set a value wins.
pub fn merge(paths: &[PathBuf]) -> Result<Option<Kubeconfig>> {
    let mut merged = None::<Kubeconfig>;
    for path in paths {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            file => file.with_context(|| path.display().to_string())?,
        };
        let mut all = merged.unwrap_or_default();
        for document in serde_saphyr::read(&mut file) {
            // A YAML error goes on to quote the file, tokens and all.
            let document = document.map_err(|error| {
                anyhow!(
                    "{}: {}",
                    path.display(),
                    error.render_with_formatter(&UserMessageFormatter).lines().next().unwrap_or_default()
                )
            })?;
            all = all.merge(normalise(document, path.parent().unwrap_or(path))?)?;
        }
        merged = Some(all);
    }
    Ok(merged)
}

/// Drops empty values, unwraps base64 data, and makes paths relative to the file's own directory.
fn normalise(config: Kubeconfig, directory: &Path) -> Result<Kubeconfig> {
    let mut config = serde_json::to_value(config)?;
    normalise_section(&mut config, directory);
    for (list, section) in [("clusters", "cluster"), ("users", "user"), ("contexts", "context")] {
        for entry in config[list].as_array_mut().into_iter().flatten() {
            normalise_section(&mut entry[section], directory);
            // A bare name is looked for on the PATH.
            if let Some(Value::String(command)) = entry.pointer_mut("/user/exec/command")
                && command.contains('/')
            {
                *command = directory.join(&command).to_string_lossy().into();
            }
        }
    }
    Ok(serde_json::from_value(config)?)
}

fn normalise_section(section: &mut Value, directory: &Path) {
    let Some(section) = section.as_object_mut() else { return };
    section.retain(|_, value| value != "");
    for (key, value) in section {
        match value {
            Value::String(text) if key.ends_with("-data") => text.retain(|letter| !letter.is_whitespace()),
            Value::String(text) if PATH_KEYS.contains(&key.as_str()) => {
                *text = directory.join(&text).to_string_lossy().into()
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_values_wrapped_data_and_relative_paths_read_as_in_kubectl() -> Result<()> {
        let scratch = davit_lab::Scratch::new()?;
        let first = "current-context: ''\nusers:\n- {name: 1, user: {token: '', client-key: '', tokenFile: t, exec: {command: ./x}}}";
        let second =
            "current-context: b\nclusters:\n- {name: c, cluster: {certificate-authority-data: \"YW\\n Jj\"}}";
        let paths = [
            scratch.write("first", first)?,
            scratch.path().join("absent"),
            scratch.write("second", second)?,
            scratch.write("empty", "")?,
        ];
        let merged = serde_json::to_value(merge(&paths)?)?;
        let user = merged["users"][0]["user"].as_object().unwrap();
        assert_eq!(user.keys().collect::<Vec<_>>(), ["exec", "tokenFile"]);
        assert_eq!(user["tokenFile"].as_str(), scratch.path().join("t").to_str());
        assert_eq!(user["exec"]["command"].as_str(), scratch.path().join("./x").to_str());
        assert_eq!(merged["current-context"], "b");
        assert_eq!(merged["clusters"][0]["cluster"]["certificate-authority-data"], "YWJj");
        assert!(merge(&paths[1..2])?.is_none());
        Ok(())
    }
}

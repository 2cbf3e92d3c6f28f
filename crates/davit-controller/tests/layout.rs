//! Holds the shared folders to the rule that they know no job by name.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// Parts of the names of the jobs' types, settings, subjects and metrics, in lower case.
const JOB_WORDS: [&str; 15] = [
    "admission",
    "checkpoint",
    "health",
    "karpenter",
    "nodeclaim",
    "notice",
    "notification",
    "notifier",
    "recommend",
    "resize",
    "rollout",
    "subject::message",
    "subject::zones",
    "vpa",
    "webhook",
];

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(path)
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Each line of code under the folder, without comments, and with the file that it is in.
fn code_under(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut code = Vec::new();
    for path in entries(folder) {
        if path.is_dir() {
            code.extend(code_under(&path));
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        code.extend(lines.map(|line| (path.clone(), line.to_owned())));
    }
    assert!(!code.is_empty(), "{} has no code", folder.display());
    code
}

/// The names of the jobs' modules. They are read from the folders, so that a new job is covered too.
fn jobs() -> Vec<String> {
    let folders = entries(&source("jobs")).into_iter().filter(|path| path.is_dir());
    folders.map(|path| path.file_name().unwrap().to_string_lossy().into_owned()).collect()
}

fn has_identifier(line: &str, name: &str) -> bool {
    line.split(|character: char| !character.is_alphanumeric() && character != '_').any(|word| word == name)
}

#[test]
fn the_runtime_and_the_loop_name_no_job() {
    let jobs = jobs();
    for (path, line) in [code_under(&source("runtime")), code_under(&source("control"))].concat() {
        let names_a_job = jobs.iter().any(|job| has_identifier(&line, job))
            || JOB_WORDS.iter().any(|word| line.to_lowercase().contains(word));
        assert!(!names_a_job, "{} names a job; move this to jobs/: {line}", path.display());
    }
}

#[test]
fn the_shared_steps_use_no_job() {
    let jobs = jobs();
    for (path, line) in code_under(&source("disruption")) {
        assert!(!jobs.iter().any(|job| has_identifier(&line, job)), "{} uses a job: {line}", path.display());
    }
}

#[test]
fn no_job_imports_another() {
    let jobs = jobs();
    for job in &jobs {
        for (path, line) in code_under(&source("jobs").join(job)) {
            let imports_another =
                jobs.iter().any(|other| other != job && line.contains(&format!("{other}::")));
            assert!(!imports_another, "{} imports another job: {line}", path.display());
        }
    }
}

#[test]
fn only_the_crates_root_imports_the_loop() {
    for (path, line) in
        ["runtime", "disruption", "jobs"].into_iter().flat_map(|folder| code_under(&source(folder)))
    {
        assert!(!line.contains("control::"), "{} imports the loop: {line}", path.display());
    }
}

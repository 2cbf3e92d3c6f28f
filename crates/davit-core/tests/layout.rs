//! Holds the folders to their order, so that no shared folder imports a job and no two folders import each other.

use std::{fs, path::Path};

/// Within each of these folders, a subfolder may import only those before it.
const ORDERS: [(&[&str], &[&str]); 2] = [
    (&[], &["kernel", "cluster", "disruption", "nth", "jobs", "whatif"]),
    (&["disruption"], &["policy", "record", "budget", "fence", "drain", "completion", "impact"]),
];

type Module = Vec<String>;

fn source() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src"))
}

/// Each module that is shipped, with its text.
fn modules(folder: &Path, module: &[String]) -> Vec<(Module, String)> {
    let mut all = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let child = [module, &[name.to_owned()]].concat();
        match name {
            "tests" | "testing" => {}
            _ if path.is_dir() => all.extend(modules(&path, &child)),
            "mod" | "lib" => all.push((module.to_vec(), fs::read_to_string(&path).unwrap())),
            _ => all.push((child, fs::read_to_string(&path).unwrap())),
        }
    }
    all
}

/// Every path with two parts or more in the code, with `a::{b, c}` as `a::b` and `a::c`.
fn paths(text: &str) -> Vec<Module> {
    let shipped = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: String =
        shipped.lines().map(|line| line.split("//").next().unwrap().to_owned() + " ").collect();
    let (mut found, mut prefixes) = (Vec::new(), vec![String::new()]);
    for piece in code.split_inclusive(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter)) {
        let (word, end) = piece.split_at(piece.char_indices().last().unwrap().0);
        let path = prefixes.last().unwrap().clone() + word;
        match end {
            "{" if word.ends_with("::") => prefixes.push(path),
            _ if !word.is_empty() && path.contains("::") => {
                found.push(path.split("::").map(String::from).collect())
            }
            _ => {}
        }
        if end == "}" && prefixes.len() > 1 {
            prefixes.pop();
        }
    }
    found
}

/// Where a path in this module leads, from the crate's root and through a folder's own re-export.
fn resolve(module: &[String], path: &[String], all: &[(Module, String)]) -> Option<Module> {
    let ups = path.iter().take_while(|part| *part == "super").count();
    let whole = match path[0].as_str() {
        "crate" => path[1..].to_vec(),
        "super" => [&module[..module.len() - ups], &path[ups..]].concat(),
        _ => return None,
    };
    let [folder, name, ..] = &whole[..] else { return Some(whole) };
    let (_, text) = all.iter().find(|(other, _)| *other == [folder.clone()])?;
    let is_export =
        |path: &Module| path.last() == Some(name) && source().join(folder).join(&path[0]).is_dir();
    Some(
        paths(text)
            .into_iter()
            .find(is_export)
            .map_or(whole.clone(), |export| [vec![folder.clone()], export].concat()),
    )
}

fn is_allowed(from: &[String], to: &[String]) -> bool {
    let is_backwards = ORDERS.iter().any(|(parent, order)| {
        let place = |path: &[String]| {
            let child = path.get(parent.len()).filter(|_| path[..parent.len()] == **parent)?;
            order.iter().position(|name| name == child)
        };
        place(from).zip(place(to)).is_some_and(|(from, to)| from < to)
    });
    let job = |path: &[String]| match path {
        [jobs, job, ..] if jobs == "jobs" && source().join(jobs).join(job).is_dir() => Some(job.clone()),
        _ => None,
    };
    !is_backwards && job(from).zip(job(to)).is_none_or(|(from, to)| from == to)
}

fn breaches(module: &[String], text: &str, all: &[(Module, String)]) -> Vec<String> {
    let targets = paths(text).into_iter().filter_map(|path| resolve(module, &path, all));
    let forbidden = targets.filter(|target| !is_allowed(module, target));
    forbidden.map(|target| format!("{} imports {}", module.join("::"), target.join("::"))).collect()
}

#[test]
fn each_folder_imports_only_those_before_it_and_no_job_imports_another() {
    let all = modules(source(), &[]);
    let found: Vec<_> = all.iter().flat_map(|(module, text)| breaches(module, text, &all)).collect();
    assert_eq!(found, [""; 0]);
}

#[test]
fn every_folder_has_its_place_in_the_order() {
    for (parent, order) in ORDERS {
        for entry in fs::read_dir(source().join(parent.join("/"))).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            let is_exempt = ["testing", "action"].contains(&name.as_str()) || !entry.path().is_dir();
            assert!(is_exempt || order.contains(&name.as_str()), "add {name} to ORDERS");
        }
    }
}

#[test]
fn an_import_against_the_order_is_found_however_it_is_written() {
    let all = modules(source(), &[]);
    for (module, text, is_breach) in [
        ("disruption::drain", "use crate::{kernel::Key, jobs::{rollout::Goal}};", true),
        ("disruption::drain", "fn f() { crate::nth::go_time(now); }", true),
        ("disruption::drain", "use super::super::jobs::Action;", true),
        ("disruption::record::rules", "use crate::disruption::Ledger;", true),
        ("kernel::time", "use crate::cluster::Node;", true),
        ("jobs::health", "use super::vpa::Vpa;", true),
        ("jobs::health", "use super::Plan; use crate::disruption::Ledger;", false),
        ("disruption::drain", "use super::budget::gate; // crate::jobs::plan calls this.", false),
    ] {
        let module: Module = module.split("::").map(String::from).collect();
        assert_eq!(!breaches(&module, text, &all).is_empty(), is_breach, "{text}");
    }
}

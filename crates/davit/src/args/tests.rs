//! The rules that hold for every flag, checked on every flag.

use clap::{Arg, ArgMatches};
use davit_core::{
    jobs::{Settings, karpenter::KarpenterMode},
    kernel::{Key, Selector},
};

use super::{help::COMMON, *};

fn subcommand(name: &str) -> clap::Command {
    definition().find_subcommand(name).unwrap().clone()
}

fn run_args(flags: &[&str]) -> run::RunArgs {
    let arguments = ["run"].iter().chain(flags);
    run::RunArgs::from_arg_matches(&subcommand("run").try_get_matches_from(arguments).unwrap()).unwrap()
}

/// What an editor on Windows makes of a value in a file.
fn as_saved(value: &str) -> String {
    format!("\u{feff} {value}\r\n")
}

#[test]
fn every_flag_of_run_and_agent_has_a_heading_and_the_few_common_ones_come_first() {
    for command in ["run", "agent"].map(subcommand) {
        for flag in command.get_arguments() {
            assert!(flag.get_help_heading().is_some(), "{} has no heading", flag.get_id());
        }
        let headings: Vec<_> = command.get_arguments().filter_map(Arg::get_help_heading).collect();
        assert_eq!(headings[0], COMMON);
        assert!(headings.iter().filter(|heading| **heading == COMMON).count() < 10);
    }
}

#[test]
fn the_short_help_names_every_job_and_leaves_the_tuning_to_the_long_one() {
    let short = subcommand("run").render_help().to_string();
    let long = subcommand("run").render_long_help().to_string();
    for job in [
        "--queue-url",
        "--karpenter",
        "--node-health",
        "--rollouts",
        "--resize",
        "--recommend",
        "--admission",
    ] {
        assert!(short.contains(job), "{job}");
    }
    assert!(short.lines().count() < 70 && !short.contains("--oom-bump-up-ratio"), "{short}");
    for flag in subcommand("run").get_arguments() {
        assert!(long.contains(&format!("--{}", flag.get_long().unwrap())), "{}", flag.get_id());
    }
}

#[test]
fn every_flag_takes_a_value_with_a_byte_order_mark_and_a_newline() {
    // A template keeps its space, and clap's own parsers read the others.
    let taken_as_typed = ["webhook_template", "webhook_timeout_seconds", "output", "shell"];
    let samples = [
        "1",
        "5",
        "https://127.0.0.1",
        "http://127.0.0.1",
        "127.0.0.1",
        "/path",
        "aws",
        "a=b",
        "1h",
        "command",
    ];
    let root = definition();
    // Only the agent runs on-host, which must pass its words on unchanged.
    let is_typed = |command: &&clap::Command| !["nth", "on-host"].contains(&command.get_name());
    for command in root.get_subcommands().chain([&root]).filter(is_typed) {
        for flag in command.get_arguments().filter(|flag| !taken_as_typed.contains(&flag.get_id().as_str())) {
            let alone = Arg::new("value").value_parser(flag.get_value_parser().clone());
            let parse =
                |value: &str| clap::Command::new("davit").arg(&alone).try_get_matches_from(["davit", value]);
            let text = |matches: ArgMatches| matches.try_get_one::<String>("value").ok().flatten().cloned();
            let defaults = flag.get_default_values().iter().filter_map(|value| value.to_str());
            let id = flag.get_id().as_str();
            let value = defaults.chain(samples).find(|value| parse(value).is_ok()).expect(id);
            assert_eq!(text(parse(&as_saved(value)).expect(id)), text(parse(value).unwrap()), "{id}");
        }
    }
}

#[test]
fn a_selector_a_switch_a_duration_and_a_quantity_reach_the_settings_clean() {
    let settings = |write: fn(&str) -> String| {
        let flags = [
            ("node-selector", "pool=web"),
            ("admission", "yes"),
            ("heartbeat-until", "2h"),
            ("max-allowed-cpu-boost", "500m"),
        ]
        .map(|(flag, value)| format!("--{flag}={}", write(value)));
        format!("{:?}", run_args(&flags.each_ref().map(String::as_str)).config("davit").settings)
    };
    assert_eq!(settings(as_saved), settings(str::to_owned));
    assert!(settings(as_saved).contains(&format!("{:?}", "pool=web".parse::<Selector>().unwrap())));
}

#[test]
fn the_defaults_of_the_flags_are_the_defaults_of_the_settings() {
    // Karpenter is the one job that is on until a flag turns it off.
    let mut wanted = Settings { karpenter: KarpenterMode::Assist, ..Settings::default() };
    wanted.disruption.drain.own_pod = Some(Key::new("davit", "davit-0"));
    // The default is that of the commands, which look at no gate.
    wanted.disruption.gates = davit_core::disruption::GateSettings::NoPrometheus;
    let settings = run_args(&["--pod-name=davit-0"]).config("davit").settings;
    assert_eq!(format!("{settings:?}"), format!("{wanted:?}"));
}

#[test]
fn a_davit_that_only_sizes_pods_has_a_lease_of_its_own() {
    let lease =
        |flags: &[&str]| run_args(flags).config("ops").election.map(|it| (it.lease, it.is_for_sizing));
    assert_eq!(lease(&[]), Some((Key::new("ops", "davit"), false)));
    assert_eq!(lease(&["--sizing-only"]), Some((Key::new("ops", "davit-sizing"), true)));
    assert_eq!(lease(&["--sizing-only", "--leader-elect=false"]), None);
}

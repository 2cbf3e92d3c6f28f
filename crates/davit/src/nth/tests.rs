//! What NTH's flags and variables become.

use super::{table::Fate, *};

const QUEUE: [(&str, &str); 2] =
    [("ENABLE_SQS_TERMINATION_DRAINING", "true"), ("QUEUE_URL", "http://127.0.0.1:1/1/notices")];
const IMDS: [(&str, &str); 1] = [("NODE_NAME", "n")];

fn read(flags: &str, variables: &[(&str, &str)]) -> Result<Given> {
    let arguments: Vec<_> = flags.split_whitespace().map(str::to_owned).collect();
    Given::read(&arguments, |name| {
        variables.iter().rfind(|(key, _)| *key == name).map(|(_, text)| text.to_string())
    })
}

fn native(flags: &str, variables: &[(&str, &str)]) -> Native {
    let native = Native::of(&read(flags, variables).unwrap()).unwrap();
    let arguments = ["davit".to_owned()].into_iter().chain(native.arguments());
    args::definition().try_get_matches_from(arguments).unwrap();
    native
}

fn setting(flags: &str, variables: &[(&str, &str)], name: &str) -> String {
    native(flags, variables).settings.get(name).map_or("unset".into(), ToString::to_string)
}

fn error(flags: &str, variables: &[(&str, &str)]) -> String {
    format!("{:#}", read(flags, variables).and_then(|given| Native::of(&given)).unwrap_err())
}

fn with<'a>(base: &[(&'a str, &'a str)], more: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    [base, more].concat()
}

#[test]
fn every_flag_and_variable_either_changes_the_command_or_is_remarked_on() {
    for flag in &FLAGS {
        let text = match (flag.name, &flag.default) {
            ("enable-sqs-termination-draining", _) => continue,
            (_, table::Value::Switch(default)) => (!default).to_string(),
            (_, table::Value::Number(_)) => "90".into(),
            ("taint-effect", _) => "NoExecute".into(),
            ("log-level", _) => "DEBUG".into(),
            ("probes-server-endpoint", _) => "/alive".into(),
            ("kubernetes-service-port", _) => "6443".into(),
            ("kubernetes-events-extra-annotations", _) => "a=b".into(),
            ("queue-url" | "metadata-url" | "aws-endpoint", _) => "http://127.0.0.1:2".into(),
            _ => "other".into(),
        };
        let (mode, needed) = match flag.name {
            "node-name" => (&IMDS[..], ""),
            _ if flag.scope == table::Scope::Imds => (&IMDS[..], ""),
            "heartbeat-until" => (&QUEUE[..], "--heartbeat-interval=30"),
            "kubernetes-events-extra-annotations" => (&QUEUE[..], "--emit-kubernetes-events"),
            _ => (&QUEUE[..], ""),
        };
        let mode = with(mode, &[("KUBERNETES_SERVICE_HOST", "127.0.0.1")]);
        let (plain, by_flag) =
            (native(needed, &mode), native(&format!("{needed} --{}={text}", flag.name), &mode));
        let is_unused = matches!(flag.fate, Fate::Unused(_));
        assert_eq!(plain.settings == by_flag.settings, is_unused, "{}", flag.name);
        let remarks = by_flag.remarks.iter().filter(|remark| remark.starts_with(flag.name)).count();
        assert_eq!(
            remarks,
            usize::from(is_unused || matches!(flag.fate, Fate::Deprecated(_))),
            "{}",
            flag.name
        );
        if !flag.name.starts_with("kubernetes-service") {
            let by_variable = native(needed, &with(&mode, &[(&flag.variable(), &text)]));
            assert_eq!((by_variable.settings, by_variable.remarks), (by_flag.settings, by_flag.remarks));
        }
    }
}

#[test]
fn nths_defaults_hold_where_davits_differ() {
    let shared = [
        "--taint-node=false",
        "--exclude-from-load-balancers=false",
        "--emit-kubernetes-events=false",
        "--enable-prometheus-server=false",
        "--enable-probes-server=false",
        "--override-pdbs=false",
        "--nth-names=true",
        "--node-termination-grace-period=120",
        "--maintenance-lead-time=365d",
    ];
    let queue = [
        "run",
        "--check-tag-before-draining=true",
        "--enable-rebalance-draining=true",
        "--heartbeat-until=0",
        "--karpenter=off",
    ];
    let imds = [
        "agent",
        "--drain=true",
        "--enable-asg-lifecycle-draining=false",
        "--enable-rebalance-monitoring=false",
        "--enable-rebalance-draining=false",
    ];
    for (mode, own) in [(&QUEUE[..], queue), (&IMDS[..], imds)] {
        let native = native("", mode);
        for wanted in shared.iter().chain(&own) {
            assert!(native.arguments().contains(&wanted.to_string()), "{wanted} in {native:?}");
        }
        assert_eq!(native.remarks, [""; 0]);
    }
}

#[test]
fn flags_are_spelled_as_in_go() {
    for flags in
        ["-taint-node", "--taint-node", "-taint-node=T", "--taint-node=1", "--taint-node=0 -taint-node=True"]
    {
        assert_eq!(setting(flags, &IMDS, "taint-node"), "true", "{flags}");
    }
    let grace = |flags: &str| setting(flags, &IMDS, "pod-termination-grace-period");
    for (number, read) in [
        ("30", "30"),
        ("+30", "30"),
        ("010", "8"),
        ("0x1E", "30"),
        ("1_0", "10"),
        ("0", "0"),
        ("-1", "unset"),
    ] {
        assert_eq!(grace(&format!("-pod-termination-grace-period {number}")), read);
    }
    assert_eq!(setting("", &with(&IMDS, &[("GRACE_PERIOD", "010")]), "pod-termination-grace-period"), "10");
    for bad in [
        "--workers=09",
        "--workers=1__0",
        "--workers=--1",
        "--workers=",
        "--workers=1.5",
        "--dry-run=yes",
        "--workers",
    ] {
        assert!(error(bad, &IMDS).starts_with(bad.split('=').next().unwrap()), "{bad}");
    }
}

#[test]
fn a_word_ends_the_flags_as_in_go_and_that_is_said() {
    let native = native("--dry-run false --taint-node", &IMDS);
    assert_eq!(
        [&native.settings["dry-run"], &native.settings["taint-node"]].map(ToString::to_string),
        ["true", "false"]
    );
    assert!(native.remarks[0].contains("the last 2 of the arguments are ignored"), "{native:?}");
}

#[test]
fn a_flag_beats_its_variable_and_an_empty_variable_is_unset() {
    let variables =
        with(&IMDS, &[("TAINT_NODE", "true\r\n"), ("DELETE_LOCAL_DATA", ""), ("NAMESPACE", "\u{feff}ops ")]);
    assert_eq!(setting("", &variables, "taint-node"), "true");
    assert_eq!(setting("--taint-node=false", &variables, "taint-node"), "false");
    assert_eq!(setting("", &variables, "delete-local-data"), "true");
    assert_eq!(setting("", &variables, "pod-namespace"), "ops");
    assert!(error("--workers=1", &with(&IMDS, &[("WORKERS", "ten")])).starts_with("$WORKERS"));
}

#[test]
fn an_old_name_counts_only_when_the_new_one_is_absent() {
    assert_eq!(setting("--managed-asg-tag=old", &QUEUE, "managed-tag"), "old");
    assert_eq!(
        setting("--managed-asg-tag=old", &with(&QUEUE, &[("MANAGED_TAG", "new")]), "managed-tag"),
        "new"
    );
}

#[test]
fn each_mode_ignores_the_others_settings_and_says_so() {
    let queue = native("--enable-rebalance-draining=false --enable-spot-interruption-draining=false", &QUEUE);
    assert_eq!(queue.settings["enable-rebalance-draining"].to_string(), "true");
    assert!(queue.remarks.len() == 2 && queue.remarks.iter().all(|remark| remark.contains("in queue mode")));
    let imds = native("--queue-url=http://127.0.0.1:1/q --enable-rebalance-monitoring", &IMDS);
    assert_eq!((imds.settings.get("queue-url"), imds.remarks.len()), (None, 1));
    assert_eq!(imds.settings["cordon-on-rebalance"].to_string(), "true");
}

#[test]
fn what_stops_nth_stops_davit() {
    for (flags, mode, word) in [
        ("", &[][..], "NODE_NAME"),
        ("--enable-sqs-termination-draining", &[], "QUEUE_URL"),
        ("--log-level=warn", &IMDS, "log-level"),
        ("--heartbeat-interval=30", &IMDS, "queue mode"),
        ("--heartbeat-interval=29", &QUEUE, "30 to 3600"),
        ("--heartbeat-interval=30 --heartbeat-until=59", &QUEUE, "60 to 172800"),
        ("--heartbeat-until=60", &QUEUE, "needs heartbeat-interval"),
        ("--heartbeat-interval=90 --heartbeat-until=60", &QUEUE, "above"),
        ("--sqs-msg-visibility-timeout-sec=120", &QUEUE, "1 to 119"),
    ] {
        assert!(error(flags, mode).contains(word), "{flags}");
    }
}

#[test]
fn odd_values_mean_what_they_mean_to_nth() {
    assert_eq!(setting("--taint-effect=noexecute", &IMDS, "taint-effect"), "NoSchedule");
    assert_eq!(setting("--heartbeat-interval=30", &QUEUE, "heartbeat-until"), "172800");
    assert_eq!(
        setting("--enable-out-of-service-taint --cordon-only", &QUEUE, "enable-out-of-service-taint"),
        "false"
    );
    assert_eq!(setting("--kubernetes-service-host=::1", &IMDS, "server"), "https://[::1]:443");
}

#[test]
fn other_flags_are_left_for_davit() {
    let given = read("--kubeconfig file -node-selector=a=b --taint-node", &[]).unwrap();
    assert_eq!(given.others, ["--kubeconfig", "file", "--node-selector=a=b"]);
    assert!(given.is_on("taint-node"));
}

#[test]
fn printed_values_hold_no_secret() {
    let flags = "--webhook-url=http://127.0.0.1/s3cret --webhook-headers={\"k\":\"s3cret\"} --webhook-proxy=http://a:s3cret@b --workers=3";
    let printed = values::render(&native(flags, &QUEUE), &read(flags, &QUEUE).unwrap()).unwrap();
    assert!(!printed.contains("s3cret") && printed.contains("# - workers has no effect"), "{printed}");
    let values: serde_json::Value = serde_saphyr::from_str(&printed).unwrap();
    assert_eq!(
        (&values["overridePDBs"], &values["webhook"]["urlSecret"]["name"]),
        (&false.into(), &"davit-webhook".into())
    );
}

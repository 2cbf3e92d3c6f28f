//! Bodies, templates and posts, against a receiver on this machine.

use std::time::Duration;

use clap::{Args, FromArgMatches};
use davit_core::{
    disruption::{
        DrainAccount, DrainEnd, DrainOutcome, NoticeOrigin, Record, RecordSpec, ShortWorkload, Stage,
    },
    kernel::Cause,
};
use davit_lab::{Receiver, Scratch};
use serde_json::{Value, json};

use super::*;

const SECRET: &str = "s3cret";

fn notification() -> Notification {
    let time = "2026-03-05T14:07:09.25Z".parse().unwrap();
    let texts = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect();
    let spec = RecordSpec {
        node_name: Some("node-1".into()),
        provider_id: Some("aws:///eu-west-1a/i-0abc".into()),
        cause: Cause::SpotInterruption,
        deadline: "2026-03-05T14:09:09Z".parse().ok(),
        notice: Some(NoticeOrigin { time, id: Some("e-1".into()), ..NoticeOrigin::default() }),
        ..RecordSpec::default()
    };
    let outcome = DrainOutcome::DeadlinePassed;
    let because = texts(&["SpotInterruption of node-1"]);
    let short =
        ShortWorkload { kind: "Deployment".into(), name: "app/web".into(), ready: 1, wanted: 2, because };
    let drain = DrainAccount {
        id: "d".into(),
        started_at: time,
        provider_id: "aws:///eu-west-1a/i-0abc".into(),
        node_labels: texts(&["empty=", "node.kubernetes.io/instance-type=m5.large", "pool=web"]),
        pod_count: 2,
        pods: texts(&["app/web-1", "app/web-2"]),
        other_pods: texts(&["kube-system/proxy-x"]),
        end: Some(DrainEnd {
            outcome,
            at: time,
            pods_left_count: 1,
            pods_left: texts(&["app/web-2"]),
            short_workload_count: 1,
            short_workloads: vec![short],
        }),
        settled: None,
    };
    Notification { stage: Stage::End, record: Record { spec, ..Record::default() }, drain, halt: None }
}

fn machine() -> MachineIdentity {
    MachineIdentity {
        account_id: "123456789012".into(),
        life_cycle: "spot".into(),
        public_hostname: "ec2.example".into(),
        public_ip: "203.0.113.7".into(),
        local_hostname: "ip-10-0-0-7.internal".into(),
        local_ip: "10.0.0.7".into(),
        availability_zone: "eu-west-1a".into(),
        region: "eu-west-1".into(),
        ..MachineIdentity::default()
    }
}

fn render(template: &str) -> String {
    let rendered = Template::parse(template).and_then(|parsed| parsed.render(&notification(), &machine()));
    rendered.unwrap_or_else(|error| format!("{error:#}"))
}

fn ready_made(format: Format, notification: &Notification) -> Value {
    serde_json::from_str(&body::render(format, notification)).unwrap()
}

fn to(url: &str) -> WebhookArgs {
    let command = WebhookArgs::augment_args(clap::Command::new("davit"));
    WebhookArgs::from_arg_matches(&command.get_matches_from(["davit", "--webhook-url", url])).unwrap()
}

async fn post(args: &WebhookArgs) -> Result<(), PostError> {
    args.connect(machine()).unwrap().unwrap().post(&notification()).await
}

/// Each line is a template, and what Go 1.26 with sprig 3.2.3 made of it over a struct of NTH's shape.
#[test]
fn templates_render_as_in_go() {
    let cases =
        include_str!("template/go_renderings.jsonl").lines().map(|line| serde_json::from_str(line).unwrap());
    let results = cases.map(|(template, wanted): (String, String)| (render(&template), wanted));
    let differences: Vec<_> = results.filter(|(got, wanted)| got != wanted).collect();
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn templates_have_davits_own_fields_and_outlast_a_missing_label() {
    assert_eq!(
        render(
            "\u{feff}{{.Stage}} {{.Cause}} {{.Outcome}} {{.PodsLeft}} {{.Deadline}}{{.NodeLabels.absent | lower}}"
        ),
        "end SpotInterruption DeadlinePassed [app/web-2] 2026-03-05 14:09:09 +0000 UTC"
    );
    assert_eq!(
        render(
            r#"{{range .ShortWorkloads}}{{.Kind}} {{.Name}} {{.Ready}}/{{.Wanted}} {{join "," .Because}}{{end}}"#
        ),
        "Deployment app/web 1/2 SpotInterruption of node-1"
    );
}

#[test]
fn a_bad_template_is_refused_with_its_position_even_in_a_branch_not_taken() {
    for (template, wanted) in [
        ("ok\n{{ .Kind }", "message:2:"),
        ("{{.Kind}}\n{{if .Pods}}{{.Kind}}\n", "message:2:1: this has no {{end}}"),
        ("{{if .Pods}}{{end}} {{end}} lost", "message:1:21: this has no {{end}}, or ends nothing"),
        ("a{{else}}b", "message:1:2:"),
        ("{{define \"a\"}}", "message:1:1:"),
        ("{{if .Pods}}\n {{.Kind | shout}}{{end}}", "message:2:12: function \"shout\" not defined"),
        ("{{if .Pods}}{{.Nope}}{{end}}", "message:1:15: there is no field Nope"),
        ("{{range .Pods}}{{$.Nope}}{{end}}", "there is no field Nope"),
        ("{{range $p := .Pods}}{{end}}{{$p}}", "message:1:31: undefined variable \"$p\""),
        ("{{lower .Pods}}", "lower cannot be called with (list)"),
        ("{{range 99999999}}{{end}}", "iteration"),
        ("{{range 99999}}more than ten bytes{{end}}", "longer than"),
        (r#"{{define "a"}}{{template "a"}}{{end}}{{template "a"}}"#, "recursion"),
    ] {
        let error = format!("{:#}", Template::parse(template).err().expect(template));
        assert!(error.contains(wanted), "{template}: {error}");
    }
}

#[test]
fn no_template_panics() {
    let pieces = "{{ {{ {{ }} }} }} {{- -}} {{end}} {{else}} if range with define block template else end break ( ) | \
                  := = , $ $a . .Pods .StartTime .Format .UTC \" \"%*[é\" ` ' /* */ 1 -1 é printf date slice index";
    let (mut rng, pieces) = (fastrand::Rng::with_seed(1), pieces.split(' ').collect::<Vec<_>>());
    let results = (0..3000).map(|_| {
        let words =
            (0..rng.usize(..6)).map(|_| [pieces[rng.usize(..pieces.len())], [" ", ""][rng.usize(..2)]]);
        let inside: String = words.flatten().collect();
        render(&format!("{{{{{inside}{}", ["}}", "}}{{end}}", ""][rng.usize(..3)]))
    });
    let accepted = results.filter(|result| !result.contains("template: ")).count();
    assert!((1..3000).contains(&accepted));
}

#[test]
fn the_ready_made_bodies_tell_cause_outcome_pods_and_labels() {
    assert_eq!(
        ready_made(Format::Slack, &notification())["text"],
        "The deadline of node node-1 passed with pods left (SpotInterruption)\nDeadline: 2026-03-05T14:09:09Z\n\
         Pods (2): app/web-1, app/web-2\nPods left (1): app/web-2\nShort of pods (1):\n\
         • Deployment app/web has 1 of 2 pods Ready, because of SpotInterruption of node-1\n\
         Labels: node.kubernetes.io/instance-type=m5.large"
    );
    assert_eq!(
        ready_made(Format::Json, &notification()),
        json!({
            "id": "d-end", "drain": "d", "stage": "end", "node": "node-1", "providerID": "aws:///eu-west-1a/i-0abc",
            "nodeLabels": {"empty": "", "node.kubernetes.io/instance-type": "m5.large", "pool": "web"},
            "record": "", "cause": "SpotInterruption", "description": null, "deadline": "2026-03-05T14:09:09Z",
            "startedAt": "2026-03-05T14:07:09.25Z", "podCount": 2, "pods": ["app/web-1", "app/web-2"],
            "outcome": "DeadlinePassed", "endedAt": "2026-03-05T14:07:09.25Z",
            "podsLeftCount": 1, "podsLeft": ["app/web-2"], "shortWorkloadCount": 1,
            "shortWorkloads": [
                {"kind": "Deployment", "name": "app/web", "ready": 1, "wanted": 2, "because": ["SpotInterruption of node-1"]},
            ],
        })
    );
    let nth = "[NTH][Instance Interruption] EventID: {{ .EventID }} - Kind: {{ .Kind }} - Instance: {{ .InstanceID }} \
               - Node: {{ .NodeName }} - Description: {{ .Description }} - Start Time: {{ .StartTime }}";
    assert_eq!(ready_made(Format::Nth, &notification()), json!({"text": render(nth)}));
}

#[test]
fn the_ready_made_bodies_are_json_whatever_a_label_or_description_holds() {
    let (mut rng, pieces) =
        (fastrand::Rng::with_seed(1), ["\"", "\\", "\n", "\0", "}", "<!here>", "é", "\u{2028}", "="]);
    for _ in 0..200 {
        let text: String = (0..8).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let mut notification = notification();
        notification.drain.node_labels = vec![format!("topology.kubernetes.io/zone={text}")];
        notification.record.spec.cause = Cause::ScheduledMaintenance;
        let notice = notification.record.spec.notice.as_mut().unwrap();
        (notice.channel, notice.description) = (Some("imds".into()), Some(text.clone()));

        let plain = ready_made(Format::Json, &notification);
        assert_eq!([&plain["description"], &plain["nodeLabels"]["topology.kubernetes.io/zone"]], [&text; 2]);
        assert!(ready_made(Format::Nth, &notification)["text"].as_str().unwrap().contains(&text));
        assert!(!ready_made(Format::Slack, &notification)["text"].as_str().unwrap().contains('<'));
    }
}

#[test]
fn a_bad_setting_is_named_and_never_quoted() {
    let good = to("http://127.0.0.1/");
    let with_headers = |headers: String| WebhookArgs { webhook_headers: Some(headers), ..good.clone() };
    for (args, flag) in [
        (to(&format!("hooks.example/{SECRET}")), "--webhook-url"),
        (to(&format!("ftp://hooks.example/{SECRET}")), "--webhook-url"),
        (to(&format!("http://127.0.0.1/a {SECRET}")), "--webhook-url"),
        (to(&format!("http://127.0.0.1:99999/{SECRET}")), "--webhook-url"),
        (
            WebhookArgs { webhook_proxy: Some(format!("ftp://a:{SECRET}@b")), ..good.clone() },
            "--webhook-proxy",
        ),
        (with_headers(format!("{SECRET:?}")), "--webhook-headers"),
        (with_headers(format!(r#"{{"Token: {SECRET}": ""}}"#)), "--webhook-headers"),
        (with_headers(format!(r#"{{"Token": "{SECRET}\nMore: x"}}"#)), "--webhook-headers"),
        (
            WebhookArgs { webhook_template_file: Some("/no/such".into()), ..good.clone() },
            "--webhook-template-file",
        ),
    ] {
        let error = format!("{:#}", args.connect(machine()).err().expect(flag));
        assert!(error.contains(flag) && !error.contains(SECRET), "{error}");
    }
    assert!(to(" \n").connect(machine()).unwrap().is_none());
}

#[tokio::test]
async fn a_post_carries_its_headers_and_credentials_directly_or_through_a_proxy() {
    let receiver = Receiver::start().unwrap();
    let address = receiver.url().replace("http://", "");
    let mut args = to(&format!("\u{feff}HTTP://me:p%40ss@{address}?a=b\r\n"));
    post(&args).await.unwrap();
    args.webhook_url = Some("http://127.0.0.1:9/hook".into());
    args.webhook_proxy = Some(format!("me:p%40ss@{address}"));
    args.webhook_headers = Some(r#"{"X-Token": "t"}"#.into());
    post(&args).await.unwrap();

    let [direct, proxied] = &receiver.posts()[..] else { panic!("{:?}", receiver.posts()) };
    assert_eq!([&direct.target, &proxied.target], ["/?a=b", "http://127.0.0.1:9/hook"]);
    assert_eq!(direct.headers["content-type"], "application/json");
    assert_eq!(direct.headers["idempotency-key"], "d-end");
    assert_eq!(direct.headers["authorization"], "Basic bWU6cEBzcw==");
    assert_eq!(proxied.headers["proxy-authorization"], "Basic bWU6cEBzcw==");
    assert_eq!(proxied.headers["x-token"], "t");
    assert!(!proxied.headers.contains_key("content-type"));
}

#[tokio::test]
async fn only_a_failure_that_may_pass_is_worth_a_retry_and_none_shows_the_url() {
    let receiver = Receiver::start().unwrap();
    let args = to(&format!("{}/{SECRET}", receiver.url()));
    for (status, pause) in [(503, Some(0)), (429, Some(Receiver::RETRY_AFTER)), (404, None), (302, None)] {
        receiver.answer(Some(status));
        let error = post(&args).await.unwrap_err();
        assert_eq!(error.retry_after, pause.map(Duration::from_secs));
        assert!(error.message.contains(&status.to_string()) && !error.message.contains(SECRET), "{error:?}");
    }
    let closed = davit_lab::Port::claim().unwrap();
    let error = post(&to(&format!("http://127.0.0.1:{closed}/{SECRET}"))).await.unwrap_err();
    assert!(error.retry_after.is_some() && error.message.contains("refused"), "{error:?}");
    assert!(!error.message.contains(SECRET) && !error.message.contains("127.0.0.1"), "{error:?}");
}

#[tokio::test]
async fn a_template_file_wins_is_read_for_each_post_and_outlasts_a_bad_edit() {
    let (receiver, scratch) = (Receiver::start().unwrap(), Scratch::new().unwrap());
    let args = WebhookArgs {
        webhook_template: Some("inline".into()),
        webhook_template_file: Some(scratch.write("template", "first").unwrap()),
        ..to(&receiver.url())
    };
    let webhook = args.connect(machine()).unwrap().unwrap();
    for text in ["{{.NodeName}}", "{{", ""] {
        scratch.write("template", text).unwrap();
        webhook.post(&notification()).await.unwrap();
    }
    assert_eq!(
        receiver.posts().iter().map(|post| &*post.body).collect::<Vec<_>>(),
        ["node-1", "first", "first"]
    );
}

#[tokio::test]
async fn a_template_that_gives_no_body_leaves_the_ready_made_one() {
    let (receiver, scratch) = (Receiver::start().unwrap(), Scratch::new().unwrap());
    let fails_on_real_data = "{{if .Pods}}{{index .Pods 99}}{{end}}";
    for text in
        ["", "\u{feff} \r\n", "{{/* nothing */}}", "{{if not .Pods}}none{{end}}\n", fails_on_real_data]
    {
        let file = Some(scratch.write("template", text).unwrap());
        post(&WebhookArgs { webhook_template: Some(text.into()), ..to(&receiver.url()) }).await.unwrap();
        post(&WebhookArgs { webhook_template_file: file, ..to(&receiver.url()) }).await.unwrap();
    }
    let bodies: Vec<_> = receiver.posts().into_iter().map(|post| post.body).collect();
    assert_eq!(bodies, vec![body::render(Format::Slack, &notification()); 10]);
}

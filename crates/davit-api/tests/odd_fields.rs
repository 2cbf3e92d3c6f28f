//! What the API server accepts, davit reads, and no odd field hides an object or stops a plan.

use davit_api::wire::{self, Kind, WatchEvent};
use davit_core::{
    cluster::{
        Attachment, Autoscaler, CsiNode, Departure, Deployment, LimitRange, Machine, Move, Node, NodeClaim,
        NodeLease, Pdb, Placer, Pod, ResourceQuota, Service, Volume, VolumeClaim,
    },
    disruption::{DisruptionSettings, DrainBehavior, DrainSettings, Policy, Record},
    jobs::{
        Observed, Settings, Situation, View,
        health::HealthMode,
        plan,
        rollout::{Cluster, DrainRule, MachineDeployment, MachineSet, NodeRollout, RolloutSettings},
        vpa::{Checkpoint, Ranges, Vpa, advise},
    },
    kernel::{Cause, History, Key, Update},
};
use jiff::Timestamp;
use serde_json::{Value, json};

const TIME: &str = "2027-01-01T12:00:00Z";
const FAR: &str = "9999-12-31T23:59:59Z";
/// Stands for the odd value, which need not be one that serde_json can hold.
const ODD: &str = "ODD";

fn objects() -> Vec<Value> {
    let text =
        include_str!("odd_objects.json").replace("TIME", TIME).replace("LATER", "2027-01-01T12:10:00Z");
    let mut objects: Vec<Value> = serde_json::from_str(&text).unwrap();
    for object in &mut objects {
        object["metadata"]["creationTimestamp"] = TIME.into();
    }
    objects
}

/// As the server sends it: with a version, and with text in every annotation.
fn text(object: &Value, odd: &str) -> String {
    let mut object = object.clone();
    let fill = |value: &Value| value.to_string().replace(&format!("\"{ODD}\""), odd);
    object["metadata"]["resourceVersion"] = "2".into();
    let annotations = object["metadata"]["annotations"].as_object_mut().into_iter().flatten();
    annotations.filter(|(_, value)| value.is_object()).for_each(|(_, value)| *value = fill(value).into());
    fill(&object)
}

fn with<T: Kind>(kind: &str, pointer: &str, odd: &str) -> serde_json::Result<T> {
    let mut object = objects().into_iter().find(|object| object["kind"] == kind).unwrap();
    *object.pointer_mut(pointer).expect(pointer) = ODD.into();
    T::decode(&text(&object, odd))
}

fn pointers(value: &Value, at: &str) -> Vec<String> {
    let fields = value.as_object().into_iter().flatten().map(|(key, value)| (key.replace('/', "~1"), value));
    let items =
        value.as_array().into_iter().flatten().zip(0..).map(|(value, index)| (format!("{index}"), value));
    let below = fields.chain(items).map(|(step, value)| (format!("{at}/{step}"), value));
    below.flat_map(|(pointer, value)| [pointers(value, &pointer), vec![pointer]].concat()).collect()
}

fn observe(view: &mut View, kind: &str, json: &str) -> serde_json::Result<()> {
    macro_rules! kinds {
        ($($name:literal $kind:ty),*) => {
            match kind {
                $($name => view.observe(<$kind>::observed(Update::Changed(<$kind>::decode(json)?))),)*
                _ => panic!("{kind}"),
            }
        };
    }
    kinds!(
        "Node" Node, "Pod" Pod, "PodDisruptionBudget" Pdb, "NodeDisruption" Record, "DisruptionPolicy" Policy,
        "NodeRollout" NodeRollout, "Lease" NodeLease, "Deployment" Deployment, "HorizontalPodAutoscaler" Autoscaler,
        "Service" Service, "PersistentVolumeClaim" VolumeClaim, "VolumeAttachment" Attachment, "NodeClaim" NodeClaim,
        "VerticalPodAutoscaler" Vpa, "VerticalPodAutoscalerCheckpoint" Checkpoint, "LimitRange" LimitRange, "ResourceQuota" ResourceQuota,
        "Cluster" Cluster, "MachineDeployment" MachineDeployment, "MachineSet" MachineSet, "Machine" Machine,
        "MachineDrainRule" DrainRule, "PersistentVolume" Volume, "CSINode" CsiNode
    );
    Ok(())
}

fn plan_everything(view: &mut View, now: Timestamp) {
    let mut settings = Settings {
        disruption: DisruptionSettings {
            drain: DrainSettings { surges: true, ..DrainSettings::default() },
            ..DisruptionSettings::default()
        },
        rollout: RolloutSettings { is_on: true, job_namespace: None },
        ..Settings::default()
    };
    settings.health.mode = HealthMode::Replace;
    view.assume_current(now);
    view.outdate_all();
    for subject in view.take_outdated() {
        plan(Situation::new(view, &History::new(now), &settings, now), &subject);
    }
    let moves = view.pods().last_seen().iter().map(Move::of).collect();
    let departure = Departure { moves, ..Departure::default() };
    let mut placer = Placer::new(view);
    placer.place(&departure);
    for moved in &departure.moves {
        placer.stand_in(&departure, moved);
    }
    let ranges = Ranges::of(view.limit_ranges().last_seen().iter());
    for (vpa, pod) in view.vpas().last_seen().iter().zip(view.pods().last_seen().get(&Key::new("a", "p"))) {
        let sizes: Vec<_> = pod.sizing.containers.iter().map(|it| it.spec).collect();
        advise(vpa, &ranges, &pod.sizing.containers, &sizes);
    }
}

#[test]
fn every_kind_is_read_and_planned_for_whatever_its_fields_hold() {
    let scalars = r#"null true 0 -1 1.5 2147483647 -2147483648 4294967296 9223372036854775807 -9223372036854775808 1e999
        "" "Meteor" "\ud800" "8Ei" "1e100" "-1" "9999-12-31T23:59:59Z" "9999-12-30T00:00:00Z" "0000-01-01T00:00:00+23:00"
        "10000-01-01T00:00:00Z" "2027-01-01t12:00:00,1234567890z" {} [] [null] [{}]"#;
    let large = [format!("\"{}\"", "1".repeat(130)), "[".repeat(200) + &"]".repeat(200)];
    let odd_values: Vec<_> = scalars.split_whitespace().map(str::to_owned).chain(large).collect();
    let (objects, now) = (objects(), "2027-01-01T12:01:00Z".parse().unwrap());
    let mut clean = View::default();
    clean.follow_health();
    clean.set_time(now, false);
    let texts: Vec<_> = objects.iter().map(|object| text(object, "")).collect();
    for seed in 0..600 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (place, odd) = (rng.usize(..objects.len()), rng.choice(&odd_values).unwrap());
        let (mut object, mut changed) = (objects[place].clone(), Vec::new());
        let identity = ["/metadata", "/metadata/name", "/metadata/namespace"];
        for _ in 0..rng.u8(1..4) {
            let pointer = rng.choice(pointers(&object, "")).filter(|it| !identity.contains(&&**it));
            if let Some(pointer) = pointer {
                *object.pointer_mut(&pointer).unwrap() = ODD.into();
                changed.push(pointer);
            }
        }
        let (mut view, json) = (clean.clone(), text(&object, odd));
        println!("seed {seed}: {} {changed:?} = {odd:.40}", objects[place]["kind"]);
        for (index, (object, clean)) in objects.iter().zip(&texts).enumerate() {
            let kind = object["kind"].as_str().unwrap();
            let read = observe(&mut view, kind, if index == place { &json } else { clean });
            assert!(read.is_ok() || (kind == "NodeRollout" && index == place), "{read:?}");
        }
        let is_kept = |pointer: &str| !changed.iter().any(|it| pointer.starts_with(it.as_str()));
        if is_kept("/spec/nodeName") {
            assert_eq!(view.pods_on(&"n".into()).count(), 2);
            let record = view.records().iter().next().unwrap();
            assert!(record.node_name().is_some() && !record.has_ended() && !record.spec.cancelled);
        }
        plan_everything(&mut view, now);
    }
}

#[test]
fn every_time_that_the_server_stores_is_read_as_one_that_it_takes_back() {
    let latest = "9999-12-30T22:00:00Z";
    for (written, expected) in [
        ("2027-01-01t12:00:00z", TIME),
        ("2027-01-01T12:00:00", TIME),
        ("2027-01-01T13:30:00+01:30", TIME),
        ("2027-01-01T12:00:00ZTrailing", TIME),
        ("2026-12-28T09:00:00-99:00", TIME),
        ("2027-01-01T12:00:00,5Z", "2027-01-01T12:00:00.5Z"),
        ("2027-01-01T12:00:00é5Z", "2027-01-01T12:00:00.5Z"),
        ("2027-01-01T12:00:00.1234567890+00:00", "2027-01-01T12:00:00.123456789Z"),
        (FAR, latest),
        ("10000-01-01T00:00:00Z", latest),
        ("0000-01-01T00:00:00+01:00", "1970-01-01T00:00:00Z"),
        ("-0001-12-31T23:00:00Z", "1970-01-01T00:00:00Z"),
    ] {
        let record: Record = with("NodeDisruption", "/spec/deadline", &format!("\"{written}\"")).unwrap();
        assert_eq!(record.spec.deadline.map(|it| it.to_string()).as_deref(), Some(expected), "{written}");
    }
}

#[test]
fn one_odd_field_costs_a_pod_nothing_else() {
    let clean: Pod = with("Pod", "/spec/priority", "1").unwrap();
    assert_eq!(
        with::<Pod>("Pod", "/spec/priority", "\"high\"").unwrap(),
        with::<Pod>("Pod", "/spec/priority", "0").unwrap()
    );
    for (pointer, odd) in [
        ("/kind", r#""\ud800""#),
        ("/status/containerStatuses/0/lastState/terminated/finishedAt", r#""2027-01-01t12:00:00""#),
    ] {
        assert_eq!(with::<Pod>("Pod", pointer, odd).unwrap(), clean, "{pointer}");
    }
    let far: Pod = with("Pod", "/status/conditions/1/lastTransitionTime", &format!("\"{FAR}\"")).unwrap();
    assert_eq!(Pod { bound_at: clean.bound_at, ..far }, clean);
}

#[test]
fn bytes_that_are_no_text_break_neither_a_list_nor_a_watch() {
    let pod = b"{\"metadata\": {\"resourceVersion\": \"1\", \"managedFields\": [{\"\xff\": {}}]}}";
    let list = [&br#"{"metadata": {"resourceVersion": "1"}, "items": ["#[..], pod, b"]}"].concat();
    assert!(matches!(wire::decode_page::<Pod>(&list).unwrap().items[..], [Ok(_)]));
    let event = [&br#"{"type": "ADDED", "object": "#[..], pod, b"}"].concat();
    assert!(matches!(wire::decode_event::<Pod>(&event), Ok(WatchEvent::Changed(_))));
}

#[test]
fn a_word_that_davit_does_not_know_gets_the_safe_reading() {
    const WORD: &str = "\"Meteor\"";
    let record: Record = with("NodeDisruption", "/spec/cause", WORD).unwrap();
    assert_eq!((record.spec.cause, record.spec.force, record.has_started()), (Cause::Manual, true, true));
    assert!(with::<Record>("NodeDisruption", "/status/phase", WORD).unwrap().has_started());

    let pod: Pod = with("Pod", "/status/phase", WORD).unwrap();
    assert!(pod.is_drainable());
    for pointer in ["/spec/selector/matchExpressions/0/operator", "/spec/selector"] {
        assert!(with::<Pdb>("PodDisruptionBudget", pointer, WORD).unwrap().covers(&pod), "{pointer}");
    }
    let rule: DrainRule =
        with("MachineDrainRule", "/spec/pods/0/selector/matchExpressions/0/operator", WORD).unwrap();
    assert!(rule.behavior == DrainBehavior::WaitCompleted && rule.pods[0].0.matches(&pod.labels));
    let policy: Policy = with("DisruptionPolicy", "/spec/causes/0/cause", WORD).unwrap();
    assert!(policy.error.unwrap().contains("spec.causes[].cause"));

    let rollout: NodeRollout = with("NodeRollout", "/status/groups/0/phase", WORD).unwrap();
    assert_eq!(rollout.status.groups[0].surge, 1);
    assert!(with::<NodeRollout>("NodeRollout", "/status/groups/0/surge", WORD).is_err());
}

#[test]
fn a_note_survives_an_odd_time_but_a_surge_is_not_undone_on_a_guess() {
    let node: Node =
        with("Node", "/metadata/annotations/davit.dev~1fence/since", &json!(FAR).to_string()).unwrap();
    assert!(node.note.unwrap().cordoned);
    let surged: Deployment =
        with("Deployment", "/metadata/annotations/davit.dev~1surge-state/original", "-1").unwrap();
    assert_eq!(surged.scale.note, None);
}

#[test]
fn a_stored_notice_is_not_from_the_future() {
    let record: Record = with("NodeDisruption", "/spec/notice/time", "\"2099-01-01T00:00:00Z\"").unwrap();
    assert_eq!(record.noticed_at(), record.meta.created);
}

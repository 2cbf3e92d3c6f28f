//! The model of placement, from objects as the API server writes them to verdicts.

mod exhaustive;
mod filters;
mod other_pods;
mod rivals;
mod stand_ins;
mod templates;
mod volumes;

use davit_api::wire::Kind;
use davit_core::{
    cluster::{Departure, Fit, Move, Node, Placement, Placer, Pod},
    jobs::{Observed, View},
    kernel::{Key, Update},
};
use jiff::Timestamp;
use serde_json::{Value, json};

const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// Lays `more` over the object, as a merge patch would.
fn merged(mut object: Value, more: Value) -> Value {
    let Value::Object(fields) = more else { return more };
    if object.is_null() {
        object = json!({});
    }
    for (name, value) in fields {
        object[&name] = merged(object[&name].take(), value);
    }
    object
}

fn spec(fields: Value) -> Value {
    json!({"spec": fields})
}

/// A pod's one container, with these requests.
fn asking(requests: Value) -> Value {
    spec(json!({"containers": [{"name": "main", "resources": {"requests": requests}}]}))
}

fn cpu(cores: u32) -> Value {
    asking(json!({"cpu": cores}))
}

fn term(app: &str, key: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key})
}

fn near(term: Value) -> Value {
    spec(json!({"affinity": {"podAffinity": {REQUIRED: [term]}}}))
}

fn far(term: Value) -> Value {
    spec(json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}))
}

fn spread(app: &str, key: &str, more: Value) -> Value {
    let constraint = merged(term(app, key), json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}));
    spec(json!({"topologySpreadConstraints": [merged(constraint, more)]}))
}

/// A cluster whose node `a0` is to be drained.
struct Cluster {
    view: View,
    version: u64,
    is_lost: bool,
    is_surged: bool,
}

impl Cluster {
    /// These nodes, each with 4 cores, in the zone that its name begins with.
    fn of(nodes: &str) -> Self {
        let mut cluster = Self { view: View::default(), version: 0, is_lost: false, is_surged: false };
        cluster.view.assume_current(NOW);
        for name in nodes.split(' ') {
            cluster.node(name, json!({}));
        }
        cluster
    }

    fn put<T: Kind + Observed>(&mut self, object: Value) -> &mut Self {
        self.version += 1;
        let object = merged(object, json!({"metadata": {"resourceVersion": self.version.to_string()}}));
        self.view.observe(T::observed(Update::Changed(T::decode(&object.to_string()).unwrap())));
        self
    }

    fn fail<T: Observed>(&mut self) -> &mut Self {
        self.view.observe(T::observed(Update::Failed("403".into())));
        self
    }

    fn node(&mut self, name: &str, more: Value) -> &mut Self {
        let node = json!({
            "metadata": {"name": name, "labels": {HOST: name, ZONE: name[..1]}},
            "status": {
                "allocatable": {"cpu": "4", "memory": "8Gi", "pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        self.put::<Node>(merged(node, more))
    }

    /// A pod of the app that its name begins with. One with an empty node is Pending.
    fn pod(&mut self, name: &str, node: &str, more: impl IntoIterator<Item = Value>) -> &mut Self {
        let app = name.split('-').next();
        let owners =
            json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "controller": true}]);
        let pod = json!({
            "metadata": {"namespace": "shop", "name": name, "labels": {"app": app}, "ownerReferences": owners},
            "spec": {"nodeName": (!node.is_empty()).then_some(node), "containers": [{"name": "main"}]},
        });
        self.put::<Pod>(more.into_iter().fold(pod, merged))
    }

    fn named(&self, name: &str) -> &Pod {
        self.view.pods().last_seen().get(&Key::new("shop", name)).unwrap()
    }

    fn departure(&self) -> Departure<'_> {
        let leaving = self.view.pods_on(&"a0".into()).filter(|pod| pod.is_drainable());
        Departure {
            closed: ["a0".into()].into(),
            are_lost: self.is_lost,
            others: Vec::new(),
            moves: leaving.map(|pod| Move { is_surged: self.is_surged, ..Move::of(pod) }).collect(),
        }
    }

    fn drain(&self) -> Vec<Placement<'_>> {
        Placer::new(&self.view).place(&self.departure())
    }

    fn verdicts(&self) -> String {
        letters(&self.drain())
    }

    /// Why the last pod does not fit, less the drained node's part.
    #[track_caller]
    fn refusal(&self) -> String {
        let last = self.drain().pop().unwrap();
        assert_eq!(last.verdict, Fit::DoesNotFit, "{}", last.reason);
        let clauses = last.reason.split_once(": ").unwrap().1.trim_end_matches('.').split(", ");
        clauses.filter(|it| *it != "1 node(s) were unschedulable").collect::<Vec<_>>().join(", ")
    }

    /// Why the last pod is Unknown.
    #[track_caller]
    fn doubt(&self) -> String {
        let last = self.drain().pop().unwrap();
        assert_eq!(last.verdict, Fit::Unknown, "{}", last.reason);
        last.reason
    }

    fn missing(&self) -> Option<&'static str> {
        self.drain().pop().unwrap().missing.map(|it| it.kind)
    }
}

/// A letter for each pod: `y` fits, `n` does not, `c` is contended and `?` is otherwise unknown.
fn letters(placements: &[Placement<'_>]) -> String {
    let letter = |it: &Placement<'_>| match it.verdict {
        Fit::Fits => 'y',
        Fit::DoesNotFit => 'n',
        Fit::Unknown if it.is_contended => 'c',
        Fit::Unknown => '?',
    };
    placements.iter().map(letter).collect()
}

//! The pods that ask an autoscaler for a replacement's room.

use davit_api::request::stand_in_spec;
use davit_core::cluster::{ResourceQuota, StandIn};

use super::{volumes::reached_from, *};

impl Cluster {
    fn stand_in(&self) -> Option<StandIn> {
        let departure = self.departure();
        Placer::new(&self.view).stand_in(&departure, &departure.moves[0])
    }

    /// The zones in which a new node would take the stand-in, after checking that none of today's nodes does.
    #[track_caller]
    fn zones_asked_for(&mut self) -> String {
        let mut written = stand_in_spec(&self.stand_in().unwrap());
        written["containers"][0]["name"] = "pause".into();
        let metadata = json!({"namespace": "davit", "name": "stand-in", "resourceVersion": "1"});
        let pod = Pod::decode(&json!({"metadata": metadata, "spec": written}).to_string()).unwrap();
        let fits = |cluster: &Self| {
            let departure = Departure { moves: vec![Move::of(&pod)], ..cluster.departure() };
            letters(&Placer::new(&cluster.view).place(&departure)) == "y"
        };
        assert!(!fits(self));
        let is_asked_for = |zone: &&str| {
            let mut grown = Self { view: self.view.clone(), ..*self };
            fits(grown.node(&format!("{zone}9"), json!({"status": {"allocatable": {"nvidia.com/gpu": 1}}})))
        };
        ["a", "b", "c"].into_iter().filter(is_asked_for).collect()
    }
}

#[test]
fn it_asks_for_the_replacements_resources_ports_and_class() {
    let container = json!({
        "name": "main",
        "resources": {"requests": {"cpu": "500m", "memory": "1Gi", "nvidia.com/gpu": 1}},
        "ports": [{"containerPort": 8080, "hostPort": 80}],
    });
    let pod = json!({"containers": [container], "overhead": {"cpu": "100m"}, "priorityClassName": "high", "nodeSelector": {ZONE: "b"}});
    let mut cluster = Cluster::of("a0 b0");
    let written = stand_in_spec(&cluster.pod("web-0", "a0", [spec(pod)]).stand_in().unwrap());
    let requests = json!({"cpu": "600m", "memory": "1Gi", "nvidia.com/gpu": "1"});
    assert_eq!(
        written["containers"][0]["resources"],
        json!({"requests": requests, "limits": {"nvidia.com/gpu": "1"}})
    );
    assert_eq!(written["containers"][0]["ports"][0]["hostPort"], 80);
    assert_eq!(written["priorityClassName"], "high");
    assert_eq!(cluster.zones_asked_for(), "b");
}

#[test]
fn it_goes_only_where_the_volumes_and_the_spread_allow() {
    let mut cluster = Cluster::of("a0 b0");
    let mount = cluster.claim("data", "ReadWriteOnce", reached_from(ZONE, "a"));
    assert_eq!(cluster.pod("db-0", "a0", [mount]).zones_asked_for(), "a");
    for (key, zones) in [(ZONE, "ac"), (HOST, "abc")] {
        let pod = [spread("db", key, json!({}))];
        assert_eq!(cluster.pod("db-0", "a0", pod.clone()).pod("db-1", "b0", pod).zones_asked_for(), zones);
    }
}

#[test]
fn it_keeps_away_from_what_the_replacement_would_but_not_from_the_old_pod() {
    let mut cluster = Cluster::of("a0 b0");
    for (key, zones) in [(ZONE, "ac"), (HOST, "abc")] {
        let pod = [far(term("db", key))];
        assert_eq!(cluster.pod("db-0", "a0", pod.clone()).pod("db-1", "b0", pod).zones_asked_for(), zones);
        assert_eq!(cluster.stand_in().unwrap().apart_by, [key.into()]);
        assert_eq!(cluster.pod("db-0", "a0", []).zones_asked_for(), zones, "the other pod repels it");
    }
    cluster.pod("db-0", "a0", [cpu(4), near(term("web", ZONE))]).pod("web-0", "b0", [cpu(1)]);
    assert_eq!(cluster.zones_asked_for(), "b");
}

#[test]
fn there_is_none_where_a_new_node_would_not_help() {
    let mut cluster = Cluster::of("a0");
    let local = cluster.claim("data", "ReadWriteOnce", reached_from(HOST, "a0"));
    for pod in [local, spec(json!({"nodeSelector": {HOST: "a0"}})), spec(json!({"resourceClaims": [{}]}))] {
        assert_eq!(cluster.pod("db-0", "a0", [pod]).stand_in(), None);
    }
    let status = json!({"hard": {"pods": 1}, "used": {"pods": 1}});
    cluster
        .put::<ResourceQuota>(json!({"metadata": {"namespace": "shop", "name": "team"}, "status": status}));
    assert!(cluster.pod("db-0", "a0", []).stand_in().is_some());
    cluster.is_surged = true;
    assert_eq!(cluster.stand_in(), None);
}

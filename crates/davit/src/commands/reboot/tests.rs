use davit_core::{
    jobs::rollout::{NodeRollout, Progress},
    kernel::{Amount, time::seconds},
};
use jiff::Timestamp;
use serde_json::json;

use super::{
    amount, concurrency,
    follow::{Stopwatch, progress_line},
};

fn rollout(updated: u32, in_hand: &[&str]) -> NodeRollout {
    let nodes: Vec<_> = in_hand.iter().map(|node| json!({"node": node})).collect();
    let status = json!({"replicas": 9, "updated": updated, "inPlace": {"nodes": nodes}});
    let spec = serde_json::from_value(json!({"maxUnavailable": 4})).unwrap();
    NodeRollout { spec, status: serde_json::from_value(status).unwrap(), ..NodeRollout::default() }
}

#[test]
fn the_time_left_comes_from_the_nodes_that_are_done() {
    let mut stopwatch = Stopwatch::default();
    let mut left = |second: i64, rollout: NodeRollout| {
        let now = Timestamp::from_second(second).unwrap();
        stopwatch.observe(&rollout, now);
        stopwatch.time_left(&rollout, now)
    };
    assert_eq!(left(0, rollout(0, &["stuck"])), None);
    assert_eq!(left(5, rollout(0, &["a"])), None);
    assert_eq!(left(65, rollout(1, &["b"])), Some(seconds(120)));
    assert_eq!(left(75, rollout(1, &["b"])), Some(seconds(110)));
    let mut soaking = rollout(1, &["b"]);
    let brake = serde_json::from_value(json!({"soakingSince": Timestamp::UNIX_EPOCH})).unwrap();
    soaking.status.in_place.as_mut().unwrap().brake = Some(brake);
    assert_eq!(left(80, soaking), None);
    assert_eq!(left(900, rollout(9, &[])), None);
}

#[test]
fn the_progress_line_has_a_bar_and_only_plain_text() {
    let progress =
        Progress { message: "Node a:\x1b[2J waits.".into(), replicas: 4, updated: 1, ..Progress::default() };
    assert_eq!(
        progress_line(&progress, Some(seconds(90))),
        "[#####---------------] 1 of 4, about 1m30s left. Node a: [2J waits."
    );
    assert_eq!(progress_line(&Progress::default(), None), "[--------------------] 0 of 0. ");
}

#[test]
fn amounts_are_counts_or_percentages() {
    assert_eq!((amount("3"), amount("25 %")), (Ok(Amount::Count(3)), Ok(Amount::Text("25%".into()))));
    assert!(["-1", "101%", "many", ""].into_iter().all(|text| amount(text).is_err()));
    assert!(amount("0").is_ok() && concurrency("0").is_err() && concurrency("0%").is_err());
}

//! Tests of how a table merges its watch with replies, and of how it notices a restore of etcd.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Table, Update};
use crate::{
    cluster::Node,
    kernel::key::{Key, Meta},
};

fn node(uid: u64, version: u64) -> Node {
    Node {
        meta: Meta { key: Key::cluster("n"), uid: uid.to_string().into(), version, ..Meta::default() },
        ..Node::default()
    }
}

fn held(table: &Table<Node>) -> Option<u64> {
    table.iter().next().map(|node| node.meta.version)
}

#[test]
fn replies_racing_a_lagging_watch_never_take_the_view_back() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        // The server's history of one name: its state at each version, from 1.
        let (mut states, mut uid) = (vec![None::<Node>], 0);
        for version in 1..30 {
            let existed = states.last().unwrap().is_some();
            uid += u64::from(!existed);
            states.push((!existed || rng.u8(..4) > 0).then(|| node(uid, version)));
        }
        let (mut table, mut watched, mut newest) = (Table::default(), 0, 0);
        while watched < states.len() - 1 {
            match (rng.u8(..5), &states[rng.usize(..states.len())]) {
                (0 | 1, Some(reply)) => table.apply(Update::Fetched(reply.clone())),
                (2, _) => {
                    watched = rng.usize(watched..states.len().min(watched + 4));
                    table.apply(Update::Listed {
                        items: states[watched].iter().cloned().collect(),
                        version: watched as u64,
                    })
                }
                _ => {
                    watched += 1;
                    let deleted =
                        || Meta { version: watched as u64, ..states[watched - 1].clone().unwrap().meta };
                    table.apply(
                        states[watched].clone().map_or_else(|| Update::Deleted(deleted()), Update::Changed),
                    )
                }
            };
            let version = held(&table).unwrap_or(watched as u64);
            assert!(version >= newest, "seed {seed}");
            newest = version;
        }
        assert_eq!(table.iter().next(), states[watched].as_ref(), "seed {seed}");
    }
}

#[test]
fn a_reply_from_a_restored_server_is_taken_before_the_watch_has_noticed() {
    let mut table = Table::default();
    table.apply(Update::Listed { items: vec![node(1, 10)], version: 5000 });
    table.apply(Update::Fetched(node(1, 20)));
    assert_eq!(held(&table), Some(20));
}

#[test]
fn a_live_read_shows_what_a_restore_has_brought_back() {
    let mut table = Table::default();
    table.apply(Update::Listed { items: Vec::new(), version: 5000 });
    table.suspect_restore();
    table.apply(Update::Fetched(node(1, 20)));
    assert_eq!(held(&table), Some(20));
}

#[test]
fn a_list_that_outlasts_a_failed_page_and_a_deletion_is_no_restore() {
    let mut table = Table::default();
    table.apply(Update::Changed(node(1, 1)));
    table.apply(Update::Page { items: Vec::new(), version: 2 });
    table.apply(Update::Missing(node(1, 1).meta));
    table.apply(Update::Failed("no".into()));
    table.apply(Update::Listed { items: vec![node(1, 1)], version: 2 });
    assert_eq!((held(&table), table.restores_seen()), (None, 0));
}

#[test]
fn an_object_found_missing_is_not_revived_by_a_lagging_watch() {
    let mut table = Table::default();
    table.apply(Update::Changed(node(1, 1)));
    table.apply(Update::Missing(node(1, 1).meta));
    table.apply(Update::Changed(node(1, 2)));
    assert_eq!(held(&table), None);
}

#[test]
fn a_relist_in_pages_shows_only_when_it_is_whole_and_keeps_no_copy_of_what_is_unchanged() {
    let named = |name: &str, version| {
        let meta = Meta { key: Key::cluster(name), uid: name.into(), version, ..Meta::default() };
        Node { meta, ..Node::default() }
    };
    let versions = |table: &Table<Node>| table.iter().map(|it| it.meta.version).collect::<Vec<_>>();
    let mut table = Table::default();
    table.apply(Update::Page { items: vec![named("abandoned", 1)], version: 2 });
    table.apply(Update::Page { items: vec![named("gone", 3), named("moved", 4)], version: 6 });
    table.apply(Update::Listed { items: vec![named("same", 5)], version: 6 });
    assert_eq!(versions(&table), [3, 4, 5]);

    table.apply(Update::Page { items: vec![named("gone", 3)], version: 7 });
    table.apply(Update::Page { items: vec![named("moved", 8), named("same", 5)], version: 10 });
    assert_eq!((versions(&table), table.listing.changed.len()), (vec![3, 4, 5], 1));
    let changes = table.apply(Update::Listed { items: vec![named("young", 9)], version: 10 });
    assert_eq!((versions(&table), changes.len()), (vec![8, 5, 9], 3));
}

#[test]
fn a_list_from_a_restored_server_replaces_everything() {
    let mut table = Table::default();
    table.apply(Update::Changed(node(1, 90)));
    table.apply(Update::Listed { items: vec![node(1, 7)], version: 8 });
    assert_eq!(held(&table), Some(7));
}

#[test]
fn a_restore_is_seen_even_when_versions_have_overtaken_the_old_ones() {
    let futures = [
        Update::Changed(node(1, 90)),
        Update::Changed(node(2, 90)),
        Update::Fetched(node(1, 90)),
        Update::Deleted(node(1, 90).meta),
        Update::Missing(node(1, 7).meta),
    ];
    for lost in futures {
        let mut table = Table::default();
        table.apply(Update::Listed { items: vec![node(1, 7)], version: 8 });
        table.apply(lost.clone());
        table.apply(Update::Failed("no answer".into()));
        table.apply(Update::Listed { items: vec![node(1, 7)], version: 200 });
        assert_eq!((held(&table), table.restores_seen), (Some(7), 1), "{lost:?}");
    }
}

#[test]
fn a_reply_that_is_ahead_of_a_list_stays_unless_the_server_has_gone_back() {
    let mut table = Table::default();
    table.apply(Update::Fetched(node(1, 90)));
    table.apply(Update::Listed { items: vec![node(1, 7)], version: 8 });
    assert_eq!((held(&table), table.restores_seen), (Some(90), 0));
    table.apply(Update::Rewound);
    table.apply(Update::Listed { items: vec![node(1, 7)], version: 9 });
    assert_eq!((held(&table), table.restores_seen), (Some(7), 1));
}

#[test]
fn an_undecodable_object_keeps_its_last_version_and_its_kind_unknown_until_it_is_readable() {
    let mut table = Table::default();
    table.apply(Update::Changed(node(1, 1)));
    table.apply(Update::Undecodable([(Key::cluster("n"), "n cannot be read".into())].into()));
    table.apply(Update::Listed { items: Vec::new(), version: 5 });
    table.apply(Update::Current(Timestamp::UNIX_EPOCH));
    assert_eq!((held(&table), table.is_unknown()), (Some(1), true));
    table.apply(Update::Undecodable(BTreeMap::new()));
    assert!(!table.is_unknown());
}

#[test]
fn a_list_that_finds_a_successor_under_the_same_name_is_one_change() {
    let mut table = Table::default();
    table.apply(Update::Changed(node(1, 1)));
    let changes = table.apply(Update::Listed { items: vec![node(2, 4)], version: 5 });
    assert_eq!(changes.into_iter().map(|change| change.old).collect::<Vec<_>>(), [Some(node(1, 1))]);
}

#[test]
fn a_restore_in_the_middle_of_the_first_list_leaves_none_of_its_pages() {
    let mut table = Table::default();
    table.apply(Update::Page { items: vec![node(1, 90)], version: 95 });
    table.apply(Update::Page { items: vec![node(1, 7)], version: 8 });
    table.apply(Update::Listed { items: Vec::new(), version: 8 });
    assert_eq!(held(&table), Some(7));
}

#[test]
fn a_live_read_after_a_restore_replaces_a_successor_that_was_lost_with_it() {
    let mut table = Table::default();
    table.apply(Update::Listed { items: vec![node(2, 4990)], version: 5000 });
    table.apply(Update::Failed("no answer".into()));
    table.suspect_restore();
    table.apply(Update::Fetched(node(1, 20)));
    assert_eq!(held(&table), Some(20));
}

//! When a node is put out of service, and when it is given back.

use super::*;

#[test]
fn out_of_service_needs_a_fresh_look_up_and_goes_when_the_node_is_back_and_clean() {
    let mut world = assisting();
    assert_eq!(world.settle(), []);
    world.power(0, Power::Off);
    world.advance_to(5);
    assert_eq!(steps(&world.other_actions()), [HealthStep::ReadPower]);
    world.power(0, Power::Off);
    assert_eq!(steps(&world.settle()), [HealthStep::Update, HealthStep::MarkTarget, HealthStep::Delete]);
    assert_eq!((world.taints(0), world.pod("db")), (vec!["out-of-service:NoExecute".into()], None));
    assert!(world.pod("stays").unwrap().ready);

    world.put("", "disk", |meta| Attachment { meta, node: "n0".into(), volume: Some("disk".into()) });
    world.report(0, "Ready", ConditionStatus::True);
    assert_eq!(world.settle(), []);
    world.delete::<Attachment>("", "disk");
    world.settle();
    assert_eq!((world.taints(0).len(), &world.numbered(0).health_note), (0, &HealthNote::default()));
}

#[test]
fn a_word_proves_only_its_own_node_and_boot_and_serves_once() {
    for (word, proves) in
        [("uid-n0/old", false), ("uid-n1/b", false), ("true", false), (" UID-n0/B\r\n", true)]
    {
        let mut world = assisting();
        world.change(0, |node| (node.boot_id, node.powered_off) = (Some("b".into()), Some(word.into())));
        world.settle();
        assert_eq!(world.is_deleted("db"), proves, "{word:?}");
        world.report(0, "Ready", ConditionStatus::True);
        world.settle();
        assert_eq!(world.numbered(0).powered_off.is_none(), proves);
    }
}

#[test]
fn a_ready_node_is_never_out_of_service_and_anothers_taint_is_never_lifted() {
    let mut world = assisting();
    world.report(0, "Ready", ConditionStatus::True);
    world.power(0, Power::Off);
    world.change(1, |node| node.taints = vec![no_execute(OUT_OF_SERVICE_TAINT_KEY)]);
    assert_eq!(world.settle(), []);
}

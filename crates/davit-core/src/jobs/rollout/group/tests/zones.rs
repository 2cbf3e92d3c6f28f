//! The zones are made even before AZRebalance is resumed.

use std::collections::BTreeSet;

use super::*;

#[test]
fn the_zones_are_evened_once_for_each_template() {
    for (changes_template, evenings) in [(false, 1), (true, 2)] {
        let mut rolling = Rolling::new(1, 0);
        rolling.group.zones = vec!["a".into(), "b".into()];
        let mut chosen = BTreeSet::new();
        rolling.run(120, |rolling, _| {
            // Zone b has no capacity, so no replacement ever makes the zones even.
            rolling.group.instances.iter_mut().for_each(|instance| instance.zone = "a".into());
            let groups = &rolling.world.rollout().status.groups;
            let unbalanced: Vec<_> = groups.iter().flat_map(|state| state.unbalanced.clone()).collect();
            if !unbalanced.is_empty() && chosen.insert(unbalanced) && chosen.len() == 1 && changes_template {
                rolling.group.instances.iter_mut().for_each(|instance| instance.has_drifted = true);
            }
        });
        rolling.assert_rolled(5);
        assert_eq!(chosen.len(), evenings);
    }
}

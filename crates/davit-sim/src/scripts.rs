//! The list of all scripts.

use crate::script::Script;

/// The scripts of every folder.
pub fn all_scripts() -> impl Iterator<Item = Script> {
    [
        crate::runtime::scripts::SCRIPTS,
        crate::disruption::budget::scripts::SCRIPTS,
        crate::disruption::room::scripts::SCRIPTS,
        crate::disruption::gates::scripts::SCRIPTS,
        crate::disruption::drain::scripts::SCRIPTS,
        crate::disruption::completion::scripts::SCRIPTS,
        crate::jobs::notices::scripts::SCRIPTS,
        crate::jobs::health::scripts::SCRIPTS,
        crate::jobs::health::repair_scripts::SCRIPTS,
        crate::jobs::rollout::scripts::SCRIPTS,
        crate::jobs::rollout::brake::scripts::SCRIPTS,
        crate::jobs::rollout::in_place::scripts::SCRIPTS,
        crate::jobs::vpa::scripts::SCRIPTS,
        crate::jobs::notify::scripts::SCRIPTS,
        crate::jobs::guard::scripts::SCRIPTS,
    ]
    .into_iter()
    .flatten()
    .copied()
}

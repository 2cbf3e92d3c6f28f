//! When voluntary work may start.

pub mod last_slot;
pub mod losses;
pub mod outages;
pub mod scripts;
pub mod shortage;
pub mod slots;
pub mod unknown;
pub mod voluntary;

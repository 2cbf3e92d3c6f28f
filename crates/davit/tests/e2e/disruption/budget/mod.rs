//! When voluntary work may start.

mod gates;
mod recovery;
mod room;
mod slots;

//! When voluntary work may start.

mod recovery;
mod room;
mod slots;

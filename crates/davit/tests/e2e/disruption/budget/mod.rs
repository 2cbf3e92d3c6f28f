//! When voluntary work may start.

mod recovery;
mod slots;

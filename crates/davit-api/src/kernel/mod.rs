//! What every kind and every request is built from: lists and watches, lenient decoding, replies and field ownership.

pub(crate) mod event;
pub mod keys;
pub(crate) mod kind;
pub(crate) mod lease;
pub(crate) mod lenient;
pub(crate) mod metadata;
pub mod ownership;
pub(crate) mod plain;
pub mod reply;
pub(crate) mod request;
pub(crate) mod schema;
#[cfg(test)]
mod tests;
pub(crate) mod time;

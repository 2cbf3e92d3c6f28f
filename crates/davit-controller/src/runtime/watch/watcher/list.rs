//! Lists a kind, a page at a time.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use davit_api::wire::Kind;
use davit_core::kernel::{Key, Meta, Name, Object, Update};
use tokio::time::Instant;

use super::{Break, Next, Stage, Watcher};
use crate::runtime::call;

/// A list that has more pages. One that is refused is asked for again, or a long list might never end under flow
/// control.
pub(super) struct Listing<T> {
    began: Instant,
    token: String,
    /// The items that are kept back until more items come, so that a collection of one is always told in one update.
    held: Vec<T>,
    newest: Option<Meta>,
    undecodable: BTreeMap<Key, Name>,
}

impl<T: Kind + Object, Out> Watcher<'_, T, Out> {
    /// Reads the next page, and ends the list if that is the last.
    pub(super) async fn list_more(&mut self) -> Result<(), Break> {
        self.stage = Stage::Listing;
        let asked = Instant::now();
        let expected = self.signals.expected_version.load(Relaxed);
        let token = if let Next::List(Some(listing)) = &self.next { Some(&*listing.token) } else { None };
        let page = call::page_from::<T>(self.open(call::page_request(&self.collection, token))).await?;
        // A list is never older than what was seen before it was asked for.
        if token.is_none() && page.version < self.version.max(expected) {
            self.emit(Update::Rewound).await;
            self.version = 0;
            self.signals.expected_version.store(0, Relaxed);
        }
        let mut listing = match std::mem::replace(&mut self.next, Next::List(None)) {
            Next::List(Some(listing)) => listing,
            _ => Listing {
                began: asked,
                token: String::new(),
                held: Vec::new(),
                newest: None,
                undecodable: BTreeMap::new(),
            },
        };
        if !page.items.is_empty() && !listing.held.is_empty() {
            self.emit(Update::Page { items: std::mem::take(&mut listing.held), version: page.version }).await;
        }
        for item in page.items {
            match item {
                Ok(item) => listing.held.push(item),
                Err(error) => listing.undecodable.extend([self.describe(error)]),
            }
        }
        let seen = listing.held.iter().map(T::meta).chain(&listing.newest);
        listing.newest = seen.max_by_key(|meta| meta.version).cloned();
        if let Some(token) = page.next {
            // The view must know that a list is on its way, though its first items are kept back.
            if listing.token.is_empty() {
                self.emit(Update::Page { items: Vec::new(), version: page.version }).await;
            }
            self.next = Next::List(Some(Listing { token, ..listing }));
            return Ok(());
        }
        self.set_undecodable(listing.undecodable).await;
        self.emit(Update::Listed { items: listing.held, version: page.version }).await;
        self.emit_current(listing.began).await;
        self.start_following(asked);
        self.version = page.version;
        self.absences = 0;
        self.last_event = if listing.token.is_empty() { None } else { listing.newest };
        self.status.passed(Stage::Listing);
        Ok(())
    }
}

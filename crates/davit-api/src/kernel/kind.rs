//! A kind that davit reads, and the lists and watch events that its objects arrive in.

use std::borrow::Cow;

use davit_core::kernel::{Key, Meta};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    lenient::read,
    metadata::{Metadata, version},
    reply::Status,
};

/// A kind that davit reads.
pub trait Kind: Sized {
    /// The path of the kind's API up to the version, as in `/apis/policy/v1`.
    const API: &'static str;
    /// The kind's name in a path.
    const PLURAL: &'static str;
    /// What logs and metrics call its watch.
    const LABEL: &'static str = Self::PLURAL;
    /// Whether it is another project's kind, which most clusters do not have.
    const IS_OPTIONAL: bool = false;
    /// What to say when it is not installed, if davit has work that waits for it.
    const ABSENCE: Option<&'static str> = None;
    /// Whether no decision needs proof that its watch is current, so that the watch is renewed less often.
    const MAY_LAG: bool = false;
    /// Whether the kind lives in the management cluster, if there is one.
    const IS_CLUSTER_API: bool = false;

    /// Reads one object. It fails only where no reading of the object would be safe.
    fn decode(json: &str) -> serde_json::Result<Self>;

    /// Reads one page of a list. A kind overrides this only to be faster.
    fn decode_list(json: &str) -> serde_json::Result<List<Result<Self, Undecodable>>> {
        List::one_by_one(json)
    }
}

/// An object that could not be read, and for which no reading would be safe. It stops no other from being read.
#[derive(Debug, thiserror::Error)]
#[error("{key}: {source}")]
pub struct Undecodable {
    /// The object's name, or an empty one if even that cannot be read.
    pub key: Key,
    /// What is wrong with the object.
    pub source: serde_json::Error,
}

/// A list as the API server sends it.
#[derive(Deserialize)]
pub struct List<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMeta {
    #[serde(deserialize_with = "version")]
    resource_version: u64,
    r#continue: Option<String>,
}

impl<T> List<T> {
    pub(crate) fn map<U>(self, convert: impl FnMut(T) -> U) -> List<U> {
        List { metadata: self.metadata, items: Some(self.items.into_iter().flatten().map(convert).collect()) }
    }
}

impl<T: Kind> List<Result<T, Undecodable>> {
    pub(crate) fn one_by_one(json: &str) -> serde_json::Result<Self> {
        Ok(serde_json::from_str::<List<&RawValue>>(json)?.map(|item| {
            T::decode(item.get())
                .map_err(|source| Undecodable { key: meta_of(item).unwrap_or_default().key, source })
        }))
    }
}

/// One page of a list, decoded.
pub struct Page<T> {
    /// Each object, or why it cannot be read.
    pub items: Vec<Result<T, Undecodable>>,
    /// The list's resourceVersion, from which a watch can go on.
    pub version: u64,
    /// The token that asks for the next page, if there is one.
    pub next: Option<String>,
}

/// Reads the reply to a list. One bad object spoils no other.
pub fn decode_page<T: Kind>(body: &[u8]) -> serde_json::Result<Page<T>> {
    let List { metadata, items } = T::decode_list(&lossy(body))?;
    let next = metadata.r#continue.filter(|token| !token.is_empty());
    Ok(Page { items: items.unwrap_or_default(), version: metadata.resource_version, next })
}

/// One line of a watch.
pub enum WatchEvent<T> {
    /// An object was added or changed.
    Changed(T),
    /// An object was added or changed, and only its metadata can be read.
    Undecodable(Undecodable, Meta),
    /// An object was deleted.
    Deleted(Meta),
    /// The watch has reached this resourceVersion.
    Bookmark(u64),
    /// The stream ends with this status code and message.
    Error(u16, String),
}

/// Reads one line of a watch.
pub fn decode_event<T: Kind>(line: &[u8]) -> serde_json::Result<WatchEvent<T>> {
    #[derive(Deserialize)]
    struct Line<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let line = lossy(line);
    let Line { r#type, object } = serde_json::from_str(&line)?;
    Ok(match r#type {
        "ADDED" | "MODIFIED" => match T::decode(object.get()) {
            Ok(item) => WatchEvent::Changed(item),
            Err(source) => {
                let meta = meta_of(object)?;
                WatchEvent::Undecodable(Undecodable { key: meta.key.clone(), source }, meta)
            }
        },
        "DELETED" => WatchEvent::Deleted(meta_of(object)?),
        "BOOKMARK" => WatchEvent::Bookmark(meta_of(object)?.version),
        _ => {
            let status: Status = serde_json::from_str(object.get())?;
            WatchEvent::Error(status.code, status.message)
        }
    })
}

/// The bytes as text, with any that are not UTF-8 replaced. The server passes raw JSON, such as `managedFields`, on
/// unchecked. Valid text is far quicker to check than to replace, so that is tried first.
pub(crate) fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

fn meta_of(object: &RawValue) -> serde_json::Result<Meta> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    read::<Object>(object.get()).map(|object| object.metadata.meta())
}

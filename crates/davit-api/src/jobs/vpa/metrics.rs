//! The metrics API's list of pods. It has no pages, and may run to 100 MB, so it is read as it arrives.

use std::collections::{BTreeMap, BTreeSet};

use davit_core::{
    cluster::Amounts,
    jobs::vpa::PodUsage,
    kernel::{Key, Name, Share},
};
use jiff::Timestamp;
use serde::{Deserialize, de::Error as _};

const ENTRY_BYTES_MAX: usize = 1 << 20;
/// How deep one pod's entry is: inside the list, its array and the entry itself.
const ENTRY_DEPTH: usize = 3;

#[derive(Deserialize)]
struct Entry {
    metadata: Named,
    timestamp: Timestamp,
    containers: Option<Vec<Used>>,
}

#[derive(Deserialize)]
struct Named {
    namespace: Name,
    name: Name,
}

#[derive(Deserialize)]
struct Used {
    name: Name,
    usage: Amounts,
}

/// Reads a list of PodMetrics chunk by chunk, and holds only one entry's text at a time.
#[derive(Default)]
pub struct UsageReader {
    wanted: BTreeSet<Key>,
    samples: BTreeMap<Key, PodUsage>,
    skipped: usize,
    /// As much of the current entry as has come.
    entry: Vec<u8>,
    depth: usize,
    is_in_items: bool,
    is_in_string: bool,
    is_escaped: bool,
    has_ended: bool,
}

impl UsageReader {
    /// A reader that keeps the samples of these pods, and drops all others.
    pub fn of(wanted: BTreeSet<Key>) -> Self {
        Self { wanted, ..Self::default() }
    }

    /// Takes in the next chunk, which may end anywhere. It fails if one entry grows too large.
    pub fn read(&mut self, chunk: &[u8]) -> serde_json::Result<()> {
        let mut start = 0;
        for (place, byte) in chunk.iter().enumerate() {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => {}
                b'{' | b'[' => {
                    self.depth += 1;
                    match self.depth {
                        2 => self.is_in_items = *byte == b'[',
                        ENTRY_DEPTH => start = place,
                        _ => {}
                    }
                }
                b'}' | b']' => {
                    if self.is_in_items && self.depth == ENTRY_DEPTH {
                        self.entry.extend_from_slice(&chunk[start..=place]);
                        self.take_entry();
                    }
                    self.has_ended = self.depth == 1;
                    self.depth = self.depth.saturating_sub(1);
                }
                _ => {}
            }
        }
        if self.is_in_items && self.depth >= ENTRY_DEPTH {
            self.entry.extend_from_slice(&chunk[start..]);
        }
        if self.entry.len() > ENTRY_BYTES_MAX {
            return Err(serde_json::Error::custom("one pod's metrics are over 1 MiB"));
        }
        Ok(())
    }

    fn take_entry(&mut self) {
        let entry = serde_json::from_slice(&self.entry);
        self.entry.clear();
        let Ok(Entry { metadata, timestamp, containers }) = entry else {
            self.skipped += 1;
            return;
        };
        if let Some(key) = self.wanted.take(&Key::new(metadata.namespace, metadata.name)) {
            let containers = containers.into_iter().flatten().map(|it| (it.name.share(), it.usage)).collect();
            self.samples.insert(key, PodUsage { at: timestamp, containers });
        }
    }

    /// The samples of the pods that were wanted, and how many entries could not be read.
    pub fn finish(self) -> serde_json::Result<(BTreeMap<Key, PodUsage>, usize)> {
        if !self.has_ended {
            return Err(serde_json::Error::custom("it is not a whole list"));
        }
        Ok((self.samples, self.skipped))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_reads_the_same_however_it_is_cut_and_a_part_of_one_is_refused() {
        let entry = |name: &str, cpu: &str| {
            let metadata = json!({"namespace": "n", "name": name, "labels": {"odd": "\\\"}]{\\"}});
            json!({"metadata": metadata, "timestamp": "2027-01-01T00:00:00Z", "containers": [{"name": "c", "usage": {"cpu": cpu}}]})
        };
        let items = [entry("a", "5m"), entry("broken", "lots"), entry("unwanted", "1"), entry("b", "7m")];
        let list = format!("{:#}", json!({"metadata": {"nested": {}}, "items": items}));
        let read = |text: &str, size: usize| {
            let mut reader = UsageReader::of(["a", "b", "broken"].map(|name| Key::new("n", name)).into());
            text.as_bytes().chunks(size).try_for_each(|chunk| reader.read(chunk))?;
            reader.finish()
        };
        for size in 1..list.len() {
            let (samples, skipped) = read(&list, size).unwrap();
            let used: Vec<_> = samples.values().map(|it| it.containers[0].1.cpu.millis()).collect();
            assert_eq!((used, skipped), (vec![5, 7], 1), "chunks of {size}");
            assert!(read(&list[..size], 7).is_err(), "the first {size} bytes");
        }
    }
}

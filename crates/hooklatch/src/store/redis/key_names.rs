//! The names of a partition's keys: `hooklatch:{TAG}:NAMESPACE:…`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Escaping `:` and braces keeps any namespace and endpoint apart from every other.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Each partition's hash tag and its slot. There is one in each sixteenth of a cluster's slots.
const TAGS: [(&str, u16); 16] = [
    ("u0", 511),
    ("qp", 1535),
    ("dj", 2562),
    ("wz", 3603),
    ("d2", 4607),
    ("pv", 5640),
    ("uh", 6658),
    ("iy", 7692),
    ("ly", 8697),
    ("h9", 9721),
    ("uv", 10749),
    ("q6", 11773),
    ("9s", 12793),
    ("qn", 13824),
    ("dt", 14845),
    ("ha", 15876),
];

pub(super) const KEYS_PER_ENDPOINT: usize = 14;

pub(super) struct KeyNames {
    prefix: String,
    pub(super) slot: u16,
    pub(super) partition: usize,
    /// How many partitions the store has.
    pub(super) partitions: usize,
}

impl KeyNames {
    /// A single primary gets one partition, which makes for the largest batches.
    pub(super) fn for_partitions(namespace: &str, is_cluster: bool) -> impl Iterator<Item = Self> {
        let partitions = if is_cluster { TAGS.len() } else { 1 };
        TAGS[..partitions].iter().enumerate().map(move |(partition, &(tag, slot))| {
            let prefix = format!("hooklatch:{{{tag}}}:{}", utf8_percent_encode(namespace, ESCAPED));
            Self { prefix, slot, partition, partitions }
        })
    }

    pub(super) fn meta(&self) -> String {
        format!("{}:meta", self.prefix)
    }

    pub(super) fn wake(&self) -> String {
        format!("{}:wake", self.prefix)
    }

    /// The keys that every script starts with.
    ///
    /// The last never exists. While a slot is being moved, a missing key makes Redis refuse a script
    /// before it starts. Otherwise it could fail halfway, and Redis does not roll back.
    pub(super) fn common(&self) -> [String; 3] {
        [self.meta(), self.wake(), format!("{}:absent", self.prefix)]
    }

    /// One endpoint's keys, in the order that `rows.lua` expects.
    pub(super) fn of(&self, endpoint: &str) -> [String; KEYS_PER_ENDPOINT] {
        let endpoint = utf8_percent_encode(endpoint, ESCAPED).to_string();
        [
            "waiting", "running", "dead", "ages", "statuses", "payloads", "marks", "scopes",
            "lanes", "parked", "entities", "history", "kept", "labels",
        ]
        .map(|name| [&self.prefix, ":", &endpoint, ":", name].concat())
    }
}

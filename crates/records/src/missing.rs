//! What a reader takes a missing field to mean, where `Default` does not say.

use serde::{Deserialize, Deserializer};

/// A record with no `count` stands for one attempt.
pub fn one() -> u64 {
    1
}

/// Reads a flattened group of fields, which is `None` if the record has none of them.
pub fn none_if_empty<'de, D, T>(input: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Default + Deserialize<'de> + PartialEq,
{
    T::deserialize(input).map(|group| (group != T::default()).then_some(group))
}

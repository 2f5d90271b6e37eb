//! Ids that are derived from contents, so that equal contents get equal ids in every process.

use sha2::{Digest, Sha256};

/// The first bits of a digest, as an id that is never zero.
pub fn short_id(digest: Sha256) -> u64 {
    bytemuck::pod_read_unaligned::<u64>(&digest.finalize()[..8]) | 1
}

/// A short number for a name.
pub fn name_digest(name: &[u8]) -> u32 {
    (short_id(Sha256::new_with_prefix(name)) >> 32) as u32
}

//! The checksum by which a gateway knows that a text is the redactor's.

use anyhow::{Result, ensure};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

pub const CHECKSUM_HEADER: &str = "X-Sanitize-Checksum";
const SHORTEST: usize = 16;

pub struct Key(Hmac<Sha256>);

impl Key {
    /// From the text of a key's file, less any BOM and the spaces around it.
    pub fn new(text: &str) -> Result<Self> {
        let key = text.trim_start_matches('\u{feff}').trim();
        ensure!(
            key.len() >= SHORTEST,
            "the key has under {SHORTEST} characters\nhelp: make one with `openssl rand -hex 32`"
        );
        Ok(Self(Hmac::new_from_slice(key.as_bytes())?))
    }

    /// The HMAC-SHA256, in hex.
    pub fn sign(&self, body: &[u8]) -> String {
        hex::encode(self.0.clone().chain_update(body).finalize().into_bytes())
    }

    /// Compares in constant time.
    pub fn verifies(&self, body: &[u8], checksum: &str) -> bool {
        let matches = |tag: Vec<u8>| self.0.clone().chain_update(body).verify_slice(&tag).is_ok();
        hex::decode(checksum.trim()).is_ok_and(matches)
    }
}

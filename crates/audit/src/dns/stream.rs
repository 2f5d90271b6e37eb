//! Puts one direction of a TCP connection back in order, and cuts it into DNS messages.

use std::collections::BTreeMap;

use super::packet::Segment;

/// How far past a hole data is kept. A hole that is not filled by then was a dropped capture.
const WINDOW: usize = 128 << 10;
const MAX_EARLY_SEGMENTS: usize = 256;

#[derive(Default)]
pub struct Stream {
    /// The sequence number of the first byte. `None` until a segment has been seen.
    start: Option<u32>,
    /// How many bytes have arrived in order.
    received: u64,
    /// The part of those that is not yet a whole message.
    unread: Vec<u8>,
    /// Segments past a hole, by their place in the stream.
    early: BTreeMap<u64, Vec<u8>>,
}

impl Stream {
    /// Takes a segment, and gives the messages that it completes.
    pub fn add(&mut self, segment: Segment, payload: &[u8]) -> Vec<Vec<u8>> {
        let sequence = segment.sequence.wrapping_add(segment.opens.into());
        if segment.opens && self.start != Some(sequence) {
            *self = Self { start: Some(sequence), ..Self::default() };
        }
        if payload.is_empty() {
            return Vec::new();
        }
        // A connection that was open before we listened is taken to be between two messages.
        let expected = self.start.get_or_insert(sequence).wrapping_add(self.received as u32);
        let ahead = i64::from(sequence.wrapping_sub(expected).cast_signed());
        if ahead <= 0 {
            self.append(ahead.unsigned_abs(), payload);
        } else if ahead as usize + payload.len() > WINDOW
            || self.early.len() >= MAX_EARLY_SEGMENTS
            || self.bytes() + payload.len() > 2 * WINDOW
        {
            *self = Self { start: Some(sequence), ..Self::default() };
            self.append(0, payload);
        } else {
            let kept = self.early.entry(self.received + ahead.unsigned_abs()).or_default();
            kept.extend_from_slice(payload.get(kept.len()..).unwrap_or_default());
        }
        while let Some(first) =
            self.early.first_entry().filter(|segment| *segment.key() <= self.received)
        {
            let (place, payload) = first.remove_entry();
            self.append(self.received - place, &payload);
        }
        self.messages()
    }

    pub fn bytes(&self) -> usize {
        self.unread.capacity()
            + self.early.values().map(|segment| 64 + segment.capacity()).sum::<usize>()
    }

    fn append(&mut self, already_seen: u64, payload: &[u8]) {
        let new = payload.get(already_seen as usize..).unwrap_or_default();
        self.unread.extend_from_slice(new);
        self.received += new.len() as u64;
    }

    fn messages(&mut self) -> Vec<Vec<u8>> {
        let (mut messages, mut rest) = (Vec::new(), &self.unread[..]);
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((message, after)) =
                after.split_at_checked(u16::from_be_bytes(*length).into())
        {
            messages.push(message.to_vec());
            rest = after;
        }
        if !messages.is_empty() {
            self.unread = rest.to_vec();
        }
        messages
    }
}

//! A TCP stream gives its messages however it is cut, repeated and reordered, and stray segments
//! cannot make it hold more than its limit.
#![cfg_attr(fuzzing, no_main)]

mod entry;
#[expect(dead_code, reason = "only its segments are made here")]
#[path = "../../crates/audit/src/dns/packet.rs"]
mod packet;
#[path = "../../crates/audit/src/dns/stream.rs"]
mod stream;

#[cfg(not(fuzzing))]
use self::entry::main;
use self::packet::Segment;
use self::stream::Stream;

/// One workload's allowance for all of its streams.
const MAX_BYTES: usize = 512 << 10;
const MAX_CUTS: usize = 64;

/// An input is the first sequence number, a count of cuts, the cuts, and then the stream.
fn check(input: &[u8]) {
    let Some((&[a, b, c, d, count], rest)) = input.split_first_chunk() else {
        return;
    };
    let Some((cuts, bytes)) = rest.split_at_checked(4 * (usize::from(count) % MAX_CUTS)) else {
        return;
    };
    let (start, cuts) = (u32::from_be_bytes([a, b, c, d]), cuts.as_chunks().0);
    assert_reassembled(start, cuts, bytes);
    assert_bounded(start, cuts, bytes);
}

fn assert_reassembled(start: u32, cuts: &[[u8; 4]], bytes: &[u8]) {
    let pieces = cuts.iter().map(|&[a, b, c, d]| {
        let from = usize::from(u16::from_be_bytes([a, b])) % (bytes.len() + 1);
        from..bytes.len().min(from + usize::from(u16::from_be_bytes([c, d]) % 1461))
    });
    // Whatever the pieces left out is sent at the end, last byte first.
    let mut pieces: Vec<_> = pieces.collect();
    let mut ends: Vec<_> = pieces.iter().map(|piece| piece.end).chain([0]).collect();
    ends.sort_unstable();
    let gaps = ends.into_iter().rev().map(|from| {
        let later = pieces.iter().map(|piece| piece.start).filter(|&next| next > from);
        from..later.min().unwrap_or(bytes.len())
    });
    pieces.extend(gaps.collect::<Vec<_>>());

    let mut stream = Stream::default();
    let mut messages = stream.add(Segment { sequence: start, opens: true }, &[]);
    for piece in pieces {
        let sequence = start.wrapping_add(1 + piece.start as u32);
        messages.extend(stream.add(Segment { sequence, opens: false }, &bytes[piece]));
    }

    let mut rest = bytes;
    for message in messages {
        let framed = [&(message.len() as u16).to_be_bytes()[..], &message].concat();
        rest = rest.strip_prefix(&framed[..]).expect("a message that was sent");
    }
    if let Some((length, partial)) = rest.split_first_chunk() {
        assert!(partial.len() < u16::from_be_bytes(*length).into(), "a whole message is missing");
    }
}

fn assert_bounded(start: u32, cuts: &[[u8; 4]], bytes: &[u8]) {
    let (mut stream, mut sequence) = (Stream::default(), start);
    let long = bytes.repeat(usize::from(u16::MAX) / bytes.len().max(64));
    for &[flags, a, b, c] in cuts {
        sequence = sequence.wrapping_add_signed(i32::from_be_bytes([a, b, c, 0]) >> 8);
        let payload = if flags & 2 == 0 { bytes } else { &long };
        stream.add(Segment { sequence, opens: flags & 1 != 0 }, payload);
        assert!(stream.bytes() <= MAX_BYTES, "it holds {} bytes", stream.bytes());
    }
}

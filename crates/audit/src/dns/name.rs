//! Reads a name in a DNS message.

const MAX_NAME_BYTES: usize = 255;
const MAX_LABEL_BYTES: u8 = 63;
/// The first byte of a pointer to another place in the message is at least this.
const POINTER: u8 = 0xc0;
/// A name has no more labels than this, so more pointers are a loop or a waste of time.
const MAX_POINTERS: usize = 128;

/// How a client finds the end of a name.
#[derive(Clone, Copy)]
pub enum Dialect {
    /// Label by label, as RFC 1035 has it.
    Standard,
    /// Byte by byte, up to a zero, or to any high byte, which it takes for a pointer.
    Musl,
}

/// Where the name that starts at `at` ends. A pointer is not followed, so it may lead anywhere.
pub fn end(message: &[u8], mut at: usize, dialect: Dialect) -> Option<usize> {
    loop {
        at += match (*message.get(at)?, dialect) {
            (0, _) => return Some(at + 1),
            (POINTER.., _) | (0x80.., Dialect::Musl) => return Some(at + 2),
            (_, Dialect::Musl) => 1,
            (length @ ..=MAX_LABEL_BYTES, Dialect::Standard) => 1 + usize::from(length),
            (_, Dialect::Standard) => return None,
        };
    }
}

/// In lower case, with no final dot. Any byte that a host name cannot have is written `\DDD`, a dot
/// inside a label too, so that no name can pass for a subdomain of another.
///
/// A pointer may lead forwards, since glibc follows one that does.
pub fn text(message: &[u8], mut at: usize) -> Option<String> {
    let (mut text, mut bytes, mut pointers) = (String::new(), 1, 0);
    while bytes <= MAX_NAME_BYTES && pointers <= MAX_POINTERS {
        match *message.get(at)? {
            0 => return Some(if text.is_empty() { ".".into() } else { text }),
            high @ POINTER.. => {
                at = u16::from_be_bytes([high - POINTER, *message.get(at + 1)?]).into();
                pointers += 1;
            }
            length @ ..=MAX_LABEL_BYTES => {
                let label = message.get(at + 1..at + 1 + usize::from(length))?;
                push_label(&mut text, label);
                at += 1 + label.len();
                bytes += 1 + label.len();
            }
            _ => return None,
        }
    }
    None
}

fn push_label(text: &mut String, label: &[u8]) {
    if !text.is_empty() {
        text.push('.');
    }
    for &byte in label {
        if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'*') {
            text.push(byte.to_ascii_lowercase().into());
        } else {
            text.push('\\');
            text.extend([byte / 100, byte / 10 % 10, byte % 10].map(|n| char::from(b'0' + n)));
        }
    }
}

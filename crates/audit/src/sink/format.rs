//! A record as one line of JSON, in enforcer's own format or in OCSF.

use std::io::{self, Write};

use anyhow::Result;
use linux::text::is_printable;
use records::Record;
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use super::ocsf;
use crate::protocol::Format;

const DELETE: u8 = 0x7f;

impl Format {
    /// Appends the line, without a newline.
    pub(crate) fn encode(self, record: &Record<'_>, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        self.encode_with(record, &mut Serializer::new(&mut *out))?;
        // One look at the whole line is far quicker than one at each of its strings.
        if !out[start..].is_ascii() || out[start..].contains(&DELETE) {
            out.truncate(start);
            self.encode_with(record, &mut Serializer::with_formatter(out, Inert))?;
        }
        Ok(())
    }

    fn encode_with(
        self,
        record: &Record<'_>,
        json: &mut Serializer<&mut Vec<u8>, impl Formatter>,
    ) -> Result<()> {
        match self {
            Self::Json => record.serialize(json)?,
            Self::Ocsf => ocsf::Event::of(record)?.serialize(json)?,
        }
        Ok(())
    }

    pub(crate) fn line(self, record: &Record<'_>) -> Result<String> {
        let mut line = Vec::new();
        self.encode(record, &mut line)?;
        Ok(String::from_utf8(line)?)
    }
}

/// JSON lets DEL, the C1 controls and marks that reorder text through as they are, and a terminal
/// would act on them.
struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut start = 0;
        for (at, hidden) in text.char_indices().filter(|(_, c)| !is_printable(*c)) {
            out.write_all(&text.as_bytes()[start..at])?;
            for unit in hidden.encode_utf16(&mut [0; 2]) {
                write!(out, "\\u{unit:04x}")?;
            }
            start = at + hidden.len_utf8();
        }
        out.write_all(&text.as_bytes()[start..])
    }
}

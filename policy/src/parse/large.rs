//! Reading a large file in pieces, because toml's document takes over 2 KiB for each rule.
//!
//! toml reads the rules a batch at a time, and then the file with each batch blanked to one empty
//! rule. Blanking keeps every offset. An empty rule is an error unless its batch takes its place,
//! so no rule can be lost or land in another list.

use toml::de::{DeTable, DeValue};

use super::outline::{self, Batch};
use super::{TOML, only, read_document, syntax_error};
use crate::diagnostics::Diagnostics;
use crate::model::define::{Reader, Span, Value, items};
use crate::model::{Policy, Rule, read_rule};
use crate::problem::Problem;

/// How much text toml is given past a misplaced token, so that it can describe the error.
const CONTEXT_BYTES: usize = 4 << 10;

/// Fails with a limit or with one syntax error. Other mistakes go to `reader`.
pub(super) fn read(reader: &mut Reader, text: &str) -> Result<Option<Policy>, Diagnostics> {
    let outline = outline::scan(text).map_err(|problem| only(None, problem))?;
    let end =
        outline.broken_at.map_or(text.len(), |at| text.floor_char_boundary(at + CONTEXT_BYTES));
    let mut rest = String::with_capacity(end);
    for batch in &outline.batches {
        read_batch(reader, text, batch)?;
        rest.push_str(&text[rest.len()..batch.inside.start]);
        if let Some(spaces) = batch.inside.len().checked_sub(1) {
            rest.push_str(&" ".repeat(spaces));
            rest.push('\n');
        }
    }
    rest.push_str(&text[rest.len()..end]);

    let document = DeTable::parse(&rest).map_err(|error| syntax_error(&error, 0))?;
    if let Some(at) = outline.broken_at {
        return Err(only(Some(at..at), Problem::new("unexpected token", TOML)));
    }
    Ok(read_document(reader, document.get_ref()).map(|(policy, _)| policy))
}

fn read_batch(reader: &mut Reader, text: &str, batch: &Batch) -> Result<(), Diagnostics> {
    let (start, text) = (batch.span.start, &text[batch.span.clone()]);
    let rules = if text.starts_with('{') {
        let (list, offset) = (format!("[{text}]"), start - 1);
        let list = DeValue::parse(&list).map_err(|error| syntax_error(&error, offset))?;
        read_rules(reader, Some(&list), offset)
    } else {
        let document = DeTable::parse(text).map_err(|error| syntax_error(&error, start))?;
        read_rules(reader, allow_list(document.get_ref()), start)
    };
    reader.batches.insert(start, rules);
    Ok(())
}

/// The list in a document that has only one profile's `[[profiles.NAME.allow]]` tables.
fn allow_list<'v, 'a>(document: &'v DeTable<'a>) -> Option<&'v Value<'a>> {
    document.get("profiles")?.get_ref().as_table()?.values().next()?.get_ref().get("allow")
}

fn read_rules(reader: &mut Reader, list: Option<&Value>, offset: usize) -> Vec<(Rule, Span)> {
    reader.offset = offset;
    let rules = items(list).iter().filter_map(|item| read_rule(reader, item));
    let rules = rules.map(|(rule, span)| (rule, span.start + offset..span.end + offset)).collect();
    reader.offset = 0;
    rules
}

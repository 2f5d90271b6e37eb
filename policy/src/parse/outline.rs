//! One pass over a large file's tokens, which enforces the limits and finds the `allow` rules.
//!
//! It builds no values and accepts nothing: toml still reads every byte afterwards.

use std::borrow::Cow;

use toml_parser::lexer::{Token, TokenKind};
use toml_parser::{Raw, Source};

use super::limits::Counters;
use crate::model::define::Span;
use crate::problem::Problem;

/// Small enough that toml's document for a batch stays in the processor's cache.
const BATCH_BYTES: usize = 2 << 10;

/// Neighbouring rules of one list: inline tables, or tables under identical `[[headers]]`.
pub(super) struct Batch {
    pub span: Span,
    /// All but the outer braces, or all but the first header.
    pub inside: Span,
}

pub(super) struct Outline {
    pub batches: Vec<Batch>,
    /// Where the pass ended early, at a token that TOML cannot have there.
    pub broken_at: Option<usize>,
}

/// What a path of keys names.
#[derive(Clone, Copy, Default, PartialEq)]
enum Path {
    #[default]
    Root,
    Profiles,
    Profile,
    Allow,
    Deny,
    Other,
}

/// The kind of token that is due.
#[derive(Clone, Copy, Default, PartialEq)]
enum Due {
    #[default]
    Key,
    Value,
    Separator,
}

#[derive(Default)]
struct Scanner<'a> {
    text: &'a str,
    counters: Counters,
    batches: Vec<Batch>,
    due: Due,
    path: Path,
    /// The path of the last header.
    table: Path,
    /// The open lists and inline tables, each with the token that closes it.
    open: Vec<(TokenKind, Path)>,
    /// The start of the header that is being read.
    header: Option<usize>,
    /// The `{` or the header of the rule that is being read.
    rule: Option<Span>,
    /// How the previous rule opened, if the next may join its batch.
    previous: Option<&'a str>,
}

pub(super) fn scan(text: &str) -> Result<Outline, Problem> {
    let mut scanner = Scanner { text, ..Scanner::default() };
    let mut broken_at = None;
    for token in Source::new(text).lex() {
        scanner.counters.token()?;
        if !scanner.step(token) {
            broken_at = Some(token.span().start());
            break;
        }
    }
    scanner.counters.finish()?;
    Ok(Outline { batches: scanner.batches, broken_at })
}

impl Scanner<'_> {
    /// Returns false at a token that cannot be TOML.
    fn step(&mut self, token: Token) -> bool {
        use TokenKind::*;
        let (kind, start, end) = (token.kind(), token.span().start(), token.span().end());
        match (kind, self.due, self.open.last().copied()) {
            (Newline, _, None) => (self.due, self.path, self.header) = (Due::Key, self.table, None),
            (Eof, _, None) => self.end_rule(start, start),
            (Whitespace | Comment | Newline | Dot | Eof, ..) => {}
            (LeftSquareBracket, Due::Key, None) if self.header.is_none() => {
                self.end_rule(start, start);
                self.counters.start_header();
                (self.header, self.path) = (Some(start), Path::Root);
            }
            (LeftSquareBracket, Due::Key, None) => {}
            (RightSquareBracket, _, None) => self.end_header(end),
            (RightSquareBracket | RightCurlyBracket, _, Some((closer, _))) if closer == kind => {
                self.open.pop();
                self.due = Due::Separator;
                if self.open.last() == Some(&(RightSquareBracket, Path::Allow)) {
                    self.end_rule(start, end);
                }
            }
            (Equals, Due::Key, _) if self.header.is_none() => self.due = Due::Value,
            (Comma, _, Some((closer, path))) => {
                self.due = if closer == RightCurlyBracket { Due::Key } else { Due::Value };
                self.path = path;
            }
            (RightSquareBracket | RightCurlyBracket | Equals | Comma, ..)
            | (LeftSquareBracket | LeftCurlyBracket, Due::Key | Due::Separator, _) => return false,
            (_, Due::Key, _) => self.key(token),
            (_, Due::Value, parent) => self.value(kind, start, parent),
            // The rest of a fraction or a date.
            (_, Due::Separator, _) => {}
        }
        true
    }

    fn key(&mut self, token: Token) {
        self.counters.key();
        if self.path == Path::Other {
            return;
        }
        let (span, mut key) = (token.span(), Cow::Borrowed(""));
        Raw::new_unchecked(&self.text[span.start()..span.end()], token.kind().encoding(), span)
            .decode_key(&mut key, &mut ());
        self.path = match (self.path, key.as_ref()) {
            (Path::Root, "profiles") => Path::Profiles,
            (Path::Profiles, _) => Path::Profile,
            (Path::Profile, "allow") => Path::Allow,
            (Path::Profile, "deny") => Path::Deny,
            _ => Path::Other,
        };
    }

    fn value(&mut self, kind: TokenKind, start: usize, parent: Option<(TokenKind, Path)>) {
        let is_item = matches!(parent, Some((TokenKind::RightSquareBracket, _)));
        let is_entry = matches!(self.path, Path::Allow | Path::Deny)
            && (is_item || kind != TokenKind::LeftSquareBracket);
        if is_entry {
            self.counters.entry();
        }
        if is_item && self.path == Path::Allow && kind == TokenKind::LeftCurlyBracket {
            self.start_rule(start..start + 1);
        } else if self.rule.is_none() {
            self.previous = None;
        }
        if is_item || is_entry {
            self.path = Path::Other;
        }
        match kind {
            TokenKind::LeftSquareBracket => {
                self.open.push((TokenKind::RightSquareBracket, self.path));
            }
            TokenKind::LeftCurlyBracket => {
                self.open.push((TokenKind::RightCurlyBracket, self.path));
                self.due = Due::Key;
            }
            _ => self.due = Due::Separator,
        }
    }

    fn end_header(&mut self, end: usize) {
        let Some(start) = self.header.take() else { return };
        let is_item = self.text[start..].starts_with("[[") && self.text[end..].starts_with(']');
        if is_item && matches!(self.path, Path::Allow | Path::Deny) {
            self.counters.entry();
        }
        if is_item && self.path == Path::Allow {
            self.counters.forget_header();
            self.start_rule(start..end + 1);
        } else {
            self.previous = None;
        }
        self.table = if is_item { Path::Other } else { self.path };
        self.due = Due::Separator;
    }

    fn start_rule(&mut self, opening: Span) {
        self.rule = Some(opening);
        self.counters.start_rule();
    }

    fn end_rule(&mut self, inside_end: usize, end: usize) {
        let Some(opening) = self.rule.take() else { return };
        self.counters.end_rule();
        let opened = Some(&self.text[opening.clone()]);
        match self.batches.last_mut() {
            Some(last) if self.previous == opened && last.span.len() < BATCH_BYTES => {
                (last.span.end, last.inside.end) = (end, inside_end);
            }
            _ => {
                let inside = opening.end..inside_end;
                self.batches.push(Batch { span: opening.start..end, inside });
            }
        }
        self.previous = opened;
    }
}

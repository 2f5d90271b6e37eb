//! Typed reading of TOML values. Whenever a value is not returned, an error has been recorded.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::diagnostics::Finding;
use crate::problem::{one_of, quote};
use crate::{Diagnostics, Problem, Rule, syntax};

pub(super) type Span = Range<usize>;
pub(super) type Value<'a> = Spanned<DeValue<'a>>;

#[derive(Default)]
pub(super) struct Reader {
    pub errors: Diagnostics,
    pub warnings: Diagnostics,
    /// Lines with a syntax error, in order. What was recovered from them is only a guess, so
    /// nothing more is reported there.
    pub broken_lines: Vec<RangeInclusive<usize>>,
    /// Where in the file the text that is being read starts.
    pub offset: usize,
    /// Rules that were read ahead, by the start of the empty rule that stands for them.
    pub batches: HashMap<usize, Vec<(Rule, Span)>>,
}

impl Reader {
    pub fn is_broken(&self, offset: usize) -> bool {
        let next = self.broken_lines.partition_point(|line| *line.end() < offset);
        self.broken_lines.get(next).is_some_and(|line| line.contains(&offset))
    }

    pub fn report(&mut self, span: Span, finding: Finding) {
        let span = span.start + self.offset..span.end + self.offset;
        match finding {
            _ if self.is_broken(span.start) => {}
            Finding::Error(_) => self.errors.push(Some(span), finding),
            Finding::Warning(_) => self.warnings.push(Some(span), finding),
        }
    }

    pub fn error(&mut self, span: Span, problem: Problem) {
        self.report(span, Finding::Error(problem));
    }

    pub fn warn(&mut self, span: Span, problem: Problem) {
        self.report(span, Finding::Warning(problem));
    }

    pub fn accept<T>(&mut self, span: Span, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.error(span, problem)).ok()
    }

    pub fn mismatch<T>(&mut self, value: &Value, expected: &str, help: &str) -> Option<T> {
        let found = match value.get_ref() {
            DeValue::String(_) => "text",
            DeValue::Integer(_) => "a number",
            DeValue::Float(_) => "a fraction",
            DeValue::Boolean(_) => "a boolean",
            DeValue::Datetime(_) => "a date or time",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.error(value.span(), Problem::new(format!("expected {expected}, found {found}"), help));
        None
    }

    pub fn table<'v, 'a>(&mut self, value: &'v Value<'a>, help: &str) -> Option<&'v DeTable<'a>> {
        value.get_ref().as_table().or_else(|| self.mismatch(value, "a table", help))
    }

    /// The values of `keys`, in that order. Any other key is an error.
    pub fn fields<'v, 'a, const N: usize>(
        &mut self,
        table: &'v DeTable<'a>,
        keys: [&str; N],
    ) -> [Option<&'v Value<'a>>; N] {
        let mut values = [None; N];
        for (key, value) in table {
            match keys.iter().position(|known| known == key.get_ref()) {
                Some(index) => values[index] = Some(value),
                None => self.error(key.span(), unknown_key(key.get_ref(), &keys)),
            }
        }
        values
    }

    /// Reads text, less the spaces around it.
    pub fn text<T>(
        &mut self,
        value: &Value,
        read: impl FnOnce(&str) -> Result<T, Problem>,
    ) -> Option<T> {
        match value.get_ref() {
            DeValue::String(text) => self.accept(value.span(), read(text.trim())),
            // A number where an address belongs gets the message that the same text would.
            DeValue::Integer(number) => self.accept(value.span(), read(&number.to_string())),
            _ => self.mismatch(value, "text", "write one value in \"quotes\""),
        }
    }

    pub fn keyword<T: Copy>(&mut self, value: Option<&Value>, choices: &[(&str, T)]) -> Option<T> {
        self.text(value?, |text| syntax::keyword(text, choices))
    }

    pub fn boolean(&mut self, value: Option<&Value>) -> Option<bool> {
        let value = value?;
        let help = "write `true` or `false`, without quotes";
        value.get_ref().as_bool().or_else(|| self.mismatch(value, "a boolean", help))
    }

    /// Reads a list of text. Returns the good entries, and the place of each.
    pub fn list<T>(
        &mut self,
        value: Option<&Value>,
        read: impl Fn(&str) -> Result<T, Problem>,
    ) -> (Vec<T>, Vec<Span>) {
        items(value).iter().filter_map(|item| Some((self.text(item, &read)?, item.span()))).unzip()
    }

    /// Whether a count is within its limit.
    pub fn within(&mut self, count: usize, limit: usize, what: &str, help: &str) -> bool {
        if count > limit {
            let message = format!("the policy has {count} {what}, and the limit is {limit}");
            self.errors.push(None, Finding::Error(Problem::new(message, help)));
        }
        count <= limit
    }
}

/// The entries of a list. A lone value is a list of one, and an absent one is empty.
pub(super) fn items<'v, 'a>(value: Option<&'v Value<'a>>) -> &'v [Value<'a>] {
    match value.map(|value| (value, value.get_ref())) {
        None => &[],
        Some((_, DeValue::Array(items))) => items,
        Some((lone, _)) => std::slice::from_ref(lone),
    }
}

fn unknown_key(key: &str, known: &[&str]) -> Problem {
    let typed: String = key.chars().take(32).flat_map(char::to_lowercase).collect();
    let nearest = known
        .iter()
        .map(|known| (strsim::damerau_levenshtein(&typed, known), known))
        .min()
        .filter(|(distance, known)| *distance <= known.len().div_ceil(4));
    let help = match nearest {
        Some((_, known)) => format!("did you mean `{known}`?"),
        None => format!("here a key can be {}", one_of(known.iter().copied())),
    };
    Problem::new(format!("unknown key {}", quote(key)), help)
}

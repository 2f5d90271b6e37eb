//! The formats of text, numbers, keywords and collections.

use std::str::FromStr;
use std::sync::Arc;

use schemars::{JsonSchema, json_schema};
use serde_json::json;
use toml::de::DeValue;

use super::format::Format;
use super::reader::items;
use crate::problem::Problem;
use crate::syntax;

/// Text, less the spaces around it, that `parse` accepts.
pub(crate) fn text<T: 'static>(
    parse: impl Fn(&str) -> Result<T, Problem> + Send + Sync + 'static,
) -> Format<T> {
    Format::new(move |reader, value, _| reader.text(value, &parse), String::json_schema)
}

/// Text in which spaces count, such as a file's name or a pattern.
pub(crate) fn verbatim<T: From<String> + 'static>() -> Format<T> {
    Format::new(
        |reader, value, _| match value.get_ref().as_str() {
            Some(text) => Some(text.to_owned().into()),
            None => reader.mismatch(value, "text", "write one value in \"quotes\""),
        },
        String::json_schema,
    )
}

pub(crate) fn boolean() -> Format<bool> {
    let help = "write `true` or `false`, without quotes";
    Format::new(
        |reader, value, _| {
            value.get_ref().as_bool().or_else(|| reader.mismatch(value, "a boolean", help))
        },
        bool::json_schema,
    )
}

/// A whole number that fits `T`. `range` says which do, as in "from 1 to 255".
pub(crate) fn number<T: FromStr + JsonSchema + 'static>(range: &str) -> Format<T> {
    let help = format!("write a whole number {range}, without quotes");
    Format::new(
        move |reader, value, _| {
            let DeValue::Integer(written) = value.get_ref() else {
                return reader.mismatch(value, "a number", &help);
            };
            let wide = i128::from_str_radix(written.as_str(), written.radix()).ok();
            let number = wide.and_then(|wide| wide.to_string().parse().ok());
            let problem = || Problem::new("the number is out of range", &help);
            reader.accept(value.span(), number.ok_or_else(problem))
        },
        T::json_schema,
    )
}

/// One of these words, in any case.
pub(crate) fn keyword<T: Copy + Sync>(choices: &'static [(&str, T)]) -> Format<T> {
    let words = Vec::from_iter(choices.iter().map(|(word, _)| word));
    text(|text| syntax::keyword(text, choices)).schema_with(json!({ "enum": words }))
}

/// A list, which is empty by default. A lone value is a list of one.
pub(crate) fn list<T: 'static>(entry: Format<T>) -> Format<Vec<T>> {
    let entry = Arc::new(entry);
    let described = Arc::clone(&entry);
    Format::new(
        move |reader, value, spans| {
            let entries = items(Some(value))
                .iter()
                .filter_map(|item| entry.read(reader, item).inspect(|_| spans.push(item.span())));
            Some(entries.collect())
        },
        move |generator| {
            let entry = described.schema(generator);
            json_schema!({ "anyOf": [{ "type": "array", "items": entry }, entry] })
        },
    )
    .or_else(Vec::new)
}

/// A table whose keys are the user's own names, in alphabetical order. It is empty by default.
pub(crate) fn named<N: 'static, T: 'static, C: FromIterator<(N, T)> + 'static>(
    parse_name: fn(&str) -> Result<N, Problem>,
    entry: Format<T>,
    help: &'static str,
) -> Format<C> {
    let entry = Arc::new(entry);
    let described = Arc::clone(&entry);
    Format::new(
        move |reader, value, spans| {
            let mut entries = Vec::from_iter(reader.table(value, help)?);
            entries.sort_by_key(|(name, _)| name.get_ref());
            let entries = entries.into_iter().filter_map(|(name, value)| {
                let parsed = reader.accept(name.span(), parse_name(name.get_ref()));
                parsed.zip(entry.read(reader, value)).inspect(|_| spans.push(name.span()))
            });
            Some(entries.collect())
        },
        move |generator| {
            json_schema!({ "type": "object", "additionalProperties": described.schema(generator) })
        },
    )
    .or_else(|| C::from_iter([]))
}

/// Defines an enum with the word for each variant. Read it with `keyword(Name::WORDS)`.
macro_rules! keywords {
    (
        $(#[$meta:meta])*
        pub enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+ }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Eq, PartialEq, serde::Serialize)]
        pub enum $name { $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)+ }

        impl $name {
            const WORDS: &[(&str, Self)] = &[$(($word, Self::$variant)),+];
        }
    };
}
pub(crate) use keywords;

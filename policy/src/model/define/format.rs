//! How one value is read, how the schema describes it, and what it is when its key is left out.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use serde_json::json;

use super::reader::{Reader, Span, Value, items};
use crate::problem::Problem;

/// The last argument collects the place of each entry that a list or a table of names keeps.
type Read<T> = dyn Fn(&mut Reader, &Value, &mut Vec<Span>) -> Option<T> + Send + Sync;

/// Start with a function such as [`super::text`] or [`super::list`], and refine it with the methods.
pub(crate) struct Format<T> {
    read: Box<Read<T>>,
    schema: Box<dyn Fn(&mut SchemaGenerator) -> Schema + Send + Sync>,
    /// A key that has no default is required.
    default: Option<Box<dyn Fn() -> T + Send + Sync>>,
    pub limit: Option<Limit>,
}

/// The most entries that a policy may have. The keys of all profiles that share a limit add up.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Limit {
    pub most: usize,
    /// What is counted, in the plural.
    pub what: &'static str,
    pub help: &'static str,
}

/// Where a key's value is in the file, for the checks that compare several keys.
#[derive(Default)]
pub(crate) struct Place {
    /// `None` if the key is left out.
    pub span: Option<Span>,
    /// One for each entry of the field. An entry with a mistake is in neither.
    pub entries: Vec<Span>,
}

impl<T: 'static> Format<T> {
    pub fn new(
        read: impl Fn(&mut Reader, &Value, &mut Vec<Span>) -> Option<T> + Send + Sync + 'static,
        schema: impl Fn(&mut SchemaGenerator) -> Schema + Send + Sync + 'static,
    ) -> Self {
        Self { read: Box::new(read), schema: Box::new(schema), default: None, limit: None }
    }

    /// Gives the key a default, which the schema shows.
    pub fn or(self, default: T) -> Self
    where
        T: Clone + Send + Serialize + Sync,
    {
        self.schema_with(json!({ "default": default })).or_else(move || default.clone())
    }

    /// Gives the key a default that a file cannot spell, or that needs no mention.
    pub fn or_else(self, default: impl Fn() -> T + Send + Sync + 'static) -> Self {
        Self { default: Some(Box::new(default)), ..self }
    }

    pub fn optional(self) -> Format<Option<T>> {
        self.map(Some).or_else(|| None)
    }

    pub fn required(self) -> Self {
        Self { default: None, ..self }
    }

    pub fn limit(self, limit: Limit) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Converts the value, and the default.
    pub fn map<U: 'static>(self, convert: fn(T) -> U) -> Format<U> {
        let Self { read, schema, default, limit } = self;
        Format {
            read: Box::new(move |reader, value, entries| read(reader, value, entries).map(convert)),
            default: default.map(|default| Box::new(move || convert(default())) as Box<_>),
            schema,
            limit,
        }
    }

    /// Calls `check` on a value that was read, with the places of its entries.
    pub fn check(self, check: fn(&mut Reader, &T, &Value, &[Span])) -> Self {
        let inner = self.read;
        let read = move |reader: &mut Reader, value: &Value, entries: &mut Vec<Span>| {
            inner(reader, value, entries).inspect(|read| check(reader, read, value, entries))
        };
        Self { read: Box::new(read), ..self }
    }

    /// Refuses `[]`, for a list that means "all" when it is left out.
    pub fn non_empty(self) -> Self {
        self.schema_with(json!({ "minItems": 1 })).check(|reader, _, value, _| {
            if items(Some(value)).is_empty() {
                let message = "an empty list could mean all or none";
                reader.error(value.span(), Problem::new(message, "leave the key out to mean all"));
            }
        })
    }

    /// Keeps the value out of the lines that errors show. Its own messages must not quote it.
    pub fn secret(self) -> Self {
        let inner = self.read;
        let read = move |reader: &mut Reader, value: &Value, entries: &mut Vec<Span>| {
            reader.conceal(value);
            inner(reader, value, entries)
        };
        Self { read: Box::new(read), ..self }
    }

    /// Adds the members of a JSON object to the schema.
    pub fn schema_with(self, members: serde_json::Value) -> Self {
        let inner = self.schema;
        let schema = move |generator: &mut SchemaGenerator| {
            let mut schema = inner(generator);
            schema.ensure_object().extend(members.as_object().cloned().unwrap_or_default());
            schema
        };
        Self { schema: Box::new(schema), ..self }
    }

    /// Moves the schema into `$defs`, under this name.
    pub fn defined_as(self, name: &'static str) -> Self {
        let inner = self.schema;
        let schema = move |generator: &mut SchemaGenerator| {
            let schema = inner(generator);
            generator.definitions_mut().insert(name.into(), schema.into());
            let path = generator.settings().definitions_path.trim_matches(['#', '/']);
            json_schema!({ "$ref": format!("#/{path}/{name}") })
        };
        Self { schema: Box::new(schema), ..self }
    }

    pub fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        (self.schema)(generator)
    }

    pub fn default(&self) -> Option<T> {
        self.default.as_ref().map(|default| default())
    }

    pub fn read(&self, reader: &mut Reader, value: &Value) -> Option<T> {
        (self.read)(reader, value, &mut Vec::new())
    }

    /// Reads a key that may be left out. After a mistake the default stands in, so that the rest
    /// of the table can still be checked.
    pub fn read_key(
        &self,
        reader: &mut Reader,
        value: Option<&Value>,
        place: &mut Place,
    ) -> Option<T> {
        place.span = value.map(Value::span);
        let fits = self.limit.is_none_or(|limit| reader.within(items(value).len(), limit));
        let read =
            value.filter(|_| fits).and_then(|value| (self.read)(reader, value, &mut place.entries));
        read.or_else(|| self.default())
    }
}

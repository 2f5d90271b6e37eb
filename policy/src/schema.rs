//! The JSON Schemas of the two kinds of file, for editors and linters.
//!
//! They are built from the keys' definitions, and describe only shapes. The parser alone judges
//! addresses, and how rules combine.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::model::define::Table;
use crate::model::{Policy, VERSION, broker, version};

/// Stands for a policy file, in calls to schemars.
pub struct PolicyFile;

/// Stands for a broker's configuration file, in calls to schemars.
pub struct BrokerFile;

impl JsonSchema for PolicyFile {
    fn schema_name() -> Cow<'static, str> {
        "enforcer policy".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        file_schema::<Policy>(generator)
    }
}

impl JsonSchema for BrokerFile {
    fn schema_name() -> Cow<'static, str> {
        "enforcer broker configuration".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        file_schema::<broker::Config>(generator)
    }
}

fn file_schema<T: Table>(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = T::schema(generator);
    version().describe(VERSION, "", &mut schema, generator);
    schema
}

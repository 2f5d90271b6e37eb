//! `enforcer schema`: prints a JSON Schema, generated from the types.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

use records::Record;

#[derive(clap::Args)]
pub struct Args {
    /// What to describe
    of: Subject,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Subject {
    /// One line of the audit log
    Records,
    /// The policy file
    Policy,
    /// The broker's configuration
    Broker,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = SchemaSettings::draft2020_12().with_transform(RecursiveTransform(never_null));
    let schema = match args.of {
        Subject::Records => {
            settings.for_serialize().into_generator().into_root_schema_for::<Record<'_>>()
        }
        Subject::Policy => settings.into_generator().into_root_schema_for::<policy::PolicyFile>(),
        Subject::Broker => settings.into_generator().into_root_schema_for::<policy::BrokerFile>(),
    };
    writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(&schema)?)?;
    Ok(ExitCode::SUCCESS)
}

/// A record leaves out what it does not know, and TOML has no null.
fn never_null(schema: &mut Schema) {
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
        if let [Value::Object(only)] = &mut choices[..] {
            let only = std::mem::take(only);
            schema.remove("anyOf");
            schema.ensure_object().extend(only);
        }
    }
    if let Some(types) = schema.get_mut("type")
        && let Value::Array(list) = types
        && let [only, null] = &list[..]
        && null == "null"
    {
        *types = only.clone();
    }
}

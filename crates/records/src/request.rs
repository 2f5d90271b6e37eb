//! The broker's decisions.

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// The fields of a `request` record. Their doc comments are published in its JSON Schema.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct Decision {
    /// Whether the broker's rules let it through.
    #[schemars(extend("enum" = ["allow", "deny"]))]
    pub verdict: String,
    /// `allow_rule`, or why it was refused or failed.
    pub reason: String,
    /// How it came in.
    #[schemars(extend("enum" = ["proxy", "fetch", "tool", "redact"]))]
    pub via: String,
    /// The tenant whose token it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// The agent's instance. Except under `run`, it is the user name that came with the token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    /// The tool that was called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The HTTP method, or `READ` or `WRITE` for a file.
    pub method: String,
    /// The host that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The port that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The path, without its query, which may hold a secret. A tunnel shows none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The address that was connected to, or refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The site's HTTP status, or else the broker's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The bytes of the answer's body, or those that came back through a tunnel.
    pub bytes: u64,
    /// How many replacements each rule of the redactor made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redactions: Option<BTreeMap<String, u64>>,
    /// The reply's `X-Sanitize-Checksum`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
    /// The cause, for a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

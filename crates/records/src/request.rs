//! The `request` record: one of the broker's decisions.

use std::collections::BTreeMap;
use std::net::IpAddr;

use enforcer_common::Verdict;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::code::{Code, named_enum};

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Request {
    #[serde(flatten)]
    pub decision: Decision,
    /// Under `run`, the command's profile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// Under `run`, the command's workload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
}

impl Request {
    /// Whether to tell the user of it. Many clients first ask without their token, and a request
    /// that the client cancelled was never judged.
    pub fn is_denial(&self) -> bool {
        let Decision { verdict, reason, .. } = &self.decision;
        *verdict == Verdict::DENY
            && *reason != RequestReason::Unauthenticated
            && *reason != RequestReason::Cancelled
    }
}

// The fields that the broker itself fills in.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
#[schemars(!default)]
pub struct Decision {
    /// Whether the broker's rules let it through.
    #[schemars(extend("enum" = ["allow", "deny"]))]
    pub verdict: Code<Verdict>,
    /// `allow_rule`, or why it was refused or failed.
    #[schemars(with = "String")]
    pub reason: Code<RequestReason>,
    /// How it came in.
    pub via: Code<Via>,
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

named_enum! {
    /// How a request reached the broker.
    Via {
        Proxy = "proxy",
        Fetch = "fetch",
        Tool = "tool",
        Redact = "redact",
    }
}

named_enum! {
    /// Why the broker answered a request, refused it, or failed at it.
    RequestReason {
        AllowRule = "allow_rule",
        BadRequest = "bad_request",
        Unauthenticated = "unauthenticated",
        RateLimit = "rate_limit",
        ConcurrencyLimit = "concurrency_limit",
        Scheme = "scheme",
        Userinfo = "userinfo",
        IpLiteral = "ip_literal",
        HostNotAllowed = "host_not_allowed",
        PortNotAllowed = "port_not_allowed",
        PlainHttp = "plain_http",
        MethodNotAllowed = "method_not_allowed",
        PathNotAllowed = "path_not_allowed",
        TunnelNotAllowed = "tunnel_not_allowed",
        ProhibitedClass = "prohibited_class",
        ServerName = "server_name",
        ForbiddenHeader = "forbidden_header",
        UnknownTool = "unknown_tool",
        BadArgument = "bad_argument",
        TooManyRedirects = "too_many_redirects",
        RedirectLoop = "redirect_loop",
        TooLarge = "too_large",
        ContentType = "content_type",
        PathBlocked = "path_blocked",
        SpecialFile = "special_file",
        HardLink = "hard_link",
        Binary = "binary",
        Withheld = "withheld",
        // The rest are failures, which no rule caused.
        NotFound = "not_found",
        FileError = "file_error",
        Unreachable = "unreachable",
        Timeout = "timeout",
        Cancelled = "cancelled",
    }
}

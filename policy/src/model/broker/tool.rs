//! A tenant's tool. A valid one either makes one fixed request, or reads or writes files.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use http::Method;

use super::any_name;
use super::tenant::{Credential, origin};
use crate::model::define::{
    Reader, TableAt, boolean, keyword, keywords, list, named, nested, table, text, verbatim,
};
use crate::model::shared::{method, url_path};
use crate::problem::{Problem, quote};
use crate::site::Site;

pub(super) const HEADER: &str =
    "start each tool with a header such as `[tenants.agents.tools.get_issue]`";

table! {
    /// A fixed request, with `origin`, `method` and `path`. Or else access to files, with `file`
    /// and `allowed_paths`.
    #[table(noun = "tool", help = HEADER)]
    pub struct Tool {
        /// The one site that the request goes to.
        pub origin: Option<Site> = text(origin).optional();
        /// The request's method.
        pub method: Option<Method> = text(method).optional();
        /// The request's path and query, with `{NAME}` in the place of an argument.
        pub path: Option<String> = url_path().optional();
        /// The type of each argument. Those with no place in `path` are sent as a JSON body.
        pub arguments: BTreeMap<String, ArgumentType> =
            named(any_name, keyword(ArgumentType::WORDS), r#"write `arguments = { number = "integer" }`"#);
        /// A secret to add to the request.
        pub credential: Option<Credential> = nested().optional();
        /// Whether the tool reads files or writes them.
        pub file: Option<Intent> = keyword(Intent::WORDS).optional();
        /// The folders that it may use.
        pub allowed_paths: Vec<PathBuf> = list(verbatim());
        /// What is closed within those. `*` is the only wildcard.
        pub blocked_paths: Vec<PathBuf> = list(text(blocked_path));
        /// Whether its results pass through the redactor.
        pub redact: bool = boolean().or(false);
    }
}

keywords! {
    pub enum ArgumentType {
        /// Not negative.
        Integer = "integer",
        /// Letters, digits, `-`, `_` and `.`, and not dots alone.
        Word = "word",
        Text = "text",
    }
}

keywords! {
    /// What a tool does with a file.
    pub enum Intent {
        Read = "read",
        Write = "write",
    }
}

pub(super) fn check(reader: &mut Reader, tool: &Tool, at: &TableAt<Tool>) {
    // A key that had a mistake would look as if it were missing.
    if at.has_errors {
        return;
    }
    let has_paths = !(tool.allowed_paths.is_empty() && tool.blocked_paths.is_empty());
    let has_request = tool.credential.is_some() || !tool.arguments.is_empty();
    let (place, outcome) = match (tool.file, &tool.origin, &tool.method, &tool.path) {
        (None, Some(_), Some(method), Some(path)) if !has_paths => {
            (&at.keys.path.span, check_arguments(path, method, &tool.arguments))
        }
        (Some(_), None, None, None) if !has_request => {
            let help = "list the folders that it may use";
            let problem = Problem::new("a file tool needs `allowed_paths`", help);
            (&at.keys.file.span, if tool.allowed_paths.is_empty() { Err(problem) } else { Ok(()) })
        }
        _ => {
            let help = "give it `origin`, `method` and `path`, or else `file` and `allowed_paths`";
            (&None, Err(Problem::new("these keys are those of neither kind of tool", help)))
        }
    };
    reader.accept(place.as_ref().unwrap_or(&at.span).clone(), outcome);
}

/// Each `{NAME}` must be an argument that is safe in its place, and each argument must be sent.
fn check_arguments(
    template: &str,
    method: &Method,
    arguments: &BTreeMap<String, ArgumentType>,
) -> Result<(), Problem> {
    let (path, query) = template.split_once('?').unwrap_or((template, ""));
    for (part, in_path) in [(path, true), (query, false)] {
        for place in part.split('{').skip(1) {
            let Some((name, _)) = place.split_once('}') else {
                let help = "write an argument's place as `{NAME}`";
                return Err(Problem::new("the path has a `{` with no `}`", help));
            };
            let quoted = quote(name);
            let Some(argument) = arguments.get(name) else {
                let help = "add it there, as an `integer`, a `word` or `text`";
                return Err(Problem::new(format!("`arguments` lacks {quoted}"), help));
            };
            if in_path && *argument == ArgumentType::Text {
                return Err(Problem::new(
                    format!(
                        "{quoted} is text, and a server may read a `/` in that as a step of the path"
                    ),
                    "make it a `word` or an `integer`, or put it in the query",
                ));
            }
        }
    }
    match arguments.keys().find(|name| !template.contains(&format!("{{{name}}}"))) {
        Some(name) if [Method::GET, Method::HEAD].contains(method) => Err(Problem::new(
            format!("{} has no place in the path, and a {method} has no body", quote(name)),
            "give it a place as `{NAME}`, or remove it from `arguments`",
        )),
        _ => Ok(()),
    }
}

fn blocked_path(text: &str) -> Result<PathBuf, Problem> {
    let path = Path::new(text);
    let is_plain = path.file_name().is_some()
        && !path.starts_with("~")
        && !text.contains(['?', '[', '{', '$'])
        && path.components().all(|component| component != Component::ParentDir);
    is_plain.then(|| path.into()).ok_or_else(|| {
        let help = "write a path with no `..`, `~` or variable; `*` is the only wildcard";
        Problem::new(format!("cannot block {}", quote(text)), help)
    })
}

//! A profile's `files`.

use std::path::PathBuf;

use super::reader::{Reader, Value};
use crate::{Files, Problem};

const TABLE: &str = "write `files = { read = [\"/opt/tool\"], write = [\".\"] }`";

pub(super) fn read(reader: &mut Reader, value: &Value) -> Option<Files> {
    let table = reader.table(value, TABLE)?;
    let lists = reader.fields(table, ["read", "write", "hide"]);
    let [read, write, hide] = lists.map(|list| reader.list(list, path).0);
    Some(Files { read, write, hide })
}

fn path(text: &str) -> Result<PathBuf, Problem> {
    if text.is_empty() || text.contains(['*', '$', '\0']) {
        let help =
            "name one file or folder, with no pattern or variable; `~/` is the account's home";
        return Err(Problem::new("this is not a plain path", help));
    }
    Ok(text.into())
}

//! One entry of a profile's `pods`.

use super::reader::{Reader, Value};
use crate::syntax::kubernetes::{label_key, label_value, namespace};
use crate::{PodSelector, Problem};

const SELECTOR: &str = "write `{ namespace = \"agents\", labels = { role = \"agent\" } }`";
const DOTTED: &str = "put a label's name in \"quotes\" if it has a dot, and its value always";

pub(super) fn read(reader: &mut Reader, value: &Value) -> Option<PodSelector> {
    let table = reader.table(value, SELECTOR)?;
    let [name, labels] = reader.fields(table, ["namespace", "labels"]);
    let labels = labels.and_then(|labels| reader.table(labels, SELECTOR)).into_iter().flatten();
    let labels = labels.filter_map(|(key, value)| {
        let key = reader.accept(key.span(), label_key(key.get_ref()));
        if value.get_ref().is_table() {
            return reader.mismatch(value, "text", DOTTED);
        }
        key.zip(reader.text(value, label_value))
    });
    let labels = labels.collect();
    let name = name.ok_or_else(|| Problem::new("the selector has no `namespace`", SELECTOR));
    let name = reader.accept(value.span(), name)?;
    Some(PodSelector { namespace: reader.text(name, namespace)?, labels })
}

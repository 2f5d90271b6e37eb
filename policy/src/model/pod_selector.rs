//! An entry of a profile's `pods`.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::define::{Format, Reader, Table, TableAt, checked_table, named, table, text};
use crate::cgroup::matches_glob;
use crate::pod::{Labels, PodIdentity};
use crate::problem::Problem;
use crate::syntax::kubernetes;

table! {
    /// Selects the pods of which all its keys are true.
    #[table(noun = "selector", help = r#"write `{ namespace = "agents", labels = { role = "agent" } }`"#)]
    #[derive(Deserialize, Hash, Ord, PartialOrd, Serialize)]
    pub struct PodSelector {
        /// Their namespace, in which `*` matches any run of characters. Only a selector that has
        /// `namespace_labels` can leave it out.
        pub namespace: String = text(kubernetes::namespace_glob).or_else(|| "*".into());
        /// The labels that their namespace has.
        #[serde(default, skip_serializing_if = "Labels::is_empty")]
        pub namespace_labels: Labels = labels();
        /// The name of their service account.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub service_account: Option<String> = text(kubernetes::service_account).optional();
        /// The labels that they have.
        pub labels: Labels = labels();
    }
}

impl PodSelector {
    /// Drops those of a namespace's labels that none of the selectors asks about.
    pub fn keep_named<'a>(selectors: impl Iterator<Item = &'a Self> + Clone, labels: &mut Labels) {
        labels.retain(|key, _| selectors.clone().any(|one| one.namespace_labels.contains_key(key)));
    }

    /// `None` if the answer depends on what is not known: the namespace's labels, or the service account.
    pub fn selects(&self, pod: &PodIdentity, namespace_labels: Option<&Labels>) -> Option<bool> {
        let account = match &self.service_account {
            Some(wanted) => pod.service_account.as_ref().map(|own| own == wanted),
            None => Some(true),
        };
        let namespace = self.selects_in(&pod.namespace, namespace_labels);
        match [Some(has_all(&pod.labels, &self.labels)), account, namespace] {
            answers if answers.contains(&Some(false)) => Some(false),
            answers => answers.iter().all(Option::is_some).then_some(true),
        }
    }

    /// Whether it can select pods of a namespace. `None` if that depends on labels which are not known.
    pub fn selects_in(&self, namespace: &str, labels: Option<&Labels>) -> Option<bool> {
        match matches_glob(&self.namespace, namespace) {
            true if !self.namespace_labels.is_empty() => {
                labels.map(|labels| has_all(labels, &self.namespace_labels))
            }
            by_name => Some(by_name),
        }
    }

    #[deprecated(note = "use `selects`, which also knows service accounts and namespaces' labels")]
    pub fn matches(&self, namespace: &str, labels: &Labels) -> bool {
        self.selects_in(namespace, None) == Some(true)
            && self.service_account.is_none()
            && has_all(labels, &self.labels)
    }

    /// The part of it that is in one namespace, and has these labels too. `None` if there can be no such pod.
    pub(crate) fn narrowed(&self, namespace: &str, labels: &Labels) -> Option<Self> {
        let mut narrowed = Self { namespace: namespace.into(), ..self.clone() };
        narrowed.labels.extend(labels.clone());
        let is_possible =
            matches_glob(&self.namespace, namespace) && has_all(&narrowed.labels, &self.labels);
        is_possible.then_some(narrowed)
    }
}

fn has_all(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}

/// `NAMESPACE[ITS LABELS]{LABELS}@ACCOUNT`, without the square brackets or the account if it has none.
impl fmt::Display for PodSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed = |labels: &Labels| {
            Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
        };
        f.write_str(&self.namespace)?;
        if !self.namespace_labels.is_empty() {
            write!(f, "[{}]", listed(&self.namespace_labels))?;
        }
        write!(f, "{{{}}}", listed(&self.labels))?;
        self.service_account.iter().try_for_each(|account| write!(f, "@{account}"))
    }
}

impl FromStr for PodSelector {
    type Err = Problem;

    /// Reads the form in which it is displayed.
    fn from_str(text: &str) -> Result<Self, Problem> {
        let unread = || Problem::new("this is no pod selector", "write `NAMESPACE{KEY=VALUE,…}`");
        let read = |labels: &str| -> Result<Labels, Problem> {
            let labels = labels.split_terminator(',').map(|label| {
                let (key, value) = label.split_once('=').ok_or_else(unread)?;
                Ok((kubernetes::label_key(key)?, kubernetes::label_value(value)?))
            });
            labels.collect()
        };
        let (rest, account) = text.split_once('@').unzip();
        let parts = rest.unwrap_or(text).strip_suffix('}').and_then(|text| text.split_once('{'));
        let (namespace, labels) = parts.ok_or_else(unread)?;
        let labelled = namespace.strip_suffix(']').and_then(|text| text.split_once('['));
        let (namespace, namespace_labels) = labelled.unwrap_or((namespace, ""));
        Ok(Self {
            namespace: kubernetes::namespace_glob(namespace)?,
            namespace_labels: read(namespace_labels)?,
            service_account: account.map(kubernetes::service_account).transpose()?,
            labels: read(labels)?,
        })
    }
}

pub(super) fn pod_selector() -> Format<PodSelector> {
    let named_or_labelled =
        json!([{ "required": ["namespace"] }, { "required": ["namespace_labels"] }]);
    checked_table(check).schema_with(json!({ "anyOf": named_or_labelled }))
}

fn check(reader: &mut Reader, selector: &PodSelector, at: &TableAt<PodSelector>) {
    let is_by_name_alone = selector.namespace_labels.is_empty() && !at.has_errors;
    if is_by_name_alone && at.keys.namespace.span.is_none() {
        PodSelector::report_missing(reader, "namespace", &at.span, PodSelector::HELP);
    } else if is_by_name_alone
        && selector.namespace.contains('*')
        && matches_glob(&selector.namespace, "kube-system")
        && selector.labels.is_empty()
        && selector.service_account.is_none()
    {
        let message = "this selects every pod of `kube-system`, which the cluster needs to work";
        let help = "narrow `namespace`, or add `labels` or `namespace_labels`";
        reader.warn(at.span.clone(), Problem::new(message, help));
    }
}

fn labels() -> Format<Labels> {
    named(kubernetes::label_key, label_value(), PodSelector::HELP)
}

/// TOML reads `a.b = "c"` as a table, so a label with an unquoted dot gets help of its own.
fn label_value() -> Format<String> {
    let help = "put a label's name in \"quotes\" if it has a dot, and its value always";
    Format::new(
        |reader, value, _| match value.get_ref().is_table() {
            true => reader.mismatch(value, "text", help),
            false => reader.text(value, kubernetes::label_value),
        },
        String::json_schema,
    )
}

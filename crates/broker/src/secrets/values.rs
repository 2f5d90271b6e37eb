//! The values that a profile's broker holds, as its controller last read them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use policy::SecretSource;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::quotes::Quotes;

/// How long a request waits for a value that its controller is still reading.
const PENDING_TIMEOUT: Duration = Duration::from_secs(35);
/// A key often stays valid for a while after it is replaced, so this many are removed from answers.
const REMEMBERED: usize = 3;

/// It has no `Debug`, so that no message can print it.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub enum Value {
    /// A new controller has not read it yet. The broker keeps what it has.
    Pending,
    Missing,
    Known(String),
}

#[derive(Default)]
pub struct Values(watch::Sender<BTreeMap<SecretSource, Held>>);

#[derive(Clone, Default)]
pub struct Held {
    pub current: Option<Arc<str>>,
    /// Of the current value and those before it.
    pub quotes: Vec<Arc<Quotes>>,
    is_settled: bool,
}

/// Tells a stream of the values that its secrets get while it lasts.
#[derive(Clone)]
pub struct Rotations(watch::Receiver<BTreeMap<SecretSource, Held>>, Vec<SecretSource>);

impl Rotations {
    /// Their quotes, if they may have changed since the last call.
    pub fn news(&mut self) -> Option<Vec<Arc<Quotes>>> {
        self.0.has_changed().ok().filter(|has_changed| *has_changed)?;
        let all = self.0.borrow_and_update();
        Some(
            self.1
                .iter()
                .filter_map(|source| all.get(source))
                .flat_map(|held| held.quotes.clone())
                .collect(),
        )
    }
}

impl Values {
    pub fn rotations(&self, sources: Vec<SecretSource>) -> Rotations {
        Rotations(self.0.subscribe(), sources)
    }

    /// Forgets every source that is not listed.
    pub fn replace(&self, values: Vec<(SecretSource, Value)>) {
        self.0.send_modify(|all| {
            let mut earlier = std::mem::take(all);
            for (source, value) in values {
                let mut held = earlier.remove(&source).unwrap_or_default();
                held.is_settled |= value != Value::Pending;
                match value {
                    Value::Known(text) if held.current.as_deref() != Some(&text) => {
                        held.quotes.insert(0, Quotes::of(&text).into());
                        held.quotes.truncate(REMEMBERED);
                        held.current = Some(text.into());
                    }
                    Value::Missing => held.current = None,
                    Value::Known(_) | Value::Pending => {}
                }
                all.insert(source, held);
            }
        });
    }

    pub async fn get(&self, source: &SecretSource) -> Held {
        if let Some(held) = self.0.borrow().get(source).filter(|held| held.is_settled) {
            return held.clone();
        }
        let mut all = self.0.subscribe();
        let settled = all.wait_for(|all| all.get(source).is_some_and(|held| held.is_settled));
        drop(tokio::time::timeout(PENDING_TIMEOUT, settled).await);
        all.borrow().get(source).cloned().unwrap_or_default()
    }
}

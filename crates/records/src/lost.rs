//! The `lost` record, which keeps the counts exact when other records are dropped.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::code::{Code, named_enum};
use crate::missing::{none_if_empty, one};
use crate::origin::Origin;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
#[schemars(!default)]
pub struct Lost {
    /// The decisions that have no `connection` record.
    #[serde(default = "one")]
    #[schemars(!default)]
    pub count: u64,
    /// The lost records of other types.
    pub other_records: u64,
    /// Where they were lost.
    pub reason: Code<Loss>,
    #[serde(flatten, deserialize_with = "none_if_empty")]
    pub origin: Option<Arc<Origin>>,
}

named_enum! {
    /// Where records were lost.
    Loss {
        /// The workload had used up its share of the kernel's buffer.
        BufferFull = "buffer_full",
        /// The workload was over its budget.
        Budget = "budget",
        /// This sink was too slow, was failing, or refused them.
        Sink = "sink",
        /// The daemon ended before it had written them.
        Restart = "restart",
        /// A broker had no room for more, while no daemon was taking its records.
        BrokerFull = "broker_full",
    }
}

//! Refuses a policy that would not fit in the maps, before anything is written. `check` asks too.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use enforcer_common::table::{MAX_POLICY_ENDPOINTS, MAX_POLICY_ENTRIES, TableId};

use super::desired::Contents;
use super::notes::{MAX_POLICY_CHUNKS, Note, chunks_of};

/// What a policy's profiles need so far.
#[derive(Default)]
pub struct Needs {
    /// Equal tables are loaded once.
    tables: BTreeSet<TableId>,
    /// Endpoints, blocks and grants.
    entries: [usize; 3],
    chunks: usize,
}

impl Needs {
    pub fn add_profile(&mut self, id: TableId, contents: &Contents) -> Result<()> {
        const LIMITS: [(usize, &str, &str); 3] = [
            (MAX_POLICY_ENDPOINTS, "brokers and resolvers", "open larger sets with `allow`"),
            (MAX_POLICY_ENTRIES, "address blocks", "use fewer profiles or `internal_networks`"),
            (MAX_POLICY_ENTRIES, "port entries", "use fewer distinct port lists and labels"),
        ];
        if self.tables.insert(id) {
            let table = &contents.table;
            let sizes = [table.endpoints.len(), table.blocks.len(), table.grants.len()];
            for ((total, size), (limit, what, help)) in
                self.entries.iter_mut().zip(sizes).zip(LIMITS)
            {
                *total += size;
                ensure!(
                    *total <= limit,
                    "cannot load the policy: its profiles have more than {limit} {what} in all\n\
                     help: {help}"
                );
            }
        }
        self.add_note(&contents.revision)
    }

    pub fn add_note(&mut self, note: &impl Note) -> Result<()> {
        self.chunks += chunks_of(note)?;
        ensure!(
            self.chunks <= MAX_POLICY_CHUNKS,
            "cannot load the policy: its names, labels and internal networks take more than 48 MiB, \
             since each profile keeps a copy\n\
             help: use fewer profiles, or fewer `internal_networks` and `internal_domains`"
        );
        Ok(())
    }
}

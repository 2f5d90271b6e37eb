//! Refuses a policy that would not fit in the maps, before anything is written. `check` asks too.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use enforcer_common::table::{MAX_POLICY_ENDPOINTS, MAX_POLICY_ENTRIES, TableId};
use policy::Table;

use crate::metadata::{Entry, MAX_POLICY_CHUNKS, Revision, chunks_of};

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
    pub fn add_profile(&mut self, id: TableId, table: &Table, revision: &Revision) -> Result<()> {
        const LIMITS: [(usize, &str, &str); 3] = [
            (MAX_POLICY_ENDPOINTS, "brokers and resolvers", "open larger sets with `allow`"),
            (MAX_POLICY_ENTRIES, "address blocks", "use fewer profiles or `internal_networks`"),
            (MAX_POLICY_ENTRIES, "port entries", "use fewer distinct port lists and labels"),
        ];
        if self.tables.insert(id) {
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
        self.add_metadata(revision)
    }

    pub fn add_metadata(&mut self, entry: &impl Entry) -> Result<()> {
        self.chunks += chunks_of(entry)?;
        ensure!(
            self.chunks <= MAX_POLICY_CHUNKS,
            "cannot load the policy: its names, labels and internal networks take more than 48 MiB, \
             since each profile keeps a copy\n\
             help: use fewer profiles, or fewer `internal_networks` and `internal_domains`"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use policy::{BlockEntry, GrantEntry};

    use super::*;

    fn contents(blocks: usize, grants: usize, label: usize) -> (Table, Revision) {
        let block =
            BlockEntry { address: Zeroable::zeroed(), prefix: 0, block: Zeroable::zeroed() };
        let grant =
            GrantEntry { set: 1, protocol: 6, port: 0, prefix: 0, grant: Zeroable::zeroed() };
        let (blocks, grants) = (vec![block; blocks], vec![grant; grants]);
        let revision = Revision { labels: vec!["x".repeat(label)], ..Revision::default() };
        (Table { endpoints: Vec::new(), blocks, grants, labels: Vec::new() }, revision)
    }

    #[test]
    fn a_policy_is_refused_just_past_each_total_and_equal_tables_count_once() {
        let part = MAX_POLICY_ENTRIES / 64;
        // With the rest of its entry, this label takes 1,024 chunks.
        let label = MAX_POLICY_CHUNKS / 64 * 768 - 200;
        for (largest, extra, words) in [
            (contents(part, 0, 0), contents(1, 0, 0), "address blocks"),
            (contents(0, part, 0), contents(0, 1, 0), "port entries"),
            (contents(0, 0, label), contents(0, 0, 0), "48 MiB"),
        ] {
            let mut needs = Needs::default();
            (0..64).try_for_each(|id| needs.add_profile(id, &largest.0, &largest.1)).unwrap();
            assert_eq!(needs.add_profile(0, &extra.0, &extra.1).is_ok(), words != "48 MiB");
            assert!(
                needs.add_profile(64, &extra.0, &extra.1).unwrap_err().to_string().contains(words)
            );
        }
    }
}

//! The limits that are enforced token by token, before any document is built.
//!
//! toml reads the rules apart from the rest, so its memory is bounded by limiting each rule, and
//! all that is outside the rules.

use crate::model::{MAX_RULES, RULES};
use crate::problem::Problem;

const MAX_TOKENS: usize = 2_000_000;
/// A key can make a table, which costs toml a kilobyte.
const MAX_KEYS: usize = 200_000;
/// Counting goes on past the limit, to say by how much it is missed, but not for ever.
const MOST_COUNTED: usize = 2 * MAX_RULES;

#[derive(Clone, Copy, Default)]
struct Size {
    tokens: usize,
    keys: usize,
}

#[derive(Default)]
pub(super) struct Counters {
    entries: usize,
    /// Of the rule that is being read, or else of all that is outside rules.
    size: Size,
    /// The size outside rules, set aside while one is read.
    outside: Option<Size>,
    before_header: Size,
}

impl Counters {
    #[inline]
    pub fn token(&mut self) -> Result<(), Problem> {
        self.size.tokens += 1;
        let Size { tokens, keys } = self.size;
        if tokens > MAX_TOKENS || keys > MAX_KEYS || self.entries > MOST_COUNTED {
            return Err(self.excess());
        }
        Ok(())
    }

    pub fn key(&mut self) {
        self.size.keys += 1;
    }

    /// Counts an entry of `allow` or `deny`.
    pub fn entry(&mut self) {
        self.entries += 1;
    }

    pub fn start_header(&mut self) {
        self.before_header = self.size;
    }

    /// The header turned out to be a rule's, and those have their own limit.
    pub fn forget_header(&mut self) {
        self.size = self.before_header;
    }

    pub fn start_rule(&mut self) {
        self.outside = Some(std::mem::take(&mut self.size));
    }

    pub fn end_rule(&mut self) {
        self.size = self.outside.take().unwrap_or(self.size);
    }

    pub fn finish(&self) -> Result<(), Problem> {
        if self.entries > MAX_RULES {
            Err(too_many_rules(&self.entries.to_string()))
        } else {
            Ok(())
        }
    }

    #[cold]
    fn excess(&self) -> Problem {
        if self.entries > MAX_RULES {
            return too_many_rules(&format!("at least {}", self.entries));
        }
        let (limit, what) =
            if self.size.keys > MAX_KEYS { (MAX_KEYS, "keys") } else { (MAX_TOKENS, "tokens") };
        let place =
            if self.outside.is_some() { "in one rule" } else { "outside its `allow` rules" };
        Problem::new(
            format!("the policy has more than the limit of {limit} TOML {what} {place}"),
            "check that this is the right file, and merge long lists into CIDRs and port ranges",
        )
    }
}

fn too_many_rules(count: &str) -> Problem {
    let message = format!("the policy has {count} rules, and the limit is {MAX_RULES}");
    Problem::new(message, RULES.help)
}

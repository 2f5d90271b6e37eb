//! Who is calling.

use enforcer_common::broker::Caller;

#[derive(Clone)]
pub enum Identity {
    /// `instance` is the user name that came with the token, which is only the caller's word.
    Token {
        tenant: String,
        instance: Option<String>,
    },
    Kernel(Caller),
}

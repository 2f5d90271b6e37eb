//! Whether what the rules have left still looks full of secrets.

use std::sync::LazyLock;

use regex::Regex;

/// A long run counts once for each line of base64 that it would fill.
const LINE: usize = 64;
/// This many are too many if they are a fifth of the text.
const FEW: usize = 3;
/// This many are too many if they are a fiftieth of it.
const MANY: usize = 20;

/// It passes over what is public: digests in lock files, public keys, certificates and models' ids.
static RUN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x) (?:sha(?:1|256|384|512)-|h1:)[A-Za-z0-9+/]{27,88}
        | (?:rsa|ed25519|nistp[0-9]{3})\ AAAA[A-Za-z0-9+/]+
        | (?-u:\b)BEGIN\ (?:CERTIFICATE|PUBLIC\ KEY)-----(?:[A-Za-z0-9+/=\r\n]|\\[rn])*
        | (?:call_|toolu_|msg_|chatcmpl-)[A-Za-z0-9]{20,32}
        | ([A-Za-z0-9+/_-]{24,})";
    Regex::new(pattern).expect("a pattern")
});

pub fn is_full_of_secrets(text: &str) -> bool {
    let runs = RUN.captures_iter(text).filter_map(|groups| groups.get(1));
    let (count, bytes) = runs
        .filter(|run| looks_random(run.as_str()))
        .fold((0, 0), |(count, bytes), run| (count + run.len().div_ceil(LINE), bytes + run.len()));
    count >= MANY && bytes * 50 >= text.len() || count >= FEW && bytes * 5 >= text.len()
}

/// Random base64 changes between upper case, lower case and digits at six places in ten. Names in
/// camel case and paths do so at under four, and hashes and UUIDs have only one case.
pub fn looks_random(run: &str) -> bool {
    let class = |byte: &u8| (byte.is_ascii_lowercase(), byte.is_ascii_uppercase());
    let letters: Vec<_> = run.bytes().filter(u8::is_ascii_alphanumeric).collect();
    let changes = letters.windows(2).filter(|pair| class(&pair[0]) != class(&pair[1])).count();
    let share = |class: fn(&u8) -> bool| letters.iter().filter(|letter| class(letter)).count() * 6;
    share(u8::is_ascii_lowercase).min(share(u8::is_ascii_uppercase)) >= letters.len()
        && changes * 100 >= run.len() * 45
}

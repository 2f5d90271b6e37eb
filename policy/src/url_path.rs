//! Compares a request's path with the `paths` of a rule.

/// Whether `path` is at or below one of `prefixes`. The URL parser has resolved `..`, but some servers
/// find more after decoding, or before a `;`, so a path that could hide one matches no prefix.
pub fn is_within(path: &str, prefixes: &[String]) -> bool {
    let lower = path.to_ascii_lowercase();
    let is_plain = !["%2f", "%5c", "%2e", "%25", ";"].iter().any(|odd| lower.contains(odd));
    let is_below = |prefix: &String| {
        let rest = path.strip_prefix(prefix.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    prefixes.is_empty() || is_plain && prefixes.iter().any(is_below)
}

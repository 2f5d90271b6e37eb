//! Ports and ranges of them, from 1 to 65535.

use std::ops::RangeInclusive;

use super::decimal;
use super::kubernetes::after_service;
use crate::Problem;
use crate::problem::quote;

pub(crate) fn port(text: &str) -> Result<u16, Problem> {
    decimal(text).filter(|port| *port != 0).ok_or_else(|| {
        Problem::new(format!("{} is not a port", quote(text)), "write a number from 1 to 65535")
    })
}

pub(crate) fn port_range(text: &str) -> Result<RangeInclusive<u16>, Problem> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (port(first.trim()), port(last.trim())) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        (Ok(first), Ok(last)) => Err(Problem::new(
            format!("the range {} runs backwards", quote(text)),
            format!("write `{last}-{first}`"),
        )),
        _ => Err(Problem::new(
            format!("{} is not a port or a range of ports", quote(text)),
            "write one number from 1 to 65535, or one range such as `8000-8100`",
        )),
    }
}

/// Splits `HOST[:PORT]` and takes off brackets. Unbracketed IPv6 is all host.
pub(crate) fn split_port(text: &str) -> Result<(&str, Option<&str>), Problem> {
    if after_service(text).is_some() {
        return Err(Problem::misplaced_service());
    }
    let Some(rest) = text.strip_prefix('[') else {
        return Ok(match text.split_once(':') {
            Some((host, port)) if !port.contains(':') => (host, Some(port)),
            _ => (text, None),
        });
    };
    match rest.split_once(']') {
        Some((host, "")) => Ok((host, None)),
        Some((host, after)) if after.starts_with(':') => Ok((host, Some(&after[1..]))),
        _ => Err(Problem::new(
            format!("the brackets in {} are misplaced", quote(text)),
            "put them around all that comes before the port, as in `[fd00::5]:443`",
        )),
    }
}

//! The summary for a person at a terminal. Sections stand alone, and an empty one is left out.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

use super::counters::{Listing, Row};
use super::summary::{Attempt, BrokerTotals, Report};
use super::trend::{Bucket, Counts, Series};
use super::words::{amount, moment, number, section};

const BAR: u64 = 12;
const MESSAGE_CHARS: usize = 100;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sections = [
            self.heading(),
            self.log.lines(),
            self.caps(),
            self.events(),
            self.rebindings.to_string(),
            self.workloads(),
            self.destinations(),
            self.requests(),
            self.refused_names(),
            self.causes(),
            attempts("Denied", &self.denied),
            attempts("Would deny: audit mode let these through", &self.would_deny),
            chart(&self.trend),
        ];
        f.write_str(&sections.concat())
    }
}

impl Report {
    fn heading(&self) -> String {
        let Some((first, last)) = self.first.zip(self.last) else {
            return match self.log.records {
                0 => "The log has no records.\n".into(),
                all => format!("The filter selects none of {}.\n", amount(all, "record")),
            };
        };
        let [allow, deny, would_deny, _] = self.totals.each().map(number);
        let audit = match self.totals.would_deny {
            0 => String::new(),
            _ => format!(", {would_deny} would be denied but for audit mode"),
        };
        let records = amount(self.log.selected_records, "record");
        let length = duration(last.as_second() - first.as_second());
        let (first, last) = (moment(first), moment(last));
        let route_checks = match self.route_checks {
            0 => String::new(),
            count => format!(", not counting {} that sent nothing", amount(count, "route check")),
        };
        let requests = by_the_broker(self.request_totals, "request");
        let lookups = by_the_broker(self.lookup_totals, "look-up");
        format!(
            "{first} to {last} UTC ({length}), {records}\n\
             {allow} allowed, {deny} denied{audit}{route_checks}\n{requests}{lookups}"
        )
    }

    fn caps(&self) -> String {
        let warnings = [
            self.events.warning("policy events"),
            self.rebindings.warning("rebindings"),
            self.workloads.warning("workloads"),
            self.requests.warning("requests"),
            self.refused_names.warning("refused names"),
            self.destinations.warning("destinations"),
            self.causes.warning("reasons"),
            self.denied.warning("distinct denials"),
            self.would_deny.warning("distinct would-be denials"),
        ];
        let line = |warning| format!("warning: {warning}; the totals are exact\n");
        warnings.into_iter().flatten().map(line).collect()
    }

    fn events(&self) -> String {
        let mut rows: Vec<_> = self.events.rows.iter().collect();
        rows.sort_by_key(|row| row.last);
        let rows = rows.into_iter().map(|Row { key, count, last, .. }| {
            let mut message = key.message.to_string();
            if let Some((cut, _)) = message.char_indices().nth(MESSAGE_CHARS) {
                message.replace_range(cut.., "…");
            }
            let (event, workload) = (key.event.to_string(), key.workload.to_string());
            [moment(*last), number(*count), event, workload, message]
        });
        let head = ["LAST", ">TIMES", "EVENT", "WORKLOAD", "MESSAGE"];
        section("Policy events", head, rows, self.events.unshown)
    }

    fn workloads(&self) -> String {
        let Listing { rows, unshown, .. } = &self.workloads;
        let several_hosts = rows.iter().any(|row| row.key.host != rows[0].key.host);
        let rows = rows.iter().map(|Row { key, value, .. }| {
            let [allow, deny, would_deny, lost] = cells(*value);
            let host = if several_hosts { key.host.to_string() } else { String::new() };
            [key.workload.to_string(), key.profile.to_string(), allow, deny, would_deny, lost, host]
        });
        let head = ["WORKLOAD", "PROFILE", ">ALLOWED", ">DENIED", ">WOULD DENY", ">LOST", "HOST"];
        section("Workloads", head, rows, *unshown)
    }

    fn destinations(&self) -> String {
        let rows = self.destinations.rows.iter().map(|Row { key, value, .. }| {
            let [allow, deny, would_deny, _] = cells(*value);
            [key.to_string(), key.class.to_string(), allow, deny, would_deny]
        });
        let head = ["DESTINATION", "CLASS", ">ALLOWED", ">DENIED", ">WOULD DENY"];
        section("Top destinations", head, rows, self.destinations.unshown)
    }

    fn requests(&self) -> String {
        let rows = self.requests.rows.iter().map(|Row { key, count, .. }| {
            let port = key.port.map(|port| format!(":{port}")).unwrap_or_default();
            let who = if key.workload.is_empty() { &key.tenant } else { &key.workload };
            let carries =
                if key.carries.is_empty() { String::new() } else { format!(" ({})", key.carries) };
            let request = format!("{} {}{port}{carries}", key.method, key.name);
            let [reason, comm, who] = [&key.reason, &key.comm, who].map(ToString::to_string);
            [number(*count), key.verdict.into(), request, reason, comm, who]
        });
        let head = [">COUNT", "VERDICT", "REQUEST", "REASON", "PROCESS", "WORKLOAD OR TENANT"];
        section("Requests to the broker", head, rows, self.requests.unshown)
    }

    fn refused_names(&self) -> String {
        let rows = self.refused_names.rows.iter().map(|Row { key, count, .. }| {
            let [name, reason, comm, workload] =
                [&key.name, &key.reason, &key.comm, &key.workload].map(ToString::to_string);
            [number(*count), key.verdict.into(), name, reason, comm, workload]
        });
        let head = [">COUNT", "VERDICT", "NAME", "REASON", "PROCESS", "WORKLOAD"];
        section("Look-ups that the rules do not allow", head, rows, self.refused_names.unshown)
    }

    /// Shown only if the lists of denials are cut short. Otherwise it would only repeat them.
    fn causes(&self) -> String {
        let is_partial =
            [&self.denied, &self.would_deny].iter().any(|list| list.unshown > 0 || list.capped);
        let rows = self.causes.rows.iter().filter(|_| is_partial);
        let rows = rows.map(|Row { key, value, count, .. }| {
            let [reason, class, workload] =
                [&key.reason, &key.class, &value.example_workload].map(ToString::to_string);
            [number(*count), key.verdict.into(), reason, class, workload]
        });
        let head = [">COUNT", "VERDICT", "REASON", "CLASS", "FOR EXAMPLE IN"];
        section("Denials by reason", head, rows, self.causes.unshown)
    }
}

/// A line of the heading, or nothing if the broker decided nothing of this kind.
fn by_the_broker(totals: BrokerTotals, noun: &str) -> String {
    let BrokerTotals { allow, deny, would_deny, failed } = totals;
    let learned = match (allow, deny, failed, would_deny) {
        (0, 0, 0, 0) => return String::new(),
        (.., 0) => String::new(),
        _ => format!("; it let {} more through in audit or learn mode", number(would_deny)),
    };
    let failed = match failed {
        0 => String::new(),
        _ => format!("; {} more failed", number(failed)),
    };
    format!(
        "the broker allowed {}, and refused {}{learned}{failed}\n",
        amount(allow, noun),
        number(deny)
    )
}

pub fn attempts(title: &str, listing: &Listing<Attempt>) -> String {
    let rows = listing.rows.iter().map(|Row { key, count, .. }| {
        let Attempt { target, reason, workload, comm } = key;
        let [class, reason, comm, workload] =
            [&target.class, reason, comm, workload].map(ToString::to_string);
        [number(*count), target.to_string(), class, reason, comm, workload]
    });
    let head = [">COUNT", "DESTINATION", "CLASS", "REASON", "PROCESS", "WORKLOAD"];
    section(title, head, rows, listing.unshown)
}

/// Zero is blank, so that the eye finds the rest.
fn cells(counts: Counts) -> [String; 4] {
    counts.each().map(|count| if count == 0 { String::new() } else { number(count) })
}

/// Each column has its own scale, or allowed traffic would flatten the denials.
fn chart(Series { bucket_seconds, buckets }: &Series) -> String {
    if buckets.len() < 2 {
        return String::new();
    }
    let peak = |column: usize| {
        buckets.iter().map(|bucket| bucket.counts.each()[column]).max().unwrap_or(0)
    };
    let day = |bucket: &Bucket| bucket.start.as_second().div_euclid(86_400);
    let format = match bucket_seconds {
        ..60 => "%H:%M:%S",
        86_400.. => "%Y-%m-%d",
        _ if buckets.first().map(day) == buckets.last().map(day) => "%H:%M",
        _ => "%m-%d %H:%M",
    };
    let label = |start: Timestamp| start.strftime(format).to_string();
    let rows = buckets.iter().map(|Bucket { start, counts }| {
        let [allow, deny, would_deny, lost] = std::array::from_fn(|column| {
            let (count, peak) = (counts.each()[column], peak(column));
            if peak == 0 {
                return String::new();
            }
            let length = (u128::from(count) * u128::from(BAR)).div_ceil(peak.into());
            let bar = ["░", "█", "▒", "?"][column].repeat(length as usize);
            format!("{:>width$} {bar}", number(count), width = number(peak).len())
        });
        [label(*start), allow, deny, would_deny, lost]
    });
    let title = format!("Trend, {} to a row", duration(*bucket_seconds));
    section(&title, ["UTC", "ALLOWED", "DENIED", "WOULD DENY", "LOST"], rows, 0)
}

fn duration(seconds: i64) -> String {
    match (seconds / 86_400, seconds % 86_400 / 3600) {
        (0, _) => format!("{:#}", SignedDuration::from_secs(seconds)),
        (days, 0) => format!("{days}d"),
        (days, hours) => format!("{days}d {hours}h"),
    }
}

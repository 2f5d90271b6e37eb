//! Answers a workload's DNS query. A name that no rule allows is never asked of any server.

use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use enforcer_common::broker::Caller;
use enforcer_common::{Class, Verdict};
use hashlink::LinkedHashSet;
use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, RData, Record, RecordType};
use hickory_proto::serialize::binary::{BinEncodable, BinEncoder};
use policy::{HostRule, HostVerdict, Mismatch, Mode};
use records::{Answer, BrokerEvent, BrokerReport, Dns};
use tokio::time::timeout;
use url::Host;

use super::Profile;
use crate::backlog::Slot;
use crate::decide::{self, names_one_host};
use crate::dial::{Dialer, Stream, UPSTREAM_LOOKUP_TIMEOUT, lookup_failure};
use crate::lock;
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::resolver::{Failure, Found, Lookup, UDP_PAYLOAD, read_framed, write_framed};

const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// How many addresses a record shows.
const RECORDED_ANSWERS: usize = 64;
const REMEMBERED_REFUSALS: usize = 64;
/// The types that are asked of a server. An allowed name has no record of any other, so that no
/// HTTPS record can send a client to another address or hide its server name.
const PASSED: [RecordType; 4] = [RecordType::A, RecordType::AAAA, RecordType::SRV, RecordType::TXT];

/// The names that were last refused. A client tries each again under its search domains.
#[derive(Default)]
pub struct RefusedLately(Mutex<LinkedHashSet<String>>);

/// What a query gets.
struct Outcome {
    verdict: Verdict,
    code: ResponseCode,
    /// The client is given its records only if the code is `NoError`.
    found: Found,
    refusal: Option<Refusal>,
    /// The first rule that has the name.
    rule: Option<String>,
}

impl Outcome {
    fn allowed(found: Found) -> Self {
        Self {
            verdict: Verdict::ALLOW,
            code: ResponseCode::NoError,
            found,
            refusal: None,
            rule: None,
        }
    }

    fn refused(code: ResponseCode, refusal: Refusal) -> Self {
        let verdict = if refusal.reason.is_denial() { Verdict::DENY } else { Verdict::ALLOW };
        Self { verdict, code, found: Found::default(), refusal: Some(refusal), rule: None }
    }
}

/// Records a look-up that is given up before its answer, as when the broker ends. A server may have seen its name.
struct PendingRecord<'a> {
    slot: Option<Slot>,
    query: Option<&'a Query>,
    caller: &'a Caller,
}

impl Drop for PendingRecord<'_> {
    fn drop(&mut self) {
        let Some(slot) = self.slot.take() else { return };
        let refusal = Reason::Cancelled.because("it was given up before its answer came");
        let outcome = Outcome::refused(ResponseCode::ServFail, refusal);
        let record = Dns { rcode: None, ..record(self.query, &outcome, self.caller, None) };
        slot.fill(BrokerReport::now(Some(self.caller.into()), BrokerEvent::Lookup(record.into())));
    }
}

pub async fn serve_stream(profile: &Profile, mut stream: impl Stream, caller: &Caller) {
    while let Ok(Ok(query)) = timeout(IDLE_TIMEOUT, read_framed(&mut stream)).await
        && let Some(answer) = answer(profile, caller, &query, true).await
        && write_framed(&mut stream, &answer).await.is_ok()
    {}
}

/// The bytes to send back, if any. The look-up is recorded before they are sent.
pub async fn answer(
    profile: &Profile,
    caller: &Caller,
    bytes: &[u8],
    is_stream: bool,
) -> Option<Vec<u8>> {
    let message = Message::from_vec(bytes).ok().filter(|message| {
        (message.metadata.message_type, message.metadata.op_code)
            == (MessageType::Query, OpCode::Query)
    });
    let query = match message.as_ref().map(|message| &message.queries[..]) {
        Some([query]) if query.query_class == DNSClass::IN => Some(query),
        _ => None,
    };
    let resources = profile.resources(caller);
    let place = resources.quota.lookup();
    let slot = match &place {
        Ok(_) => resources.backlog.reserve().await.ok()?,
        Err(_) => resources.backlog.reserve_for_refusal(),
    };
    let mut pending = PendingRecord { slot: Some(slot), query, caller };
    let tenant = match &place {
        Ok(_) => profile.check_hold(caller).and(profile.tenant(caller).await),
        Err(refusal) => Err(refusal.clone()),
    };
    let outcome = match (&tenant, query) {
        (Ok(tenant), Some(query)) => judge(profile, &tenant.dialer, query).await,
        (Err(refusal), _) => Outcome::refused(ResponseCode::ServFail, refusal.clone()),
        (_, None) => {
            let refusal = Reason::BadRequest.because("this is not a DNS query with one question");
            Outcome::refused(ResponseCode::FormErr, refusal)
        }
    };
    let slot = pending.slot.take()?;
    // A workload can join the prover's cgroup, so the flag alone must not hide a look-up.
    let is_proof = |query| name_text(query) == "enforcer-proof.invalid";
    if !(caller.has(Caller::PROOF) && query.is_some_and(is_proof)) {
        let dialer = tenant.as_ref().ok().map(|tenant| &tenant.dialer);
        let mut record = record(query, &outcome, caller, dialer);
        let misplaced =
            dialer.map(|dialer| dialer.rules.secrets.placeholders.within(record.name.as_bytes()));
        record.misplaced_secrets = misplaced.into_iter().flatten().map(String::from).collect();
        let trips = |answer: &records::Answer| {
            dialer.is_some_and(|dialer| {
                dialer.rules.hosts.trips(answer.address, answer.class.known())
            })
        };
        if record.verdict == Some(Verdict::DENY.into()) && record.answers.iter().any(trips) {
            profile.hold(caller);
        }
        slot.fill(BrokerReport::now(Some(caller.into()), BrokerEvent::Lookup(record.into())));
    }
    reply(u16::from_be_bytes(*bytes.first_chunk()?), message.as_ref(), &outcome, is_stream)
}

async fn judge(profile: &Profile, dialer: &Dialer, query: &Query) -> Outcome {
    let (text, hosts) = (name_text(query), &dialer.rules.hosts);
    // Only a name that is well formed, in just this spelling, can match a rule.
    let is_well_formed = policy::host_name(&text).is_some_and(|name| name == text);
    let verdict = match is_well_formed && query.query_type != RecordType::PTR {
        true => hosts.lookup(&text),
        false => HostVerdict::Denied(Mismatch::Name),
    };
    let refusal = |mismatch| match is_incidental(profile, dialer, &text, query.query_type) {
        true if !matches!(mismatch, Mismatch::DenyHosts | Mismatch::Disallowed) => {
            Reason::Incidental.because("no rule allows it, and clients do without it")
        }
        _ => decide::refusal(mismatch, &Host::Domain(text.clone())),
    };
    if is_well_formed
        && query.query_type.is_ip_addr()
        && hosts.policy.asks_about(&text, &verdict)
        && !is_incidental(profile, dialer, &text, query.query_type)
    {
        return stand_in(profile, dialer, (&text, query.query_type));
    }
    let (rules, would_deny) = match verdict {
        HostVerdict::Allowed(rules) => (rules, None),
        HostVerdict::WouldDeny(mismatch) => (Vec::new(), Some(refusal(mismatch))),
        HostVerdict::Denied(mismatch) if hosts.policy.mode == Mode::Audit => {
            (Vec::new(), Some(refusal(mismatch)))
        }
        HostVerdict::Denied(mismatch) => {
            return Outcome::refused(ResponseCode::NXDomain, refusal(mismatch));
        }
        HostVerdict::AddressRule(_) => (Vec::new(), None),
    };
    let mut outcome = look_up(profile, dialer, (&text, query.query_type), &rules).await;
    outcome.rule = rules.first().map(|rule| rule.host.to_string());
    if let Some(refusal) = would_deny.filter(|_| outcome.verdict == Verdict::ALLOW) {
        (outcome.verdict, outcome.refusal) = (Verdict::WOULD_DENY, Some(refusal));
    }
    outcome
}

/// A client gives up on a look-up within seconds, and a look-up names no port. So the question is put when
/// it connects, to an address that is made up. No server is asked, since a name can carry data.
fn stand_in(profile: &Profile, dialer: &Dialer, (name, kind): (&str, RecordType)) -> Outcome {
    let made_up =
        (kind == RecordType::A).then(|| profile.grants.made_up_address(name, &dialer.rules));
    if let Err(error) = profile.grants.give(&dialer.rules, name, made_up.as_slice(), &[]) {
        return Outcome::refused(
            ResponseCode::ServFail,
            Reason::Unreachable.because(format!("cannot grant the address: {error}")),
        );
    }
    let found =
        Found { records: made_up.into_iter().map(RData::from).collect(), ..Found::default() };
    let refusal = Reason::Asking.because("no rule allows it yet, so its address is made up");
    Outcome { found, ..Outcome::refused(ResponseCode::NoError, refusal) }
}

async fn look_up(
    profile: &Profile,
    dialer: &Dialer,
    (name, kind): (&str, RecordType),
    rules: &[&HostRule],
) -> Outcome {
    let (policy, resolver) = (&dialer.rules.hosts.policy, &dialer.machine.resolver);
    let is_audit = policy.mode == Mode::Audit;
    if !(PASSED.contains(&kind)
        || is_audit && ![RecordType::HTTPS, RecordType::SVCB].contains(&kind))
    {
        return Outcome::allowed(Found::default());
    }
    let (lookup, host) =
        (Lookup { name, may_search: names_one_host(rules) }, Host::Domain(name.to_owned()));
    let is_proxied =
        |rule: &&HostRule| policy.upstream.route(&host, rule.host.port, rule.host.plain).is_some();
    let is_behind_upstream = !name.ends_with(".invalid")
        && (rules.iter().any(is_proxied)
            || rules.is_empty() && policy.upstream.route(&host, 443, false).is_some());
    let found = match is_behind_upstream {
        true => {
            resolver
                .within(UPSTREAM_LOOKUP_TIMEOUT, name, kind, resolver.answer(lookup, kind))
                .await
        }
        false => resolver.answer(lookup, kind).await,
    };
    let (found, is_made_up) = match found {
        Ok(found) => (found, false),
        Err(_) if is_behind_upstream => {
            let made_up = (kind == RecordType::A)
                .then(|| profile.grants.made_up_address(name, &dialer.rules));
            (
                Found {
                    records: made_up.into_iter().map(RData::from).collect(),
                    ..Found::default()
                },
                true,
            )
        }
        Err(Failure::NoSuchName) => {
            return Outcome { code: ResponseCode::NXDomain, ..Outcome::allowed(Found::default()) };
        }
        Err(failure) => {
            return Outcome::refused(ResponseCode::ServFail, lookup_failure(name, &failure));
        }
    };

    let (addresses, own) = (Vec::from_iter(found.addresses()), dialer.machine.own_addresses());
    let networks: Vec<_> = rules.iter().flat_map(|rule| rule.opens()).collect();
    let checked = if is_made_up { Ok(()) } else { dialer.check(&addresses, &networks) };
    if let Err((_, refusal)) = checked {
        let (verdict, code) = if is_audit {
            (Verdict::WOULD_DENY, ResponseCode::NoError)
        } else {
            (Verdict::DENY, ResponseCode::NXDomain)
        };
        return Outcome { verdict, code, found, refusal: Some(refusal), rule: None };
    }
    match profile.grants.give(&dialer.rules, name, &addresses, &own) {
        Ok(()) => Outcome::allowed(found),
        Err(error) => {
            let refusal =
                Reason::Unreachable.because(format!("cannot grant the addresses: {error}"));
            Outcome::refused(ResponseCode::ServFail, refusal)
        }
    }
}

/// Whether a client makes this query by itself, beside the one that it needs: a reverse look-up, a
/// service record of an allowed name, or a name under one of its search domains.
fn is_incidental(profile: &Profile, dialer: &Dialer, name: &str, kind: RecordType) -> bool {
    let is_allowed =
        |name: &str| matches!(dialer.rules.hosts.lookup(name), HostVerdict::Allowed(_));
    let is_service = !kind.is_ip_addr() && name.starts_with('_');
    if kind == RecordType::PTR || is_service {
        let owner = name.split('.').skip_while(|label| label.starts_with('_'));
        return !is_service || is_allowed(&Vec::from_iter(owner).join("."));
    }
    // A pod's list is `NAMESPACE.svc.DOMAIN`, `svc.DOMAIN` and `DOMAIN`, and only its start is not ours.
    let config = dialer.machine.resolver.config();
    let stems = config.search.iter().filter_map(|domain| {
        let stem = name.strip_suffix(domain.as_str())?.strip_suffix('.')?;
        let without_namespace = stem.rsplit_once('.').filter(|_| domain.starts_with("svc."));
        Some([stem].into_iter().chain(without_namespace.map(|(stem, _)| stem)))
    });
    // A short name, such as `db.data`, is tried under other domains before the one that allows it.
    let is_short_for_allowed =
        |stem: &str| config.search.iter().any(|domain| is_allowed(&format!("{stem}.{domain}")));
    let mut refused = lock(&profile.refused.0);
    let is_known = |stem| is_allowed(stem) || is_short_for_allowed(stem) || refused.contains(stem);
    if stems.flatten().any(is_known) {
        return true;
    }
    refused.insert(name.to_owned());
    if refused.len() > REMEMBERED_REFUSALS {
        refused.pop_front();
    }
    false
}

/// In lower case, with no final dot. Any byte that a host name cannot have is written `\DDD`.
fn name_text(query: &Query) -> String {
    let mut text = String::with_capacity(query.name.len());
    for label in query.name.iter() {
        text.extend((!text.is_empty()).then_some('.'));
        for &byte in label {
            match byte.is_ascii_alphanumeric() || b"-_".contains(&byte) {
                true => text.push(byte.to_ascii_lowercase().into()),
                false => text += &format!("\\{byte:03}"),
            }
        }
    }
    if text.is_empty() { ".".into() } else { text }
}

fn record(
    query: Option<&Query>,
    outcome: &Outcome,
    caller: &Caller,
    dialer: Option<&Dialer>,
) -> Dns {
    let answer = |address: IpAddr| {
        let class = dialer.map_or(Class(0), |dialer| dialer.classify(address));
        Answer { address, class: class.into(), ttl: outcome.found.ttl }
    };
    let mut answers: Vec<_> = outcome.found.addresses().map(answer).collect();
    if answers.len() > RECORDED_ANSWERS {
        answers.sort_by_key(|answer| answer.class == Class::PUBLIC);
        answers.truncate(RECORDED_ANSWERS);
    }
    let rcode = match outcome.code {
        ResponseCode::NoError => "NOERROR",
        ResponseCode::NXDomain => "NXDOMAIN",
        ResponseCode::FormErr => "FORMERR",
        _ => "SERVFAIL",
    };
    Dns {
        ancestry: None,
        name: query.map(name_text).unwrap_or_default().into(),
        query_type: query.map_or_else(String::new, |query| match query.query_type {
            RecordType::Unknown(code) => format!("TYPE{code}"),
            known => known.to_string(),
        }),
        rcode: Some(rcode.into()),
        verdict: Some(outcome.verdict.into()),
        reason: Some(
            outcome.refusal.as_ref().map_or(Reason::AllowRule, |refusal| refusal.reason).into(),
        ),
        message: outcome.refusal.as_ref().map(|refusal| refusal.message.clone()),
        rule: outcome.rule.clone(),
        resolver: Some(caller.asked.socket_address()),
        cnames: outcome.found.aliases.clone(),
        answers,
        ..Dns::default()
    }
}

/// The records stand under the name that was asked for, with no alias between.
fn reply(id: u16, asked: Option<&Message>, outcome: &Outcome, is_stream: bool) -> Option<Vec<u8>> {
    let mut reply = Message::error_msg(id, OpCode::Query, outcome.code);
    (reply.metadata.recursion_desired, reply.metadata.recursion_available) = (true, true);
    let mut room = 512;
    if let Some(asked) = asked {
        reply.add_queries(asked.queries.iter().take(1).cloned());
        if asked.edns.is_some() {
            room = asked.max_payload().min(UDP_PAYLOAD);
            let mut edns = Edns::new();
            edns.set_max_payload(UDP_PAYLOAD);
            reply.set_edns(edns);
        }
    }
    if let Some(query) = reply.queries.first().filter(|_| outcome.code == ResponseCode::NoError) {
        let record =
            |data: &RData| Record::from_rdata(query.name.clone(), outcome.found.ttl, data.clone());
        reply.answers = outcome.found.records.iter().map(record).collect();
    }
    // The encoder leaves out the records that do not fit, and marks the message as truncated.
    let mut bytes = Vec::new();
    let mut encoder = BinEncoder::new(&mut bytes);
    encoder.set_max_size(if is_stream { u16::MAX } else { room });
    reply.emit(&mut encoder).ok()?;
    let length = encoder.offset();
    bytes.truncate(length);
    Some(bytes)
}

//! Keeps each workload's DNS state apart, and shares a fixed amount of memory among them.
//!
//! Memory is shared out among anchors first, and then among each anchor's workloads. So a workload
//! loses nothing while it holds less than its equal share, however many workloads another tenant
//! makes.

use std::collections::{BinaryHeap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use enforcer_common::Class;
use enforcer_common::event::{Capture, Event};
use hickory_proto::rr::RecordType;

use super::history::{Naming, Rules};
use super::packet;
use super::workload::{Counts, Finding, Output, Workload};

/// The most for all workloads together.
pub(super) const TOTAL_BYTES: usize = 24 << 20;
/// An eviction visits every workload, so each one frees enough memory for many packets.
const RELIEVED_BYTES: usize = TOTAL_BYTES - TOTAL_BYTES / 16;

#[derive(Default)]
pub struct Auditor {
    workloads: HashMap<u64, Workload>,
    bytes: usize,
    pub counts: Counts,
}

impl Auditor {
    /// Takes one captured packet.
    pub fn see(&mut self, capture: &Capture, bytes: &[u8], rules: &impl Rules) -> Vec<Finding> {
        let mut findings = Vec::new();
        let Some(packet) = packet::parse(bytes, capture.outgoing != 0) else {
            self.counts.malformed += 1;
            return findings;
        };
        self.change(capture.workload, &mut findings, |workload, output| {
            workload.see(capture, &packet, rules, output);
        });
        if self.bytes > TOTAL_BYTES {
            self.make_room(&mut findings);
        }
        findings
    }

    /// Takes addresses that a name gave a workload's broker.
    pub fn hear(
        &mut self,
        answer: &Capture,
        name: &Arc<str>,
        addresses: &[(IpAddr, Class)],
        is_internal_name: bool,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        let is_v6 = addresses.first().is_some_and(|(address, _)| address.is_ipv6());
        let query_type = if is_v6 { RecordType::AAAA } else { RecordType::A };
        self.change(answer.workload, &mut findings, |workload, output| {
            workload.anchor = answer.anchor;
            workload.believe(answer, (name, query_type), addresses, is_internal_name, output);
        });
        if self.bytes > TOTAL_BYTES {
            self.make_room(&mut findings);
        }
        findings
    }

    pub fn naming(&self, event: &Event) -> Option<Naming> {
        self.workloads.get(&event.workload)?.naming(event)
    }

    /// Returns the findings whose wait is over by `now`. `u64::MAX` returns all of them.
    pub fn expire(&mut self, now: u64) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut output = Output { findings: &mut findings, counts: &mut self.counts };
        self.workloads.values_mut().for_each(|workload| workload.expire(now, &mut output));
        self.bytes = self.workloads.values().map(Workload::bytes).sum();
        findings
    }

    /// Forgets the workloads that have ended, once nothing of theirs is waiting.
    pub fn retain(&mut self, mut is_live: impl FnMut(u64) -> bool) {
        self.workloads.retain(|&id, workload| is_live(id) || workload.is_waiting());
        self.bytes = self.workloads.values().map(Workload::bytes).sum();
    }

    /// Halves the largest workload of the largest anchor, until there is enough room.
    fn make_room(&mut self, findings: &mut Vec<Finding>) {
        let mut members = HashMap::<u64, BinaryHeap<(usize, u64)>>::new();
        for (&id, workload) in &self.workloads {
            members.entry(workload.anchor).or_default().push((workload.bytes(), id));
        }
        let total = |sizes: &BinaryHeap<(usize, u64)>| sizes.iter().map(|&(bytes, _)| bytes).sum();
        let mut anchors: BinaryHeap<(usize, u64)> =
            members.iter().map(|(&anchor, sizes)| (total(sizes), anchor)).collect();
        while self.bytes > RELIEVED_BYTES
            && let Some((anchor_bytes, anchor)) = anchors.pop()
            && let Some(sizes) = members.get_mut(&anchor)
            && let Some((before, id)) = sizes.pop()
        {
            let after = self.change(id, findings, Workload::halve);
            sizes.extend((after > 0).then_some((after, id)));
            anchors.push((anchor_bytes - before + after, anchor));
        }
    }

    /// Changes a workload's state, and gives the bytes that it then takes.
    fn change(
        &mut self,
        id: u64,
        findings: &mut Vec<Finding>,
        change: impl FnOnce(&mut Workload, &mut Output<'_>),
    ) -> usize {
        let known = self.workloads.remove(&id).inspect(|workload| self.bytes -= workload.bytes());
        let mut workload = known.unwrap_or_default();
        change(&mut workload, &mut Output { findings, counts: &mut self.counts });
        if workload.is_empty() {
            return 0;
        }
        let bytes = workload.bytes();
        self.bytes += bytes;
        self.workloads.insert(id, workload);
        bytes
    }
}

//! Asks the real programs for verdicts, with no socket, no traffic and nothing attached or pinned.

use std::net::IpAddr;

use anyhow::{Context, Result};
use aya::{TestRun, TestRunOptions};
use bytemuck::Zeroable;
use enforcer_common::state::Question;
use enforcer_common::table::TableId;
use enforcer_common::{Decision, Destination};

use crate::map::{Map, MapSource, ReadWrite};
use crate::object::{Object, ProgramSet, Size};
use crate::policy_maps::PolicyMaps;
use crate::tables;

const PROGRAM: &str = "oracle";
const TABLE: TableId = 1;

pub struct Oracle {
    object: Object,
    question: Map<u32, Question, ReadWrite>,
}

impl Oracle {
    pub fn new(table: &policy::Table, host: &[IpAddr]) -> Result<Self> {
        let mut object = Object::new(Size::Single, ProgramSet::Basic, &[])?;
        let maps = PolicyMaps::open(&object)?;
        tables::fill(&maps, TABLE, table).context("cannot load the table into the kernel")?;
        maps.host.set_all(host.iter().map(|&address| (address.into(), 1)))?;
        object.load(&[PROGRAM])?;
        Ok(Self { question: object.open("QUESTION")?, object })
    }

    pub fn judge(&self, destination: &Destination) -> Result<Decision> {
        let question = Question { table: TABLE, destination: *destination, ..Question::zeroed() };
        self.question.set(&0, &question)?;
        // The program ignores its packet, but the kernel demands one.
        let options = TestRunOptions { data_in: Some(&[0; 64]), ..TestRunOptions::new() };
        self.object
            .packet_program(PROGRAM)?
            .test_run(options)
            .context("cannot run the eBPF program")?;
        let answer = self.question.get(&0)?.filter(|question| question.answered != 0);
        Ok(answer.context("the eBPF program gave no answer")?.decision)
    }
}

//! Asks the real programs for verdicts, with no socket, no traffic and nothing attached or pinned.

use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use enforcer_common::state::Question;
use enforcer_common::table::TableId;
use enforcer_common::{Decision, Destination};

use super::map::Map;
use super::maps::Maps;
use super::object::{Object, Size};
use super::{sys, tables};

const TABLE: TableId = 1;

pub struct Oracle {
    program: OwnedFd,
    question: Map<u32, Question>,
}

impl Oracle {
    pub fn new(table: &policy::Table, host: &[IpAddr]) -> Result<Self> {
        let mut object = Object::new(Size::Single, &[])?;
        let maps = Maps::open(|name| object.map(name))?;
        tables::fill(&maps, TABLE, table).context("cannot load the table into the kernel")?;
        maps.host.set_all(host.iter().map(|&address| (address.into(), 1)))?;
        let program = object.load(&["oracle"])?.remove(0);
        Ok(Self { question: Map::new(object.map("QUESTION")?)?, program })
    }

    pub fn judge(&self, destination: &Destination) -> Result<Decision> {
        let question = Question { table: TABLE, destination: *destination, ..Question::zeroed() };
        self.question.set(&0, &question)?;
        sys::test_run(self.program.as_fd()).context("cannot run the eBPF program")?;
        let answer = self.question.get(&0)?.filter(|question| question.answered != 0);
        Ok(answer.context("the eBPF program gave no answer")?.decision)
    }
}

//! A packet's flow, as the logic that the backstop shares with the revoker sees it.

use enforcer_common::Destination;
use enforcer_common::flow::Flow;

use crate::packet::Packet;
use crate::scope::Scope;
use crate::socket::Socket;
use crate::{maps, vouch};

/// A packet on its way out, and its socket.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub scope: &'a Scope,
    pub packet: Packet,
    pub socket: Socket,
}

impl Flow for Outgoing<'_> {
    #[inline(always)]
    fn state(&self) -> u32 {
        self.socket.state()
    }

    #[inline(always)]
    fn peer(&self) -> Destination {
        self.socket.peer()
    }

    #[inline(always)]
    fn packet_destination(&self, protocol: u8) -> Destination {
        self.packet.destination(protocol)
    }

    #[inline(always)]
    fn recent_broker(&self) -> Option<Destination> {
        maps::recent(self.packet.cookie())
    }

    #[inline(always)]
    fn is_received_by(&self, to: &Destination, workload: u64) -> bool {
        self.socket.sends_to(to, workload)
    }

    #[inline(always)]
    fn is_other_end(&self, to: &Destination) -> bool {
        vouch::is_other_end(self.scope, to)
    }
}

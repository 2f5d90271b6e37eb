//! Every kind of socket, and every way to send on one, gets a verdict.

mod address_forms;
mod cached_state;
mod inbound;
mod needs_mptcp;
mod needs_sctp;
mod needs_udplite;
mod own_loopback;
mod rewrites;
mod source_routes;
mod tcp;
mod types;
mod udp;

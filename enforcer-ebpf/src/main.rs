//! The kernel programs. Each entry point reads its context and hands over to a module.
//!
//! Nothing here needs more than Linux 5.15. Whatever is missing or unexpected denies.
//!
//! The feature `basic` leaves out the tripwires and the byte counts, so that the verifier has less to check.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch, core_intrinsics)]
#![expect(internal_features, reason = "the BPF target has atomic add only as an intrinsic")]

mod attempt;
mod backstop;
mod capture;
mod context;
mod field;
mod flows;
mod global;
mod judge;
mod maps;
mod packet;
mod redirect;
mod report;
mod scope;
mod socket;
mod subject;
mod tripwire;
mod vouch;

use aya_ebpf::macros::{cgroup_skb, cgroup_sock, cgroup_sock_addr, sock_ops};
use aya_ebpf::programs::{SkBuffContext, SockAddrContext, SockContext, SockOpsContext};
use enforcer_common::Facts;

use crate::context::{Call, NewSocket, TcpEvent};
use crate::packet::Packet;

const IS_BASIC: bool = cfg!(feature = "basic");

#[cgroup_sock_addr(connect4)]
fn connect4(ctx: SockAddrContext) -> i32 {
    let call = Call::new(&ctx);
    attempt::connect(call, &call.destination_v4(), |to| call.set_destination_v4(to)).into()
}

#[cgroup_sock_addr(connect6)]
fn connect6(ctx: SockAddrContext) -> i32 {
    let call = Call::new(&ctx);
    attempt::connect(call, &call.destination_v6(), |to| call.set_destination_v6(to)).into()
}

#[cgroup_sock_addr(sendmsg4)]
fn sendmsg4(ctx: SockAddrContext) -> i32 {
    let call = Call::new(&ctx);
    attempt::send(call, &call.destination_v4(), |to| call.set_destination_v4(to)).into()
}

#[cgroup_sock_addr(sendmsg6)]
fn sendmsg6(ctx: SockAddrContext) -> i32 {
    let call = Call::new(&ctx);
    attempt::send(call, &call.destination_v6(), |to| call.set_destination_v6(to)).into()
}

#[cgroup_sock_addr(recvmsg4)]
fn recvmsg4(ctx: SockAddrContext) -> i32 {
    show_original_v4(Call::new(&ctx))
}

#[cgroup_sock_addr(recvmsg6)]
fn recvmsg6(ctx: SockAddrContext) -> i32 {
    show_original_v6(Call::new(&ctx))
}

#[cgroup_sock_addr(getpeername4)]
fn getpeername4(ctx: SockAddrContext) -> i32 {
    show_original_v4(Call::new(&ctx))
}

#[cgroup_sock_addr(getpeername6)]
fn getpeername6(ctx: SockAddrContext) -> i32 {
    show_original_v6(Call::new(&ctx))
}

#[inline(always)]
fn show_original_v4(call: Call) -> i32 {
    if let Some(asked) = redirect::original(call, &call.destination_v4()) {
        call.set_destination_v4(&asked);
    }
    1
}

#[inline(always)]
fn show_original_v6(call: Call) -> i32 {
    if let Some(asked) = redirect::original(call, &call.destination_v6()) {
        call.set_destination_v6(&asked);
    }
    1
}

#[cgroup_sock(sock_create)]
fn sock_create(ctx: SockContext) -> i32 {
    attempt::create(NewSocket::new(&ctx)).into()
}

#[cgroup_sock(post_bind4)]
fn post_bind4(ctx: SockContext) -> i32 {
    attempt::bound(NewSocket::new(&ctx));
    1
}

#[cgroup_sock(post_bind6)]
fn post_bind6(ctx: SockContext) -> i32 {
    attempt::bound(NewSocket::new(&ctx));
    1
}

#[cgroup_sock(sock_release)]
fn sock_release(ctx: SockContext) -> i32 {
    flows::release(NewSocket::new(&ctx));
    1
}

#[sock_ops]
fn sock_ops(ctx: SockOpsContext) -> u32 {
    flows::follow_tcp(TcpEvent::new(&ctx));
    1
}

#[cgroup_skb(egress)]
fn egress(ctx: SkBuffContext) -> i32 {
    let packet = Packet::new(&ctx);
    if !backstop::outgoing(packet) {
        return 0;
    }
    let anchor = maps::anchor();
    let passes = tripwire::outgoing(packet, anchor) && vouch::outgoing(packet, anchor);
    if passes {
        flows::outgoing(packet, anchor);
    }
    global::result(passes)
}

#[cgroup_skb(ingress)]
fn ingress(ctx: SkBuffContext) -> i32 {
    global::result(backstop::incoming(Packet::new(&ctx)))
}

/// Never attached. `BPF_PROG_TEST_RUN` calls it to get a verdict with no socket and no traffic.
#[cgroup_skb(egress)]
fn oracle(_: SkBuffContext) -> i32 {
    if let Some(question) = maps::question() {
        question.decision = judge::judge(question.table, &question.destination, Facts::default());
        question.answered = 1;
    }
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses an endless loop, so a program that could panic never loads.
    loop {}
}

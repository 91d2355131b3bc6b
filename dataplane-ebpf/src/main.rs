//! Braid's kernel programs. This file holds their entry points; the modules do the work.
//!
//! The verifier follows an ordinary function anew from each state of its caller, and with walks
//! over 64 paths that exceeds its limit. A *global function* it checks once, knowing only the types
//! of the arguments: at most five numbers, the context, or pointers that may be null, to data without
//! padding. The result must be a number. So what is costly or rare is a global function, named
//! `braid_...`, which looks up anew the entries that it needs.
#![no_std]
#![no_main]
// The BPF target has the atomic instructions, but `core::sync::atomic` does not offer them yet.
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "see above")]

mod address;
mod atomic;
mod blank;
mod carriage;
mod channels;
mod classify;
mod control;
mod egress;
mod frame;
mod hints;
mod ingress;
mod maps;
mod overload;
mod peer;
mod plain;
mod probes;
mod protect;
mod repeats;
mod review;
mod select;
mod signature;
mod time;
mod verdict;
mod xdp;

use aya_ebpf::macros::{classifier, xdp};
use aya_ebpf::programs::{TcContext, XdpContext};

use crate::frame::{Skb, Xdp};

/// Runs on the interface's egress, ahead of [`braid_egress`], which can do without it.
#[classifier]
fn braid_gate(context: TcContext) -> i32 {
    verdict::for_tc(Ok(egress::admit(Skb::from_raw(context.skb.skb))))
}

/// Runs on the ingress of the interface's twin, or on the egress of an interface that is an ifb.
#[classifier]
fn braid_egress(context: TcContext) -> i32 {
    verdict::for_tc(egress::send(Skb::from_raw(context.skb.skb)))
}

/// Runs on each rail's ingress.
#[classifier]
fn braid_ingress(context: TcContext) -> i32 {
    verdict::for_tc(ingress::receive(Skb::from_raw(context.skb.skb)))
}

/// Runs in the driver of a rail, ahead of [`braid_ingress`], which can do without it.
#[xdp(frags)]
fn braid_xdp(context: XdpContext) -> u32 {
    verdict::for_xdp(xdp::receive(Xdp::new(&context)))
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses an endless loop, so a program that can panic never loads.
    loop {}
}

//! Braid's kernel programs. This file holds their verdicts; the modules do the work.
#![no_std]
#![no_main]
// The BPF target has the atomic instructions, but `core::sync::atomic` does not offer them yet.
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "see above")]

mod atomic;
mod classify;
mod control;
mod egress;
mod frame;
mod global;
mod hints;
mod ingress;
mod maps;
mod peer;
mod plain;
mod probes;
mod protect;
mod select;
mod time;
mod xdp;

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS, XDP_TX};
use aya_ebpf::bindings::{BPF_F_INGRESS, TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_ebpf::helpers::bpf_redirect;
use aya_ebpf::macros::{classifier, xdp};
use aya_ebpf::programs::{TcContext, XdpContext};
use braid_maps::Drop;

use crate::frame::{Skb, Xdp};

/// What becomes of a frame that is not dropped.
enum Verdict {
    /// On to the next program, and then to the stack.
    Pass,
    /// Out of the device with this index.
    Send(u32),
    /// In through the device with this index.
    Deliver(u32),
    /// Copies of it have gone wherever it had to go.
    Spent,
}

type Result<T = Verdict> = core::result::Result<T, Drop>;

/// Runs on the interface's egress.
#[classifier]
fn braid_egress(context: TcContext) -> i32 {
    tc_verdict(egress::send(Skb::new(&context)))
}

/// Runs on each rail's ingress.
#[classifier]
fn braid_ingress(context: TcContext) -> i32 {
    tc_verdict(ingress::receive(Skb::new(&context)))
}

/// Runs in the driver of a rail, ahead of [`braid_ingress`], which can do without it.
#[xdp(frags)]
fn braid_xdp(context: XdpContext) -> u32 {
    match xdp::receive(Xdp::new(&context)) {
        Ok(Verdict::Pass | Verdict::Deliver(_)) => XDP_PASS,
        Ok(Verdict::Send(_)) => XDP_TX,
        Ok(Verdict::Spent) => XDP_DROP,
        Err(reason) => {
            dropped(reason);
            XDP_DROP
        }
    }
}

#[inline(always)]
fn tc_verdict(result: Result) -> i32 {
    // SAFETY: the helper only notes its two numbers.
    let redirect = |ifindex, flags| unsafe { bpf_redirect(ifindex, flags) } as i32;
    match result {
        Ok(Verdict::Pass) => TC_ACT_UNSPEC,
        Ok(Verdict::Send(ifindex)) => redirect(ifindex, 0),
        Ok(Verdict::Deliver(ifindex)) => redirect(ifindex, BPF_F_INGRESS.into()),
        // No device has index 0, so this discards the packet and reports success. TCX knows no
        // `TC_ACT_STOLEN`, and TCP takes `TC_ACT_SHOT` for local congestion and slows down.
        Ok(Verdict::Spent) => redirect(0, 0),
        Err(reason) => {
            dropped(reason);
            if reason == Drop::WithheldAck {
                redirect(0, 0)
            } else {
                TC_ACT_SHOT
            }
        }
    }
}

#[inline(always)]
fn dropped(reason: Drop) {
    maps::count_drop(reason);
    braid_log_drop(reason as u32);
}

/// A [`global`] function, since the log's copying loops are costly to verify.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_log_drop(reason: u32) -> u32 {
    aya_log_ebpf::debug!((), "dropped a frame: {}", Drop::padded_name(reason));
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses an endless loop, so a program that can panic never loads.
    loop {}
}

//! The costly routines, as BPF global functions.
//!
//! The verifier follows an ordinary function anew from each state of its caller, and with walks
//! over 64 paths that exceeds its limit. A global function it checks once, knowing only the types
//! of the arguments: numbers, the context, and pointers that may be null, to data without padding.
//! There may be five, and the result must be a number.

use aya_ebpf::bindings::__sk_buff;
use aya_ebpf::programs::TcContext;
use braid_maps::wire::Control;
use braid_maps::{Key, Mac, Mode, Path, Route, State};

use crate::classify::Packet;
use crate::frame::Skb;
use crate::peer::Peer;
use crate::probes::Round;
use crate::select::Request;
use crate::{hints, maps, probes, select};

/// Defines `$name`, which runs `$body` on a peer within the global function `$global`.
macro_rules! walks {
    ($($name:ident as $global:ident $([$skb:ident])? ($($argument:ident: $kind:ty),*) => $body:path;)*) => {$(
        #[inline(always)]
        pub fn $name($($skb: Skb,)? peer: &Peer $(, $argument: &$kind)*) -> u64 {
            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $global(
                $($skb: *mut __sk_buff,)?
                mac: u64,
                route: *const Route,
                state: *mut State,
                $($argument: *const $kind,)*
            ) -> u64 {
                // SAFETY: the one caller makes them of references, the first two to map entries.
                let parts = unsafe { (route.as_ref(), state.as_mut(), $($argument.as_ref(),)*) };
                let (Some(route), Some(state), $(Some($argument),)*) = parts else {
                    return u64::MAX;
                };
                let mut peer = Peer::new(to_mac(mac), route, state);
                $body($(Skb::new(&TcContext::new($skb)),)? &mut peer $(, $argument)*).into()
            }
            let mac = to_number(peer.mac);
            $global($($skb.context().skb.skb,)? mac, peer.route, peer.entry() $(, $argument)*)
        }
    )*};
}

walks! {
    earliest as braid_earliest(request: Request) => select::earliest;
    by_flow as braid_by_flow(request: Request) => select::by_flow;
    backup as braid_backup(first: Path, request: Request) => select::least_shared;
    slot_of as braid_slot_of(identity: u32) => Peer::slot_of;
    longest_patience as braid_longest_patience() => hints::longest_patience;
    filter_sack as braid_filter_sack[skb](packet: Packet) => hints::filter_sack;
    send_probes as braid_send_probes[skb](round: Round) => probes::send_all;
}

#[inline(always)]
pub fn mode(packet: &Packet) -> u32 {
    #[unsafe(no_mangle)]
    #[inline(never)]
    extern "C" fn braid_mode(packet: *const Packet) -> u32 {
        // SAFETY: the one caller makes it of a reference.
        match (unsafe { packet.as_ref() }, maps::node()) {
            (Some(packet), Some(settings)) => packet.mode(settings),
            _ => Mode::Flow as u32,
        }
    }
    braid_mode(packet)
}

#[inline(always)]
pub fn sign(frame: &Control, key: &Key) -> u64 {
    #[unsafe(no_mangle)]
    #[inline(never)]
    extern "C" fn braid_sign(frame: *const Control, key: *const Key) -> u64 {
        // SAFETY: the one caller makes them of references.
        match unsafe { (frame.as_ref(), key.as_ref()) } {
            (Some(frame), Some(key)) => frame.sign(key),
            _ => 0,
        }
    }
    braid_sign(frame, key)
}

#[inline(always)]
fn to_number(mac: Mac) -> u64 {
    let [a, b, c]: [u16; 3] = bytemuck::must_cast(mac);
    u64::from(a) | u64::from(b) << 16 | u64::from(c) << 32
}

#[inline(always)]
fn to_mac(number: u64) -> Mac {
    bytemuck::must_cast([number as u16, (number >> 16) as u16, (number >> 32) as u16])
}

//! Both ends of the channels on which guests' frames take paths. The daemons make them, from what
//! we report.

use aya_ebpf::bindings::__sk_buff;
use braid_maps::{Alias, Channel, Lane, Pair, Settings, Sighting};

use crate::frame::Skb;
use crate::time::Time;
use crate::{address, maps};

/// How long a guest that has been heard outside its channel has to show up in it again.
const GRACE_MS: u32 = 50;

/// The channel of a frame from the interface, if it has one.
#[inline(always)]
pub fn find(skb: Skb) -> Option<Channel> {
    Some(Channel(braid_find_channel(skb.raw()))).filter(|channel| channel.0 != 0)
}

/// A global function. No channel is 0.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn braid_find_channel(skb: *mut __sk_buff) -> u64 {
    let find = || {
        let (settings, now) = (maps::settings()?, Time::now());
        let pair = address::pair(Skb::from_raw(skb))?;
        let reported_ms = maps::new_talk(&pair)?;
        if now.is_past(reported_ms.get(), Sighting::TALK_MS) {
            reported_ms.set(now.ms());
            maps::report(&pair, Sighting::TALK);
        }
        let channel = maps::channel(&pair)?;
        (!may_have_moved(settings, &pair, now)).then_some(channel.0)
    };
    find().unwrap_or(0)
}

/// Only a daemon can follow a guest to another node. Without one, the switches must.
#[inline(always)]
fn may_have_moved(settings: &Settings, pair: &Pair, now: Time) -> bool {
    now.ns > settings.lease_ns
        && maps::host(&pair.to()).is_some_and(|host| {
            let since_ms = host.astray_ms.get();
            since_ms != 0 && now.is_past(since_ms, GRACE_MS)
        })
}

/// A global function: makes a frame from an alias look like one of its node's own, and returns that
/// node's id. For an alias that we do not know it returns 0, and leaves the frame as it is.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn braid_enter_channel(skb: *mut __sk_buff, alias: u64, lane: u32) -> u64 {
    let enter = || {
        maps::speaker(&bytemuck::must_cast::<u32, Lane>(lane))?;
        let inlet = maps::inlet(&Alias::from_bits(alias))?;
        if let Some(host) = maps::host(&inlet.pair.from())
            && host.astray_ms.get() != 0
        {
            host.astray_ms.set(0);
        }
        let sender = inlet.channel.peer();
        address::name_sender(Skb::from_raw(skb), sender).ok()?;
        Some(sender.bits())
    };
    enter().unwrap_or(0)
}

/// A global function: gives that frame its own MACs and tag back. Returns 0 if it could not.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn braid_leave_channel(skb: *mut __sk_buff, alias: u64) -> u32 {
    let inlet = maps::inlet(&Alias::from_bits(alias));
    (inlet.is_some_and(|inlet| address::restore(Skb::from_raw(skb), &inlet.pair).is_ok())).into()
}

//! Finds lanes whose broadcasts go round a loop.
//!
//! A hello that comes again and again is a sign of one, and so is a sudden flood of broadcasts. But
//! anybody can send those. The proof is a hello of our own, just sent, that comes back on its rail.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use braid_maps::{Lane, Traffic, limits};

use super::{Condition, Frame, Local, Moment, greeter};

/// In one tick.
const MANY_REPEATS: u64 = 4;
const MANY_BROADCASTS: u64 = 100;
/// How long a hello of ours may take to come back, through the full queues of a storm.
const ECHO: Duration = Duration::from_millis(500);
/// A loop has ended when no hello has come round for this long.
const CALM: Duration = Duration::from_millis(500);
/// Between hellos that are sent to find out: while hellos circle, and at a mere flood.
const QUICK: Duration = Duration::from_millis(100);
const SLOW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Loops {
    rails: [Watch; limits::RAILS],
    looped: BTreeSet<Lane>,
}

#[derive(Default)]
struct Watch {
    counted: Option<Traffic>,
    /// When hellos were last seen to circle.
    circling: Moment,
    tested: Moment,
}

impl Loops {
    /// Takes a hello of ours that has come back on the lane where it left.
    pub fn hear_echo(&mut self, now: Moment, lane: Lane, sent: Moment) {
        let watch = &self.rails[usize::from(lane.rail)];
        // A port that merely reflects frames sends each back once.
        if now - sent < ECHO && now - watch.circling < CALM {
            self.looped.insert(lane);
        }
    }

    /// Takes the rails' counters, and returns the hellos that are to find out more.
    pub fn tick(
        &mut self,
        now: Moment,
        local: &Local,
        traffic: impl Fn(u8) -> Option<Traffic>,
    ) -> Vec<Frame> {
        let mut hellos = Vec::new();
        for rail in &local.rails {
            let number = rail.info.number;
            let is_known = self.storms() >> number & 1 != 0;
            let watch = &mut self.rails[usize::from(number)];
            let new = traffic(number);
            let Some((old, new)) = std::mem::replace(&mut watch.counted, new).zip(new) else {
                continue;
            };
            let pause = if new.repeats.saturating_sub(old.repeats) >= MANY_REPEATS {
                watch.circling = now;
                QUICK
            } else if new.broadcasts.saturating_sub(old.broadcasts) >= MANY_BROADCASTS {
                SLOW
            } else {
                continue;
            };
            if !is_known && now - watch.tested >= pause {
                watch.tested = now;
                hellos.extend(greeter::on_rail(&local.hello(), rail, 0));
            }
        }
        let rails = &self.rails;
        (self.looped).retain(|lane| now - rails[usize::from(lane.rail)].circling < CALM);
        hellos
    }

    pub fn lanes(&self) -> &BTreeSet<Lane> {
        &self.looped
    }

    /// The rails that have a loop, a bit for each.
    fn storms(&self) -> u16 {
        (self.looped.iter()).fold(0, |rails, lane| rails | 1 << lane.rail)
    }

    /// Those of them that are to carry no broadcasts: all, unless that would leave no rail.
    pub fn shunned(&self, local: &Local) -> u16 {
        let mut working = local.rails.iter().filter(|rail| rail.has_carrier());
        let has_other = working.any(|rail| self.storms() >> rail.info.number & 1 == 0);
        self.storms() * u16::from(has_other)
    }

    /// The node as broadcasts and plain hosts are to see it.
    pub fn without_shunned<'a>(&self, local: &'a Local) -> Cow<'a, Local> {
        let (shunned, mut local) = (self.shunned(local), Cow::Borrowed(local));
        if shunned != 0 {
            let rails = local.to_mut().rails.iter_mut();
            for rail in rails.filter(|rail| shunned >> rail.info.number & 1 != 0) {
                rail.info.condition = Condition::NoCarrier;
            }
        }
        local
    }
}

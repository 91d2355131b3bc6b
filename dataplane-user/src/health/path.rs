//! One path, and the daemon's checks of it.
//!
//! A check is a small probe, behind some padded ones if the MTU or the loss is in question. A path
//! seldom reorders them, so the small one's reply also tells that the others' will not come. Only a
//! train waits for those, since it has to tell a rare loss from none.
//! A probe in an IP packet is a check by itself, since a NIC may give it another queue.

use std::time::Duration;

use braid_maps::wire::{Control, flag, kind};
use braid_maps::{Mac, Rank};

use super::budget::Periods;
use super::carriage::{self, Doubt, Passage};
use super::delay::Delay;
use super::liveness::{Cause, Liveness};
use super::load::Load;
use super::loss::{Loss, TRAIN};
use super::moment::CoarseMoment;
use super::mtu::{Mtu, MtuSearch};
use super::report::Standing;
use super::{Frame, Local, Moment, Peer};
use crate::balance::Sample;
use crate::forwarding::{PathId, PathPlan};

#[derive(Debug)]
pub struct WatchedPath {
    pub id: PathId,
    pub slot: u8,
    pub is_spare: bool,
    pub drained_at_peer: bool,
    /// What the latest event said about it.
    pub reported: Option<Standing>,
    pub liveness: Liveness,
    pub mtu: Mtu,
    pub delay: Delay,
    pub passage: Passage,
    inquiry: Option<Box<Inquiry>>,
    /// When the check under way times out, or else when the next one starts.
    due: CoarseMoment,
    mtu_checked: CoarseMoment,
    /// The newest nonce that came back.
    answered: Moment,
}

/// What is in question about a path. A sound one has none of this between its checks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Inquiry {
    check: Option<Check>,
    search: MtuSearch,
    loss: Loss,
    doubt: Doubt,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Check {
    serial: u16,
    /// Of the padded probes, or 0.
    size: u16,
    is_train: bool,
    is_in_ip: bool,
    /// A bit for each probe that has been answered, by its number. The small one is number 0.
    replies: u16,
}

impl Check {
    /// A probe's serial has its check's below this bit, and its own number above.
    const NUMBER_SHIFT: u32 = 16;

    fn is_answered(&self) -> bool {
        self.replies & 1 != 0
    }

    /// How many of the padded probes have been answered.
    fn passed(&self) -> u8 {
        (self.replies >> 1).count_ones() as u8
    }

    fn is_complete(&self) -> bool {
        self.is_answered() && (!self.is_train || self.passed() == TRAIN)
    }
}

/// What a check needs to know of the peer and the node.
#[derive(Clone, Copy)]
pub struct CheckContext<'a> {
    pub now: Moment,
    periods: &'a Periods,
    /// The MTU that the two interfaces need.
    mtu: u16,
    is_active: bool,
    answers_in_ip: bool,
    /// Whether a probe in IP has ever reached the peer. If not, a firewall may single them out.
    trusts_ip: bool,
}

impl<'a> CheckContext<'a> {
    pub fn new(
        now: Moment,
        periods: &'a Periods,
        local: &Local,
        peer: &Peer,
        load: Option<&Load>,
    ) -> Self {
        Self {
            now,
            periods,
            mtu: peer.wanted_mtu(local),
            is_active: load.is_some(),
            answers_in_ip: peer.profile.answers_in_ip,
            trusts_ip: (peer.paths.iter()).any(|path| path.passage != Passage::Unknown),
        }
    }
}

impl WatchedPath {
    pub fn new(id: PathId, slot: u8, down: Option<Cause>, now: Moment) -> Self {
        Self {
            id,
            slot,
            is_spare: false,
            drained_at_peer: false,
            reported: None,
            liveness: Liveness::new(down),
            mtu: Mtu::default(),
            delay: Delay::default(),
            passage: Passage::Unknown,
            inquiry: None,
            due: now.into(),
            mtu_checked: now.into(),
            // Replies to an earlier life's probes are refused.
            answered: now,
        }
    }

    /// Takes over an earlier daemon's verdicts.
    pub fn adopt(plan: &PathPlan, now: Moment) -> Self {
        let mut path = Self::new(plan.id, plan.slot, plan.held.then_some(Cause::Silent), now);
        path.is_spare = matches!(plan.rank, Rank::Spare | Rank::LeftOut);
        path.drained_at_peer = plan.rank == Rank::Drained;
        if plan.trims {
            path.passage = Passage::Trimmed;
        }
        if plan.rank == Rank::Degraded {
            path.inquire(|inquiry| inquiry.loss = Loss::lossy());
        }
        path
    }

    fn inquiry(&self) -> Inquiry {
        self.inquiry.as_deref().copied().unwrap_or_default()
    }

    /// Changes the inquiry, which takes memory only while there is something in it.
    fn inquire<T>(&mut self, change: impl FnOnce(&mut Inquiry) -> T) -> T {
        let mut inquiry = self.inquiry();
        let result = change(&mut inquiry);
        if inquiry == Inquiry::default() {
            self.inquiry = None;
        } else {
            **self.inquiry.get_or_insert_default() = inquiry;
        }
        result
    }

    pub fn inquiry_bytes(&self) -> usize {
        self.inquiry.as_deref().map_or(0, size_of_val)
    }

    pub fn loss(&self) -> Loss {
        self.inquiry().loss
    }

    /// Takes a window of data: see [`Loss::record_data`].
    pub fn record_loss(&mut self, ratio: f32, excused: bool) {
        self.inquire(|inquiry| inquiry.loss.record_data(ratio, excused));
    }

    /// Checks whether the path, and not the programs, has made traffic pause.
    pub fn note_pause(&mut self, now: Moment) {
        if self.is_up() {
            self.inquire(|inquiry| inquiry.doubt.wants_probe = true);
            self.check_soon(now);
        }
    }

    /// Notes that traffic to the peer has ended.
    pub fn note_idle(&mut self) {
        self.inquire(|inquiry| {
            inquiry.loss.forget_if_harmless();
            inquiry.doubt = Doubt::default();
        });
    }

    /// Takes what the kernel's own probes have shown. Tells whether the path is shorter than was
    /// thought.
    pub fn note_kernel_probes(&mut self, now: Moment, sample: &Sample) -> bool {
        if self.inquire(|inquiry| inquiry.doubt.record_data(sample.covered, sample.lost)) {
            self.liveness.lift(Cause::DropsData);
        } else if sample.covered > 0 {
            self.check_soon(now);
            self.judge_doubt(now);
        }
        let answers = sample.answers > 0;
        if answers && self.is_up() {
            self.liveness.answered();
            return self.delay.follow(sample.rtt_us);
        }
        let is_excused = matches!(self.liveness.down(), Some(Cause::DropsData | Cause::Loop));
        if answers && !is_excused || self.is_up() && sample.is_waiting {
            // The kernel has seen what our own slow checks have yet to.
            self.check_soon(now);
        }
        false
    }

    fn judge_doubt(&mut self, now: Moment) {
        if self.is_up() && self.inquiry().doubt.is_damning() {
            self.fail(now, Cause::DropsData);
        }
    }

    pub fn is_up(&self) -> bool {
        self.liveness.down().is_none()
    }

    pub fn is_new(&self) -> bool {
        self.liveness.down() == Some(Cause::New)
    }

    /// How long a reply may take, to judge by the earlier ones.
    pub fn patience(&self) -> Duration {
        self.delay.smoothed() * 4
    }

    /// Whether it is up only because long queues hold back the verdict.
    pub fn is_overdue(&self) -> bool {
        /// With the pause in traffic and the probe in IP that come first, it is under a second.
        const LONGEST_WAIT: Duration = Duration::from_millis(300);
        let waited = self.patience() * u32::from(self.liveness.misses());
        self.is_up() && self.liveness.is_in_doubt() && waited >= LONGEST_WAIT
    }

    pub fn due(&self) -> Moment {
        self.due.get()
    }

    /// Brings the next check forward.
    pub fn check_soon(&mut self, now: Moment) {
        if self.inquiry().check.is_none() {
            self.due = self.due.min(now.into());
        }
    }

    pub fn recheck_mtu(&mut self, now: Moment) {
        self.mtu_checked = CoarseMoment::default();
        self.check_soon(now);
    }

    /// Fails the path, and disowns the probes that are on their way.
    pub fn fail(&mut self, now: Moment, cause: Cause) {
        self.liveness.fail(now, cause);
        self.inquire(|inquiry| (inquiry.check, inquiry.doubt) = Default::default());
        (self.due, self.answered) = (now.into(), now);
    }

    /// Ends a check that has had its time, and tells whether a new one is due.
    pub fn poll(&mut self, context: CheckContext) -> bool {
        if context.now < self.due() {
            return false;
        }
        match self.inquire(|inquiry| inquiry.check.take()) {
            // The next check tells whether the path answers at all.
            Some(check) if check.is_in_ip => {
                let counts = context.trusts_ip && self.is_up();
                self.inquire(|inquiry| inquiry.doubt.record_probe(!counts));
            }
            // A train that has lost some of its probes. It has had its pause.
            Some(check) if check.is_answered() => {
                self.liveness.answered();
                self.end_check(context, check);
                (self.due, self.answered) = (context.now.into(), context.now);
            }
            // Any other train counts for nothing: its replies may only be late, if we were paused.
            Some(_) => {
                self.liveness.missed(context.now);
                self.inquire(|inquiry| inquiry.doubt = Doubt::default());
                if !self.liveness.is_unsettled() {
                    self.due = (context.now + context.periods.down).into();
                }
            }
            None => {}
        }
        context.now >= self.due()
    }

    /// Starts a check.
    pub fn ask(
        &mut self,
        context: CheckContext,
        peer: Mac,
        serial: u16,
    ) -> impl Iterator<Item = Frame> + use<> {
        let CheckContext { now, periods, .. } = context;
        let mtu_period = if context.is_active {
            periods.active_mtu
        } else {
            periods.idle_mtu
        };
        let Inquiry { search, loss, .. } = self.inquiry();
        let works = self.delay.is_known() && (self.is_up() || self.liveness.is_answering());
        let is_in_ip = self.inquire(|inquiry| std::mem::take(&mut inquiry.doubt.wants_probe))
            && context.answers_in_ip;
        let works = works && !is_in_ip;
        let (size, padded) = if works
            && (self.is_mtu_in_doubt(context) || now >= self.mtu_checked.get() + mtu_period)
        {
            (search.next(self.mtu, context.mtu), 1)
        } else if works && loss.is_lossy() {
            (self.mtu.found().unwrap_or(0).min(1500), TRAIN)
        } else {
            (0, 0)
        };
        let check = Check {
            serial,
            size,
            is_train: padded == TRAIN,
            is_in_ip,
            replies: 0,
        };
        self.inquire(|inquiry| inquiry.check = Some(check));
        self.due = (now + periods.timeout.max(self.patience())).into();
        let PathId {
            rail,
            vlan,
            peer_rail,
        } = self.id;
        let probe = move |number: u8| Frame {
            rail,
            vlan,
            to: peer.with_rail(peer_rail),
            kind: kind::PROBE,
            flags: flag::FROM_DAEMON | (flag::IN_IP * u16::from(is_in_ip)),
            serial: u32::from(number) << Check::NUMBER_SHIFT | u32::from(serial),
            size: size * u16::from(number != 0),
            records: Vec::new(),
        };
        (0..=padded).rev().map(probe)
    }

    /// Takes a reply, or returns `None` if it is not fresh. A late one is still a sign of life.
    /// Queues may explain a round trip of up to `queued_us`. Tells whether the path's length, MTU or
    /// passage has changed.
    pub fn hear(&mut self, context: CheckContext, reply: &Control, queued_us: f32) -> Option<bool> {
        let (sent, now) = (Moment { ns: reply.sent_ns }, context.now);
        if sent <= self.answered || sent > now {
            return None;
        }
        let mut check = (self.inquiry().check).filter(|it| it.serial == reply.tx_segments as u16);
        if let Some(check) = &mut check {
            let bit = 1_u16.checked_shl(reply.tx_segments >> Check::NUMBER_SHIFT);
            check.replies |= bit.filter(|bit| check.replies & bit == 0)?;
            self.inquire(|inquiry| inquiry.check = Some(*check));
            if !check.is_complete() {
                return Some(false);
            }
        }
        // The replies to one check may come in any order, and none of them may count again.
        self.answered = if check.is_some() { now } else { sent };
        if check.is_none() && reply.size != 0 {
            return Some(false);
        }
        let before = (self.delay.base_us(), self.mtu, self.passage);
        self.liveness.answered();
        if reply.flags & flag::IN_IP != 0 {
            self.passage = match reply.flags & flag::TRIMMED {
                0 => Passage::Whole,
                _ => Passage::Trimmed,
            };
            self.inquire(|inquiry| inquiry.doubt.record_probe(true));
            self.liveness.lift(Cause::DropsData);
        }
        // A probe that queued behind padded ones says nothing of the delay. Nor does a padded one's
        // reply time out for that, since the check's own time is counted from the usual round trip.
        if check.is_none_or(|check| check.size == 0) {
            let arrived = Moment {
                ns: reply.arrived_ns,
            };
            self.delay.record(
                if (sent..=now).contains(&arrived) {
                    arrived
                } else {
                    now
                } - sent,
                queued_us,
            );
        }
        if let Some(check) = check {
            self.end_check(context, check);
        }
        Some(before != (self.delay.base_us(), self.mtu, self.passage))
    }

    fn end_check(&mut self, context: CheckContext, check: Check) {
        let Inquiry {
            mut search,
            mut loss,
            mut doubt,
            ..
        } = self.inquiry();
        if check.is_train {
            loss.record_train(check.passed());
        } else if check.size != 0 {
            search.record(&mut self.mtu, check.size, check.passed() > 0, context.mtu);
            self.mtu_checked = context.now.into();
        }
        // Whatever checks the MTU checks IP too.
        let is_routine = check.size != 0 && !check.is_train && !search.is_searching();
        let drops_data = self.liveness.down() == Some(Cause::DropsData);
        doubt.wants_probe |=
            !check.is_in_ip && (is_routine || drops_data || doubt.has_lost_probes());
        doubt.wants_probe &= context.answers_in_ip;
        self.inquire(|inquiry| {
            *inquiry = Inquiry {
                check: None,
                search,
                loss,
                doubt,
            }
        });
        self.due = (context.now + self.pause(context)).into();
        self.judge_doubt(context.now);
    }

    /// How long after a reply the next check starts.
    fn pause(
        &self,
        CheckContext {
            periods, is_active, ..
        }: CheckContext,
    ) -> Duration {
        let Inquiry {
            search,
            loss,
            doubt,
            ..
        } = self.inquiry();
        if matches!(self.liveness.down(), Some(Cause::DropsData | Cause::Loop)) {
            periods.down
        } else if doubt.wants_probe
            || self.is_new() && !self.liveness.is_answering()
            || self.mtu.found().is_none()
            || search.is_searching()
        {
            Duration::ZERO
        } else if !self.is_up() || search.is_unsettled(self.mtu) || loss.is_lossy() {
            periods.timeout
        } else if is_active {
            // Every other check is a bare probe, which samples the delay.
            periods.idle.min(periods.active_mtu / 2)
        } else {
            periods.idle
        }
    }

    /// A path that traffic waits for may have come back through another port, with another MTU.
    fn is_mtu_in_doubt(&self, context: CheckContext) -> bool {
        self.inquiry().search.is_unsettled(self.mtu)
            || context.is_active && self.mtu_checked.get() <= self.liveness.since()
    }

    /// Takes the path into use if it has earned that. It must show its MTU first, unless it is the
    /// last and has done so before.
    pub fn try_rise(&mut self, context: CheckContext, is_last: bool) {
        let knows_mtu = if self.is_new() {
            let Inquiry { check, doubt, .. } = self.inquiry();
            self.mtu.found().is_some() && !doubt.wants_probe && check.is_none_or(|it| !it.is_in_ip)
        } else {
            is_last || !self.is_mtu_in_doubt(context)
        };
        if !context.trusts_ip && context.now >= self.liveness.since() + carriage::RETRIAL {
            self.liveness.lift(Cause::DropsData);
        }
        if !self.is_up() && knows_mtu {
            self.liveness.try_rise(context.now, is_last);
        }
    }
}

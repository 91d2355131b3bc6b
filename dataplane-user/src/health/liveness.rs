//! Whether a path is up. This is the slow verdict that people see: the kernel stops using a silent
//! path within milliseconds and says nothing, and only a lasting silence makes it `down` here.

use std::time::Duration;

use super::Moment;
use super::moment::CoarseMoment;

/// Probes in a row that must go unanswered. They are counted, not timed, so that a pause of ours
/// condemns no path.
const MISSES_TO_FAIL: u8 = 8;
/// One probe is easily lost.
const MISSES_TO_DOUBT: u8 = 2;
/// An outage of this many probes counts towards damping even if it ends in time.
const MISSES_TO_FLAP: u8 = 3;
const ANSWERS_TO_RISE: u8 = 3;

/// Each failure adds one to the penalty, which decays with this time constant.
const PENALTY_MEMORY: Duration = Duration::from_secs(60);
/// Five failures a minute, however they are spaced, keep the penalty just below this.
const FLAPPING: f32 = 8.0;
/// Reaches the longest hold-down.
const MOST_PENALTY: f32 = 16.0;
const ONE_FAILURE: f32 = 2048.0;
const LONGEST_HOLD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Heard of in a hello, and yet to prove itself.
    New,
    Silent,
    Flapping,
    NoCarrier,
    NoCarrierAtPeer,
    /// It answers probes, and loses all data.
    DropsData,
    /// Its lane's broadcasts go round a loop.
    Loop,
    /// Its rail's NIC has stopped sending.
    Stuck,
}

#[derive(Clone, Copy, Debug)]
pub struct Liveness {
    /// When it last failed, or for a new path when a hello last offered it.
    since: CoarseMoment,
    /// In parts of [`ONE_FAILURE`].
    penalty: u16,
    down: Option<Cause>,
    misses: u8,
    answers: u8,
}

impl Liveness {
    /// `None` is up.
    pub fn new(down: Option<Cause>) -> Self {
        Self {
            since: CoarseMoment::default(),
            penalty: 0,
            down,
            misses: 0,
            answers: 0,
        }
    }

    pub fn down(&self) -> Option<Cause> {
        self.down
    }

    /// Whether the verdict is about to change one way or the other, so that probes should be quick.
    pub fn is_unsettled(&self) -> bool {
        match self.down {
            None => self.misses > 0,
            Some(Cause::New) => self.misses < MISSES_TO_FAIL,
            Some(_) => self.answers > 0,
        }
    }

    /// Whether the path answers, though it may still be held down.
    pub fn is_answering(&self) -> bool {
        self.answers >= ANSWERS_TO_RISE
    }

    /// Whether it is up, and has answered its latest check.
    pub fn is_sound(&self) -> bool {
        self.down.is_none() && self.misses == 0
    }

    pub fn is_in_doubt(&self) -> bool {
        self.misses >= MISSES_TO_DOUBT
    }

    /// The latest probes that went unanswered in a row.
    pub fn misses(&self) -> u8 {
        self.misses
    }

    pub fn since(&self) -> Moment {
        self.since.get()
    }

    fn penalty(&self) -> f32 {
        f32::from(self.penalty) / ONE_FAILURE
    }

    /// Notes that a hello has come over the path.
    pub fn offered(&mut self, now: Moment) {
        if self.down == Some(Cause::New) {
            self.since = now.into();
        }
    }

    /// How long after its latest failure the path may return.
    pub fn hold(&self) -> Duration {
        Duration::from_millis(100)
            .mul_f32(1.5_f32.powf(self.penalty()))
            .min(LONGEST_HOLD)
    }

    pub fn missed(&mut self, now: Moment) {
        self.misses = self.misses.saturating_add(1);
        if self.misses == MISSES_TO_FLAP && (self.down.is_none() || self.answers > 0) {
            self.penalize(now);
            self.answers = 0;
            if self.penalty() > FLAPPING && self.down != Some(Cause::New) {
                self.down = Some(Cause::Flapping);
            }
        }
        if self.misses >= MISSES_TO_FAIL
            && matches!(self.down, None | Some(Cause::Flapping | Cause::DropsData))
        {
            self.down = Some(Cause::Silent);
        }
    }

    pub fn answered(&mut self) {
        self.misses = 0;
        self.answers = self.answers.saturating_add(1);
    }

    /// Fails the path for a cause that needs no probes.
    pub fn fail(&mut self, now: Moment, cause: Cause) {
        // The probes may have counted this failure already, since a NIC can report it late.
        if self.answers > 0 || self.down.is_none() && self.misses < MISSES_TO_FLAP {
            self.penalize(now);
        }
        (self.misses, self.answers) = (0, 0);
        if self.down != Some(Cause::New) {
            self.down = Some(cause);
        }
    }

    /// Counts outages that were too short for probes to see.
    pub fn flapped(&mut self, now: Moment, times: u32) {
        for _ in 0..times.min(MOST_PENALTY as u32) {
            self.penalize(now);
        }
        if self.penalty() > FLAPPING && matches!(self.down, None | Some(Cause::Silent)) {
            (self.down, self.answers) = (Some(Cause::Flapping), 0);
        }
    }

    /// Notes that the cause has gone, which does not yet show that frames pass.
    pub fn lift(&mut self, cause: Cause) {
        if self.down == Some(cause) {
            self.down = Some(Cause::Silent);
        }
    }

    /// Takes the path back if it answers and has served its hold-down. The last path serves none.
    pub fn try_rise(&mut self, now: Moment, is_last: bool) {
        let served = is_last || self.down == Some(Cause::New) || now >= self.since() + self.hold();
        // Answers to probes disprove neither of these.
        let stands = matches!(self.down, Some(Cause::DropsData | Cause::Loop));
        if self.is_answering() && self.misses == 0 && served && !stands {
            self.down = None;
        }
    }

    fn penalize(&mut self, now: Moment) {
        let decay = (-(now - self.since()).div_duration_f32(PENALTY_MEMORY)).exp();
        self.penalty = ((self.penalty() * decay + 1.0).min(MOST_PENALTY) * ONE_FAILURE) as u16;
        self.since = now.into();
    }
}

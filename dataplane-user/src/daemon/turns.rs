//! Takes rails out of service one at a time, for changes that reset their NICs: drain, change, and
//! wait for the paths. It does no I/O and reads no clock.

use std::time::Duration;

use super::waiting::EMPTYING;
use crate::health::Moment;

/// Some NICs lose their carrier only a moment after the change, and probes must have time to tell.
const SHORTEST_RETURN: Duration = Duration::from_secs(1);
/// A link takes some seconds to come up, and a spanning tree may block it for 30 more. The peer
/// may then begin a turn on the other end of the same path.
pub const LONGEST_RETURN: Duration = Duration::from_secs(75);
/// How long a rail that is some peer's last way waits for another. It outlasts a turn of the peer's.
const PATIENCE: Duration = Duration::from_secs(90);

/// How things stand with one rail.
#[derive(Clone, Copy)]
pub struct Outlook {
    pub has_carrier: bool,
    /// Those that work, drained or not.
    pub paths: usize,
    /// Whether it is the last way to a peer that should have others.
    pub is_needed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Draining,
    /// Until [`Turns::note_change`].
    Changing,
    Returning,
    /// It carries traffic again, and the peers have yet to see that.
    Settling,
}

#[derive(Clone, Copy)]
struct Turn {
    rail: u8,
    step: Step,
    since: Moment,
    /// Those that it had before the change.
    paths: usize,
}

#[derive(Default)]
pub struct Turns {
    turn: Option<Turn>,
    /// Since when the next change has been waiting.
    due: Option<Moment>,
    not_before: Moment,
}

impl Turns {
    /// Whose turn it is, and how far that has come.
    pub fn current(&self) -> Option<(u8, Step)> {
        self.turn.map(|turn| (turn.rail, turn.step))
    }

    pub fn is_drained(&self, rail: u8) -> bool {
        (self.turn).is_some_and(|turn| turn.rail == rail && turn.step != Step::Settling)
    }

    pub fn note_change(&mut self, now: Moment) {
        if let Some(turn) = &mut self.turn {
            (turn.step, turn.since) = (Step::Returning, now);
        }
    }

    /// `needy` are the rails that wait for a change, and `lag` is how much later than we a peer may
    /// see a path return. Returns the rail that has not come back from its change, if that is so.
    pub fn advance(
        &mut self,
        now: Moment,
        needy: &[u8],
        lag: Duration,
        outlook: impl Fn(u8) -> Outlook,
    ) -> Option<u8> {
        let is_overdue = self.due.is_some_and(|due| now - due > PATIENCE);
        let can_go = |rail: u8| is_overdue || !outlook(rail).is_needed;
        let Some(turn) = self.turn else {
            self.due = self.due.or(Some(now)).filter(|_| !needy.is_empty());
            let next = (needy.iter()).find(|&&rail| now >= self.not_before && can_go(rail));
            self.turn = next.map(|&rail| Turn {
                rail,
                step: Step::Draining,
                since: now,
                paths: 0,
            });
            return None;
        };
        let (rail, waited, found) = (turn.rail, now - turn.since, outlook(turn.rail));
        let go_on = |step| Turn {
            rail,
            step,
            since: now,
            paths: found.paths,
        };
        // A peer may have gone meanwhile, so in the end any path will do.
        let enough = if waited > LONGEST_RETURN {
            turn.paths.min(1)
        } else {
            turn.paths
        };
        let is_back = found.has_carrier && found.paths >= enough;
        match turn.step {
            Step::Draining | Step::Changing if !needy.contains(&rail) => self.turn = None,
            Step::Draining if waited < EMPTYING => {}
            Step::Draining if can_go(rail) => self.turn = Some(go_on(Step::Changing)),
            // A peer has begun a turn on another rail. Chance decides who goes first.
            Step::Draining => {
                self.turn = None;
                self.not_before = now + EMPTYING * fastrand::u32(1..=6);
            }
            Step::Returning if is_back && waited >= SHORTEST_RETURN => {
                self.turn = Some(go_on(Step::Settling));
            }
            Step::Returning if waited > LONGEST_RETURN => {
                *self = Self::default();
                return Some(rail);
            }
            Step::Settling if waited >= lag => *self = Self::default(),
            Step::Changing | Step::Returning | Step::Settling => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::TICK;

    const LAG: Duration = Duration::from_secs(1);

    /// A node with two rails, each with one path to the other node.
    struct Node {
        turns: Turns,
        needy: Vec<u8>,
        /// When each rail's link is up again.
        up_at: [Moment; 2],
        lost: Option<u8>,
    }

    impl Node {
        fn new(needy: &[u8]) -> Self {
            Self {
                turns: Turns::default(),
                needy: needy.into(),
                up_at: [Moment::default(); 2],
                lost: None,
            }
        }

        fn tick(&mut self, now: Moment, peer: &Self, peer_drains: [bool; 2], reset: Duration) {
            let up_at = self.up_at;
            let works = |rail: u8| now >= up_at[rail as usize].max(peer.up_at[rail as usize]);
            let outlook = |rail: u8| Outlook {
                has_carrier: now >= up_at[rail as usize],
                paths: works(rail).into(),
                is_needed: works(rail) && (!works(1 - rail) || peer_drains[1 - rail as usize]),
            };
            self.lost = (self.lost).or(self.turns.advance(now, &self.needy, LAG, outlook));
            if let Some((rail, Step::Changing)) = self.turns.current() {
                self.needy.retain(|&it| it != rail);
                self.up_at[rail as usize] = now + reset;
                self.turns.note_change(now);
            }
        }
    }

    /// Runs until both nodes are done or a rail is lost. `b` begins after `delay`. Returns the time
    /// that it took, and for how much of it no path worked.
    fn run(a: &mut Node, b: &mut Node, delay: Duration, reset: Duration) -> [Duration; 2] {
        let (mut time, mut outage) = (Duration::ZERO, Duration::ZERO);
        let is_done = |it: &Node| it.needy.is_empty() && it.turns.current().is_none();
        while !(is_done(a) && is_done(b)) && a.lost.is_none() {
            assert!(time < 10 * PATIENCE);
            time += TICK;
            let now = Moment::default() + time;
            // Each hears of the other's drain a tick late.
            let drains = [&*a, &*b].map(|it| [0, 1].map(|rail| it.turns.is_drained(rail)));
            a.tick(now, b, drains[1], reset);
            if time > delay {
                b.tick(now, a, drains[0], reset);
            }
            if (0..2).all(|rail| now < a.up_at[rail].max(b.up_at[rail])) {
                outage += TICK;
            }
        }
        [time, outage]
    }

    #[test]
    fn nodes_that_change_together_always_keep_a_path() {
        fastrand::seed(1);
        for order in [[0, 1], [1, 0]] {
            for (ticks, reset) in (0..400).zip([1, 4, 35].into_iter().cycle()) {
                let (mut a, mut b) = (Node::new(&[0, 1]), Node::new(&order));
                let [_, outage] = run(&mut a, &mut b, TICK * ticks, Duration::from_secs(reset));
                let lost = a.lost.or(b.lost);
                assert_eq!((outage, lost), (Duration::ZERO, None), "{ticks} {order:?}");
            }
        }
    }

    #[test]
    fn a_rail_that_does_not_return_is_reported_before_the_next_is_touched() {
        let (mut a, mut b) = (Node::new(&[0, 1]), Node::new(&[]));
        run(&mut a, &mut b, Duration::ZERO, 5 * PATIENCE);
        assert_eq!((a.lost, a.needy), (Some(0), vec![1]));
    }

    #[test]
    fn a_peers_dead_cable_delays_a_change_but_does_not_prevent_it() {
        let (mut a, mut b) = (Node::new(&[0]), Node::new(&[]));
        b.up_at[1] = Moment::default() + 100 * PATIENCE;
        let [time, _] = run(&mut a, &mut b, Duration::ZERO, LAG);
        assert!((PATIENCE..2 * PATIENCE).contains(&time) && a.lost.is_none());
    }
}

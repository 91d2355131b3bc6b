//! Keeps control traffic a small part of each rail, however many peers there are.

use std::time::Duration;

use braid_maps::{Rate, limits};

use super::roster::Roster;
use super::traffic::Traffic;
use super::{Local, Moment, Peer, TICK, greeter};

/// A probe, or its reply, on the wire.
const PROBE_BITS: f64 = 96.0 * 8.0;
/// Both ends probe, and both answer.
const FRAMES_PER_CHECK: f64 = 4.0;

/// What the steady kinds of control traffic may take of a 1 Gb/s rail, in bits per second and with
/// both directions added up. The idle ones come to less than 0.1% of it, and all to less than 1%.
const HELLOS: f64 = 300e3;
const IDLE_PROBES: f64 = 350e3;
const IDLE_MTU_PROBES: f64 = 150e3;
const ACTIVE_PROBES: f64 = 7e6;
const ACTIVE_MTU_PROBES: f64 = 1e6;

const USUAL_INTERVAL: Duration = Duration::from_millis(5);

/// What the busiest rail has to carry.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    pub speed: Rate,
    pub mtu: u16,
    /// Of all peers' hellos together, in one period.
    pub hello_bytes: usize,
    pub paths: usize,
    /// To the peers that traffic goes to.
    pub active_paths: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Periods {
    pub hello: Duration,
    pub idle: Duration,
    pub down: Duration,
    pub idle_mtu: Duration,
    pub active_mtu: Duration,
    /// Of the kernel's rounds.
    pub active: Duration,
    /// The least time that a probe is given to come back.
    pub timeout: Duration,
}

impl Periods {
    pub fn new(census: Census, probe_interval: Duration) -> Self {
        // Slow rails give up a larger part, or else they would learn nothing in time.
        let scale = (census.speed.bps() as f64 / 1e9).max(0.25);
        let period = |bits: f64, budget: f64, least: Duration| {
            Duration::from_secs_f64(bits / (budget * scale)).max(least)
        };
        let (paths, active_paths) = (census.paths as f64, census.active_paths as f64);
        let full_bits = 2.0 * 8.0 * f64::from(census.mtu);
        let idle_bits = paths * FRAMES_PER_CHECK * PROBE_BITS;
        let second = Duration::from_secs(1);
        // A long probe interval tells of very slow links, where full-size probes cost the most.
        let stretch = probe_interval.div_duration_f64(USUAL_INTERVAL).max(1.0);
        let (small, large) = (second.mul_f64(stretch.sqrt()), second.mul_f64(stretch));
        Self {
            hello: period(census.hello_bytes as f64 * 8.0, HELLOS, small),
            idle: period(idle_bits, IDLE_PROBES, small),
            down: period(idle_bits, IDLE_PROBES, (second / 4).max(probe_interval)),
            idle_mtu: period(paths * full_bits, IDLE_MTU_PROBES, 3 * large),
            // Longer than `idle`, since a padded check takes no sample of the delay.
            active_mtu: period(active_paths * full_bits, ACTIVE_MTU_PROBES, 2 * large),
            active: period(
                active_paths * FRAMES_PER_CHECK * PROBE_BITS,
                ACTIVE_PROBES,
                probe_interval,
            ),
            timeout: probe_interval.max(Duration::from_millis(40)),
        }
    }
}

/// What takes a walk over all peers to know, and so is kept for a while: the periods in force, and
/// how far their paths differ.
pub struct Budget {
    periods: Periods,
    skew_us: f32,
    stale_at: Moment,
}

impl Budget {
    pub fn new(now: Moment, local: &Local, roster: &Roster, traffic: &Traffic) -> Self {
        let rails = || local.rails.iter();
        let hello_bytes = rails().map(|rail| greeter::cost(local, rail)).max();
        let census = Census {
            speed: rails()
                .map(|rail| rail.info.speed)
                .min()
                .unwrap_or_default(),
            mtu: local.mtu,
            // Our own hellos stand in for everybody's.
            hello_bytes: hello_bytes.unwrap_or(0) * (roster.all().len() + 1),
            paths: paths_on_busiest_rail(roster.all().iter()),
            active_paths: paths_on_busiest_rail(traffic.active().filter_map(|mac| roster.get(mac))),
        };
        let periods = Periods::new(census, local.probe_interval);
        // Only traffic changes the periods quickly, and counting a large cluster is not cheap.
        let is_calm = census.active_paths == 0 && periods.idle > Duration::from_secs(5);
        let furthest_us = local.tuning().furthest_us;
        let skews = roster.proven().map(|peer| peer.skew_us(furthest_us));
        Self {
            periods,
            skew_us: skews.fold(0.0, f32::max),
            stale_at: now + TICK * if is_calm { 20 } else { 5 },
        }
    }

    pub fn periods(&self) -> &Periods {
        &self.periods
    }

    /// The largest among the peers.
    pub fn skew_us(&self) -> f32 {
        self.skew_us
    }

    pub fn expire(&mut self) {
        self.stale_at = Moment::default();
    }

    pub fn is_stale(&self, now: Moment) -> bool {
        now >= self.stale_at
    }
}

fn paths_on_busiest_rail<'a>(peers: impl Iterator<Item = &'a Peer>) -> usize {
    let mut counts = [0; limits::RAILS];
    for path in peers.flat_map(|peer| &peer.paths) {
        counts[usize::from(path.id.rail)] += 1;
    }
    counts.into_iter().fold(0, usize::max)
}

/// Paces the daemon's probes on one rail, so that checking every peer at once floods nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pacer {
    /// When the rail will have made up for what was spent.
    paid_until: Moment,
}

impl Pacer {
    /// Checks that can wait leave half of the allowance to those that cannot.
    pub fn allows(&self, now: Moment, can_wait: bool) -> bool {
        self.paid_until <= now + Duration::from_millis(if can_wait { 100 } else { 200 })
    }

    pub fn spend(&mut self, now: Moment, bytes: usize, speed: Rate) {
        let bytes_per_second = (speed.bps() as f64 / 8.0 / 200.0).clamp(60e3, 5e6);
        self.paid_until =
            self.paid_until.max(now) + Duration::from_secs_f64(bytes as f64 / bytes_per_second);
    }
}

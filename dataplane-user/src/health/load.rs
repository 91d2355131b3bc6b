//! What the kernel's counters tell about one peer that traffic goes to.

use std::time::Duration;

use braid_maps::Rate;

use super::loss::Window;
use super::path::WatchedPath;
use super::{Local, Moment, Peer};
use crate::balance::{Controller, Meter};
use crate::forwarding::{PathId, PathReading};

/// A peer is idle after this long without traffic. The kernel reports it twice a second, or with
/// each round of probes if those are rarer.
const ACTIVE: Duration = Duration::from_millis(1500);
/// Traffic that rests this long may have been cut off, and then no probes of the kernel's tell of it.
const PAUSE: Duration = Duration::from_millis(150);
/// A path that moves this many segments between readings, either way, has queues of our making.
const LOADED_SEGMENTS: u32 = 8;
/// A queue this much longer than the other paths' accounts for the loss on a path.
const CONGESTED_US: f32 = 1000.0;
/// But not for more loss than this, while another path carries data without.
const MOST_EXCUSED: f32 = 0.2;

pub struct Load {
    reported: Moment,
    /// `None` before the first reading.
    read: Option<Moment>,
    /// When data last passed, unless its pause has been looked into.
    moved: Option<Moment>,
    meter: Meter,
    controller: Controller,
    /// The paths that were up at the latest reading.
    paths: Vec<PathLoad>,
}

#[derive(Clone, Copy)]
struct PathLoad {
    id: PathId,
    window: Window,
    is_loaded: bool,
    carried: Rate,
}

impl Load {
    pub fn new(now: Moment, controller: Controller) -> Self {
        Self {
            reported: now,
            read: None,
            moved: None,
            meter: Meter::default(),
            controller,
            paths: Vec::new(),
        }
    }

    pub fn controller(&self) -> &Controller {
        &self.controller
    }

    pub fn into_controller(self) -> Controller {
        self.controller
    }

    pub fn renew(&mut self, now: Moment) {
        self.reported = now;
    }

    pub fn has_ended(&self, now: Moment, probe_interval: Duration) -> bool {
        now - self.reported > ACTIVE + 2 * probe_interval
    }

    /// Only a round of probes adds to what the kernel knows, so more readings would be wasted.
    pub fn is_due(&self, now: Moment, probe_interval: Duration) -> bool {
        self.read
            .is_none_or(|read| now - read >= probe_interval / 4)
    }

    fn of(&self, id: PathId) -> Option<&PathLoad> {
        self.paths.iter().find(|path| path.id == id)
    }

    /// The longest round trip on path `id` that queues may explain. Any, if we load the path. If
    /// not, that of the paths which we do load: others' traffic may fill the whole fabric.
    pub fn queued_us(&self, paths: &[WatchedPath], id: PathId) -> f32 {
        let is_loaded = |path: &&WatchedPath| self.of(path.id).is_some_and(|load| load.is_loaded);
        let explained = |path: &WatchedPath| {
            if path.id == id {
                f32::INFINITY
            } else {
                path.delay.smoothed_us()
            }
        };
        let loaded = paths.iter().filter(is_loaded);
        loaded.map(explained).fold(0.0, f32::max)
    }

    /// What the path carried in the latest reading.
    pub fn carried(&self, id: PathId) -> Option<Rate> {
        self.of(id).map(|path| path.carried)
    }

    pub fn allocations(&self) -> [usize; 3] {
        let paths = self.paths.capacity() * size_of::<PathLoad>();
        [paths, self.meter.bytes(), self.controller.bytes()]
    }

    /// Takes the kernel's readings, by slot. Tells whether the shares have changed.
    pub fn observe(
        &mut self,
        now: Moment,
        local: &Local,
        probe_interval: Duration,
        peer: &mut Peer,
        readings: &[Option<PathReading>],
    ) -> bool {
        let span = now - self.read.replace(now).unwrap_or(now);
        let candidates = peer.candidates(local);
        let samples = self.meter.read(&candidates, readings);
        let is_pause = |moved: &mut Moment| now - *moved >= PAUSE + 2 * probe_interval;
        if samples.iter().any(|it| it.bytes > 0 || it.has_received) {
            self.moved = Some(now);
        } else if self.moved.take_if(is_pause).is_some() {
            peer.paths.iter_mut().for_each(|path| path.note_pause(now));
        }
        let carries = |id| {
            samples
                .iter()
                .any(|it| it.id == id && it.queue_us.is_some())
        };
        let carrying = peer.paths.iter().filter(|path| carries(path.id));
        let losses: Vec<_> = carrying.map(|path| (path.id, path.loss().ratio)).collect();
        let mut changed = false;
        let mut loads = Vec::with_capacity(samples.len());
        for sample in &samples {
            let others = losses.iter().filter(|&&(id, _)| id != sample.id);
            let least_other = others.map(|&(_, ratio)| ratio).reduce(f32::min);
            let path = peer.path_mut(sample.id).expect("samples are of its paths");
            changed |= path.note_kernel_probes(now, sample);
            if !path.is_up() {
                continue;
            }
            let mut window = self
                .of(sample.id)
                .map_or(Window::new(now), |load| load.window);
            let is_congested = sample.queue_us.map(|queue_us| {
                let queues = samples.iter().filter_map(|sample| sample.queue_us);
                let usual_us = least_other.map_or(0.0, |_| queues.fold(queue_us, f32::min));
                queue_us - usual_us > CONGESTED_US
            });
            if let Some(ended) = window.add(now, sample.covered, sample.lost, is_congested) {
                let is_common = least_other.is_some_and(|other| other > ended.ratio / 4.0);
                let is_bearable = ended.ratio <= MOST_EXCUSED || least_other.is_none();
                // Under light traffic a window is so long that it may have an outage each time.
                let had_outage = path.liveness.since() >= ended.start;
                let is_excused = ended.was_congested && is_bearable || is_common || had_outage;
                path.record_loss(ended.ratio, is_excused);
            }
            loads.push(PathLoad {
                id: sample.id,
                window,
                is_loaded: sample.segments >= LOADED_SEGMENTS,
                carried: Rate::from_bps(
                    (sample.bytes as f32 * 8.0 / span.as_secs_f32().max(1e-3)) as u64,
                ),
            });
        }
        self.paths = loads;
        self.controller
            .observe(&local.tuning(), &candidates, span, &samples)
            || changed
    }
}

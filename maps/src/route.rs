//! What the daemon tells the kernel programs about peers. The programs only read it.
//!
//! A [`Peer`] is a few bytes, and names a [`Route`]: its paths, and tables from which a packet's path
//! is looked up. Peers that are reached alike share one route, so an idle peer costs the same
//! however many paths it has. A route never changes; the daemon makes another and names that.

use bytemuck::{Pod, Zeroable};

use crate::{Lane, limits, mix};

// The kernel allocates hash entries from size classes, 64 bytes of its own included.
const _: () = assert!(size_of::<Peer>() <= 96 - 64);
const _: () = assert!(size_of::<Route>() <= 2048 - 64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Peer {
    /// A key of the `routes` map. It is never 0.
    pub route: u32,
    /// The peer's, as its replies have proved it, or 0 if that is not known.
    pub epoch: u32,
}

/// What tells one path to a peer from the others, on the wire as in the maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C, align(4))]
pub struct PathKey {
    /// 0 is untagged.
    pub vlan: u16,
    pub rail: u8,
    pub peer_rail: u8,
}

impl PathKey {
    /// Marks a free slot. No frame has it.
    pub const NONE: Self = bytemuck::must_cast(u32::MAX);

    #[inline(always)]
    pub fn bits(self) -> u32 {
        bytemuck::must_cast(self)
    }

    #[inline(always)]
    pub fn lane(self) -> Lane {
        Lane {
            rail: self.rail.into(),
            vlan: self.vlan,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Path {
    pub key: PathKey,
    /// The inverse of the path's share of striped bytes; the largest share of its rank costs
    /// [`Self::UNIT_COST`].
    pub cost: u16,
    /// The same for whole flows. It ignores measurements, since a change moves flows.
    pub flow_cost: u16,
    /// How long a run must be, in units of [`Self::RUN_UNIT`], before the path gets stripes.
    pub least_run: u16,
    /// A [`Lag`].
    pub lag: u8,
    /// What [`Route::backup`] gives while every path answers, or [`NO_SLOT`].
    pub backup: u8,
}

impl Path {
    /// Bytes.
    pub const RUN_UNIT: u32 = 1 << 16;
    pub const UNIT_COST: u16 = 256;
}

/// Traffic takes the first rank that has a live path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Rank {
    Best = 1,
    Spare,
    /// Healthy, but it would slow a flow.
    LeftOut,
    Degraded,
    Drained,
}

impl Rank {
    pub const ALL: [Self; 5] = [
        Self::Best,
        Self::Spare,
        Self::LeftOut,
        Self::Degraded,
        Self::Drained,
    ];

    /// Its place in [`Self::ALL`] and in [`Route::ranks`].
    pub const fn index(self) -> usize {
        self as usize - 1
    }
}

/// How a path compares with the quickest of its rank for traffic that is not striped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Lag {
    None,
    /// As near, but over a slower link.
    Narrow,
    Far,
}

/// A set of a peer's paths, with a bit for each slot.
pub type Slots = u64;

pub const NO_SLOT: u8 = u8::MAX;

/// A path keeps its slot, its place in `paths`, for life. The tables hold slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Route {
    pub all: Slots,
    /// What [`Self::usable`] gives while every path answers. The tables are made for these.
    pub tabled: Slots,
    /// The virtual time in which `tabled` together send a byte, as a cost with
    /// [`Self::PACE_SHIFT`] more bits.
    pub pace: u32,
    /// Spreads the paths' keys over `slots`.
    pub multiplier: u32,
    /// How many of `turns` are filled.
    pub turn_count: u16,
    /// How many paths a striped flow uses.
    pub stripes: u16,
    pub reserved: u32,
    /// Those that the daemon holds down.
    pub held: Slots,
    pub ranks: [Slots; Rank::ALL.len()],
    pub paths: [Path; limits::PATHS],
    /// The ring in which the paths are offered striped bursts.
    pub turns: [u8; 256],
    /// By the last byte of a flow's hash: what [`Self::for_flow`] gives, for each [`Wish`].
    pub flows: [[u8; 256]; 2],
    /// A key's slot is one of the two at its [`Self::place`].
    pub slots: [[u8; 2]; 128],
    /// Those that cut trailers off, so that a copy could not be told from its original.
    pub trimming: Slots,
}

/// What a flow that keeps to one path wants of it.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Wish {
    /// Any that is not far.
    Near,
    /// One of the very quickest.
    Quick,
}

impl Route {
    pub const PACE_SHIFT: u32 = 8;

    #[inline(always)]
    pub fn path(&self, slot: u8) -> &Path {
        &self.paths[usize::from(slot) % limits::PATHS]
    }

    #[inline(always)]
    pub fn place(&self, key: PathKey) -> usize {
        (key.bits().wrapping_mul(self.multiplier) >> 25) as usize
    }

    #[inline(always)]
    pub fn slot_of(&self, key: PathKey) -> Option<u8> {
        let [first, second] = self.slots[self.place(key)];
        let has_key = |slot| self.path(slot).key.bits() == key.bits();
        if has_key(first) {
            Some(first)
        } else {
            has_key(second).then_some(second)
        }
    }

    /// The paths that carry traffic: the first rank among those that answer and are not held. If
    /// there are none, one that flaps but answers is better than one that does not answer, and any
    /// path is better than none.
    #[inline(always)]
    pub fn usable(&self, silent: Slots, held: Slots) -> Slots {
        self.first_rank(first_of([
            self.all & !silent & !held,
            self.all & !silent,
            self.all & !held,
            self.all,
        ]))
    }

    #[inline(always)]
    fn first_rank(&self, among: Slots) -> Slots {
        first_of(self.ranks.map(|rank| rank & among))
    }

    /// The path of the flows in `bucket`. It is drawn by rendezvous hashing: when a path fails, only
    /// its own flows move.
    #[inline(always)]
    pub fn for_flow(&self, among: Slots, bucket: u8, wish: Wish) -> u8 {
        let lags = match wish {
            Wish::Near => Lag::Far as u8,
            Wish::Quick => u8::MAX,
        };
        least(among, |slot| {
            let path = self.path(slot);
            let draw = mix(u64::from(bucket) << 32 | u64::from(path.key.bits()));
            u64::from(path.lag & lags) << 48 | (u64::from(draw) * u64::from(path.flow_cost))
        })
    }

    /// The path for a second copy of what goes on `first`: the one that shares least with it. One
    /// that is late with an answer is better than none, since a busy CPU may be the only cause.
    #[inline(always)]
    pub fn backup(&self, first: u8, silent: Slots, held: Slots) -> u8 {
        let key = self.path(first).key;
        let others = self.all & !held & !self.ranks[Rank::Drained.index()] & !bit(first);
        least(first_of([others & !silent, others]), |slot| {
            let path = self.path(slot);
            // Arithmetic in place of branches, each of which would double the verifier's work.
            let difference = u64::from(path.key.bits() ^ key.bits());
            let same = |mask: u64| (difference & mask).wrapping_sub(1) >> 63;
            let shared = same(0x00ff_0000) * 2 + same(0xff00_0000) * 2 + same(0xffff);
            let ranked = |rank: Rank| (self.ranks[rank.index()] >> slot & 1) * rank as u64;
            let rank = ranked(Rank::Spare) + ranked(Rank::LeftOut) + ranked(Rank::Degraded);
            shared << 16 | rank << 8 | u64::from(path.lag)
        })
    }
}

#[inline(always)]
pub fn bit(slot: u8) -> Slots {
    1 << (usize::from(slot) % limits::PATHS)
}

#[inline(always)]
fn first_of<const N: usize>(sets: [Slots; N]) -> Slots {
    sets.into_iter().find(|&set| set != 0).unwrap_or(0)
}

/// Visits every slot of a set.
#[inline(always)]
pub fn each_slot(set: Slots, mut visit: impl FnMut(u8)) {
    for slot in 0..limits::PATHS as u8 {
        // Read anew each time, or the verifier would learn bits of the set that tell states apart.
        let rest = core::hint::black_box(set) >> slot;
        if rest == 0 {
            break;
        }
        if rest & 1 != 0 {
            visit(slot);
        }
    }
}

/// The slot with the least score of 54 bits, or [`NO_SLOT`].
#[inline(always)]
pub fn least(among: Slots, mut score: impl FnMut(u8) -> u64) -> u8 {
    let mut best = i64::MAX;
    each_slot(among, |slot| {
        let key = (score(slot) << 8 | u64::from(slot)).cast_signed();
        // After a branch, the verifier of Linux 6.1 would follow every slot that may have won.
        let lead = key.wrapping_sub(best);
        best = best.wrapping_add(lead & core::hint::black_box(lead >> 63));
    });
    best as u8
}

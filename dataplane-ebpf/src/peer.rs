//! A peer's blocks of paths, and the walk over them.

use braid_maps::{BLOCK, BlockKey, Mac, Path, PathState, Route, State, limits};

use crate::{global, maps};

pub struct Peer {
    pub mac: Mac,
    /// Block 0, which also holds what concerns the peer as a whole.
    pub route: &'static Route,
    pub state: &'static mut State,
    /// Those of `state`, which are reached only through this pointer.
    paths: *mut [PathState; BLOCK],
}

impl Peer {
    #[inline(always)]
    pub fn find(mac: Mac) -> Option<Self> {
        let (route, state) = look_up(mac, 0)?;
        Some(Self::new(mac, route, state))
    }

    #[inline(always)]
    pub fn new(mac: Mac, route: &'static Route, state: &'static mut State) -> Self {
        Self {
            mac,
            route,
            paths: &raw mut state.paths,
            state,
        }
    }

    /// The entry that `state` refers to.
    #[inline(always)]
    pub fn entry(&self) -> *mut State {
        self.paths
            .wrapping_byte_sub(core::mem::offset_of!(State, paths))
            .cast()
    }

    #[inline(always)]
    fn block(&self, block: usize) -> Option<(&'static Route, &'static mut [PathState; BLOCK])> {
        if block > 0 {
            return look_up(self.mac, block).map(|(route, state)| (route, &mut state.paths));
        }
        // SAFETY: the pointer is into a map entry, and as good as any from `maps`.
        Some((self.route, unsafe { &mut *self.paths }))
    }

    /// Visits every path until `visit` returns something.
    #[inline(always)]
    pub fn find_map<T>(
        &self,
        mut visit: impl FnMut(&Path, &mut PathState) -> Option<T>,
    ) -> Option<T> {
        for block in 0..limits::PATHS / BLOCK {
            let (route, states) = self.block(block)?;
            for (index, (path, state)) in route.paths.iter().zip(states).enumerate() {
                if block * BLOCK + index >= self.slots() {
                    return None;
                }
                if path.rank != 0
                    && let Some(found) = visit(path, state)
                {
                    return Some(found);
                }
            }
        }
        None
    }

    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(&Path, &mut PathState)) {
        self.find_map(|path, state| {
            visit(path, state);
            None::<()>
        });
    }

    /// Read anew each time, so that the verifier learns nothing about it that tells states apart.
    #[inline(always)]
    fn slots(&self) -> usize {
        // SAFETY: a reference is valid and aligned.
        unsafe { core::ptr::read_volatile(&self.route.slots) }.into()
    }

    #[inline(always)]
    pub fn path(&self, slot: u8) -> Option<(&'static Path, &'static mut PathState)> {
        let (route, states) = self.block(usize::from(slot) / BLOCK)?;
        let index = usize::from(slot) % BLOCK;
        Some((&route.paths[index], &mut states[index]))
    }

    /// The path on which a frame from `peer_rail` came to `rail`.
    #[inline(always)]
    pub fn path_of(
        &self,
        rail: u8,
        vlan: u16,
        peer_rail: u8,
    ) -> Option<(&'static Path, &'static mut PathState)> {
        let wanted = u32::from(vlan) | u32::from(rail) << 16 | u32::from(peer_rail) << 24;
        self.path(u8::try_from(global::slot_of(self, &wanted)).ok()?)
    }

    #[inline(always)]
    pub fn slot_of(&self, &wanted: &u32) -> u32 {
        self.find_map(|path, _| (identity(path) == wanted).then_some(path.slot.into()))
            .unwrap_or(u32::MAX)
    }
}

/// The path's VLAN and two rails as one word.
#[inline(always)]
pub fn identity(path: &Path) -> u32 {
    let [vlan, rails, ..] = *bytemuck::must_cast_ref::<Path, [u16; 7]>(path);
    u32::from(vlan) | u32::from(rails) << 16
}

#[inline(always)]
fn look_up(peer: Mac, block: usize) -> Option<(&'static Route, &'static mut State)> {
    let key = BlockKey {
        peer,
        block: block as u16,
    };
    Some((maps::route(&key)?, maps::state(&key)?))
}

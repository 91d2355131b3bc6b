//! Per-CPU counters. Their names are part of status and metrics: append, and rename none.

use bytemuck::{Pod, Zeroable};

use crate::shared::shared;
use crate::{Shared, Word};

/// Defines an enum, and a map entry with one named counter for each variant.
macro_rules! counters {
    ($(#[$doc:meta])* $kind:ident in $entry:ident {
        $($(#[$about:meta])* $variant:ident => $field:ident,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        pub enum $kind {
            $($(#[$about])* $variant,)*
        }

        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(C)]
        pub struct $entry {
            $(pub $field: u64,)*
        }

        impl $entry {
            /// In the order of the variants and of the fields.
            pub const NAMES: &[&str] = &[$(stringify!($field)),*];
        }

        // SAFETY: the fields are that many numbers in a row.
        unsafe impl Shared for $entry {
            type Live = [Word<u64>; Self::NAMES.len()];
        }
    };
}

counters! {
    /// Why a frame was dropped.
    Drop in Drops {
        /// Shorter than its headers.
        Truncated => truncated,
        /// No rail could take it.
        NoPath => no_path,
        /// Sent through the interface in a VLAN that Braid uses for its paths.
        AlreadyTagged => already_tagged,
        /// The kernel could not rewrite it, for want of memory.
        RewriteFailed => rewrite_failed,
        /// Meant for another of our rails, and flooded by a switch.
        WrongRail => wrong_rail,
        /// Our own broadcast, heard on another rail.
        OwnBroadcast => own_broadcast,
        /// A broadcast that another lane delivered.
        DuplicateBroadcast => duplicate_broadcast,
        /// The later copy of a protected packet.
        DuplicateCopy => duplicate_copy,
        /// A duplicate ACK that reported a late burst as missing.
        WithheldAck => withheld_ack,
        /// A control frame that makes no sense.
        Malformed => malformed,
        /// A control frame of a later wire format.
        UnknownVersion => unknown_version,
        OtherCluster => other_cluster,
        /// A control frame on a VLAN that it was not sent on, or that the rail does not have.
        WrongVlan => wrong_vlan,
        /// A control frame that was not signed with one of our keys.
        Unauthenticated => unauthenticated,
        /// A control frame that was seen before, or that answers no probe.
        Replayed => replayed,
        /// Sent through the interface, but meant for one cable: LLDP, LACP, spanning tree.
        LinkLocal => link_local,
        /// A broadcast on a rail whose network has a loop.
        Storm => storm,
        /// A TCP segment that came again before its receiver had answered it.
        NeedlessCopy => needless_copy,
    }
}

impl Drop {
    /// The name of this reason, filled up with spaces. The kernel programs can follow no pointer in
    /// their constants, and so cannot use [`Drops::NAMES`].
    #[inline(always)]
    pub fn padded_name(number: u32) -> &'static str {
        const WIDTH: usize = 19;
        static PADDED: [[u8; WIDTH]; Drops::NAMES.len()] = {
            let (mut padded, mut index) = ([[b' '; WIDTH]; Drops::NAMES.len()], 0);
            while index < padded.len() {
                let name = Drops::NAMES[index].as_bytes();
                padded[index]
                    .split_at_mut(name.len())
                    .0
                    .copy_from_slice(name);
                index += 1;
            }
            padded
        };
        let name = PADDED.get(core::hint::black_box(number as usize));
        // SAFETY: it is a string followed by spaces.
        unsafe { core::str::from_utf8_unchecked(name.unwrap_or(&PADDED[0])) }
    }
}

counters! {
    /// Something worth counting that drops no frame.
    Count in Counts {
        ProbeSent => probes_sent,
        ProbeAnswered => probes_answered,
        ProbeAnsweredInXdp => probes_answered_in_xdp,
        /// A round of probes that could not be made of the frame that started it.
        RoundFailed => probe_rounds_failed,
        /// A TCP packet sent on a second path because no path had been checked lately.
        WaryCopy => wary_copies,
        Protected => protected,
        /// A packet that a rule protects, but that had no room for the trailer or no second path.
        Unprotected => unprotected,
        /// An ACK sent without the SACK option that reported a late burst as missing.
        SackBlanked => sacks_blanked,
        /// A gap in a TCP stream that was shown to the sender as a real loss.
        GapShown => gaps_shown,
        /// A burst that was handed back to its sender because the rails' queues were full.
        Deferred => bursts_deferred,
        /// A frame that found no memory for the state of its peer, or of one of the peer's paths.
        Stateless => stateless_frames,
        /// A burst that was sent with its own MACs: to a plain host, or to many.
        Plain => plain_bursts_sent,
    }
}

shared! {
    /// Bytes of data through one rail, and the signs of a loop there.
    #[derive(Default)]
    pub struct Traffic / LiveTraffic {
        pub tx_bytes: u64,
        pub rx_bytes: u64,
        /// Hellos that came again at once.
        pub repeats: u64,
        /// Multicasts included.
        pub broadcasts: u64,
    }
}

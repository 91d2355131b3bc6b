//! Access to packets, with checked bounds. Kernel helpers reach bytes outside the first buffer too.
//! Writes always go through them, since a program that writes directly makes the kernel copy the
//! head of every packet that TCP keeps for retransmission.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use aya_ebpf::bindings::bpf_adj_room_mode::BPF_ADJ_ROOM_MAC;
use aya_ebpf::bindings::{__sk_buff, BPF_F_INGRESS, xdp_md};
use aya_ebpf::helpers as bpf;
use aya_ebpf::programs::XdpContext;
use braid_maps::{Drop, Tag};
use bytemuck::Pod;

use crate::verdict::{Result, Verdict};

pub const ETHERNET: u32 = 14;
pub const TAG: u32 = 4;
pub const IPV4: u16 = 0x0800_u16.to_be();
pub const ARP: u16 = 0x0806_u16.to_be();
pub const IPV6: u16 = 0x86dd_u16.to_be();

/// What TC and XDP have in common.
pub trait Frame: Copy {
    fn len(self) -> u32;
    /// Reads into a place that the caller has, which spares the stack a second copy.
    fn fill<T: Pod>(self, offset: u32, place: &mut MaybeUninit<T>) -> Result<&mut T>;
    fn store<T: Pod>(self, offset: u32, value: &T) -> Result<()>;

    #[inline(always)]
    fn load<T: Pod>(self, offset: u32) -> Result<T> {
        self.fill(offset, &mut MaybeUninit::uninit()).copied()
    }

    /// Like [`Self::load`], and quicker at a constant offset among the headers.
    #[inline(always)]
    fn header<T: Pod>(self, offset: u32) -> Result<T> {
        self.load(offset)
    }
}

#[inline(always)]
fn filled<T: Pod>(
    place: &mut MaybeUninit<T>,
    read: impl FnOnce(*mut T, u32) -> i64,
) -> Result<&mut T> {
    match read(place.as_mut_ptr(), size_of::<T>() as u32) {
        // SAFETY: the helper has filled every byte, and any bytes are a valid `T`.
        0 => Ok(unsafe { place.assume_init_mut() }),
        _ => Err(Drop::Truncated),
    }
}

#[inline(always)]
fn rewritten(status: i64) -> Result<()> {
    if status == 0 {
        Ok(())
    } else {
        Err(Drop::RewriteFailed)
    }
}

/// A frame whose headers are not at constant offsets.
#[derive(Clone, Copy)]
pub struct Nested<F>(pub F);

impl<F: Frame> Frame for Nested<F> {
    #[inline(always)]
    fn len(self) -> u32 {
        self.0.len()
    }

    #[inline(always)]
    fn fill<T: Pod>(self, offset: u32, place: &mut MaybeUninit<T>) -> Result<&mut T> {
        self.0.fill(offset, place)
    }

    #[inline(always)]
    fn store<T: Pod>(self, offset: u32, value: &T) -> Result<()> {
        self.0.store(offset, value)
    }
}

/// What one of our programs tells the next about a packet. It travels in `tc_index`, which a veth
/// keeps and which no sender can set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Note(u32);

impl Note {
    pub const NONE: Self = Self(0);
    /// The packet is the seed of a round of probes.
    pub const SEED: Self = Self(0xb4a1);
    /// Added to the packet's priority.
    const PRIORITY: u32 = 0xb500;
}

/// A packet at a TC hook. The pointer is the running program's context, which every `unsafe`
/// block of its methods relies on.
#[derive(Clone, Copy)]
pub struct Skb(*mut __sk_buff);

impl Frame for Skb {
    #[inline(always)]
    fn len(self) -> u32 {
        self.fields().len
    }

    #[inline(always)]
    fn fill<T: Pod>(self, offset: u32, place: &mut MaybeUninit<T>) -> Result<&mut T> {
        // SAFETY: `to` has room for `size` bytes.
        filled(place, |to: *mut T, size| unsafe {
            bpf::bpf_skb_load_bytes(self.0.cast(), offset, to.cast(), size)
        })
    }

    #[inline(always)]
    fn store<T: Pod>(self, offset: u32, value: &T) -> Result<()> {
        let from = core::ptr::from_ref(value).cast();
        // SAFETY: `from` points to as many bytes as are read.
        rewritten(unsafe {
            bpf::bpf_skb_store_bytes(self.0, offset, from, size_of::<T>() as u32, 0)
        })
    }

    #[inline(always)]
    fn header<T: Pod>(self, offset: u32) -> Result<T> {
        let start = self.fields().data as usize + offset as usize;
        if start + size_of::<T>() > self.fields().data_end as usize {
            return self.load(offset);
        }
        // SAFETY: the bytes are in the first buffer, and any bytes are a valid `T`. The verifier
        // refuses a load that the machine cannot make unaligned.
        Ok(unsafe { (start as *const T).read() })
    }
}

impl Skb {
    #[inline(always)]
    pub fn from_raw(context: *mut __sk_buff) -> Self {
        Self(context)
    }

    #[inline(always)]
    pub fn raw(self) -> *mut __sk_buff {
        self.0
    }

    #[inline(always)]
    fn fields(&self) -> &__sk_buff {
        // SAFETY: the context is valid, and no helper runs while the borrow lasts.
        unsafe { &*self.0 }
    }

    #[inline(always)]
    pub fn ifindex(self) -> u32 {
        self.fields().ifindex
    }

    /// The ethertype by which the kernel and drivers go.
    #[inline(always)]
    pub fn protocol(self) -> u16 {
        self.fields().protocol as u16
    }

    /// The kernel's hash of the packet's flow, or 0.
    #[inline(always)]
    pub fn hash(self) -> u32 {
        self.fields().hash
    }

    /// The first sequence number that the packet's own TCP socket has yet to send.
    #[inline(always)]
    pub fn next_sequence(self) -> Option<u32> {
        // SAFETY: the context is valid, and each pointer is checked for null before its use.
        unsafe {
            let socket = NonNull::new(self.fields().__bindgen_anon_2.sk)?;
            let socket = NonNull::new(bpf::bpf_sk_fullsock(socket.as_ptr()))?;
            Some(bpf::bpf_tcp_sock(socket.as_ptr()).as_ref()?.snd_nxt)
        }
    }

    /// Has qdiscs and NICs queue the packet with the flow that has this hash.
    #[inline(always)]
    pub fn queue_with(self, hash: u32) {
        // SAFETY: the context is valid, and programs may write that field.
        unsafe {
            bpf::bpf_set_hash(self.0, hash);
            (&raw mut (*self.0).queue_mapping).write_volatile(0);
        }
    }

    #[inline(always)]
    pub fn note(self) -> Note {
        Note(self.fields().tc_index)
    }

    #[inline(always)]
    pub fn set_note(self, note: Note) {
        // SAFETY: the context is valid, and programs may write that field.
        unsafe { (&raw mut (*self.0).tc_index).write_volatile(note.0) }
    }

    /// A veth clears the priority that a socket has given, by which a rail's qdisc may go.
    #[inline(always)]
    pub fn note_priority(self) {
        if let priority @ 1..=0xff = self.fields().priority {
            self.set_note(Note(Note::PRIORITY + priority));
        }
    }

    #[inline(always)]
    pub fn restore_priority(self) {
        if let priority @ 1..=0xff = self.note().0.wrapping_sub(Note::PRIORITY) {
            self.set_note(Note::NONE);
            // SAFETY: the context is valid, and programs may write that field.
            unsafe { (&raw mut (*self.0).priority).write_volatile(priority) }
        }
    }

    /// Whether the frame is addressed to the NIC's own MAC.
    #[inline(always)]
    pub fn is_for_nic(self) -> bool {
        const PACKET_HOST: u32 = 0;
        self.fields().pkt_type == PACKET_HOST
    }

    /// The payload of each segment of a GSO or GRO packet, or 0 for a single frame.
    #[inline(always)]
    pub fn segment_size(self) -> u32 {
        self.fields().gso_size
    }

    /// How many frames the packet is on the wire.
    #[inline(always)]
    pub fn segments(self, payload: u32) -> u32 {
        // `gso_segs` is 0 in packets from a hypervisor or a tap.
        match (self.segment_size(), self.fields().gso_segs) {
            (0, _) => 1,
            (size, 0) => payload.div_ceil(size),
            (_, known) => known,
        }
    }

    /// The tag in the metadata, where it is on every ingress.
    #[inline(always)]
    pub fn tag(self) -> Tag {
        match self.fields().vlan_present {
            0 => Tag::NONE,
            _ => Tag {
                protocol: self.fields().vlan_proto as u16,
                control: self.fields().vlan_tci as u16,
            },
        }
    }

    /// Replaces the tag, or removes it. This touches only the metadata, so GSO survives.
    #[inline(always)]
    pub fn set_tag(self, tag: Tag) -> Result<()> {
        if self.fields().vlan_present != 0 {
            self.pop_tag()?;
        }
        if tag.protocol != 0 {
            self.push_tag(tag)?;
        }
        Ok(())
    }

    /// Moves a tag that is in the metadata into the bytes, and puts this one in its place.
    #[inline(always)]
    pub fn push_tag(self, tag: Tag) -> Result<()> {
        // SAFETY: the context is valid.
        rewritten(unsafe { bpf::bpf_skb_vlan_push(self.0, tag.protocol, tag.control) })
    }

    /// Removes the tag in the metadata, and moves the next one there from the bytes.
    #[inline(always)]
    pub fn pop_tag(self) -> Result<()> {
        // SAFETY: the context is valid.
        rewritten(unsafe { bpf::bpf_skb_vlan_pop(self.0) })
    }

    /// Cuts or zero-extends the frame, which also ends its being a GSO packet.
    #[inline(always)]
    pub fn set_len(self, len: u32) -> Result<()> {
        // SAFETY: the context is valid.
        rewritten(unsafe { bpf::bpf_skb_change_tail(self.0, len, 0) })
    }

    /// Removes so many of the bytes that follow the Ethernet header.
    #[inline(always)]
    pub fn cut_front(self, len: u32) -> Result<()> {
        let change = len.cast_signed().wrapping_neg();
        // SAFETY: the context is valid.
        rewritten(unsafe { bpf::bpf_skb_adjust_room(self.0, change, BPF_ADJ_ROOM_MAC, 0) })
    }

    /// Puts zeros in front of the frame.
    #[inline(always)]
    pub fn prepend(self, len: u32) -> Result<()> {
        // SAFETY: the context is valid.
        rewritten(unsafe { bpf::bpf_skb_change_head(self.0, len, 0) })
    }

    /// Finds out by a helper that leaves such a checksum as it is, and changes any other. That spoils
    /// the frame's first two bytes.
    #[inline(always)]
    pub fn has_pending_checksum(self) -> Result<bool> {
        let before: u16 = self.load(0)?;
        // SAFETY: the context is valid.
        rewritten(unsafe { bpf::bpf_l4_csum_replace(self.0, 0, 0, 1, 0) })?;
        Ok(self.load::<u16>(0)? == before)
    }

    /// Sends a copy, and tells whether the device took it. If not, the device counts that.
    #[inline(always)]
    pub fn send_copy(self, ifindex: u32) -> bool {
        const NET_XMIT_DROP: i64 = 1;
        // SAFETY: the context is valid.
        unsafe { bpf::bpf_clone_redirect(self.0, ifindex, 0) != NET_XMIT_DROP }
    }

    /// Has a copy go where the verdict would send the frame itself.
    #[inline(always)]
    pub fn copy_to(self, verdict: Verdict) {
        let (ifindex, flags) = match verdict {
            Verdict::Send(ifindex) => (ifindex, 0),
            Verdict::Deliver(ifindex) => (ifindex, BPF_F_INGRESS.into()),
            _ => return,
        };
        // SAFETY: the context is valid.
        unsafe { bpf::bpf_clone_redirect(self.0, ifindex, flags) };
    }
}

/// A frame in the driver. The pointer is the running program's context, as in [`Skb`].
#[derive(Clone, Copy)]
pub struct Xdp(*mut xdp_md);

impl Frame for Xdp {
    #[inline(always)]
    fn len(self) -> u32 {
        // SAFETY: the context is valid.
        unsafe { bpf::bpf_xdp_get_buff_len(self.0) as u32 }
    }

    #[inline(always)]
    fn fill<T: Pod>(self, offset: u32, place: &mut MaybeUninit<T>) -> Result<&mut T> {
        // SAFETY: `to` has room for `size` bytes.
        filled(place, |to: *mut T, size| unsafe {
            bpf::bpf_xdp_load_bytes(self.0, offset, to.cast(), size)
        })
    }

    #[inline(always)]
    fn store<T: Pod>(self, offset: u32, value: &T) -> Result<()> {
        let from = core::ptr::from_ref(value).cast_mut().cast();
        // SAFETY: `from` points to as many bytes as are read, and the helper does not write there.
        rewritten(unsafe { bpf::bpf_xdp_store_bytes(self.0, offset, from, size_of::<T>() as u32) })
    }
}

impl Xdp {
    #[inline(always)]
    pub fn new(context: &XdpContext) -> Self {
        Self(context.ctx)
    }

    #[inline(always)]
    pub fn ifindex(self) -> u32 {
        // SAFETY: the context is valid.
        unsafe { (*self.0).ingress_ifindex }
    }

    #[inline(always)]
    pub fn set_len(self, len: u32) -> Result<()> {
        // SAFETY: the context is valid.
        rewritten(unsafe { bpf::bpf_xdp_adjust_tail(self.0, len.wrapping_sub(self.len()) as i32) })
    }
}

//! Access to packets, with checked bounds. Kernel helpers reach bytes outside the first buffer too.
//! Writes always go through them, since a program that writes directly makes the kernel copy the
//! head of every packet that TCP keeps for retransmission.

use core::mem::MaybeUninit;

use aya_ebpf::bindings::{__sk_buff, BPF_F_INGRESS, xdp_md};
use aya_ebpf::helpers as bpf;
use aya_ebpf::programs::{TcContext, XdpContext};
use braid_maps::{Drop, Mac};
use bytemuck::Pod;

use crate::Result;

pub const ETHERNET: u32 = 14;
pub const IPV4: u16 = 0x0800_u16.to_be();
pub const ARP: u16 = 0x0806_u16.to_be();
pub const IPV6: u16 = 0x86dd_u16.to_be();
pub const DOT1Q: u16 = 0x8100_u16.to_be();
pub const DOT1AD: u16 = 0x88a8_u16.to_be();
pub const VLAN_ID: u16 = 0x0fff;
/// Stands for the id of a tag that is not 802.1Q. No lane has it.
const FOREIGN_VLAN: u16 = 0xffff;

/// What TC and XDP have in common.
pub trait Frame: Copy {
    fn len(self) -> u32;
    fn load<T: Pod>(self, offset: u32) -> Result<T>;
    fn store<T: Pod>(self, offset: u32, value: &T) -> Result<()>;

    /// Like [`Self::load`], and quicker at a constant offset among the headers.
    #[inline(always)]
    fn header<T: Pod>(self, offset: u32) -> Result<T> {
        self.load(offset)
    }
}

#[inline(always)]
fn loaded<T: Pod>(read: impl FnOnce(*mut T, u32) -> i64) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    match read(value.as_mut_ptr(), size_of::<T>() as u32) {
        // SAFETY: the helper has filled every byte, and any bytes are a valid `T`.
        0 => Ok(unsafe { value.assume_init() }),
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
    fn load<T: Pod>(self, offset: u32) -> Result<T> {
        // SAFETY: `to` has room for `size` bytes.
        loaded(|to: *mut T, size| unsafe {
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
    pub fn new(context: &TcContext) -> Self {
        Self(context.skb.skb)
    }

    #[inline(always)]
    pub fn context(self) -> TcContext {
        TcContext::new(self.0)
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

    /// The tag's control field, priority included. At TC a tag is always in the metadata.
    #[inline(always)]
    pub fn tag(self) -> Option<u16> {
        (self.fields().vlan_present != 0).then(|| self.fields().vlan_tci as u16)
    }

    /// The VLAN id, with 0 for none.
    #[inline(always)]
    pub fn vlan(self) -> u16 {
        match self.tag() {
            None => 0,
            Some(tag) if self.fields().vlan_proto == DOT1Q.into() => tag & VLAN_ID,
            Some(_) => FOREIGN_VLAN,
        }
    }

    /// Replaces the tag, or removes it for 0. This touches only the metadata, so GSO survives.
    #[inline(always)]
    pub fn set_tag(self, tag: u16) -> Result<()> {
        if self.tag().is_some() {
            // SAFETY: the context is valid.
            rewritten(unsafe { bpf::bpf_skb_vlan_pop(self.0) })?;
        }
        if tag != 0 {
            // SAFETY: the context is valid.
            rewritten(unsafe { bpf::bpf_skb_vlan_push(self.0, DOT1Q, tag) })?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn set_macs(self, destination: Mac, source: Mac) -> Result<()> {
        self.store(0, &[destination, source])
    }

    /// Cuts or zero-extends the frame, which also ends its being a GSO packet.
    #[inline(always)]
    pub fn set_len(self, len: u32) -> Result<()> {
        // SAFETY: the context is valid.
        rewritten(unsafe { bpf::bpf_skb_change_tail(self.0, len, 0) })
    }

    /// Puts zeros in front of the frame.
    #[inline(always)]
    pub fn prepend(self, len: u32) -> Result<()> {
        // SAFETY: the context is valid.
        rewritten(unsafe { bpf::bpf_skb_change_head(self.0, len, 0) })
    }

    /// Updates the checksum at `offset` for a change whose sum is `difference`. The helper leaves
    /// a checksum that the NIC has yet to compute as it is.
    #[inline(always)]
    pub fn adjust_checksum(self, offset: u32, difference: u16) -> Result<()> {
        // SAFETY: the context is valid.
        rewritten(unsafe { bpf::bpf_l4_csum_replace(self.0, offset, 0, difference.into(), 0) })
    }

    /// Sends a copy. If the device drops it, the device counts that.
    #[inline(always)]
    pub fn send_copy(self, ifindex: u32) {
        // SAFETY: the context is valid.
        unsafe { bpf::bpf_clone_redirect(self.0, ifindex, 0) };
    }

    /// Hands a copy to a device's ingress. If the device drops it, the device counts that.
    #[inline(always)]
    pub fn deliver_copy(self, ifindex: u32) {
        // SAFETY: the context is valid.
        unsafe { bpf::bpf_clone_redirect(self.0, ifindex, BPF_F_INGRESS.into()) };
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
    fn load<T: Pod>(self, offset: u32) -> Result<T> {
        // SAFETY: `to` has room for `size` bytes.
        loaded(|to: *mut T, size| unsafe {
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

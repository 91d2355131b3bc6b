//! SipHash-2-4 over whole 64-bit words, which is all that the kernel programs need and few enough
//! instructions for them.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    pub words: [u64; 2],
}

pub struct SipHasher {
    v: [u64; 4],
    bytes: u64,
}

impl SipHasher {
    #[inline(always)]
    pub fn new(key: &Key) -> Self {
        let [k0, k1] = key.words;
        let v = [
            k0 ^ u64::from_be_bytes(*b"somepseu"),
            k1 ^ u64::from_be_bytes(*b"dorandom"),
            k0 ^ u64::from_be_bytes(*b"lygenera"),
            k1 ^ u64::from_be_bytes(*b"tedbytes"),
        ];
        Self { v, bytes: 0 }
    }

    #[inline(always)]
    pub fn write(&mut self, word: u64) {
        self.v[3] ^= word;
        self.round();
        self.round();
        self.v[0] ^= word;
        self.bytes += 8;
    }

    #[inline(always)]
    pub fn finish(mut self) -> u64 {
        self.write(self.bytes << 56);
        self.v[2] ^= 0xff;
        for _ in 0..4 {
            self.round();
        }
        let [a, b, c, d] = self.v;
        a ^ b ^ c ^ d
    }

    #[inline(always)]
    fn round(&mut self) {
        let [a, b, c, d] = &mut self.v;
        *a = a.wrapping_add(*b);
        *b = b.rotate_left(13) ^ *a;
        *a = a.rotate_left(32);
        *c = c.wrapping_add(*d);
        *d = d.rotate_left(16) ^ *c;
        *a = a.wrapping_add(*d);
        *d = d.rotate_left(21) ^ *a;
        *c = c.wrapping_add(*b);
        *b = b.rotate_left(17) ^ *c;
        *c = c.rotate_left(32);
    }
}

#[cfg(test)]
mod tests {
    use std::hash::Hasher;

    use super::*;

    #[test]
    #[expect(
        deprecated,
        reason = "the standard library's SipHash-2-4 is the reference"
    )]
    fn agrees_with_the_standard_library() {
        let key = Key {
            words: [0x0706_0504_0302_0100, 0x0f0e_0d0c_0b0a_0908],
        };
        for length in 0..40_u64 {
            let mut ours = SipHasher::new(&key);
            let mut reference = std::hash::SipHasher::new_with_keys(key.words[0], key.words[1]);
            for word in (0..length).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15)) {
                ours.write(word);
                reference.write(&word.to_le_bytes());
            }
            assert_eq!(ours.finish(), reference.finish(), "{length} words");
        }
    }
}

//! What is kept of a peer's hello. Peers are many, so it is kept small.

use std::collections::HashSet;
use std::net::IpAddr;
use std::rc::Rc;

use braid_maps::Rate;

use super::RailInfo;

/// The part of a hello that nodes which are built alike have in common.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Profile {
    /// Of the interface.
    pub mtu: u16,
    pub rails: Box<[RailInfo]>,
    pub answers_in_ip: bool,
}

impl Profile {
    pub fn rail(&self, number: u8) -> Option<&RailInfo> {
        self.rails.iter().find(|rail| rail.number == number)
    }
}

/// One copy of each profile in use.
#[derive(Default)]
pub struct Profiles {
    known: HashSet<Rc<Profile>>,
    /// The number at which those that no peer has are dropped.
    limit: usize,
}

impl Profiles {
    pub fn share(&mut self, profile: Profile) -> Rc<Profile> {
        if let Some(known) = self.known.get(&profile) {
            return known.clone();
        }
        if self.known.len() >= self.limit {
            self.known.retain(is_in_use);
            self.limit = 2 * self.known.len() + 1;
        }
        let profile = Rc::new(profile);
        self.known.insert(profile.clone());
        profile
    }

    /// The speed of the fastest rail that any peer has.
    pub fn top_speed(&self) -> Option<Rate> {
        let in_use = self.known.iter().filter(|profile| is_in_use(profile));
        let rails = in_use.flat_map(|profile| &profile.rails);
        rails.map(|rail| rail.speed).max()
    }

    /// The size of each allocation that those in use take.
    pub fn allocations(&self) -> impl Iterator<Item = usize> {
        let in_use = self.known.iter().filter(|profile| is_in_use(profile));
        in_use.flat_map(|profile| {
            let counted = size_of::<(Profile, [usize; 2])>();
            let devices = profile.rails.iter().map(|rail| rail.device.len());
            devices.chain([counted, size_of_val(&*profile.rails)])
        })
    }
}

fn is_in_use(profile: &Rc<Profile>) -> bool {
    Rc::strong_count(profile) > 1
}

/// A peer's name and then its addresses in one allocation, each behind a byte with its length.
#[derive(Debug, Default, PartialEq)]
pub struct Label(Box<[u8]>);

impl Label {
    /// The name must be within the limit that a hello has.
    pub fn new(name: &str, addresses: &[IpAddr]) -> Self {
        let mut bytes = Vec::new();
        let mut add = |field: &[u8]| bytes.extend([field.len() as u8].iter().chain(field));
        add(name.as_bytes());
        for address in addresses {
            match address {
                IpAddr::V4(address) => add(&address.octets()),
                IpAddr::V6(address) => add(&address.octets()),
            }
        }
        Self(bytes.as_slice().into())
    }

    fn fields(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &*self.0;
        std::iter::from_fn(move || {
            let &length = rest.split_off_first()?;
            rest.split_off(..usize::from(length))
        })
    }

    pub fn name(&self) -> &str {
        str::from_utf8(self.fields().next().unwrap_or_default()).expect("it was text")
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.fields().skip(1).filter_map(super::hello::address)
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_gives_back_its_name_and_addresses() {
        let addresses = [IpAddr::from([10, 0, 0, 4]), IpAddr::from([16_u8; 16])];
        for name in ["", "n\u{f6}d", "four"] {
            let label = Label::new(name, &addresses);
            assert_eq!(label.name(), name);
            assert!(label.addresses().eq(addresses));
        }
    }

    #[test]
    fn profiles_are_shared_and_those_of_nobody_do_not_pile_up() {
        let mut profiles = Profiles::default();
        let mut share = |mtu| {
            profiles.share(Profile {
                mtu,
                ..Profile::default()
            })
        };
        let kept = share(1500);
        (2000..3000).for_each(|mtu| drop(share(mtu)));
        assert!(Rc::ptr_eq(&kept, &share(1500)));
        assert!(profiles.known.len() <= 3);
    }
}

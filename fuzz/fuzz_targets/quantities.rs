//! MACs, VLAN ids and rates. Whatever is accepted is shown in a form that reads back the same.
#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use braid_maps::{Mac, Rate, VlanId};

fn reads_back<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    reads_back::<Mac>(text);
    reads_back::<VlanId>(text);
    reads_back::<Rate>(text);
});

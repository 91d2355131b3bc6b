//! A cabling file.
#![no_main]

use braid_plan::{Cabling, Selection};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = Cabling::parse(text, &Selection::default());
});

//! A hello's records. Whatever is accepted can be written, and then reads back the same.
#![no_main]

use braid::health::Hello;

libfuzzer_sys::fuzz_target!(|records: &[u8]| {
    if let Some((hello, vlans)) = Hello::decode(records) {
        assert_eq!(Hello::decode(&hello.encode(&vlans)), Some((hello, vlans)));
    }
    for message in Hello::mail(records) {
        assert_eq!(Hello::mail(&message.encode()), [message]);
    }
});

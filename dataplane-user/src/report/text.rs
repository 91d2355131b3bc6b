//! Small pieces of text that all reports share.

use std::fmt::Display;

use braid_maps::{Rate, VlanId};

/// Spells out whatever a terminal or a log would act on. All text from the network goes through
/// here.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\'' | '"' | '\\' => safe.push(c),
            _ => safe.extend(c.escape_debug()),
        }
    }
    safe
}

/// One line of JSON that is also safe on a terminal: JSON itself escapes only the C0 controls.
pub fn json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let mut ascii = String::new();
    for unit in serde_json::to_string(value)?.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => ascii += &format!("\\u{unit:04x}"),
        }
    }
    Ok(ascii)
}

/// `1 peer`, `2 peers`
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `n02, n03, n04 and 996 more`
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let named: Vec<_> = items
        .by_ref()
        .take(3)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// `untagged, 101-108, 200`
pub fn vlans(vlans: impl IntoIterator<Item = Option<VlanId>>) -> String {
    let vlans: Vec<_> = vlans.into_iter().collect();
    let follows = |a: &Option<VlanId>, b: &Option<VlanId>| {
        a.zip(*b).is_some_and(|(a, b)| a.get() + 1 == b.get())
    };
    some_of(vlans.chunk_by(follows).map(|run| match run {
        [Some(first), .., Some(last)] => format!("{first}-{last}"),
        [Some(only)] => only.to_string(),
        _ => "untagged".to_owned(),
    }))
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, &["B", "kB", "MB", "GB", "TB", "PB", "EB"])
}

pub fn rate(rate: Rate) -> String {
    scaled(rate.bps() as f64, &["b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"])
}

pub fn microseconds(time: f64) -> String {
    scaled(time, &["us", "ms", "s"])
}

/// At most three digits, in the unit that fits. Each unit is a thousand times the one before.
fn scaled(mut value: f64, mut units: &[&str]) -> String {
    while value >= 999.5 && units.len() > 1 {
        value /= 1000.0;
        units = &units[1..];
    }
    let scale = if value < 9.995 {
        100.0
    } else if value < 99.95 {
        10.0
    } else {
        1.0
    };
    format!("{} {}", (value * scale).round() / scale, units[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_and_log_syntax_is_spelled_out() {
        assert_eq!(
            printable("a\x1b[2J\r\n\u{9b}\u{202e}"),
            r"a\u{1b}[2J\r\n\u{9b}\u{202e}"
        );
        assert_eq!(printable("nœud 'α' 計算"), "nœud 'α' 計算");
    }

    #[test]
    fn json_is_ascii_and_reads_back_the_same() {
        let name = "\u{9b}2J\u{7f}é\u{1f980}";
        let line = json(&name).unwrap();
        assert!(line.bytes().all(|byte| byte.is_ascii_graphic()), "{line}");
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), name);
    }

    #[test]
    fn quantities_keep_three_digits() {
        assert_eq!(
            [0, 999, 1234, 999_600].map(bytes),
            ["0 B", "999 B", "1.23 kB", "1 MB"]
        );
        assert_eq!(rate(Rate::from_mbps(2500)), "2.5 Gb/s");
        assert_eq!(microseconds(41.52), "41.5 us");
    }

    #[test]
    fn consecutive_vlans_become_ranges() {
        assert_eq!(
            vlans([0, 1, 2, 3, 200].map(VlanId::new)),
            "untagged, 1-3, 200"
        );
    }
}

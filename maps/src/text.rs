//! The quantities as people type them, and as files and JSON hold them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Mac, Rate, VlanId};

/// Text that is not the quantity it should be.
#[derive(Debug, PartialEq, Eq)]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    fn new(text: impl ToString, expected: &'static str) -> Self {
        Self {
            text: text.to_string(),
            expected,
        }
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is not {}", self.text, self.expected)
    }
}

impl std::error::Error for ParseError {}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.octets.map(|octet| format!("{octet:02x}")).join(":"))
    }
}

impl fmt::Debug for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Reads the Linux (`02:00:5e:10:00:01`), Windows (`02-00-5E-…`), IOS (`0200.5e10.0001`) and
/// bare forms.
impl FromStr for Mac {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let groups: Vec<&str> = text.trim().split([':', '-', '.']).collect();
        let digits = groups.concat();
        let well_formed = digits.len() == 12
            && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
            && matches!(groups.len(), 1 | 3 | 6)
            && groups.iter().all(|group| group.len() * groups.len() == 12);
        match u64::from_str_radix(&digits, 16).map(u64::to_be_bytes) {
            Ok([_, _, octets @ ..]) if well_formed => Ok(Self::new(octets)),
            _ => Err(ParseError::new(
                text,
                "a MAC address such as 02:00:5e:10:00:01",
            )),
        }
    }
}

const VLAN_RANGE: &str = "a VLAN id from 1 to 4094";

impl fmt::Display for VlanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

impl FromStr for VlanId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let id = text.trim().parse().ok().and_then(Self::new);
        id.ok_or_else(|| ParseError::new(text, VLAN_RANGE))
    }
}

const PREFIXES: [(&str, f64); 4] = [("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)];

/// Writes the short form that [`FromStr`] reads back, such as `2.5G`.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bps = self.bps() as f64;
        let (prefix, scale) = PREFIXES
            .into_iter()
            .find(|&(_, scale)| bps >= scale)
            .unwrap_or(("bps", 1.0));
        f.pad(&format!("{}{prefix}", bps / scale))
    }
}

/// Reads `10G`, `10g`, `2.5 Gbit/s`, `100Mbps`, `25GbE` and the like.
///
/// A bare number is refused because tools disagree on its unit, and `MB/s` because it may mean
/// bytes.
impl FromStr for Rate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = || {
            ParseError::new(
                text,
                "a speed in bits per second such as \"100M\", \"2.5G\" or \"25 Gbit/s\"",
            )
        };
        let trimmed = text.trim();
        let split = trimmed
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .ok_or_else(refuse)?;
        let (number, unit) = trimmed.split_at(split);
        let unit = unit.trim_start();
        if unit.ends_with('B') || unit.ends_with("B/s") || unit.ends_with("Bps") {
            return Err(refuse());
        }
        let unit = unit.to_ascii_lowercase();
        let (suffix, scale) = PREFIXES
            .into_iter()
            .find_map(|(prefix, scale)| {
                Some((unit.strip_prefix(&prefix.to_ascii_lowercase())?, scale))
            })
            .unwrap_or((&unit, 1.0));
        let known = [
            "", "b", "bps", "b/s", "bit", "bits", "bit/s", "bits/s", "bit/sec", "bits/sec", "be",
            "e", "ige",
        ];
        let bps = number.parse::<f64>().map_err(|_| refuse())? * scale;
        if known.contains(&suffix) && (1.0..=1e15).contains(&bps) {
            Ok(Self::from_bps(bps.round() as u64))
        } else {
            Err(refuse())
        }
    }
}

macro_rules! serde_as_text {
    ($($quantity:ty),*) => {$(
        impl Serialize for $quantity {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $quantity {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    )*};
}
serde_as_text!(Mac, Rate);

impl Serialize for VlanId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u16(self.get())
    }
}

impl<'de> Deserialize<'de> for VlanId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = i64::deserialize(deserializer)?;
        let id = u16::try_from(number).ok().and_then(Self::new);
        id.ok_or_else(|| de::Error::custom(format_args!("{number} is not {VLAN_RANGE}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn speeds_read_as_people_type_them() {
        for (text, mbps) in [
            ("10G", 10_000),
            ("10g", 10_000),
            (" 25 Gbit/s ", 25_000),
            ("100Mbps", 100),
            ("2.5G", 2500),
            ("10GbE", 10_000),
            ("1000Mb/s", 1000),
        ] {
            assert_eq!(text.parse(), Ok(Rate::from_mbps(mbps)), "{text}");
        }
    }

    #[test]
    fn ambiguous_speeds_are_refused() {
        for text in [
            "1000", "125MB/s", "1GB", "0G", "-1G", "2,5G", "G", "", "fast", "1e9G",
        ] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    #[test]
    fn speeds_read_back_as_written() {
        for bps in [1, 999, 64_000, 2_500_000_000, 1_234_567_891] {
            assert_eq!(
                Rate::from_bps(bps).to_string().parse(),
                Ok(Rate::from_bps(bps))
            );
        }
    }

    #[test]
    fn macs_read_in_every_vendors_form() {
        for text in [
            "02:00:5e:10:00:01",
            "02-00-5E-10-00-01",
            "0200.5e10.0001",
            "02005e100001",
        ] {
            assert_eq!(
                text.parse(),
                Ok(Mac::new([2, 0, 0x5e, 0x10, 0, 1])),
                "{text}"
            );
        }
        for text in [
            "02:00:5e:10:00",
            "2:000:5e:10:00:01",
            "+2005e100001",
            "02:00:5e:10:00:0g",
        ] {
            assert!(text.parse::<Mac>().is_err(), "{text}");
        }
    }
}

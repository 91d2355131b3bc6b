//! Single values of the config, as people type them.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use braid_maps::{Mac, limits};
use ipnet::IpNet;
use toml::Value;

/// The error says what was expected. The caller adds the key and the value.
pub type Parsed<T> = Result<T, String>;

pub fn name(text: &str) -> Parsed<String> {
    let text = text.trim();
    if (1..=limits::NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control) {
        Ok(text.to_owned())
    } else {
        Err(format!(
            "a name is 1 to {} bytes, without control characters",
            limits::NAME_BYTES
        ))
    }
}

pub fn cluster(text: &str) -> Parsed<String> {
    if text.is_empty() {
        Ok(String::new())
    } else {
        name(text)
    }
}

pub fn device(text: &str) -> Parsed<String> {
    let text = text.trim();
    let forbidden = |c: char| c.is_whitespace() || c.is_control() || "/:,".contains(c);
    if (1..libc::IFNAMSIZ).contains(&text.len()) && !text.contains(forbidden) {
        Ok(text.to_owned())
    } else {
        Err("expected the name of one NIC, of at most 15 bytes, as `ip link` shows it".into())
    }
}

pub fn permanent_mac(text: &str) -> Parsed<Mac> {
    match text.parse::<Mac>() {
        Ok(mac) if !mac.is_group() && mac != Mac::default() => Ok(mac),
        _ => Err("expected a NIC's own MAC address, such as \"02:00:5e:10:00:01\"".into()),
    }
}

pub fn interface_mac(text: &str) -> Parsed<Mac> {
    permanent_mac(text)
        .map_err(|_| "expected a unicast MAC address, such as \"02:00:5e:10:00:01\"".into())
}

/// Takes the short form of `lspci` too, which leaves out the domain.
pub fn pci(text: &str) -> Parsed<String> {
    let hex = |digits: &str| u32::from_str_radix(digits, 16).ok();
    let fields = text.trim().rsplit_once('.').and_then(|(slot, function)| {
        slot.split(':')
            .chain([function])
            .map(hex)
            .collect::<Option<Vec<_>>>()
    });
    match fields.as_deref() {
        Some(
            [
                domain @ ..,
                bus @ 0..=0xff,
                slot @ 0..=0x1f,
                function @ 0..=7,
            ],
        ) if domain.len() < 2 => {
            let domain = domain.first().unwrap_or(&0);
            Ok(format!("{domain:04x}:{bus:02x}:{slot:02x}.{function}"))
        }
        _ => Err("expected a PCI address such as \"0000:03:00.1\"".into()),
    }
}

pub fn address(text: &str) -> Parsed<IpNet> {
    match text.trim().parse::<IpNet>() {
        Ok(net) if !net.addr().is_multicast() && !net.addr().is_unspecified() => Ok(net),
        _ => {
            Err("expected a host's address with its prefix length, such as \"10.9.0.1/24\"".into())
        }
    }
}

/// `"10.9.0.254"` or `["10.9.0.254", "fd09::fe"]`.
pub fn gateways(value: &Value) -> Parsed<Vec<IpAddr>> {
    let gateway = |value: &Value| {
        let ip = value.as_str()?.trim().parse::<IpAddr>().ok()?;
        (!ip.is_multicast() && !ip.is_unspecified() && !ip.is_loopback()).then_some(ip)
    };
    let values = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    match values
        .iter()
        .map(gateway)
        .collect::<Option<Vec<_>>>()
        .as_deref()
    {
        None => Err(
            "expected a router's address without a prefix length, such as \"10.9.0.254\"".into(),
        ),
        Some(all @ ([] | [_])) => Ok(all.into()),
        Some(all @ [a, b]) if a.is_ipv4() != b.is_ipv4() => Ok(all.into()),
        Some(_) => Err("there can be one gateway for IPv4 and one for IPv6".into()),
    }
}

pub fn listen(text: &str) -> Parsed<SocketAddr> {
    match text.trim().parse::<SocketAddr>() {
        Ok(address) if address.port() != 0 => Ok(address),
        _ => Err(
            "expected an IP address and a port, such as \"127.0.0.1:9746\" or \"[::]:9746\"".into(),
        ),
    }
}

pub fn duration(text: &str, allowed: RangeInclusive<Duration>) -> Parsed<Duration> {
    let duration = humantime::parse_duration(text.trim()).ok();
    duration
        .filter(|duration| allowed.contains(duration))
        .ok_or_else(|| {
            let [least, most] = [*allowed.start(), *allowed.end()].map(humantime::format_duration);
            format!("expected a time with its unit, from \"{least}\" to \"{most}\"")
        })
}

pub fn number<T>(value: &Value, allowed: RangeInclusive<T>) -> Parsed<T>
where
    T: TryFrom<i64> + PartialOrd + std::fmt::Display,
{
    let number = value
        .as_integer()
        .and_then(|number| T::try_from(number).ok());
    number
        .filter(|number| allowed.contains(number))
        .ok_or_else(|| {
            format!(
                "expected a number from {} to {}",
                allowed.start(),
                allowed.end()
            )
        })
}

/// `101` or `"101-108"`.
pub fn range(value: &Value, what: &str, most: u16) -> Parsed<RangeInclusive<u16>> {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if 1 <= first && first <= last && last <= most => Ok(first..=last),
        _ => Err(format!(
            "{value} is neither a {what} from 1 to {most} nor a range such as \"101-108\""
        )),
    }
}

pub const PROTOCOLS: [(&str, u8); 7] = [
    ("icmp", 1),
    ("tcp", 6),
    ("udp", 17),
    ("gre", 47),
    ("esp", 50),
    ("icmpv6", 58),
    ("sctp", 132),
];

pub fn protocol(value: &Value) -> Parsed<u8> {
    let text = value.as_str().unwrap_or_default().trim();
    let named = PROTOCOLS
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(text));
    named
        .map_or_else(|| number(value, 1..=255), |&(_, number)| Ok(number))
        .map_err(|expected| {
            format!(
                "{expected}, or one of {}",
                PROTOCOLS.map(|(name, _)| name).join(", ")
            )
        })
}

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::*;

const FULL: &str = r#"name = "n01"
addresses = ["10.9.0.1/24", "fd09::1/64"]
mtu = 9000
key-file = "key"
routing = "fixed"

[[rail]]
device = "eth1"
vlans = [7, "101-103"]
untagged = true
speed = "25 Gbit/s"

[[rail]]
pci = "3B:00.1"
port = "eth2"

[[rail]]
mac = "02-00-5E-10-00-01"

[probe]
interval = "20 ms"

[[rule]]
protocol = "UDP"
ports = [5405, "6000-6010"]
mode = "protect"

[[pair]]
peer = "n02"
vlan = 102

[metrics]
listen = "127.0.0.1:9746"
"#;

fn parse(text: &str) -> Result<Config> {
    Config::parse(text, Path::new("/etc/b.toml"))
}

fn with_file<T>(
    contents: impl AsRef<[u8]>,
    read: impl FnOnce(&Path) -> Result<T>,
) -> Result<T, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    read(file.path()).map_err(|error| format!("{error:#}"))
}

fn load(contents: impl AsRef<[u8]>, rails: &[&str]) -> Result<Config, String> {
    let rails = rails.iter().map(|&rail| rail.to_owned()).collect();
    with_file(contents, |path| {
        Source {
            file: Some(path.into()),
            rails,
            ..Source::default()
        }
        .load()
    })
}

#[test]
fn values_read_as_people_type_them() {
    let config = parse(FULL).unwrap();
    assert_eq!(config.key_file.unwrap(), Path::new("/etc/key"));
    assert_eq!(
        config.rails[0].vlans,
        [0, 7, 101, 102, 103].map(VlanId::new)
    );
    assert_eq!(config.rails[0].speed, Some(Rate::from_mbps(25_000)));
    assert_eq!(config.rails[1].nic, Nic::Pci("0000:3b:00.1".into()));
    assert_eq!(config.rails[2].nic.to_string(), "02:00:5e:10:00:01");
    assert_eq!(config.probe.interval, Duration::from_millis(20));
    assert_eq!(config.rules[0].protocol, Some(17));
    assert_eq!(config.rules[0].ports, [5405..=5405, 6000..=6010]);
}

#[test]
fn the_minimum_rto_follows_the_probe_interval_unless_it_is_set() {
    for (first_line, interval, wanted_ms) in [
        ("", "1ms", 8),
        ("", "5ms", 8),
        ("", "20ms", 40),
        ("", "1s", 200),
        ("rto-min = \"5ms\"\n", "1s", 5),
    ] {
        let text = first_line.to_owned() + &FULL.replace("20 ms", interval);
        assert_eq!(load(text, &[]).unwrap().rto_min.as_millis(), wanted_ms);
    }
}

#[test]
fn the_interface_takes_a_unicast_mac_and_a_gateway_for_each_family() {
    let parse = |line| parse(&FULL.replace("mtu = 9000", line)).map_err(|it| it.to_string());
    let mac = parse("mac = '02-00-5E-10-00-09'").unwrap().mac;
    assert_eq!(mac, Some(Mac::new([2, 0, 0x5e, 0x10, 0, 9])));
    for (line, wanted) in [
        ("gateway = ' 10.9.0.254'", "[10.9.0.254]"),
        ("gateway = ['FE80::1', '10.9.0.9']", "[fe80::1, 10.9.0.9]"),
    ] {
        assert_eq!(format!("{:?}", parse(line).unwrap().gateways), wanted);
    }
    for (line, cause) in [
        ("mac = 'ff:ff:ff:ff:ff:ff'", "expected a unicast MAC"),
        ("gateway = '10.9.0.254/24'", "expected a router's address"),
        ("gateway = ['10.9.0.8', '10.9.0.9']", "there can be one"),
        ("gateway = '10.9.0.1'", "10.9.0.1 is this node's own"),
    ] {
        let error = parse(line).unwrap_err();
        assert!(error.contains(&format!(":3: {line}: {cause}")), "{error}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let windows = format!("\u{feff}{}", FULL.replace('\n', " \r\n"));
    assert_eq!(load(windows, &[]).unwrap(), load(FULL, &[]).unwrap());
    let utf16: Vec<_> = FULL.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(load(utf16, &[]).unwrap_err().ends_with("save it as UTF-8"));
}

#[test]
fn a_mistake_is_reported_with_its_line_key_and_value() {
    for (good, bad, report) in [
        (
            "9000",
            "9216",
            "3: mtu = 9216: expected a number from 1280 to 9000",
        ),
        ("mtu", "mut", "3: mut = 9000: unknown key `mut`"),
        ("\"n01\"", "n01", "1: name = n01: "),
        (
            "\"n01\"",
            r#""\u001b[2J""#,
            r#"1: name = "\u001b[2J": a name is"#,
        ),
        (
            "1/24",
            "1",
            r#"2: addresses = ["10.9.0.1", "fd09::1/64"]: expected a host's address"#,
        ),
        (
            "fixed",
            "fix",
            "5: routing = \"fix\": unknown value `fix`, expected `spread` or `fixed`",
        ),
        (
            "7, ",
            "\n4095,\n",
            "10: rail.vlans = [ 4095, \"101-103\"]: 4095 is neither a VLAN id",
        ),
        (
            "7, ",
            "102, ",
            "9: rail.vlans = [102, \"101-103\"]: VLAN 102 is given twice",
        ),
        (
            "101-103",
            "101-400",
            "9: rail.vlans = [7, \"101-400\"]: a rail has at most 256 VLANs",
        ),
        (
            "25 Gbit/s",
            "fast",
            "11: rail.speed = \"fast\": \"fast\" is not a speed",
        ),
        (
            "pci = \"3B:00.1\"",
            "device = \"eth1\"",
            "14: rail.device = \"eth1\": this rail is given twice",
        ),
        (
            "pci = \"3B:00.1\"",
            "",
            "13: [[rail]]: a rail needs exactly one of device, mac and pci",
        ),
        (
            "3B:00.1",
            "3B:00",
            "14: rail.pci = \"3B:00\": expected a PCI address",
        ),
        (
            "20 ms",
            "20",
            "21: probe.interval = \"20\": expected a time with its unit, from \"1ms\" to \"10s\"",
        ),
        ("[probe]", "[probes]", "20: [probes]: unknown key `probes`"),
        (
            "UDP",
            "icmp",
            "25: rule.ports = [5405, \"6000-6010\"]: only TCP, UDP and SCTP have ports",
        ),
        ("mode = \"protect\"", "", "23: [[rule]]: missing key `mode`"),
        (
            "vlan = 102",
            "vlan = 9",
            "30: pair.vlan = 9: no rail has this VLAN",
        ),
        (
            "127.0.0.1:",
            "",
            "33: metrics.listen = \"9746\": expected an IP address and a port",
        ),
    ] {
        let error = parse(&FULL.replace(good, bad)).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("/etc/b.toml:{report}")),
            "{error}"
        );
    }
}

#[test]
fn limits_are_reached_but_not_passed() {
    let rails = |count| {
        (0..count)
            .map(|n| format!("[[rail]]\ndevice = 'eth{n}'\n"))
            .collect::<String>()
    };
    assert!(load(rails(8), &[]).is_ok());
    assert!(
        load(rails(9), &[])
            .unwrap_err()
            .ends_with("at most 8 rails")
    );
    assert!(
        load(rails(8), &["eth9"])
            .unwrap_err()
            .ends_with("at most 8 rails")
    );
    let rules = |count| "[[rule]]\nports = [1, 2]\nmode = 'flow'\n".repeat(count);
    assert!(parse(&rules(16)).is_ok());
    assert!(
        parse(&rules(17))
            .unwrap_err()
            .to_string()
            .contains("at most 32 rules")
    );
    assert!(
        load("#".repeat(2 << 20), &[])
            .unwrap_err()
            .contains("larger than")
    );
}

#[test]
fn flags_add_required_rails_to_the_file() {
    let config = load("[[rail]]\ndevice = 'eth1'", &["eth2"]).unwrap();
    let rails: Vec<_> = config
        .rails
        .iter()
        .map(|rail| (rail.nic.to_string(), rail.required))
        .collect();
    assert_eq!(rails, [("eth1".into(), false), ("eth2".into(), true)]);
    assert!(
        load("", &["eth1", "eth1"])
            .unwrap_err()
            .ends_with("given twice")
    );
}

#[test]
fn only_a_plan_excuses_having_no_rails() {
    assert!(load("", &[]).unwrap_err().contains("no rails"));
    assert!(load("plan = 'plan.json'", &[]).is_ok());
}

#[test]
fn keys_keep_their_order_and_ignore_how_the_file_was_saved() {
    let keys = |text: &str| with_file(text, read_keys).unwrap();
    let both = keys("\u{feff}# new\r\n 0123456789abcdef \r\n\r\nfedcba9876543210");
    assert_eq!(
        both,
        [keys("0123456789abcdef\n")[0], keys("fedcba9876543210\n")[0]]
    );
    assert_ne!(both[0], both[1]);
}

#[test]
fn a_bad_key_file_is_refused_without_being_quoted() {
    for (text, cause) in [
        ("# none\n", "holds no key"),
        ("\nsecret\n", "line 2: a key needs at least 16"),
        (&"secret-secret-secret\n".repeat(3), "line 3: a third key"),
        (
            "secret-secret-secret\rsecret-secret-secret",
            "line 1: a lone carriage return",
        ),
    ] {
        let error = with_file(text, read_keys).unwrap_err();
        assert!(
            error.contains(cause) && !error.contains("secret"),
            "{error}"
        );
    }
}

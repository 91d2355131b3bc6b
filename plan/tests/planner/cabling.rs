use braid_maps::Rate;
use braid_plan::{Device, MAX_FILE_BYTES};

use crate::*;

fn parse(dot: &str) -> anyhow::Result<Cabling> {
    Cabling::parse(dot, &Selection::default())
}

#[test]
fn files_read_alike_however_they_were_saved_or_spelled() {
    let clean = "graph g {\n\"h-1\" [function=\"host\"]\n\"h-1\":\"e1/1\" -- \"s\":\"p\" [speed=\"10G\"]\n}\n";
    for variant in [
        &format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        &clean.replace('\n', "\r"),
        &clean.replace(' ', "\u{a0}\t"),
        "STRICT DiGraph{h-1[Function=Host];h-1:e1/1->s:p:ne[color=red,speed=10G];}",
        "# made by cpp\ngraph { /* a { */ edge [speed=\"10 Gbit/s\"] // b\n\
         subgraph { node [function=host] \"h\" + \"-1\" } rankdir=LR; h-1:e1/1 -- { s:p } } # end",
        "graph { h-1:e1/1 -- s:p [label=<a<br/>b>] [speed=10G left_mac=\"\"] \"h-1 \" [function=host] }",
    ] {
        assert_eq!(plan(variant), plan(clean), "{variant}");
    }
}

#[test]
fn defaults_end_with_their_braces() {
    let cabling =
        parse("graph { { node [function=host] edge [speed=1M] s [function=leaf] a -- s } s -- t }")
            .unwrap();
    assert_eq!(
        (cabling.hosts(), cabling.switches()),
        (&["a".to_owned()][..], &["s".to_owned(), "t".to_owned()][..])
    );
    let speeds: Vec<_> = cabling.cables().iter().map(|cable| cable.speed).collect();
    assert_eq!(speeds, [Some(Rate::from_mbps(1)), None]);
}

#[test]
fn globs_name_hosts_and_leave_devices_out() {
    let selection = Selection {
        hosts: vec!["n*".into(), "gpu?".into()],
        exclude: vec!["n2".into(), "con*".into()],
    };
    let cabling = Cabling::parse(
        "graph { s -- { n10 n9 n2 gpu1 gpu22 console } }",
        &selection,
    )
    .unwrap();
    assert_eq!(cabling.hosts(), ["gpu1", "n9", "n10"]);
    assert_eq!(cabling.switches(), ["gpu22", "s"]);
}

#[test]
fn ports_that_are_left_out_get_free_names() {
    let cabling = parse("graph { h [function=host] h -- s -- t; s:swp2 -- t }").unwrap();
    let ports: Vec<_> = cabling
        .ends_of(Device::Switch(0))
        .map(|(_, end)| &end.port)
        .collect();
    assert_eq!(ports, ["swp1", "swp2", "swp3"]);
}

#[test]
fn bad_files_are_refused_with_the_place_and_the_cause() {
    let long_name = format!("h -- {}", "x".repeat(81));
    let group = Vec::from_iter((0..500).map(|n| format!("s{n}"))).join(" ");
    for (third_line, words) in [
        (
            "h -- -- s",
            &["line 3, column 6", "syntax error", "\"-- s\""][..],
        ),
        ("h -- s [speed]", &["line 3", "syntax error"]),
        ("h -- \"s", &["line 3", "syntax error"]),
        ("h - s", &["line 3", "dash"]),
        ("h -- s {", &["line 4", "{ of line 1 is not closed"]),
        ("h -- s }", &["line 4", "after the graph's closing"]),
        (
            "h:a -- s:p\nh:b -- s:p",
            &["line 4", "\"s\":\"p\" is used twice", "line 3"],
        ),
        ("h -- s s:p -- s:p", &["line 3", "used twice"]),
        ("h -- s [speed=fast]", &["line 3: speed: \"fast\""]),
        (
            "h -- s [right_mac=\"1:2\"]",
            &["line 3: right_mac: \"1:2\""],
        ),
        ("h -- s h [function=leaf]", &["no hosts", "--hosts"]),
        ("s -- t", &["line 2", "\"h\" is unreachable"]),
        (
            "g, i [function=host] {g h} -- s\ni -- t",
            &["line 4", "\"i\" is unreachable from \"g\""],
        ),
        (
            "h -- {a b c d e f g i j}",
            &["\"h\" has 9 ports", "limit is 8"],
        ),
        ("h -- \"s\nreload\"", &["line 3", "control character"]),
        (&long_name, &["line 3", "limit of 80 bytes"]),
        (
            &"{".repeat(100_000),
            &["line 3", "nested deeper than the limit of 32"],
        ),
        (
            &format!("{{{group}}} -- {{{group}}}"),
            &["line 3", "limit of 200000"],
        ),
        (&" ".repeat(MAX_FILE_BYTES), &["limit of 16 MiB"]),
    ] {
        let dot = format!("graph {{\nh [function=host]\n{third_line}\n}}");
        assert_refused(try_plan(&dot, &Options::default()), words);
    }
    let chain = generate(mesh(&[258]));
    assert_refused(
        try_plan(&chain, &Options::default()),
        &["\"s0\" and \"s257\"", "limit of 256"],
    );
    assert_refused(parse(""), &["line 1", "graph NAME {"]);
}

#[test]
fn topologies_past_the_limits_are_refused_at_once() {
    for kind in [
        Kind::Hypercube(usize::MAX),
        mesh(&[usize::MAX, 2]),
        fat_tree(2000, 2000, None),
        Kind::Tree {
            fanout: 9,
            levels: 40,
        },
        Kind::Omega {
            radix: 1,
            stages: usize::MAX,
        },
    ] {
        assert_refused(Topology::new(kind).to_dot(), &["limit"]);
    }
}

//! `braid doctor` finds each fault with its remedy, and none where there is none.

use std::ffi::CString;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;
use braid_lab::{Cluster, Fault, Host, Lab, Process};
use braid_tests::{braid, require};
use nix::errno::Errno;
use nix::libc;

use crate::outcome::{Outcome, as_nobody};

/// Whether some problem has the first words, and its remedy the second.
fn finds(doctor: Command, problem: &str, remedy: &str) -> Result<bool> {
    let outcome = Outcome::of(doctor)?;
    let lines: Vec<_> = outcome.stdout.lines().collect();
    let is_it = |[first, next]: &[&str; 2]| {
        first.starts_with("PROBLEM") && first.contains(problem) && next.contains(remedy)
    };
    // Shown if the test fails.
    println!("{}", outcome.stdout);
    Ok(outcome.code == Some(1) && lines.array_windows().any(is_it))
}

fn wait_for_finding(lab: &Lab, node: &Host, problem: &str, remedy: &str) -> Result<()> {
    lab.wait_until(problem, || {
        finds(node.braid_command("doctor"), problem, remedy)
    })
}

#[track_caller]
fn assert_clean(doctor: Command) -> Result<String> {
    let outcome = Outcome::of(doctor)?;
    assert!(
        outcome.code == Some(0) && !outcome.stdout.contains("PROBLEM"),
        "{}{}",
        outcome.stdout,
        outcome.stderr
    );
    Ok(outcome.stdout)
}

#[test]
fn a_sound_cluster_has_no_findings_before_or_after_the_start() -> Result<()> {
    require!();
    let lab = Cluster::one_switch(2, 2).vlans([101, 102]).build(braid())?;
    let [a] = lab.first_hosts();
    assert_clean(a.braid_command("doctor --rail eth1 --rail eth2"))?;
    assert!(a.pins()?.is_empty() && !a.run("ip link")?.contains("trial"));
    lab.start()?;
    lab.wait_until("full redundancy", || Ok(a.braid("health").is_ok()))?;
    assert!(!assert_clean(a.braid_command("doctor"))?.contains("skipped"));
    assert!(assert_clean(as_nobody(&lab, a, "doctor")?)?.contains("takes root"));
    Ok(())
}

#[test]
fn faults_of_the_machine_are_found_without_a_daemon() -> Result<()> {
    require!();
    let lab = Cluster::new(1, 3).build(braid())?;
    let [a] = lab.first_hosts();
    a.run("ethtool -K eth1 gso off")?;
    a.run("ip link set eth2 mtu 9000")?;
    lab.rail("n1", 3).fault(Fault::CarrierLoss)?;
    let flags = format!(
        "--config {} --rail eth9 --pin-dir {}",
        a.config_path().display(),
        a.file("pins").display()
    );
    for (problem, remedy) in [
        ("eth1 has offloads off (gso)", "ethtool -K eth1 gso on"),
        ("eth1 has 1500", "ip link set eth1 mtu 9000"),
        ("eth3 has no carrier", "cable"),
        ("eth9: no such device", "NIC"),
        ("not on a BPF file system", "mount -t bpf"),
    ] {
        assert!(
            finds(a.braid_command(&format!("doctor {flags}")), problem, remedy)?,
            "{problem}"
        );
    }
    Ok(())
}

/// Makes the bpf system call fail as it does on a kernel that was built without it.
fn without_bpf(command: &mut Command) {
    let op = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = [
        op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        op(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_bpf as u32),
        op(
            libc::BPF_RET,
            0,
            libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
        ),
        op(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    // SAFETY: the closure makes one system call, on memory that it owns, and does not allocate.
    unsafe {
        command.pre_exec(move || {
            let program = libc::sock_fprog {
                len: filter.len() as u16,
                filter: filter.as_mut_ptr(),
            };
            Errno::result(libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER,
                &raw const program,
            ))?;
            Ok(())
        })
    };
}

#[test]
fn a_kernel_that_is_too_old_or_lacks_bpf_is_found() -> Result<()> {
    require!();
    let lab = Cluster::new(1, 1).build(braid())?;
    let [a] = lab.first_hosts();
    let mut old = a.shell_command("setarch");
    old.arg("--uname-2.6").arg(braid()).arg("doctor");
    assert!(finds(old, "too old", "6.1")?);
    let mut lacking = a.braid_command("doctor");
    without_bpf(&mut lacking);
    assert!(finds(lacking, "kernel", "CONFIG_BPF_SYSCALL")?);
    Ok(())
}

#[test]
fn a_vlan_that_a_switch_never_carried_is_found() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).vlans([101, 102]).build(braid())?;
    let [a, b] = lab.first_hosts();
    for port in lab.cables_of("sw2").ports() {
        let hook = format!("type filter hook ingress device {port} priority -10");
        lab.switches().nft(&format!(
            "table netdev no_vlan {{\n chain {port} {{\n {hook}\n vlan id 102 drop\n }}\n }}"
        ))?;
    }
    a.start()?;
    b.start()?;
    wait_for_finding(&lab, a, "VLAN 102 on eth2 does not reach", "allow VLAN 102")?;
    assert_eq!(Outcome::of(a.braid_command("health"))?.code, Some(1));
    Ok(())
}

#[test]
fn crossed_cables_are_found() -> Result<()> {
    require!();
    let lab = Cluster::crossed().start(braid())?;
    wait_for_finding(
        &lab,
        lab.host("n1"),
        "our eth1 leads to its eth2",
        "swap the cables",
    )
}

#[test]
fn a_narrow_switch_port_and_a_peer_with_another_mtu_are_found() -> Result<()> {
    require!();
    let lab = Cluster::new(3, 2).mtu(9000).build(braid())?;
    let [a, _, c] = lab.first_hosts();
    lab.rail("n2", 2).fault(Fault::DropLarger(4000))?;
    c.configure("mtu = 1500")?;
    lab.nodes().try_for_each(Host::start)?;
    wait_for_finding(
        &lab,
        a,
        "over eth2 to n2 passes an MTU of only 4000",
        "9022 bytes",
    )?;
    wait_for_finding(&lab, a, "1500 on n3", "same `mtu`")
}

#[test]
fn a_peer_with_another_key_is_found() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2)
        .config("key-file = 'key'")
        .build(braid())?;
    for node in lab.nodes() {
        fs::write(node.file("key"), node.name().repeat(8))?;
        node.start()?;
    }
    wait_for_finding(&lab, lab.host("n1"), "lack our key", "same key file")
}

#[test]
fn an_address_that_competes_with_the_interfaces_is_found() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a] = lab.first_hosts();
    a.run("ip address add 10.9.0.77/24 dev eth2")?;
    wait_for_finding(&lab, a, "eth2 has 10.9.0.77/24", "ip address del")
}

/// Pins a program of this type that gives every frame this verdict.
fn pin_program(node: &Host, kind: u64, verdict: u64) -> Result<String> {
    const LOAD: u32 = 5;
    const PIN: u32 = 6;
    let path = format!("{}/foreign{kind}", node.pin_dir().display());
    let pin = CString::new(&*path)?;
    // r0 = verdict; exit
    let code = [0xb7 | verdict << 32, 0x95];
    let bpf = |command: u32, words: [u64; 3]| {
        // SAFETY: the length is that of `words`, whose pointers are to `code`, `pin` and a literal.
        Errno::result(unsafe {
            libc::syscall(
                libc::SYS_bpf,
                command,
                &raw const words,
                size_of_val(&words),
            )
        })
    };
    node.enter(|| {
        let program = bpf(
            LOAD,
            [kind | 2 << 32, code.as_ptr() as u64, c"MIT".as_ptr() as u64],
        )?;
        bpf(PIN, [pin.as_ptr() as u64, program as u64, 0])?;
        Ok(nix::unistd::close(program as i32)?)
    })?;
    Ok(path)
}

#[test]
fn foreign_programs_are_found_only_ahead_of_ours() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).config("xdp = \"off\"").start(braid())?;
    let [a] = lab.first_hosts();
    let (classifier, xdp) = (pin_program(a, 3, 0)?, pin_program(a, 6, 2)?);
    a.run("tc qdisc replace dev eth1 clsact")?;
    a.run(&format!(
        "tc filter add dev eth1 ingress pref 99 bpf da pinned {classifier}"
    ))?;
    assert_clean(a.braid_command("doctor"))?;

    // With clsact a filter can get ahead of ours; with TCX none can.
    if a.status()?.rails[0].more["hook"] == "clsact" {
        a.run(&format!(
            "tc filter add dev eth1 ingress pref 1 bpf da pinned {classifier}"
        ))?;
        wait_for_finding(
            &lab,
            a,
            "on eth1 runs ahead",
            "tc filter del dev eth1 ingress pref 1",
        )?;
    }
    a.run(&format!("ip link set eth2 xdpgeneric pinned {xdp}"))?;
    wait_for_finding(&lab, a, "on eth2 runs ahead", "bpftool net")
}

#[test]
fn network_managers_that_claim_a_device_are_found() -> Result<()> {
    require!();
    let lab = Cluster::new(2, 2).start(braid())?;
    let [a] = lab.first_hosts();
    // The node has its own mounts, so this hides the machine's /run from it alone.
    a.run("mount -t tmpfs none /run")?;
    let network_file = a.file("10-all.network");
    fs::write(&network_file, "[Network]\nDHCP=yes\n")?;
    let index = |device| Ok::<_, anyhow::Error>(a.link(device)?["ifindex"].take());
    for (dir, index, state) in [
        (
            "/run/NetworkManager/devices",
            index("eth2")?,
            "[device]\nmanaged=true\n".to_owned(),
        ),
        (
            "/run/systemd/netif/links",
            index("braid0")?,
            format!(
                "ADMIN_STATE=configured\nNETWORK_FILE={}\n",
                network_file.display()
            ),
        ),
    ] {
        a.enter(|| {
            Ok(
                fs::create_dir_all(dir)
                    .and_then(|()| fs::write(format!("{dir}/{index}"), state))?,
            )
        })?;
    }
    assert_clean(a.braid_command("doctor"))?;

    let pose_as = |name| {
        symlink(braid(), a.file(name))?;
        let mut command = a.shell_command(a.file(name));
        command
            .args(["events", "--follow"])
            .stdout(std::process::Stdio::null());
        Process::spawn(command)
    };
    let network_manager = pose_as("NetworkManager")?;
    wait_for_finding(&lab, a, "NetworkManager manages eth2", "unmanaged-devices")?;
    drop(network_manager);
    let _networkd = pose_as("systemd-networkd")?;
    wait_for_finding(
        &lab,
        a,
        "networkd configures braid0",
        "KeepConfiguration=static",
    )?;
    fs::write(
        &network_file,
        "[Network]\nDHCP=yes\nKeepConfiguration = static\n",
    )?;
    assert_clean(a.braid_command("doctor")).map(drop)
}

//! One boot of a guest. It sees the host's files, and nothing of the host's network.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::image::{self, Image};
use crate::process::self_contained;

/// Each model gives the guest [`CABLES`] cables with such a NIC on both ends. `braid_lab::Model`
/// lists them in the same order.
const NIC_MODELS: [(&str, Bus); 5] = [
    ("virtio-net-pci", Bus::Pci),
    ("e1000", Bus::Pci),
    ("igb", Bus::Express),
    ("e1000e", Bus::Express),
    ("vmxnet3", Bus::Express),
];
const CABLES: usize = 2;

#[derive(Clone, Copy, PartialEq)]
enum Bus {
    Pci,
    /// Behind a root port of its own, as in a server.
    Express,
}

const KERNEL_OPTIONS: [&str; 4] = [
    "console=ttyS0 loglevel=5",
    // A kernel fault ends the guest, and so fails the run.
    "panic=-1 oops=panic",
    // On a busy host the timer comes late, which the kernel would take for broken hardware.
    "no_timer_check",
    // These only cost time, which is dear under emulation.
    "mitigations=off init_on_alloc=0 cryptomgr.notests",
];

pub struct Guest {
    pub image: Image,
    pub simulated_time: bool,
    pub timeout: Duration,
    /// Otherwise each line of its output starts with its kernel's release.
    pub is_alone: bool,
}

impl Guest {
    /// Boots, runs all of `jobs` as root and powers off. Fails if any job does.
    pub fn run(&self, jobs: &[Command]) -> Result<()> {
        let out = image::directory().join("out");
        fs::create_dir_all(&out)?;
        let scratch = tempfile::tempdir_in(&out)?;
        let status = scratch.path().join("status");
        let console = out.join(format!("console-{}.log", self.image.release));
        let script = self.script(jobs, &out, &status)?;

        let mut qemu = self.machine();
        qemu.arg("-kernel").arg(self.image.kernel());
        qemu.arg("-initrd");
        qemu.arg(self.image.initramfs(scratch.path(), &script)?);
        // The first port is the kernel's console, the second the output of the jobs.
        qemu.args(["-serial", &format!("file:{}", console.display())]);
        qemu.args(["-serial", "stdio"]).stdin(Stdio::null());
        share(&mut qemu, "host", Path::new("/"), "on");
        share(&mut qemu, "modules", &self.image.modules(), "on");
        share(&mut qemu, "out", &out, "off");
        add_nics(qemu.current_dir(&scratch));
        self.wait_for(&mut qemu)?;

        let status = fs::read_to_string(status)
            .ok()
            .with_context(|| format!("the guest crashed; see {}", console.display()))?;
        ensure!(status.trim() == "0", "exit status {}", status.trim());
        Ok(())
    }

    fn machine(&self) -> Command {
        let mut qemu = self.image.qemu();
        qemu.args(["-nodefaults", "-display", "none", "-no-reboot", "-m", "3G"]);
        qemu.args(["-machine", "q35,sata=off,smbus=off"]);
        if self.simulated_time {
            qemu.args(["-accel", "tcg", "-icount", "shift=0,sleep=off"]);
        } else {
            // With a thread for each CPU, QEMU can keep a stale translation of code that the kernel
            // patches, as it does when a program is attached. Both CPUs then trap there for ever.
            let accelerator = if has_kvm() {
                "kvm"
            } else {
                "tcg,thread=single"
            };
            qemu.args(["-accel", accelerator, "-smp", "2"]);
        }
        qemu.args(["-append", &KERNEL_OPTIONS.join(" ")]);
        qemu
    }

    fn script(&self, jobs: &[Command], out: &Path, status: &Path) -> Result<String> {
        let (out, status) = (quote(out)?, quote(status)?);
        let mut script = format!("mount -t 9p -o trans=virtio out {out}\n");
        script += "export BRAID_GUEST=1\nstatus=0\n";
        for job in jobs {
            let words: Result<Vec<_>> = self_contained(job).iter().map(quote).collect();
            script += &format!("{} || status=$?\n", words?.join(" "));
        }
        Ok(script + &format!("echo $status >{status}\n"))
    }

    fn wait_for(&self, qemu: &mut Command) -> Result<()> {
        if !self.is_alone {
            qemu.stdout(Stdio::piped());
        }
        let mut child = qemu.spawn().context("cannot run QEMU")?;
        thread::scope(|scope| {
            if let Some(output) = child.stdout.take() {
                scope.spawn(|| self.label(output));
            }
            self.end(&mut child)
        })
    }

    fn label(&self, output: ChildStdout) {
        for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            println!("{}: {}", self.image.release, String::from_utf8_lossy(&line));
        }
    }

    fn end(&self, child: &mut Child) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        while Instant::now() < deadline {
            if let Some(status) = child.try_wait()? {
                ensure!(status.success(), "QEMU: {status}");
                return Ok(());
            }
            sleep(Duration::from_millis(200));
        }
        child.kill()?;
        child.wait()?;
        bail!("still running after {:?}; raise --timeout", self.timeout)
    }
}

/// Some nested machines offer `/dev/kvm` without hardware support, and a stock kernel hangs there.
fn has_kvm() -> bool {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let in_hardware = cpu.split_whitespace().any(|it| matches!(it, "vmx" | "svm"));
    in_hardware && fs::File::options().write(true).open("/dev/kvm").is_ok()
}

/// A cable is two Unix sockets in QEMU's working directory. Tests find its ends by their MACs.
fn add_nics(qemu: &mut Command) {
    let mut ports = 0;
    for (kind, (model, bus)) in NIC_MODELS.into_iter().enumerate() {
        for (cable, end) in (0..CABLES).flat_map(|cable| [(cable, 0), (cable, 1)]) {
            let [here, there] = [end, 1 - end].map(|end| format!("nic{kind}{cable}{end}"));
            let local = format!("local.type=unix,local.path={here}");
            let remote = format!("remote.type=unix,remote.path={there}");
            let mac = format!("52:54:00:{kind:02x}:{cable:02x}:{end:02x}");
            qemu.args(["-netdev", &format!("dgram,id={here},{local},{remote}")]);
            let mut device = format!("{model},netdev={here},mac={mac},romfile=");
            if bus == Bus::Express {
                ports += 1;
                // Ports would use up the machine's I/O space, which these NICs do without.
                let port = format!("id=port{ports},chassis={ports},hotplug=off,io-reserve=0");
                qemu.args(["-device", &format!("pcie-root-port,{port}")]);
                device += &format!(",bus=port{ports}");
            }
            qemu.args(["-device", &device]);
        }
    }
}

fn share(qemu: &mut Command, tag: &str, path: &Path, readonly: &str) {
    let path = path.display().to_string().replace(',', ",,");
    let access = format!("security_model=none,multidevs=remap,readonly={readonly}");
    qemu.args([
        "-virtfs",
        &format!("local,mount_tag={tag},path={path},{access}"),
    ]);
}

fn quote(word: impl AsRef<std::ffi::OsStr>) -> Result<String> {
    let word = word.as_ref().to_str().context("an argument is not UTF-8")?;
    Ok(shlex::try_quote(word)?.into_owned())
}

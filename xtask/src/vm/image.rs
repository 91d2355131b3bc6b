//! What a guest boots from, and the emulator, all unpacked from Debian's packages.
//!
//! Nothing is installed: a kernel would change how the machine boots, and QEMU and the static
//! busybox conflict with packages that many machines have.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::apt;
use crate::process::{Run, search_path, workspace};

/// From the backports, since Debian 12's own QEMU has no model of igb.
const TOOLS: [&str; 5] = [
    "busybox-static",
    "qemu-system-common",
    "qemu-system-data",
    "qemu-system-x86",
    "seabios",
];

/// What it takes to mount the host's files. The guest loads all other modules from there.
const BOOT_MODULES: [&str; 4] = ["virtio_pci", "9pnet_virtio", "9p", "overlay"];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kernel {
    /// The oldest that Braid supports; attaches by clsact
    #[value(name = "6.1")]
    V6_1,
    /// Attaches by TCX
    #[value(name = "6.12")]
    V6_12,
}

impl Kernel {
    /// The Debian 12 package that depends on the newest build of this kernel.
    fn metapackage(self) -> &'static str {
        match self {
            Self::V6_1 => "linux-image-amd64",
            Self::V6_12 => "linux-image-6.12-amd64",
        }
    }
}

pub struct Image {
    /// The kernel's `uname -r`.
    pub release: String,
    root: PathBuf,
    tools: PathBuf,
}

impl Image {
    /// Downloads and unpacks whatever an earlier run has not.
    pub fn prepare(kernel: Kernel) -> Result<Self> {
        ensure!(cfg!(target_arch = "x86_64"), "guests need an x86-64 host");
        let tools = cached("emulator", |root| apt::unpack_backports(&TOOLS, root))?;
        let root = cached(kernel.metapackage(), |root| {
            apt::unpack(&apt::dependencies(kernel.metapackage())?, root)?;
            kmod("depmod")
                .arg("--basedir")
                .arg(root)
                .arg(release(root)?)
                .run()
        })?;
        Ok(Self {
            release: release(&root)?,
            root,
            tools,
        })
    }

    pub fn kernel(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    pub fn modules(&self) -> PathBuf {
        self.root.join("lib/modules")
    }

    /// The emulator, set to find its libraries and firmware among the unpacked files.
    pub fn qemu(&self) -> Command {
        let tools = self.tools.display();
        let [usr_lib, lib] = ["usr/lib", "lib"].map(|it| format!("{tools}/{it}/x86_64-linux-gnu"));
        let mut qemu = Command::new(self.tools.join("usr/bin/qemu-system-x86_64"));
        qemu.env("QEMU_MODULE_DIR", format!("{usr_lib}/qemu"));
        qemu.env("LD_LIBRARY_PATH", format!("{usr_lib}:{lib}"));
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(self.tools.join(firmware));
        }
        qemu
    }

    /// Makes an initramfs in `scratch` that ends by running the shell script `job`.
    pub fn initramfs(&self, scratch: &Path, job: &str) -> Result<PathBuf> {
        let tree = scratch.join("initramfs");
        let busybox = self.tools.join("bin/busybox");
        fs::create_dir(&tree)?;
        fs::copy(&busybox, tree.join("busybox"))?;
        fs::write(tree.join("job"), job)?;
        fs::write(tree.join("init"), include_str!("init.sh"))?;
        fs::set_permissions(tree.join("init"), PermissionsExt::from_mode(0o755))?;
        let mut names = ["busybox", "job", "init"].map(String::from).to_vec();
        for (order, module) in self.boot_modules()?.iter().enumerate() {
            let name = format!("module-{order:02}");
            fs::copy(module, tree.join(&name))?;
            names.push(name);
        }

        let (list, archive) = (scratch.join("names"), scratch.join("initramfs.cpio"));
        fs::write(&list, names.join("\n"))?;
        Command::new(busybox)
            .args(["cpio", "-o", "-H", "newc"])
            .current_dir(tree)
            .stdin(File::open(list)?)
            .stdout(File::create(&archive)?)
            .read()?;
        Ok(archive)
    }

    /// The files of [`BOOT_MODULES`] and their dependencies, in the order to load them.
    fn boot_modules(&self) -> Result<Vec<PathBuf>> {
        let steps = kmod("modprobe")
            .arg("--dirname")
            .arg(&self.root)
            .args(["--set-version", &self.release, "--show-depends", "--all"])
            .args(BOOT_MODULES)
            .read()?;
        let mut modules = Vec::new();
        for module in steps.lines().filter_map(|it| it.strip_prefix("insmod ")) {
            let module = PathBuf::from(module.trim_end());
            if !modules.contains(&module) {
                modules.push(module);
            }
        }
        Ok(modules)
    }
}

/// Where guests keep their files.
pub fn directory() -> PathBuf {
    workspace().join("target/vm")
}

/// The directory `name`, which `fill` makes once. An interrupted attempt does not count.
fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let path = directory().join(name);
    if !path.exists() {
        fs::create_dir_all(directory())?;
        let partial = tempfile::tempdir_in(directory())?;
        fill(partial.path())?;
        fs::rename(&partial, &path)?;
    }
    Ok(path)
}

fn release(root: &Path) -> Result<String> {
    let entry = fs::read_dir(root.join("lib/modules"))?.next();
    let name = entry.context("the kernel has no modules")??.file_name();
    Ok(name.display().to_string())
}

fn kmod(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", search_path());
    command
}

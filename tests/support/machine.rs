//! A machine that goes wrong under a process: its disk, and its calls to the system.

#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fastrand::Rng;
use tempfile::{TempDir, tempdir};

fn run(command: &mut Command) {
    assert!(command.stdout(Stdio::null()).status().unwrap().success(), "{command:?}");
}

/// Compiles one of the C files here into `directory`, for `LD_PRELOAD`.
pub fn preload(name: &str, directory: &Path) -> PathBuf {
    let source = format!("{}/tests/support/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let library = directory.join(format!("{name}.so"));
    run(Command::new("cc").args(["-shared", "-fPIC", &source, "-o"]).arg(&library));
    library
}

/// A file system of the test's own, on a loop device.
pub struct Disk(TempDir);

impl Disk {
    pub fn is_possible() -> bool {
        let possible = rustix::process::geteuid().is_root() && Path::new("/dev/loop-control").exists();
        if !possible {
            let _ =
                writeln!(std::io::stderr(), "skipped: needs root and loop devices, to mount a file system");
        }
        possible
    }

    pub fn new(size: &str) -> Self {
        let disk = Self(tempdir().unwrap());
        run(Command::new("mkfs.ext4").args(["-q", "-F", "-b4096", "-m0"]).arg(disk.path("image")).arg(size));
        disk.mount()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn mount(self) -> Self {
        fs::create_dir(self.path("mount")).unwrap();
        // No timer may write the journal while the image is being copied.
        let options = "loop,commit=600,noinit_itable";
        run(Command::new("mount").args(["-o", options]).args([self.path("image"), self.path("mount")]));
        self
    }

    /// Where to put a store.
    pub fn store(&self) -> PathBuf {
        self.path("mount/store")
    }

    /// The disk as a loss of power would leave it, once its writer is dead. What was not flushed is
    /// dropped, or with `tear`, each such sector is kept or dropped by chance.
    pub fn without_power(&self, mut tear: Option<&mut Rng>) -> Self {
        const SECTOR_BYTES: usize = 512;
        let after = Self(tempdir().unwrap());
        // The image has only what was sent to the device; the rest is still in the system's cache.
        run(Command::new("cp").args([self.path("image"), after.path("image")]));
        let after = after.mount();
        for name in ["log-0", "log-1", "data.mdb"] {
            let Some(random) = &mut tear else { break };
            let [cached, mut kept] = [self, &after].map(|disk| fs::read(disk.store().join(name)).unwrap());
            kept.resize(cached.len().max(kept.len()), 0);
            for (kept, cached) in kept.chunks_mut(SECTOR_BYTES).zip(cached.chunks(SECTOR_BYTES)) {
                if random.bool() {
                    kept[..cached.len()].copy_from_slice(cached);
                }
            }
            let mut file = File::create(after.store().join(name)).unwrap();
            file.write_all(&kept).and_then(|()| file.sync_all()).unwrap();
        }
        after
    }

    /// Takes all the room there is, but for `spared_bytes`.
    pub fn fill(&self, spared_bytes: u64) {
        let mut ballast = File::options().append(true).create(true).open(self.path("mount/ballast")).unwrap();
        while ballast.write_all(&[1; 1 << 16]).is_ok() {}
        ballast.set_len(ballast.metadata().unwrap().len() - spared_bytes).unwrap();
    }

    pub fn make_room(&self) {
        fs::remove_file(self.path("mount/ballast")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.path("mount")).status();
    }
}

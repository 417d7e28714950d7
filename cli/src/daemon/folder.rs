//! The runtime folder, and the lock that makes it one daemon's.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastsock_session::runtime_dir::{APPS_SOCKET, RETURN_SOCKET};
use rustix::fs::Access;

use crate::control;

/// The lock file, which holds the daemon's pid. It is never removed, or two daemons could lock a
/// file each.
const LOCK: &str = "daemon.lock";
/// The lock file's last line while its daemon drains. The next daemon waits for that to end.
const STOPPING: &str = "stopping\n";
const LOG: &str = "daemon.log";
/// The size of `sun_path`, less its NUL.
const LONGEST_SOCKET_PATH: usize = 107;
/// How long to wait for the lock. A killed daemon holds it until the kernel has finished its exit.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const ELSEWHERE: &str = "set FASTSOCK_DIR to another folder";

/// A locked runtime folder. Dropping it removes the sockets and releases the lock, which the kernel
/// also releases if the daemon is killed.
pub(crate) struct Folder {
    path: PathBuf,
    group: Option<u32>,
    lock: File,
}

impl Folder {
    pub(crate) fn claim(path: &Path, group: Option<u32>) -> Result<Self> {
        let path = std::path::absolute(path)?;
        check_length(&path)?;
        create(&path)?;
        let folder = Self { lock: lock(&path)?, path, group };
        // A folder that the user made keeps its mode: the sockets' own modes guard them.
        if group.is_some() {
            folder.set_access(&folder.path, 0o751)?;
        }
        folder.remove_sockets();
        Ok(folder)
    }

    pub(crate) fn mark_stopping(&self) {
        _ = (&self.lock).write_all(STOPPING.as_bytes());
    }

    pub(crate) fn root(&self) -> &Path {
        &self.path
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub(crate) fn create_log(&self) -> Result<File> {
        let log = private_file().truncate(true).open(self.path(LOG));
        log.with_context(|| format!("cannot write {}", self.path(LOG).display()))
    }

    /// Binds a socket that only this user and the group can reach.
    pub(crate) fn listen(&self, name: &str) -> Result<UnixListener> {
        let path = self.path(name);
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        self.set_access(&path, if self.group.is_some() { 0o660 } else { 0o600 })?;
        Ok(listener)
    }

    fn set_access(&self, path: &Path, mode: u32) -> Result<()> {
        chown(path, None, self.group).with_context(|| {
            format!("cannot give {} to `group`; is this user a member?", path.display())
        })?;
        Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
    }

    fn remove_sockets(&self) {
        for name in [APPS_SOCKET, RETURN_SOCKET, control::SOCKET] {
            _ = fs::remove_file(self.path(name));
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.remove_sockets();
    }
}

/// Checks that a daemon could use this folder, without creating it.
pub(crate) fn check(path: &Path) -> Result<()> {
    let path = std::path::absolute(path)?;
    check_length(&path)?;
    let nearest = path.ancestors().find(|folder| folder.exists()).unwrap_or(&path);
    if nearest == path {
        check_owner(&path)?;
    }
    let may_write = nearest.is_dir() && rustix::fs::access(nearest, Access::WRITE_OK).is_ok();
    ensure!(may_write, "this user cannot write in {}: {ELSEWHERE}", nearest.display());
    Ok(())
}

fn check_length(path: &Path) -> Result<()> {
    let excess = path.join(control::SOCKET).as_os_str().len().saturating_sub(LONGEST_SOCKET_PATH);
    let name = path.display();
    ensure!(excess == 0, "{name} is {excess} bytes too long to hold a Unix socket: {ELSEWHERE}");
    Ok(())
}

/// Creates the folder so that any user can search it, since a server's workers may reattach as
/// another user after a restart.
fn create(path: &Path) -> Result<()> {
    let name = path.display();
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    if let Err(error) =
        made.and_then(|()| DirBuilder::new().recursive(true).mode(0o711).create(path))
    {
        bail!("cannot make the folder {name} ({}): {ELSEWHERE}", error.kind());
    }
    check_owner(path)
}

/// Whoever can write in the folder, or redirect it, can pose as the daemon.
fn check_owner(path: &Path) -> Result<()> {
    let name = path.display();
    let (link, folder) = (path.symlink_metadata()?, path.metadata()?);
    let user = rustix::process::geteuid().as_raw();
    let ours = folder.uid() == user && [user, 0].contains(&link.uid());
    ensure!(ours, "{name} belongs to another user: remove it, or {ELSEWHERE}");
    ensure!(folder.mode() & 0o002 == 0, "anyone may write in {name}: {ELSEWHERE}");
    Ok(())
}

fn lock(folder: &Path) -> Result<File> {
    let path = folder.join(LOCK);
    let cannot = || format!("cannot lock {}", path.display());
    let mut file = private_file().open(&path).with_context(cannot)?;
    let start = Instant::now();
    let is_stopping = || fs::read_to_string(&path).is_ok_and(|text| text.ends_with(STOPPING));
    while file.try_lock().is_err() && (start.elapsed() < LOCK_TIMEOUT || is_stopping()) {
        std::thread::sleep(Duration::from_millis(10));
    }
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => bail!(
            "a daemon (pid {}) is already running in {}: stop it with `fastsock down`, or \
             {ELSEWHERE}",
            fs::read_to_string(&path)?.trim(),
            folder.display()
        ),
        Err(TryLockError::Error(error)) => return Err(error).with_context(cannot),
    }
    file.set_len(0)?;
    writeln!(file, "{}", std::process::id())?;
    Ok(file)
}

pub(super) fn private_file() -> fs::OpenOptions {
    let mut options = File::options();
    options.write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options
}

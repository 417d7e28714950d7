//! Putting `libfastsock.so` into a command, and keeping it out of this process.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use fastsock_session::namespace;

const LIBRARY: &str = "libfastsock.so";
/// The folders that may hold the library, relative to the installation's prefix.
const LIBRARY_FOLDERS: [&str; 3] = ["lib", "lib/x86_64-linux-gnu", "lib64"];

pub(crate) fn on_stack(
    program: impl AsRef<OsStr>,
    host: Option<&str>,
    strict: bool,
) -> Result<Command> {
    let folder = library_folder()?;
    let holds = |byte| folder.as_os_str().as_bytes().contains(&byte);
    ensure!(!holds(b':'), "the loader cannot use a path with a colon: move {}", folder.display());
    let mut command = Command::new(program);
    // LD_PRELOAD is split at spaces too; LD_LIBRARY_PATH is not.
    if holds(b' ') {
        prepend(&mut command, "LD_LIBRARY_PATH", folder.into());
        prepend(&mut command, "LD_PRELOAD", LIBRARY.into());
    } else {
        prepend(&mut command, "LD_PRELOAD", folder.join(LIBRARY).into());
    }
    // The shim sets this default itself, but a program's own `__asan_default_options` replaces it.
    prepend(&mut command, "ASAN_OPTIONS", "verify_asan_link_order=0".into());
    command.envs(host.map(|host| ("FASTSOCK_HOST", host)));
    command.envs(strict.then_some(("FASTSOCK_STRICT", "1")));
    command.envs(namespace::current().map(|cookie| (namespace::VARIABLE, cookie.to_string())));
    Ok(command)
}

/// Executes this program again if the shim is preloaded into it, because DPDK's own sockets must be
/// the kernel's.
pub(crate) fn reexec_without_shim() -> Result<()> {
    let preloads = env::var("LD_PRELOAD").unwrap_or_default();
    let (ours, others): (Vec<_>, Vec<_>) =
        preloads.split([' ', ':']).partition(|library| library.ends_with(LIBRARY));
    if ours.is_empty() {
        return Ok(());
    }
    let mut again = Command::new(env::current_exe()?);
    Err(again.args(env::args_os().skip(1)).env("LD_PRELOAD", others.join(":")).exec().into())
}

fn library_folder() -> Result<PathBuf> {
    let mut own = env::current_exe()?;
    own.pop();
    let installed = LIBRARY_FOLDERS.map(|folder| own.with_file_name(folder));
    let found = [&own].into_iter().chain(&installed).find(|folder| folder.join(LIBRARY).exists());
    found.cloned().with_context(|| {
        let [own, lib] = [&own, &installed[0]].map(|folder| folder.display());
        format!("{LIBRARY} is not in {own} or {lib}: `make build` or `make install` puts it there")
    })
}

fn prepend(command: &mut Command, variable: &str, mut list: OsString) {
    if let Some(rest) = env::var_os(variable).filter(|rest| !rest.is_empty()) {
        list.extend([":".into(), rest]);
    }
    command.env(variable, list);
}

//! Writing the output files that the user names, atomically and without losing an earlier file.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags};
use tempfile::NamedTempFile;

/// Names for files that are open already, such as the one that the shell redirects to.
const DESCRIPTORS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];
/// The mode that `File::create` uses.
const USUAL_MODE: u32 = 0o666;

/// Fails now if `path` could not be written once a long measurement is over, or is an input.
pub fn check_writable<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let mut inputs = inputs.into_iter().filter_map(|input| input.canonicalize().ok());
    let is_input = path.canonicalize().is_ok_and(|path| inputs.any(|input| input == path));
    ensure!(!is_input, "the output would replace {}: give -o another name", path.display());
    ensure!(!path.is_dir(), "{} is a folder: name a file in it", path.display());
    let attempt = || regular_file(path)?.map(|file| temporary_for(&file, USUAL_MODE)).transpose();
    attempt().map(drop).with_context(|| failure(path))
}

/// Writes all of `text` or none. Returns where the file that had this name is now kept.
pub fn write_whole(path: &Path, text: &str) -> Result<Option<PathBuf>> {
    Ok(create(path, USUAL_MODE, text.as_bytes())?.1)
}

/// Creates a file that begins with `start`, and returns it open for more writing. An earlier file
/// of that name is renamed to a backup, whose path is returned too.
pub fn create(path: &Path, mode: u32, start: &[u8]) -> Result<(File, Option<PathBuf>)> {
    let attempt = || -> io::Result<_> {
        let Some(target) = regular_file(path)? else {
            let mut stream = File::options().append(true).create(true).mode(mode).open(path)?;
            return stream.write_all(start).map(|()| (stream, None));
        };
        let (mut temporary, mut backup) = (temporary_for(&target, mode)?, None);
        temporary.write_all(start)?;
        // Another process may take the name between the two steps.
        loop {
            match temporary.persist_noclobber(&target) {
                Ok(file) => return Ok((file, backup)),
                Err(refusal) if refusal.error.kind() == ErrorKind::AlreadyExists => {
                    (temporary, backup) = (refusal.file, back_up(&target)?.or(backup));
                }
                Err(refusal) => return Err(refusal.error),
            }
        }
    };
    attempt().with_context(|| failure(path))
}

/// Replaces a file of our own in one step, and keeps no backup.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    let attempt = || -> io::Result<_> {
        let mut temporary = temporary_for(path, USUAL_MODE)?;
        temporary.write_all(text.as_bytes())?;
        Ok(temporary.persist(path)?)
    };
    attempt().map(drop).with_context(|| failure(path))
}

fn failure(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The regular file that `path` leads to, after any symlinks. `None` for what must be written in
/// place: a pipe, a device, an open descriptor, or a link to a file that does not exist yet.
fn regular_file(path: &Path) -> io::Result<Option<PathBuf>> {
    match path.symlink_metadata() {
        _ if DESCRIPTORS.iter().any(|name| path.starts_with(name)) => Ok(None),
        Ok(entry) if entry.is_symlink() => {
            // The kernel follows the link, so that `fs.protected_symlinks` applies.
            match rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
                Ok(found) => {
                    let name = Path::new("/proc/self/fd").join(found.as_raw_fd().to_string());
                    name.metadata()?.is_file().then(|| name.read_link()).transpose()
                }
                Err(rustix::io::Errno::NOENT) => Ok(None),
                Err(error) => Err(error.into()),
            }
        }
        Ok(entry) if !entry.is_file() => Ok(None),
        _ => Ok(Some(path.to_owned())),
    }
}

/// Renames the file to `NAME.~N~`, as `mv --backup=numbered` would: a glob such as `*.json` does
/// not match that. An empty file, as from `mktemp`, is removed.
fn back_up(path: &Path) -> io::Result<Option<PathBuf>> {
    let attempt = || {
        if path.symlink_metadata()?.len() == 0 {
            return std::fs::remove_file(path).map(|()| None);
        }
        let backup = reserve_backup(path)?;
        std::fs::rename(path, &backup).inspect_err(|_| _ = std::fs::remove_file(&backup))?;
        Ok(Some(backup))
    };
    attempt()
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

/// Makes an empty file with a number above that of every backup of `path`.
fn reserve_backup(path: &Path) -> io::Result<PathBuf> {
    let prefix = format!("{}.~", path.file_name().unwrap_or_default().display());
    let numbers =
        std::fs::read_dir(folder_of(path)).into_iter().flatten().flatten().filter_map(|it| {
            it.file_name().to_str()?.strip_prefix(&prefix)?.strip_suffix('~')?.parse::<u32>().ok()
        });
    let mut number = u64::from(numbers.max().unwrap_or(0));
    loop {
        number += 1;
        let backup = path.with_added_extension(format!("~{number}~"));
        match File::create_new(&backup) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            outcome => return outcome.map(|_| backup),
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn temporary_for(path: &Path, mode: u32) -> io::Result<NamedTempFile> {
    let temporary = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(mode))
        .tempfile_in(folder_of(path));
    // The temporary file's random name would only confuse an error message.
    temporary.map_err(|error| error.kind().into())
}

#[cfg(test)]
mod tests {
    use std::fs::read_to_string;

    use super::*;

    fn contents(folder: &Path) -> Vec<String> {
        let entries = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
        let describe = |it: std::fs::DirEntry| {
            format!("{}: {}", it.file_name().display(), read_to_string(it.path()).unwrap())
        };
        let mut all: Vec<_> = entries.map(describe).collect();
        all.sort();
        all
    }

    #[test]
    fn an_output_needs_a_folder_and_must_not_be_an_input() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("result.json");
        write_whole(&path, "{}").unwrap();
        assert!(check_writable(&folder.path().join("missing/result.json"), []).is_err());
        assert!(check_writable(&path, [&*path]).is_err() && check_writable(&path, []).is_ok());
    }

    #[test]
    fn each_earlier_file_is_kept_under_a_higher_number() {
        let folder = tempfile::tempdir().unwrap();
        let (path, named) = (folder.path().join("r.json"), |name| folder.path().join(name));
        let backups = ["", "a", "b", "c"].map(|text| write_whole(&path, text).unwrap());
        assert_eq!(backups, [None, None, Some(named("r.json.~1~")), Some(named("r.json.~2~"))]);
        std::fs::remove_file(named("r.json.~1~")).unwrap();
        write_whole(&path, "d").unwrap();
        replace(&path, "e").unwrap();
        assert_eq!(contents(folder.path()), ["r.json.~2~: b", "r.json.~3~: c", "r.json: e"]);
    }

    #[test]
    fn a_link_stays_and_its_target_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("latest");
        std::os::unix::fs::symlink("real", &link).unwrap();
        ["a", "b"].iter().for_each(|text| _ = write_whole(&link, text).unwrap());
        assert_eq!(contents(folder.path()), ["latest: b", "real.~1~: a", "real: b"]);
        assert!(link.is_symlink());
    }

    #[test]
    fn an_open_descriptor_is_appended_to() {
        let mut log = NamedTempFile::new().unwrap();
        log.write_all(b"a").unwrap();
        let name = format!("/dev/fd/{}", log.as_raw_fd());
        assert_eq!(write_whole(name.as_ref(), "b").unwrap(), None);
        assert_eq!(read_to_string(&log).unwrap(), "ab");
    }

    #[test]
    fn writers_that_race_for_a_name_lose_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("r");
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let write = move |turn| _ = write_whole(path, &format!("{writer}{turn}")).unwrap();
                scope.spawn(move || (10..35).for_each(write));
            }
        });
        let all = contents(folder.path());
        let texts: std::collections::HashSet<_> =
            all.iter().map(|it| &it[it.len() - 3..]).collect();
        assert_eq!((all.len(), texts.len()), (100, 100));
    }
}

//! Reading and writing the files that the user names.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const LARGEST_FILE: u64 = 64 << 20;

/// A stray byte in a mail's signature does no harm.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    let read =
        std::fs::File::open(path).and_then(|it| it.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    let size = read.with_context(|| format!("cannot read {name}"))? as u64;
    ensure!(size <= LARGEST_FILE, "{name} is over {} MiB: give fewer runs", LARGEST_FILE >> 20);
    ensure!(!bytes.contains(&0), "{name} is not UTF-8 text: save it as that");
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Fails now if `path` could not be written once a long measurement is over, or is an input.
pub fn check_writable<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let mut inputs = inputs.into_iter().filter_map(|input| input.canonicalize().ok());
    let is_input = path.canonicalize().is_ok_and(|path| inputs.any(|input| input == path));
    ensure!(!is_input, "the output would replace {}: give -o another name", path.display());
    ensure!(!path.is_dir(), "{} is a folder: name a file in it", path.display());
    if is_special(path) { Ok(()) } else { draft_for(path).map(drop) }
}

/// Replaces the file at `path` in one step, so that a failure leaves the old one.
pub fn write_whole(path: &Path, text: &str) -> Result<()> {
    let failure = || format!("cannot write {}", path.display());
    if is_special(path) {
        return std::fs::write(path, text).with_context(failure);
    }
    let mut draft = draft_for(path)?;
    draft.write_all(text.as_bytes()).with_context(failure)?;
    draft.persist(path).map(drop).map_err(|refusal| refusal.error).with_context(failure)
}

/// A link, a pipe or a device, such as `/dev/stdout`, which must not be replaced.
fn is_special(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| !file.is_file())
}

fn draft_for(path: &Path) -> Result<tempfile::NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(folder.unwrap_or(Path::new(".")))
        .map_err(|error| anyhow::anyhow!("cannot write {}: {}", path.display(), error.kind()))
}

#[test]
fn an_output_needs_a_folder_and_must_not_be_an_input() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("result.json");
    write_whole(&path, "{}").unwrap();
    assert!(check_writable(&folder.path().join("missing/result.json"), []).is_err());
    assert!(check_writable(&path, [&*path]).is_err() && check_writable(&path, []).is_ok());
}

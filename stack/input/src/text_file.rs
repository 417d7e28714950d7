//! Reading a text file that a user names, up to a limit.
//!
//! `longest` is the limit in bytes, and `remedy` tells the user what to do about a longer file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

/// The most bytes in a file of routes or rules, or in a result.
pub const LONGEST_FILE: u64 = 512 << 20;

/// Reads a file of UTF-8.
pub fn read_file(path: &Path, longest: u64, remedy: &str) -> io::Result<String> {
    let name = path.display().to_string();
    read_text(open(path, &name, longest, remedy)?, &name, longest, remedy)
}

/// Reads a stream of UTF-8, which messages call `name`.
pub fn read_text(source: impl Read, name: &str, longest: u64, remedy: &str) -> io::Result<String> {
    let mut text = String::new();
    read_bounded(source, name, longest, remedy, |input| input.read_to_string(&mut text))?;
    refuse_nul(text.as_bytes(), name).map(|()| text)
}

/// Reads a text file without decoding it, for a caller that can bear stray bytes.
pub fn read_undecoded(path: &Path, longest: u64, remedy: &str) -> io::Result<Vec<u8>> {
    let (name, mut bytes) = (path.display().to_string(), Vec::new());
    let file = open(path, &name, longest, remedy)?;
    read_bounded(file, &name, longest, remedy, |input| input.read_to_end(&mut bytes))?;
    refuse_nul(&bytes, &name).map(|()| bytes)
}

/// NUL is valid UTF-8, but in a text file it is a block that a crash has zeroed. Within a comment
/// it would hide the lines that were lost.
fn refuse_nul(bytes: &[u8], name: &str) -> io::Result<()> {
    if bytes.contains(&0) { Err(not_text(name)) } else { Ok(()) }
}

/// A regular file that is too long is refused without being read.
fn open(path: &Path, name: &str, longest: u64, remedy: &str) -> io::Result<File> {
    let file = File::open(path).map_err(|error| unreadable(name, &error))?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > longest) {
        return Err(too_long(name, longest, remedy));
    }
    Ok(file)
}

fn read_bounded(
    source: impl Read,
    name: &str,
    longest: u64,
    remedy: &str,
    read: impl FnOnce(&mut dyn Read) -> io::Result<usize>,
) -> io::Result<()> {
    let mut input = BufReader::new(source).take(longest + 1);
    // `/dev/zero` would otherwise fill memory up to the limit.
    refuse_nul(input.fill_buf().map_err(|error| unreadable(name, &error))?, name)?;
    match read(&mut input) {
        // This comes first, since the limit may have cut a character in two.
        _ if input.limit() == 0 => Err(too_long(name, longest, remedy)),
        Err(error) if error.kind() == ErrorKind::InvalidData => Err(not_text(name)),
        outcome => outcome.map(drop).map_err(|error| unreadable(name, &error)),
    }
}

/// The error for a file that is compressed, binary, or in another encoding.
pub fn not_text(name: &str) -> io::Error {
    let message = format!("{name} is not UTF-8 text: unpack it, or save it as that");
    io::Error::new(ErrorKind::InvalidData, message)
}

fn unreadable(name: &str, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {name}: {error}"))
}

fn too_long(name: &str, longest: u64, remedy: &str) -> io::Error {
    io::Error::new(
        ErrorKind::FileTooLarge,
        format!("{name} is over {} MiB: {remedy}", longest >> 20),
    )
}

#[test]
fn text_is_read_up_to_the_limit_and_anything_else_is_refused_with_its_cause() {
    let read = |bytes: &[u8]| read_text(bytes, "it", 4, "split it").map_err(|it| it.to_string());
    assert_eq!(read("5 µ".as_bytes()), Ok("5 µ".to_owned()));
    for long in ["12345", "1234µ"] {
        assert!(read(long.as_bytes()).unwrap_err().ends_with("MiB: split it"), "{long}");
    }
    let (gzip, latin_1, utf_16, unmarked_utf_16) =
        (b"\x1f\x8b\x08\x08", b"5 \xb5s", b"\xff\xfea\0", b"a\0b\0");
    for bytes in [gzip, latin_1, utf_16, unmarked_utf_16] {
        assert!(read(bytes).unwrap_err().starts_with("it is not UTF-8 text"), "{bytes:?}");
    }
    let zeroed_block =
        read_text(io::repeat(b'#').take(9000).chain(&b"\0\n"[..]), "it", 1 << 20, "");
    assert_eq!(zeroed_block.unwrap_err().kind(), ErrorKind::InvalidData);
    let endless = read_text(io::repeat(0), "it", LONGEST_FILE, "");
    assert_eq!(endless.unwrap_err().kind(), ErrorKind::InvalidData);
}

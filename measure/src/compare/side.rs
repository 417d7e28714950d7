//! What the user means by OLD and NEW.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::git::Commit;
use super::live::stand::Stand;
use super::sample::Sample;
use super::{Workload, logs, saved};

const LARGEST_FILE: u64 = 64 << 20;
const KINDS: &str = "a result of fastsock's, the output of iperf3 or wrk, a config, a stand file, a \
                     build folder or a git revision";

pub enum Side {
    /// With the workload that would repeat it, if that is known.
    Recorded(Sample, Option<Workload>),
    Stand(Stand),
    Folder(PathBuf),
    Revision(Commit),
}

impl Side {
    /// A path wins over a revision of the same name.
    pub fn identify(name: &str) -> Result<Self> {
        let path = Path::new(name);
        if path.is_dir() {
            Ok(Self::Folder(path.canonicalize()?))
        } else if path.exists() {
            Self::of_file(path, &read_text(path)?).with_context(|| name.to_owned())
        } else {
            let commit = Commit::find(name);
            commit.map(Self::Revision).with_context(|| {
                format!("{name:?} is no file, folder or git revision here: give {KINDS}")
            })
        }
    }

    fn of_file(path: &Path, text: &str) -> Result<Self> {
        ensure!(!text.trim_start_matches('\u{feff}').trim().is_empty(), "it is empty");
        let is_named_toml = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"));
        if is_named_toml || text.parse::<toml::Table>().is_ok() {
            return Stand::parse(path, text).map(Self::Stand);
        }
        if saved::is_ours(text) {
            return saved::read(text).map(|(sample, workload)| Self::Recorded(sample, workload));
        }
        match logs::read(text)? {
            Some(sample) => Ok(Self::Recorded(sample, None)),
            None => bail!("it is nothing that can be compared: give {KINDS}"),
        }
    }
}

/// A stray byte in a mail's signature does no harm.
pub fn read_text(path: &Path) -> Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    let read =
        std::fs::File::open(path).and_then(|it| it.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    let size = read.with_context(|| format!("cannot read {name}"))? as u64;
    ensure!(size <= LARGEST_FILE, "{name} is over {} MiB: give fewer runs", LARGEST_FILE >> 20);
    ensure!(!bytes.contains(&0), "{name} is not UTF-8 text: save it as that");
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

//! What the user means by OLD and NEW.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fastsock_report::files::read_text;

use crate::live::git::Commit;
use crate::live::stand::Stand;
use crate::recorded::{logs, results};
use crate::sample::Sample;
use crate::workload::Workload;

const KINDS: &str = "a result of fastsock's, the output of iperf3 or wrk, a config, a stand file, a \
                     build folder or a git revision";

pub enum Side {
    /// Runs that were read from a file, with the workload that would repeat them, if that is known.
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
        if results::is_ours(text) {
            return results::read(text).map(|(sample, workload)| Self::Recorded(sample, workload));
        }
        match logs::read(text)? {
            Some(sample) => Ok(Self::Recorded(sample, None)),
            None => bail!("it is nothing that can be compared: give {KINDS}"),
        }
    }
}

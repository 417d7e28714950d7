//! What the user means by OLD and NEW.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fastsock_input::text_file::{not_text, read_undecoded};

use crate::live::git::Commit;
use crate::live::stand::{LONGEST_FILE, Stand};
use crate::recorded::{logs, results};
use crate::sample::Sample;
use crate::workload::Workload;

const KINDS: &str = "a result of fastsock's, the output of iperf3 or wrk, a config, a stand file, a \
                     build folder or a git revision";

pub(crate) enum Side {
    /// Runs that were read from a file, with the workload that would repeat them, if that is known.
    Recorded(Sample, Option<Workload>),
    Stand(Stand),
    Folder(PathBuf),
    Revision(Commit),
}

impl Side {
    /// A path wins over a revision of the same name.
    pub(crate) fn identify(name: &str) -> Result<Self> {
        let path = Path::new(name);
        if path.is_dir() {
            Ok(Self::Folder(path.canonicalize()?))
        } else if path.exists() {
            match String::from_utf8(read_undecoded(path, LONGEST_FILE, "give fewer runs")?) {
                Ok(text) => Self::of_file(path, &text).with_context(|| name.to_owned()),
                Err(error) => Self::of_mailed_log(name, error.as_bytes()),
            }
        } else {
            let commit = Commit::find(name);
            commit.map(Self::Revision).with_context(|| {
                format!("{name:?} is no file, folder or git revision here: give {KINDS}")
            })
        }
    }

    /// Only a log may have bytes that are not UTF-8, since mail adds them to what is pasted.
    fn of_mailed_log(name: &str, bytes: &[u8]) -> Result<Self> {
        let sample =
            logs::read(&String::from_utf8_lossy(bytes)).with_context(|| name.to_owned())?;
        Ok(Self::Recorded(sample.ok_or_else(|| not_text(name))?, None))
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

#[test]
fn only_a_log_may_have_stray_bytes() {
    let identify = |bytes: &[u8]| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Side::identify(file.path().to_str().unwrap())
    };
    let log = identify(b"[5] 0.00-1.00\xa0sec 9.99 MBytes 100 Mbits/sec receiver\n-- \nRen\xe9");
    assert!(matches!(log, Ok(Side::Recorded(sample, None)) if sample.runs[0].value == 1e8));
    let stand = identify(b"# Ren\xe9\nclient = ''");
    assert!(stand.is_err_and(|error| error.to_string().contains("is not UTF-8 text")));
}

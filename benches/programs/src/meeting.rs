//! Starting two programs' measurements together, although one takes longer to get ready.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io, process};

use fastsock::Lcore;

const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// `auto` moves an idle connection to the native engine within this time, so both programs start there.
const LEAST_WAIT: Duration = Duration::from_secs(3);

/// Each program leaves one file in `folder`. Earlier pairs have left an even number.
pub(crate) fn meet(folder: &Path, lcore: &mut Lcore) -> io::Result<()> {
    let began = Instant::now();
    while began.elapsed() < LEAST_WAIT {
        lcore.poll(Some(POLL_INTERVAL));
    }
    fs::write(folder.join(process::id().to_string()), "")?;
    while fs::read_dir(folder)?.count() % 2 == 1 {
        lcore.poll(Some(POLL_INTERVAL));
    }
    Ok(())
}

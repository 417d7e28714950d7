//! Revisions of the user's repository, built in work trees of our own.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::driver::Driver;
use crate::process::{ProcessGroup, shell};

const FASTSOCK_BUILD: &str = "cargo build-product";
const LONGEST_BUILD: Duration = Duration::from_secs(6 * 3600);
/// Variables that are removed from our commands' environment. Inside a git hook or alias they would
/// point at the user's own files.
const LOCATION_VARIABLES: [&str; 4] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "CARGO_TARGET_DIR"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    pub subject: String,
}

impl Commit {
    /// `None` if there is no such revision, or no repository here.
    pub fn find(revision: &str) -> Option<Self> {
        let here = Path::new(".");
        let wanted = format!("{revision}^{{commit}}");
        let id = git(here, &["rev-parse", "--verify", "--end-of-options", &wanted]).ok()?;
        let subject =
            git(here, &["log", "-1", "--no-show-signature", "--format=%s", &id, "--"]).ok()?;
        Some(Self { id, subject: subject.replace(char::is_control, " ") })
    }

    pub fn is_ancestor_of(&self, other: &Self) -> bool {
        git(Path::new("."), &["merge-base", "--is-ancestor", &self.id, &other.id]).is_ok()
    }

    /// The commits from `bad` back to the `good` ones. Those that best halve the range come first.
    pub fn suspects(bad: &str, good: &[&str]) -> Result<Vec<String>> {
        let arguments = [&["rev-list", "--bisect-all", bad, "--not"], good, &["--"]].concat();
        let list = git(Path::new("."), &arguments)?;
        Ok(list.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect())
    }
}

impl std::fmt::Display for Commit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{:.12} {}", self.id, self.subject)
    }
}

/// The cache folder in which the current repository's revisions are checked out and built. It is
/// locked for one process at a time.
pub(crate) struct BuildCache {
    folder: PathBuf,
    pub build: String,
    _lock: File,
}

impl BuildCache {
    /// `sample` is a commit to recognise fastsock's own repository by.
    pub(crate) fn open(build: Option<&str>, sample: &Commit) -> Result<Self> {
        let here = Path::new(".");
        let is_fastsock = || {
            let aliases = git(here, &["show", &format!("{}:.cargo/config.toml", sample.id)]);
            aliases.is_ok_and(|aliases| aliases.contains("build-product"))
        };
        let build = match build {
            Some(build) => build,
            None if is_fastsock() => FASTSOCK_BUILD,
            None => bail!(
                "say how to build this repository: --build 'make', or --build true for not at all"
            ),
        };
        let store = Path::new(&git(here, &["rev-parse", "--git-common-dir"])?).canonicalize()?;
        let mut name = DefaultHasher::new();
        store.hash(&mut name);
        // The folder is outside the checkout, so that no build finds the checkout's settings above
        // itself.
        let folder = cache_folder()?.join(format!("fastsock/{:016x}", name.finish()));
        let lock = fs::create_dir_all(&folder).and_then(|()| File::create(folder.join("lock")));
        let lock = lock.with_context(|| format!("cannot write in {}", folder.display()))?;
        ensure!(
            lock.try_lock().is_ok(),
            "another compare or bisect is building this repository: wait for it to end"
        );
        Ok(Self { folder, build: build.to_owned(), _lock: lock })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Puts `commit` in the tree called `name`. Ignored files stay, so that builds are incremental.
    pub(crate) fn check_out(&self, name: &str, commit: &Commit) -> Result<PathBuf> {
        let tree = self.path(name);
        // Without its own `.git`, git would act on any repository above the tree.
        let is_reused = tree.join(".git").is_file()
            && git(&tree, &["checkout", "--quiet", "--force", "--detach", &commit.id]).is_ok()
            && git(&tree, &["clean", "--quiet", "--force", "-d"]).is_ok();
        if !is_reused {
            self.remove(name);
            let path = tree.to_string_lossy();
            git(
                Path::new("."),
                &["worktree", "add", "--force", "--force", "--detach", &path, &commit.id],
            )?;
        }
        if tree.join(".gitmodules").is_file() {
            git(&tree, &["submodule", "--quiet", "update", "--init", "--recursive", "--force"])?;
        }
        Ok(tree)
    }

    pub(crate) fn build(&self, tree: &Path, commit: &Commit, driver: &Driver) -> Result<()> {
        (driver.tell)(&format!("building {commit}"));
        let mut command = shell(&self.build);
        run_in(&mut command, tree).env("BUILD", tree);
        ProcessGroup::start("the build", command)?.finish(LONGEST_BUILD, &driver.stop)
    }

    pub(crate) fn remove(&self, name: &str) {
        let tree = self.path(name);
        _ = fs::remove_dir_all(&tree);
        _ = git(
            Path::new("."),
            &["worktree", "remove", "--force", "--force", &tree.to_string_lossy()],
        );
    }
}

fn cache_folder() -> Result<PathBuf> {
    let chosen =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let usual = || std::env::home_dir().map(|home| home.join(".cache"));
    chosen.or_else(usual).context("there is no folder to build in: set XDG_CACHE_HOME")
}

fn run_in<'a>(command: &'a mut Command, folder: &Path) -> &'a mut Command {
    for variable in LOCATION_VARIABLES {
        command.env_remove(variable);
    }
    command.current_dir(folder)
}

fn git(folder: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    run_in(&mut command, folder).args(["-c", "core.hooksPath=/dev/null"]).args(arguments);
    let output = command.stdin(Stdio::null()).output().context("cannot run git")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "git {} failed: {}", arguments[0], complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

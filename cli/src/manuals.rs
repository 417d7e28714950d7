//! Man pages and shell completions, made from the commands' own help.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/fastsock"),
    (Shell::Fish, "fish/vendor_completions.d/fastsock.fish"),
    (Shell::Zsh, "zsh/site-functions/_fastsock"),
];

const CLOSING: &str = "\
.SH \"EXIT STATUS\"
0 for success, 1 for a regression or a failed check, and 2 if the command could not run.
.SH \"SEE ALSO\"
The manual is in \\fIshare/doc/fastsock\\fR, under the prefix that fastsock is installed in.
\\fIconfiguration.md\\fR there describes the config file.
";

pub(crate) fn write(command: &Command, share: &Path) -> Result<()> {
    let mut command = public(command);
    for (shell, file) in COMPLETIONS {
        clap_complete::generate(shell, &mut command, "fastsock", &mut create(&share.join(file))?);
    }
    write_pages(&command, &share.join("man/man1"))
}

/// The command without its hidden subcommands, which completions would otherwise offer.
fn public(command: &Command) -> Command {
    Command::new("fastsock")
        .version(env!("CARGO_PKG_VERSION"))
        .about(command.get_about().cloned().unwrap_or_default())
        .after_help(command.get_after_help().cloned().unwrap_or_default())
        .subcommands(command.get_subcommands().filter(|it| !it.is_hide_set()).cloned())
        .subcommand_required(true)
        .disable_help_subcommand(true)
}

fn write_pages(command: &Command, folder: &Path) -> Result<()> {
    let page = Man::new(command.clone()).source(concat!("fastsock ", env!("CARGO_PKG_VERSION")));
    let mut file = create(&folder.join(page.get_filename()))?;
    page.render(&mut file)?;
    file.write_all(CLOSING.as_bytes())?;
    command.get_subcommands().try_for_each(|command| write_pages(command, folder))
}

fn create(path: &Path) -> Result<File> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    made.and_then(|()| File::create(path))
        .with_context(|| format!("cannot write {}", path.display()))
}

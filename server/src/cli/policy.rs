//! The policy as a file in git.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use countersign_core::policy::Policy;
use countersign_gate::{Comparison, USUAL_CALLS};
use countersign_types::escape::visible;
use countersign_types::words::{counted, grouped};

use super::{OPERATOR, Target};
use crate::text_file::TextFile;

#[derive(Subcommand)]
pub enum Command {
    /// Print the policy in force
    Export {
        /// An earlier version instead
        #[arg(long, value_name = "NUMBER")]
        version: Option<i64>,
    },
    /// Show how a file differs from the policy in force, and what it widens
    Diff(Draft),
    /// List the recorded calls to which a file would give another verdict
    Replay {
        #[command(flatten)]
        draft: Draft,
        /// How many of the latest calls
        #[arg(long, value_name = "COUNT", default_value_t = USUAL_CALLS)]
        calls: u64,
    },
    /// Ask the admins to install a file, and print the address of its card
    Propose(Draft),
}

#[derive(Args)]
pub struct Draft {
    /// By default, the configuration's policy file
    file: Option<PathBuf>,
}

pub(super) async fn run(target: &Target, command: Command) -> Result<()> {
    let ((config, gate, tenant), mut out) = (target.open().await?, io::stdout());
    let read = async |Draft { file }| {
        let file = TextFile::read(file.as_deref().unwrap_or(config.policy_path(&tenant)?))?;
        // This names the file in an error.
        let policy = Policy::load(&file.text, &config.settings.platform(&tenant))
            .map_err(|mistake| file.error(mistake))?;
        policy.warnings.iter().for_each(|warning| eprintln!("warning: {}", file.report(warning)));
        anyhow::Ok(file.text)
    };
    match command {
        Command::Export { version } => {
            write!(out, "{}", gate.policy_source(&tenant, version).await?.1)?
        }
        Command::Diff(draft) => show(&gate.compare(&tenant, &read(draft).await?).await?)?,
        Command::Replay { draft, calls } => {
            let comparison = gate.compare(&tenant, &read(draft).await?).await?;
            let replayed = gate.replay(&tenant, &comparison, calls, progress).await?;
            for shift in &replayed.shifts {
                let lines: Vec<_> = shift.to_string().lines().map(visible).collect();
                writeln!(out, "{}: {}", counted(shift.count, "call"), lines.join("\n"))?;
            }
            writeln!(
                out,
                "{} of the last {} would change.",
                grouped(replayed.changed),
                counted(replayed.calls, "call")
            )?;
        }
        Command::Propose(draft) => {
            let id = gate.propose_policy(&tenant, &read(draft).await?, OPERATOR).await?;
            writeln!(out, "{}", gate.url_of(id))?;
            eprintln!("It takes effect once it is approved there.");
        }
    }
    Ok(())
}

fn progress(done: u64, all: u64) {
    if io::stderr().is_terminal() {
        eprint!(
            "\rReplayed {} of {}{}",
            grouped(done),
            grouped(all),
            if done == all { "\n" } else { "" }
        );
    }
}

fn show(Comparison { version, diff, widenings, quotas, .. }: &Comparison) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if diff.hunks.is_empty() {
        eprintln!("That is version {version}, which is in force.");
        return Ok(());
    }
    writeln!(out, "--- version {version}, in force\n+++ the file")?;
    for hunk in &diff.hunks {
        writeln!(out, "@@ -{} +{} @@", hunk.old_start, hunk.new_start)?;
        hunk.text.lines().try_for_each(|line| writeln!(out, "{}", visible(line)))?;
    }
    writeln!(
        out,
        "\n{}",
        if widenings.is_empty() { "It widens nothing." } else { "It widens the policy:" }
    )?;
    widenings.iter().try_for_each(|it| writeln!(out, "  {}", visible(it)))?;
    quotas.iter().try_for_each(|quota| writeln!(out, "It needs {quota}."))
}

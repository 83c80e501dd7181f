//! `countersign policy`: exports, compares, replays and proposes a policy that is kept as a file.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use countersign_core::policy::Policy;
use countersign_disk::text_file::TextFile;
use countersign_gate::{DEFAULT_REPLAY_CALLS, PolicyComparison};
use countersign_types::escape::escape_hidden;
use countersign_types::format::{format_count, format_number};

use super::{OPERATOR, TenantOptions};

#[derive(Subcommand)]
pub enum Command {
    /// Print the policy in force
    Export {
        /// Print this earlier version instead
        #[arg(long, value_name = "NUMBER")]
        version: Option<i64>,
    },
    /// Show how a file differs from the policy in force, and what it widens
    Diff(PolicyFileArg),
    /// List the recorded calls to which a file would give another verdict
    Replay {
        #[command(flatten)]
        draft: PolicyFileArg,
        /// How many of the latest calls to replay
        #[arg(long, value_name = "COUNT", default_value_t = DEFAULT_REPLAY_CALLS)]
        calls: u64,
    },
    /// Ask the admins to install a file, and print the address of its card
    Propose(PolicyFileArg),
}

#[derive(Args)]
pub struct PolicyFileArg {
    /// The policy file; by default, the one that the configuration names
    file: Option<PathBuf>,
}

pub(super) async fn run(target: &TenantOptions, command: Command) -> Result<()> {
    let (config, gate, tenant) = target.open().await?;
    let mut out = io::stdout();
    let read = async |PolicyFileArg { file }| {
        let file = TextFile::read(file.as_deref().unwrap_or(config.policy_path(&tenant)?))?;
        // Load the policy here first, so that an error names the file.
        let policy = Policy::load(&file.text, &config.settings.platform(&tenant))
            .map_err(|diagnostic| file.error(diagnostic))?;
        policy.warnings.iter().for_each(|warning| eprintln!("warning: {}", file.report(warning)));
        anyhow::Ok(file.text)
    };
    match command {
        Command::Export { version } => {
            write!(out, "{}", gate.governance.policy_source(&tenant, version).await?.1)?
        }
        Command::Diff(draft) => {
            print_comparison(&gate.governance.compare_policy(&tenant, &read(draft).await?).await?)?
        }
        Command::Replay { draft, calls } => {
            let comparison = gate.governance.compare_policy(&tenant, &read(draft).await?).await?;
            let replayed =
                gate.governance.replay_calls(&tenant, &comparison, calls, print_progress).await?;
            for change in &replayed.changes {
                let lines: Vec<_> = change.to_string().lines().map(escape_hidden).collect();
                writeln!(out, "{}: {}", format_count(change.count, "call"), lines.join("\n"))?;
            }
            writeln!(
                out,
                "{} of the last {} would change.",
                format_number(replayed.changed),
                format_count(replayed.calls, "call")
            )?;
        }
        Command::Propose(draft) => {
            let id = gate.governance.propose_policy(&tenant, &read(draft).await?, OPERATOR).await?;
            writeln!(out, "{}", gate.public_url.card(id))?;
            eprintln!("The policy takes effect once it is approved there.");
        }
    }
    Ok(())
}

fn print_progress(done: u64, total: u64) {
    if io::stderr().is_terminal() {
        eprint!(
            "\rReplayed {} of {}{}",
            format_number(done),
            format_number(total),
            if done == total { "\n" } else { "" }
        );
    }
}

fn print_comparison(
    PolicyComparison { version, diff, widenings, requirements, .. }: &PolicyComparison,
) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if diff.hunks.is_empty() {
        eprintln!("That is version {version}, which is in force.");
        return Ok(());
    }
    writeln!(out, "--- version {version}, in force\n+++ the file")?;
    for hunk in &diff.hunks {
        writeln!(out, "@@ -{} +{} @@", hunk.old_start, hunk.new_start)?;
        hunk.text.lines().try_for_each(|line| writeln!(out, "{}", escape_hidden(line)))?;
    }
    writeln!(
        out,
        "\n{}",
        if widenings.is_empty() {
            "The change widens nothing."
        } else {
            "The change counts as a widening:"
        }
    )?;
    widenings.iter().try_for_each(|widening| writeln!(out, "  {}", escape_hidden(widening)))?;
    requirements.iter().try_for_each(|requirement| writeln!(out, "The change needs {requirement}."))
}

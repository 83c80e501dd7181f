//! The log, for those who keep or check it.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use countersign_core::term;
use countersign_gate::Erased;
use countersign_types::audit::Filter;
use countersign_types::escape::visible;
use countersign_types::words::counted;
use countersign_types::{ActionId, Facet, Format};

use super::{OPERATOR, Target};
use crate::data_folder;

#[derive(Subcommand)]
pub enum Command {
    /// Print the log, or the actions that the filters find
    Export {
        #[arg(long, default_value = "jsonl", value_parser = formats())]
        format: Format,
        #[command(flatten)]
        filters: Filters,
    },
    /// Print the public key that `verify` takes
    Key,
    /// Replace the key that signs, and print the public key; earlier receipts stay valid
    RotateKey,
    /// Print the log's signed head
    Checkpoint,
    /// Print one action's receipt
    Receipt { id: ActionId },
    /// Erase what agents sent and were sent, for good; the log still verifies
    Erase {
        /// One action
        id: Option<ActionId>,
        #[command(flatten)]
        filters: Filters,
        /// Without it, this only counts
        #[arg(long)]
        yes: bool,
    },
}

fn formats() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::ALL.iter().map(|it| it.as_str()))
        .map(|name| name.parse().unwrap_or(Format::Jsonl))
}

/// An empty one, as from a variable that is not set, would find everything.
fn given(text: &str) -> Result<String, &'static str> {
    Some(text.to_owned()).filter(|it| !it.trim().is_empty()).ok_or("it is empty")
}

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// From this time on: 2027-03, 2027-03-01, "2027-03-01 14:30", RFC 3339, or 7d
    #[arg(long, value_name = "TIME", value_parser = given)]
    since: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = given)]
    until: Option<String>,
    /// The zone of those times, such as Europe/Berlin; by default, this machine's
    #[arg(long, value_name = "ZONE", value_parser = given)]
    tz: Option<String>,
    /// A resource, a folder or a glob, such as table:invoices
    #[arg(long, value_name = "RESOURCE", value_parser = given)]
    touches: Option<String>,
    /// Only calls of a class above read
    #[arg(long)]
    writes: bool,
    /// A status that it has had, such as denied or approved
    #[arg(long, value_parser = PossibleValuesParser::new(countersign_types::Status::ALL.iter().map(|it| it.as_str())), hide_possible_values = true)]
    status: Option<String>,
    /// The caller's role
    #[arg(long, value_name = "NAME", value_parser = given)]
    role: Option<String>,
    /// The agent that called
    #[arg(long, value_name = "NAME", value_parser = given)]
    agent: Option<String>,
    /// The run that the agent named
    #[arg(long, value_name = "NAME", value_parser = given)]
    run: Option<String>,
    /// The tool that it called
    #[arg(long, value_name = "NAME", value_parser = given)]
    tool: Option<String>,
    /// Someone who decided on it, or for whom the agent claimed to act
    #[arg(long, value_name = "NAME", value_parser = given)]
    person: Option<String>,
}

impl From<Filters> for Filter {
    fn from(it: Filters) -> Self {
        let terms = [
            (Facet::Run, it.run),
            (Facet::Person, it.person),
            (Facet::Agent, it.agent),
            (Facet::Role, it.role),
            (Facet::Tool, it.tool),
            (Facet::Event, it.status),
            (Facet::Event, it.writes.then(|| term::WRITE.to_owned())),
            (Facet::Resource, it.touches),
        ];
        let [since, until, zone] = [it.since, it.until, it.tz].map(Option::unwrap_or_default);
        Self {
            terms: terms.into_iter().filter_map(|(facet, value)| Some((facet, value?))).collect(),
            since,
            until,
            zone,
        }
    }
}

pub(super) async fn run(target: &Target, command: Command) -> Result<()> {
    let ((config, gate, tenant), mut out) = (target.open().await?, io::stdout());
    match command {
        Command::Key => writeln!(out, "{}", gate.audit_key())?,
        Command::RotateKey => {
            data_folder::save_key(
                &config.data,
                &data_folder::read_key(&config.data)?.rotated(rand::random()),
            )?;
            let (_, gate, _) = target.open().await?;
            gate.log_new_key().await?;
            writeln!(out, "{}", gate.audit_key())?;
            eprintln!(
                "Each gate signs with it once it has this data folder's signing.key, and has been restarted."
            );
        }
        Command::Checkpoint => write!(out, "{}", gate.checkpoint(&tenant).await?)?,
        Command::Receipt { id } => out.write_all(&gate.receipt(&tenant, id).await?)?,
        Command::Export { format, filters } => {
            let filter = Filter::from(filters);
            let mut export = gate.export(&tenant, &filter, format).await?;
            if !(filter.since.is_empty() && filter.until.is_empty()) {
                eprintln!("Exporting{}", export.period);
            }
            while let Some(chunk) = export.chunks.recv().await {
                out.write_all(&chunk.context("the export is incomplete")?)?;
            }
        }
        Command::Erase { id, filters, yes } => {
            let filter = Filter::from(filters);
            let is_chosen = id.is_some()
                || !(filter.terms.is_empty() && filter.since.is_empty() && filter.until.is_empty());
            ensure!(
                is_chosen,
                "say what to erase\n  help: give an action's id, or filters such as --until 180d"
            );
            let Erased { actions, entries, in_use, period, remains } =
                gate.erase(&tenant, &filter, id, yes.then_some(OPERATOR)).await?;
            let what =
                format!("{}{period}. Entries of the log: {entries}", counted(actions, "action"));
            match yes {
                true => writeln!(out, "Erased {what}.")?,
                false => writeln!(out, "This would erase {what}. Add --yes to do it, for good.")?,
            }
            if !remains.is_empty() {
                writeln!(out, "What remains, apart from backups and exports:")?;
            }
            for line in remains {
                writeln!(out, "  {}", visible(&line))?;
            }
            ensure!(
                in_use == 0,
                "{} cannot be erased yet: open, recent enough to be retried, or with a grant in force",
                counted(in_use, "action")
            );
        }
    }
    Ok(out.flush()?)
}

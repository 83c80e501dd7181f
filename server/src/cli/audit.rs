//! `countersign audit`: exports the audit log, manages its signing key and erases payloads.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use countersign_audit::{ErasedBy, ErasureReport};
use countersign_core::search_term;
use countersign_types::audit::AuditFilter;
use countersign_types::escape::escape_hidden;
use countersign_types::format::format_count;
use countersign_types::{ActionId, ExportFormat, Facet};

use super::{OPERATOR, TenantOptions};
use crate::data_folder;

#[derive(Subcommand)]
pub enum Command {
    /// Print the audit log, or the actions that match the filters
    Export {
        #[arg(long, default_value = "jsonl", value_parser = format_parser())]
        format: ExportFormat,
        #[command(flatten)]
        filters: Filters,
    },
    /// Print the public key that `verify` needs
    Key,
    /// Replace the signing key, and print the new public key; earlier receipts stay valid
    RotateKey,
    /// Print a signed checkpoint of the audit log
    Checkpoint,
    /// Print one action's receipt
    Receipt {
        /// The action's id
        id: ActionId,
    },
    /// Permanently erase what agents sent and received; the audit log still verifies
    Erase {
        /// The id of one action to erase
        id: Option<ActionId>,
        #[command(flatten)]
        filters: Filters,
        /// Really erase. Without this flag, the command only counts
        #[arg(long)]
        yes: bool,
    },
}

fn format_parser() -> impl TypedValueParser<Value = ExportFormat> {
    PossibleValuesParser::new(ExportFormat::ALL.iter().map(|format| format.as_str()))
        .map(|name| name.parse().unwrap_or(ExportFormat::Jsonl))
}

/// Rejects an empty filter, such as an unset shell variable, because it would match everything.
fn parse_non_empty(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the value is empty") } else { Ok(text.to_owned()) }
}

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// From this time on: 2027-03, 2027-03-01, "2027-03-01 14:30", RFC 3339, or 7d
    #[arg(long, value_name = "TIME", value_parser = parse_non_empty)]
    since: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = parse_non_empty)]
    until: Option<String>,
    /// The zone of those times, such as Europe/Berlin; by default, this machine's
    #[arg(long, value_name = "ZONE", value_parser = parse_non_empty)]
    tz: Option<String>,
    /// A resource, a folder or a glob, such as table:invoices
    #[arg(long, value_name = "RESOURCE", value_parser = parse_non_empty)]
    touches: Option<String>,
    /// Only calls of a class above read
    #[arg(long)]
    writes: bool,
    /// A status that the action has had, such as denied or approved
    #[arg(long, value_parser = PossibleValuesParser::new(countersign_types::Status::ALL.iter().map(|status| status.as_str())), hide_possible_values = true)]
    status: Option<String>,
    /// The caller's role
    #[arg(long, value_name = "NAME", value_parser = parse_non_empty)]
    role: Option<String>,
    /// The agent that made the call
    #[arg(long, value_name = "NAME", value_parser = parse_non_empty)]
    agent: Option<String>,
    /// The run that the agent named
    #[arg(long, value_name = "NAME", value_parser = parse_non_empty)]
    run: Option<String>,
    /// The tool that was called
    #[arg(long, value_name = "NAME", value_parser = parse_non_empty)]
    tool: Option<String>,
    /// A person who decided on the action, or for whom the agent claimed to act
    #[arg(long, value_name = "NAME", value_parser = parse_non_empty)]
    person: Option<String>,
}

impl From<Filters> for AuditFilter {
    fn from(filters: Filters) -> Self {
        let terms = [
            (Facet::Run, filters.run),
            (Facet::Person, filters.person),
            (Facet::Agent, filters.agent),
            (Facet::Role, filters.role),
            (Facet::Tool, filters.tool),
            (Facet::Event, filters.status),
            (Facet::Event, filters.writes.then(|| search_term::WRITE.to_owned())),
            (Facet::Resource, filters.touches),
        ];
        let [since, until, zone] =
            [filters.since, filters.until, filters.tz].map(Option::unwrap_or_default);
        Self {
            terms: terms.into_iter().filter_map(|(facet, value)| Some((facet, value?))).collect(),
            since,
            until,
            zone,
        }
    }
}

pub(super) async fn run(target: &TenantOptions, command: Command) -> Result<()> {
    let (config, gate, tenant) = target.open().await?;
    let mut out = io::stdout();
    match command {
        Command::Key => writeln!(out, "{}", gate.audit.audit_key())?,
        Command::RotateKey => {
            data_folder::save_key(
                &config.data,
                &data_folder::read_key(&config.data)?.rotated_bytes(rand::random()),
            )?;
            let (_, gate, _) = target.open().await?;
            gate.audit.log_new_key().await?;
            writeln!(out, "{}", gate.audit.audit_key())?;
            eprintln!(
                "To use the new key, give each gate this data folder's signing.key, and restart it."
            );
        }
        Command::Checkpoint => write!(out, "{}", gate.audit.checkpoint(&tenant).await?)?,
        Command::Receipt { id } => out.write_all(&gate.audit.receipt(&tenant, id).await?)?,
        Command::Export { format, filters } => {
            let filter = AuditFilter::from(filters);
            let mut export = gate.audit.export(&tenant, &filter, format).await?;
            if !(filter.since.is_empty() && filter.until.is_empty()) {
                eprintln!("Exporting the entries{}", export.period);
            }
            while let Some(chunk) = export.chunks.recv().await {
                out.write_all(&chunk.context("the export is incomplete")?)?;
            }
        }
        Command::Erase { id, filters, yes } => {
            let filter = AuditFilter::from(filters);
            let has_selection = id.is_some()
                || !(filter.terms.is_empty() && filter.since.is_empty() && filter.until.is_empty());
            ensure!(
                has_selection,
                "say what to erase\n  help: give an action's id, or filters such as --until 180d"
            );
            let by = if yes { ErasedBy::Operator(OPERATOR) } else { ErasedBy::DryRun };
            let ErasureReport { actions, entries, in_use, period, remains, .. } =
                gate.erasure.erase(&tenant, &filter, id, by).await?;
            let summary =
                format!("{}{period}. Log entries: {entries}", format_count(actions, "action"));
            match yes {
                true => writeln!(out, "Erased {summary}.")?,
                false => writeln!(
                    out,
                    "This would erase {summary}. Add --yes to erase them permanently."
                )?,
            }
            if !remains.is_empty() {
                writeln!(out, "What remains, apart from backups and exports:")?;
            }
            for line in remains {
                writeln!(out, "  {}", escape_hidden(&line))?;
            }
            ensure!(
                in_use == 0,
                "{} cannot be erased yet: open, recent enough to be retried, or with a grant in force",
                format_count(in_use, "action")
            );
        }
    }
    Ok(out.flush()?)
}

//! `countersign verify`: checks an export or receipts, with no server or database.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use countersign_audit::{VerificationReport, verify};
use countersign_disk::text_file::TextFile;
use countersign_types::escape::escape_hidden;
use countersign_types::format::{format_count, format_number};

#[derive(Args)]
pub struct Options {
    /// A JSON Lines export, or receipts; `-` for stdin
    file: PathBuf,
    /// The public key, as `countersign audit key` prints it
    #[arg(long)]
    key: String,
    /// An earlier checkpoint, which the export must extend
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

pub(super) fn run(Options { file, key, checkpoint }: &Options) -> Result<()> {
    let earlier = checkpoint.as_deref().map(TextFile::read).transpose()?;
    let input: Box<dyn Read> = match file.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(file).with_context(|| format!("cannot read {}", file.display()))?),
    };
    let mut out = BufWriter::new(io::stdout().lock());
    let mut has_printed = false;
    let mut print_line =
        |line: String| has_printed |= writeln!(out, "{}", escape_hidden(&line)).is_ok();
    let verified = verify(
        BufReader::with_capacity(1 << 18, input),
        key,
        earlier.as_ref().map(|file| file.text.as_str()),
        &mut print_line,
    );
    out.flush()?;
    let VerificationReport { checkpoint, entries, erased, receipts } = verified.map_err(|why| {
        let warning = if has_printed { "\n  nothing printed above is proved" } else { "" };
        anyhow!("{} does not verify: {}{warning}", file.display(), escape_hidden(&why))
    })?;
    let summary = match (receipts, checkpoint.selection) {
        (0, None) => format!("the whole log, entries: {}", format_number(entries)),
        (0, Some(_)) => format!(
            "part of the log, entries: {} of {}",
            format_number(entries),
            format_number(checkpoint.size)
        ),
        _ => format_count(receipts, "receipt"),
    };
    let erased =
        if erased > 0 { format!(", erased: {}", format_number(erased)) } else { String::new() };
    let extends = if earlier.is_some() { " It extends the earlier checkpoint." } else { "" };
    writeln!(out, "Verified for tenant {}: {summary}{erased}.{extends}", checkpoint.tenant)?;
    Ok(out.flush()?)
}

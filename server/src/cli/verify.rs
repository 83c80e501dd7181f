use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use countersign_gate::{Verified, verify};
use countersign_types::escape::visible;
use countersign_types::words::{counted, grouped};

use crate::text_file::TextFile;

#[derive(Args)]
pub struct Options {
    /// A JSON Lines export, or receipts; `-` for stdin
    file: PathBuf,
    /// What `countersign audit key` prints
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
    let (mut out, mut has_told) = (BufWriter::new(io::stdout().lock()), false);
    let mut tell = |line: String| has_told |= writeln!(out, "{}", visible(&line)).is_ok();
    let verified = verify(
        BufReader::with_capacity(1 << 18, input),
        key,
        earlier.as_ref().map(|it| it.text.as_str()),
        &mut tell,
    );
    out.flush()?;
    let Verified { checkpoint, entries, erased, receipts } = verified.map_err(|why| {
        let warning = if has_told { "\n  nothing printed above is proved" } else { "" };
        anyhow!("{} does not verify: {}{warning}", file.display(), visible(&why))
    })?;
    let what = match (receipts, checkpoint.selection) {
        (0, None) => format!("the whole log, entries: {}", grouped(entries)),
        (0, Some(_)) => format!(
            "part of the log, entries: {} of {}",
            grouped(entries),
            grouped(checkpoint.size)
        ),
        _ => counted(receipts, "receipt"),
    };
    let erased = Some(erased)
        .filter(|it| *it > 0)
        .map(|it| format!(", erased: {}", grouped(it)))
        .unwrap_or_default();
    let extends = if earlier.is_some() { " It extends the earlier checkpoint." } else { "" };
    writeln!(out, "Verified for tenant {}: {what}{erased}.{extends}", checkpoint.tenant)?;
    Ok(out.flush()?)
}

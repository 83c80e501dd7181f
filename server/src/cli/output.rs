//! Prints tables and errors.

use std::io::{self, Write};
use std::process::ExitCode;

/// Prints `error` and returns `code`. A broken pipe is not printed, since it only means that the
/// reader has gone.
pub fn report_error(error: &anyhow::Error, code: ExitCode) -> ExitCode {
    if error
        .downcast_ref::<io::Error>()
        .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
    {
        eprintln!("error: {error:#}");
    }
    code
}

/// Prints `rows` in columns under `heading`.
pub fn print_table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let widest = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell: &String| cell.chars().count())
            .max()
    };
    let widths: [usize; N] = std::array::from_fn(|column| widest(column).unwrap_or_default());
    for row in rows {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(io::stdout(), "{}", cells.join("  ").trim_end())?;
    }
    Ok(())
}

/// Converts a command's outcome to an exit code, and prints any error.
pub fn exit_code(outcome: anyhow::Result<()>) -> ExitCode {
    outcome.map_or_else(|error| report_error(&error, ExitCode::FAILURE), |()| ExitCode::SUCCESS)
}

//! Keeps room on SQLite's disk, so that the operator can revoke, freeze and erase when it fills.
//!
//! The gate takes no new calls once the disk is nearly full. In case another program fills the
//! rest, a file holds some room, and gives it up to the operator's commands.

use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, Mode, OFlags};

use crate::pool::Pool;
use crate::{Database, Error, Result, Store};

/// The free room below which new calls are refused.
pub(crate) const FLOOR_BYTES: u64 = 64 << 20;
/// Enough for a command that changes a few rows.
pub(crate) const COMMAND_BYTES: u64 = 8 << 20;
const FILE_BYTES: u64 = 32 << 20;

/// The path of the file. PostgreSQL has none, since the gate cannot see its disk.
#[derive(Clone, Debug)]
pub(crate) struct Reserve(Option<PathBuf>);

fn free_bytes(file: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(file.parent()?).ok()?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

fn open(path: &Path, flags: OFlags) -> Option<File> {
    let flags = flags | OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR).ok().map(File::from)
}

impl Reserve {
    pub fn of(database: &Database) -> Self {
        match database {
            Database::Sqlite(path) => Self(Some(path.with_extension("reserve"))),
            Database::Postgres(_) => Self(None),
        }
    }

    /// How many bytes agents' calls may still add to the database.
    pub async fn room(&self, pool: &Pool) -> Result<u64> {
        let Some(mut free) = self.0.as_deref().and_then(free_bytes) else { return Ok(u64::MAX) };
        if free < 2 * FLOOR_BYTES {
            // An erasure frees pages within the file. Writes can use them, but need the -wal too.
            let select =
                "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
            let unused: i64 = sqlx::query_scalar(select).fetch_one(pool).await?;
            free += unused.unsigned_abs().min(FLOOR_BYTES / 2);
        }
        // Each byte is written twice: to the -wal file, and then to the database.
        Ok(free.saturating_sub(FLOOR_BYTES) / 2)
    }

    /// Shrinks the file until the disk has `wanted` bytes free. Returns whether it had fewer.
    pub fn release(&self, wanted: u64) -> bool {
        let Some(path) = &self.0 else { return false };
        let lacking = free_bytes(path).map_or(0, |free| wanted.saturating_sub(free));
        if lacking > 0
            && let Some(file) = open(path, OFlags::empty())
            && let Ok(metadata) = file.metadata()
        {
            // If this fails, the write that needs the room reports the full disk.
            drop(file.set_len(metadata.len().saturating_sub(lacking)));
        }
        lacking > 0
    }
}

pub(crate) fn nearly_full() -> Error {
    Error::Full(format!(
        "the last {} MiB are kept for the operator; make room, or run `countersign audit erase`",
        FLOOR_BYTES >> 20
    ))
}

impl Store {
    /// Fails if the disk has no room for what an agent would add.
    pub async fn check_room(&self) -> Result<()> {
        if self.reserve.room(&self.pool).await? == 0 { Err(nearly_full()) } else { Ok(()) }
    }

    /// Makes the reserve file whole, if the disk has room for it above the floor.
    pub fn refill_reserve(&self) {
        if let Some(path) = &self.reserve.0
            && free_bytes(path).is_some_and(|free| free > FLOOR_BYTES + FILE_BYTES)
            && let Some(file) = open(path, OFlags::CREATE)
            && file.metadata().is_ok_and(|metadata| metadata.len() < FILE_BYTES)
        {
            // A file system that cannot set room aside still has the floor.
            let _ = rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, FILE_BYTES);
        }
    }
}

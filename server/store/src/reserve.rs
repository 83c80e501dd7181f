//! Reserves space on SQLite's disk, so that the operator can still revoke, freeze and erase when
//! the disk fills.
//!
//! The gate accepts no new calls once the disk is nearly full. In case another program fills the
//! rest, a reserve file occupies some space, and shrinks when an operator's command needs it.

use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, Mode, OFlags};

use crate::pool::Pool;
use crate::{Database, Error, Result, Store};

/// The free space below which new calls are refused.
pub(crate) const MIN_FREE_BYTES: u64 = 64 << 20;
/// The space that a command needs to change a few rows.
pub(crate) const COMMAND_BYTES: u64 = 8 << 20;
const RESERVE_FILE_BYTES: u64 = 32 << 20;

/// The reserve file, by its path. PostgreSQL has none, because the gate cannot see its disk.
#[derive(Clone, Debug)]
pub(crate) struct DiskReserve(Option<PathBuf>);

fn free_bytes(file: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(file.parent()?).ok()?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

fn open(path: &Path, flags: OFlags) -> Option<File> {
    let flags = flags | OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR).ok().map(File::from)
}

impl DiskReserve {
    pub fn for_database(database: &Database) -> Self {
        match database {
            Database::Sqlite(path) => Self(Some(path.with_extension("reserve"))),
            Database::Postgres(_) => Self(None),
        }
    }

    /// Returns how many bytes agents' calls may still add to the database.
    pub async fn available_bytes(&self, pool: &Pool) -> Result<u64> {
        let Some(mut free) = self.0.as_deref().and_then(free_bytes) else { return Ok(u64::MAX) };
        if free < 2 * MIN_FREE_BYTES {
            // An erasure frees pages inside the file. Count only some of them: writes can reuse
            // those pages, but also need disk space for the -wal file.
            let select =
                "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
            let unused: i64 = sqlx::query_scalar(select).fetch_one(pool).await?;
            free += unused.unsigned_abs().min(MIN_FREE_BYTES / 2);
        }
        // Each byte is written twice: to the -wal file, and then to the database.
        Ok(free.saturating_sub(MIN_FREE_BYTES) / 2)
    }

    /// Shrinks the reserve file until the disk has `wanted` bytes free. Returns whether the disk
    /// had less than that.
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

pub(crate) fn nearly_full_error() -> Error {
    Error::Full(format!(
        "the last {} MiB are kept for the operator; make room, or run `countersign audit erase`",
        MIN_FREE_BYTES >> 20
    ))
}

impl Store {
    /// Fails if the disk is too full for an agent to add anything.
    pub async fn check_disk_space(&self) -> Result<()> {
        if self.reserve.available_bytes(&self.pool).await? == 0 {
            Err(nearly_full_error())
        } else {
            Ok(())
        }
    }

    /// Restores the reserve file to its full size, if that leaves the minimum of free space.
    pub fn refill_reserve(&self) {
        if let Some(path) = &self.reserve.0
            && free_bytes(path).is_some_and(|free| free > MIN_FREE_BYTES + RESERVE_FILE_BYTES)
            && let Some(file) = open(path, OFlags::CREATE)
            && file.metadata().is_ok_and(|metadata| metadata.len() < RESERVE_FILE_BYTES)
        {
            // If the file system cannot allocate space in advance, the minimum of free space still
            // applies.
            let _ = rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, RESERVE_FILE_BYTES);
        }
    }
}

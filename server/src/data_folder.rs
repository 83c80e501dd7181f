//! The gate's data folder. Everything in it is private to the gate's system user.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use countersign_core::key::GateKey;
use countersign_store::{Database, Store};
use rustix::fs::{Mode, OFlags};

pub const KEY_FILE: &str = "signing.key";
pub const DATABASE_FILE: &str = "countersign.db";
/// Records how far the audit log has got, so that a rollback of the database is detected.
pub const HIGH_WATER_MARK_FILE: &str = "latest-entry";
pub const REVOCATIONS_FILE: &str = "revocations";

/// An exclusive lock on setting up the data folder. If two commands start at once, the second waits
/// until this is dropped.
pub struct SetupLock {
    _lock: File,
}

/// Takes the setup lock, and creates the data folder and any missing files, for their owner only.
pub fn prepare(folder: &Path, database: &Database) -> io::Result<SetupLock> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let lock = open_private_file(&folder.join("setup.lock"))?;
    lock.lock()?;
    // Do not open a database that exists. If SQLite has it open in this process, closing it again
    // would drop SQLite's locks.
    if let Database::Sqlite(path) = database
        && !path.exists()
    {
        open_private_file(path)?;
    }
    if let Database::Sqlite(path) = database {
        open_private_file(&countersign_store::lock_file(path))?;
    }
    open_private_file(&folder.join(REVOCATIONS_FILE))?;
    open_private_file(&folder.join(HIGH_WATER_MARK_FILE))?;
    Ok(SetupLock { _lock: lock })
}

/// Reads the signing key, and checks that it belongs to the database. Creates a key only if the
/// database has never had one.
pub async fn load_or_create_key(folder: &Path, store: &Store) -> Result<GateKey> {
    let path = folder.join(KEY_FILE);
    let help = "copy it from a backup, or from another gate that has this database";
    if !path.exists() {
        ensure!(
            store.load_key_fingerprint().await?.is_none(),
            "{} is missing\n  help: {help}",
            path.display()
        );
        save_key(folder, [rand::random::<[u8; 32]>(), rand::random()].as_flattened())?;
    }
    let key = read_key(folder).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        store.bind_or_check_key(&key).await?,
        "{} is not this database's key\n  help: {help}",
        path.display()
    );
    Ok(key)
}

pub fn read_key(folder: &Path) -> io::Result<GateKey> {
    GateKey::from_bytes(&fs::read(folder.join(KEY_FILE))?)
        .ok_or_else(|| io::Error::other(format!("{KEY_FILE} is damaged")))
}

/// Durably writes the signing key, and its public key beside it.
pub fn save_key(folder: &Path, bytes: &[u8]) -> io::Result<()> {
    write_atomically(folder, KEY_FILE, bytes)?;
    write_atomically(
        folder,
        "signing.pub",
        format!("{}\n", read_key(folder)?.public_hex()).as_bytes(),
    )?;
    File::open(folder)?.sync_all()
}

fn write_atomically(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    chown_to_folder_owner(file.as_file(), folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file.persist(folder.join(name)).map(drop)?)
}

/// Opens a file for writing, and creates it for its owner only if it is missing.
///
/// Symbolic links are refused. Through one, root could be made to change the owner of any file.
pub fn open_private_file(path: &Path) -> io::Result<File> {
    let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR).map(File::from);
    let file = file.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    chown_to_folder_owner(&file, path.parent().unwrap_or(path)).map(|()| file)
}

/// When run as root, gives `file` to the owner of `folder`, so that the gate's own user is not
/// locked out.
pub fn chown_to_folder_owner(file: &File, folder: &Path) -> io::Result<()> {
    match rustix::process::geteuid().is_root() {
        true => fchown(file, Some(folder.metadata()?.uid()), None),
        false => Ok(()),
    }
}

//! The gate's own folder. Everything in it is private to the gate's user.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use countersign_core::manifest::GateKey;
use countersign_store::{Database, Store};
use rustix::fs::{Mode, OFlags};

pub const KEY: &str = "signing.key";
pub const DATABASE: &str = "countersign.db";
pub const WITNESS: &str = "latest-entry";
pub const REVOCATIONS: &str = "revocations";

/// Two commands may start at once, and only one may set things up. The other waits for this.
pub struct SettingUp {
    _lock: File,
}

pub fn prepare(folder: &Path, database: &Database) -> io::Result<SettingUp> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let lock = private_file(&folder.join("setup.lock"))?;
    lock.lock()?;
    // Opening a database that SQLite has open in this process, and closing it, would drop its locks.
    if let Database::Sqlite(path) = database
        && !path.exists()
    {
        private_file(path)?;
    }
    if let Database::Sqlite(path) = database {
        private_file(&countersign_store::lock_file(path))?;
    }
    private_file(&folder.join(REVOCATIONS))?;
    private_file(&folder.join(WITNESS))?;
    Ok(SettingUp { _lock: lock })
}

/// One is made only for a database that has never had any.
pub async fn key_for(folder: &Path, store: &Store) -> Result<GateKey> {
    let (path, help) =
        (folder.join(KEY), "copy it from a backup, or from another gate that has this database");
    if !path.exists() {
        ensure!(
            store.fingerprint().await?.is_none(),
            "{} is missing\n  help: {help}",
            path.display()
        );
        save_key(folder, [rand::random::<[u8; 32]>(), rand::random()].as_flattened())?;
    }
    let key = read_key(folder).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        store.fits(&key).await?,
        "{} is not this database's key\n  help: {help}",
        path.display()
    );
    Ok(key)
}

pub fn read_key(folder: &Path) -> io::Result<GateKey> {
    GateKey::from_bytes(&fs::read(folder.join(KEY))?)
        .ok_or_else(|| io::Error::other(format!("{KEY} is damaged")))
}

pub fn save_key(folder: &Path, bytes: &[u8]) -> io::Result<()> {
    replace(folder, KEY, bytes)?;
    replace(folder, "signing.pub", format!("{}\n", read_key(folder)?.public()).as_bytes())?;
    File::open(folder)?.sync_all()
}

fn replace(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    hand_over(file.as_file(), folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file.persist(folder.join(name)).map(drop)?)
}

/// Makes it if need be. Through a link, root could be made to give any file away.
pub fn private_file(path: &Path) -> io::Result<File> {
    let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR).map(File::from);
    let file = file.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    hand_over(&file, path.parent().unwrap_or(path)).map(|()| file)
}

/// A command that root runs must not lock the gate's own user out.
pub fn hand_over(file: &File, folder: &Path) -> io::Result<()> {
    match rustix::process::geteuid().is_root() {
        true => fchown(file, Some(folder.metadata()?.uid()), None),
        false => Ok(()),
    }
}

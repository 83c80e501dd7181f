//! The gate's own folder. Everything in it is private to the gate's user.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use countersign_core::manifest::GateKey;
use countersign_store::Database;

pub const KEY: &str = "signing.key";
pub const DATABASE: &str = "countersign.db";

/// Two commands may start at once, and only one may set things up. The other waits for this.
pub struct SettingUp {
    _lock: File,
}

pub fn prepare(folder: &Path, database: &Database) -> io::Result<(GateKey, SettingUp)> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let lock = private_file(&folder.join("setup.lock"))?;
    lock.lock()?;
    // Opening a database that SQLite has open in this process, and closing it, would drop its locks.
    if let Database::Sqlite(path) = database
        && !path.exists()
    {
        private_file(path)?;
    }
    Ok((signing_key(folder)?, SettingUp { _lock: lock }))
}

fn signing_key(folder: &Path) -> io::Result<GateKey> {
    if !folder.join(KEY).exists() {
        save_key(folder, [rand::random::<[u8; 32]>(), rand::random()].as_flattened())?;
    }
    read_key(folder)
}

pub fn read_key(folder: &Path) -> io::Result<GateKey> {
    GateKey::from_bytes(&fs::read(folder.join(KEY))?)
        .ok_or_else(|| io::Error::other(format!("{KEY} is damaged")))
}

pub fn save_key(folder: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(folder.join(KEY))?;
    writeln!(private_file(&folder.join("signing.pub"))?, "{}", read_key(folder)?.public())?;
    File::open(folder)?.sync_all()
}

fn private_file(path: &Path) -> io::Result<File> {
    File::options().create(true).write(true).truncate(true).mode(0o600).open(path)
}

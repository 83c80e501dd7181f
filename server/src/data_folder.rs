//! The gate's own folder. Everything in it is private to the gate's user.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use countersign_core::manifest::GateKey;
use countersign_store::Database;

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
    let path = folder.join("signing.key");
    if !path.exists() {
        let seed: [u8; 32] = rand::random();
        writeln!(
            private_file(&folder.join("signing.pub"))?,
            "{}",
            GateKey::from_seed(&seed).public()
        )?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&seed)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
    }
    let seed = fs::read(&path)?
        .try_into()
        .map_err(|_| io::Error::other("signing.key is not 32 bytes long"))?;
    Ok(GateKey::from_seed(&seed))
}

fn private_file(path: &Path) -> io::Result<File> {
    File::options().create(true).write(true).truncate(true).mode(0o600).open(path)
}

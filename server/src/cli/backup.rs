//! `countersign backup` and `countersign restore`.
//!
//! A backup is a folder with the signing key and an SQLite file, even if the gate uses PostgreSQL.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use countersign_runtime::Clock;
use countersign_store::{Database, LONG_TIMEOUT, OpenPurpose, Store};

use crate::config::Config;
use crate::data_folder::{self, DATABASE_FILE, KEY_FILE, REVOCATIONS_FILE};
use crate::server;

/// The start of the name of the backup that a restore makes of the data it replaces. A timestamp
/// follows.
const PRE_RESTORE_PREFIX: &str = "before-restore-";

fn private_temp_dir(folder: &Path) -> Result<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;
    let created = tempfile::Builder::new()
        .prefix(".countersign-")
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(folder);
    created.with_context(|| format!("cannot write in {}", folder.display()))
}

/// Writes a backup to `folder`, which appears only once the backup is complete.
async fn write_backup(config: &Config, store: &Store, folder: &Path) -> Result<()> {
    ensure!(!folder.exists(), "{} exists already\n  help: name a new folder", folder.display());
    let folder = std::path::absolute(folder)?;
    let parent = folder.parent().unwrap_or(&folder);
    fs::create_dir_all(parent).with_context(|| format!("cannot create {}", parent.display()))?;
    let partial = private_temp_dir(parent)?;
    if parent == std::path::absolute(&config.data)? {
        data_folder::chown_to_folder_owner(&fs::File::open(partial.path())?, parent)?;
    }
    data_folder::open_private_file(&partial.path().join(DATABASE_FILE))?;
    store.back_up_to(&partial.path().join(DATABASE_FILE)).await?;
    data_folder::save_key(partial.path(), &fs::read(config.data.join(KEY_FILE))?)?;
    fs::rename(partial.keep(), &folder)?;
    Ok(fs::File::open(parent)?.sync_all()?)
}

pub(super) async fn back_up(config: &Path, folder: &Path) -> Result<()> {
    let config = Config::load(config)?;
    let (store, _) = server::open_store(&config, OpenPurpose::Backup).await?;
    let is_used = store.schema_version() > 0 && store.load_key_fingerprint().await?.is_some();
    ensure!(is_used, "no gate has used {} yet, so there is nothing to back up", config.database()?);
    data_folder::load_or_create_key(&config.data, &store).await?;
    write_backup(&config, &store, folder).await?;
    eprintln!(
        "Backed up to {}. The backup contains the signing key and the whole audit log, so keep it private.",
        folder.display()
    );
    Ok(())
}

/// Opens a copy of the backup in `folder`. Opening a database migrates it, and the backup itself
/// must not change.
async fn open_copy(folder: &Path, scratch: &Path) -> Result<Store> {
    // If the backup is a copied data folder, it has a -wal file too.
    for name in [DATABASE_FILE.to_owned(), format!("{DATABASE_FILE}-wal")] {
        if folder.join(&name).exists() {
            let mut original = fs::File::open(folder.join(&name))?;
            std::io::copy(&mut original, &mut fs::File::create(scratch.join(name))?)?;
        }
    }
    let database = Database::Sqlite(std::path::absolute(scratch.join(DATABASE_FILE))?);
    Ok(Store::open(&database, OpenPurpose::Use, LONG_TIMEOUT).await?)
}

/// Replaces the database with the backup in `folder`, and leaves the gate frozen.
pub(super) async fn restore(config: &Path, folder: &Path) -> Result<()> {
    let config = Config::load(config)?;
    let key = data_folder::read_key(folder).ok().filter(|_| folder.join(DATABASE_FILE).exists());
    let key = key.with_context(|| {
        format!("{} is not a folder that `countersign backup` made", folder.display())
    })?;
    let (store, _) = server::open_store(&config, OpenPurpose::Restore).await?;
    let scratch = private_temp_dir(&config.data)?;
    let source = open_copy(folder, scratch.path()).await.context("the backup cannot be read")?;
    ensure!(source.latest_entry_id().await? > 0, "the backup is empty");
    ensure!(
        source.bind_or_check_key(&key).await?,
        "the backup's {KEY_FILE} does not match its database"
    );
    let is_used = store.latest_entry_id().await? > 0;
    ensure!(
        !is_used || store.bind_or_check_key(&key).await?,
        "the backup belongs to another gate\n  help: restore it into a new data folder and an empty database"
    );
    let uses_backup_key = !config.data.join(KEY_FILE).exists()
        || !(is_used || data_folder::read_key(&config.data)?.has_same_secret(&key));
    if uses_backup_key {
        data_folder::save_key(&config.data, &fs::read(folder.join(KEY_FILE))?)?;
    }
    let latest_id = if is_used { back_up_before_restore(&config, &store).await? } else { 0 };
    let knows_revocations = fs::metadata(config.data.join(REVOCATIONS_FILE))?.len() > 0;

    store.copy_from(&source, latest_id).await.context("the restore did not finish")?;
    let gate = server::open_gate(&config, &store, Clock::system()).await?;
    gate.rollback_guard.freeze_after_rollback("a restore").await?;
    // Reset the high-water mark last. If the restore stops before this line, the next gate to start
    // detects the rollback and finishes the work.
    data_folder::open_private_file(&config.settings.high_water_mark_file)?.set_len(0)?;
    store.close().await;

    if !knows_revocations {
        eprintln!(
            "This data folder has no record of revocations, so every token and passkey in the backup works. \
             Check `countersign agents list` and `countersign people list` before you start the gate."
        );
    }
    let rotation = if uses_backup_key {
        " If the signing key was changed since the backup, change it again."
    } else {
        ""
    };
    eprintln!(
        "The backup is restored, and the gate is frozen.{rotation} If the policy or a person's permissions were narrowed since the backup, narrow them again. Then have an admin thaw the gate at {}agents",
        config.settings.public_url
    );
    Ok(())
}

/// Backs up the data that a restore is about to replace. Returns the id of the last log entry
/// saved.
async fn back_up_before_restore(config: &Config, store: &Store) -> Result<i64> {
    let gate = server::open_gate(config, store, Clock::system()).await?;
    gate.rollback_guard.record_credentials().await?;
    let latest_id = store.latest_entry_id().await?;
    let folder = config.data.join(format!("{PRE_RESTORE_PREFIX}{}", gate.clock.now().0));
    write_backup(config, store, &folder).await?;
    eprintln!("The database's previous contents are backed up in {}.", folder.display());
    Ok(latest_id)
}

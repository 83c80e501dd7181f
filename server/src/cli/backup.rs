//! A backup is a folder with the key and an SQLite file, whichever database the gate has.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use countersign_gate::Clock;
use countersign_store::{Database, LONG_TIMEOUT, Purpose, Store};

use crate::config::Config;
use crate::data_folder::{self, DATABASE, KEY, REVOCATIONS};
use crate::server;

/// With a time, it names the backup of what a restore replaced.
const REPLACED: &str = "before-restore-";

fn scratch_in(folder: &Path) -> Result<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;
    let made = tempfile::Builder::new()
        .prefix(".countersign-")
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(folder);
    made.with_context(|| format!("cannot write in {}", folder.display()))
}

/// The folder appears only once it is whole.
async fn save(config: &Config, store: &Store, folder: &Path) -> Result<()> {
    ensure!(!folder.exists(), "{} exists already\n  help: name a new folder", folder.display());
    let folder = std::path::absolute(folder)?;
    let parent = folder.parent().unwrap_or(&folder);
    fs::create_dir_all(parent).with_context(|| format!("cannot make {}", parent.display()))?;
    let partial = scratch_in(parent)?;
    if parent == std::path::absolute(&config.data)? {
        data_folder::hand_over(&fs::File::open(partial.path())?, parent)?;
    }
    data_folder::private_file(&partial.path().join(DATABASE))?;
    store.back_up_to(&partial.path().join(DATABASE)).await?;
    data_folder::save_key(partial.path(), &fs::read(config.data.join(KEY))?)?;
    fs::rename(partial.keep(), &folder)?;
    Ok(fs::File::open(parent)?.sync_all()?)
}

pub(super) async fn back_up(config: &Path, folder: &Path) -> Result<()> {
    let config = Config::load(config)?;
    let (store, _) = server::open_store(&config, Purpose::Backup).await?;
    let is_used = store.schema_version() > 0 && store.fingerprint().await?.is_some();
    ensure!(is_used, "no gate has used {} yet, so there is nothing to back up", config.database()?);
    data_folder::key_for(&config.data, &store).await?;
    save(&config, &store, folder).await?;
    eprintln!(
        "Backed up to {}. It has the signing key and the whole log, so keep it private.",
        folder.display()
    );
    Ok(())
}

/// Opens a copy of the backup in `folder`. Opening migrates it, and the backup must stay as it is.
async fn open_copy(folder: &Path, scratch: &Path) -> Result<Store> {
    // A copy of a data folder has a -wal file too.
    for name in [DATABASE.to_owned(), format!("{DATABASE}-wal")] {
        if folder.join(&name).exists() {
            let mut original = fs::File::open(folder.join(&name))?;
            std::io::copy(&mut original, &mut fs::File::create(scratch.join(name))?)?;
        }
    }
    let database = Database::Sqlite(std::path::absolute(scratch.join(DATABASE))?);
    Ok(Store::open(&database, Purpose::Use, LONG_TIMEOUT).await?)
}

pub(super) async fn restore(config: &Path, folder: &Path) -> Result<()> {
    let config = Config::load(config)?;
    let key = data_folder::read_key(folder).ok().filter(|_| folder.join(DATABASE).exists());
    let key = key.with_context(|| {
        format!("{} is not a folder that `countersign backup` made", folder.display())
    })?;
    let (store, _) = server::open_store(&config, Purpose::Restore).await?;
    let scratch = scratch_in(&config.data)?;
    let source = open_copy(folder, scratch.path()).await.context("the backup cannot be read")?;
    ensure!(source.latest_id().await? > 0, "the backup is empty");
    ensure!(source.fits(&key).await?, "the backup's {KEY} is not its database's");
    let is_used = store.latest_id().await? > 0;
    ensure!(
        !is_used || store.fits(&key).await?,
        "the backup is another gate's\n  help: restore it into a new data folder and an empty database"
    );
    let takes_key = !config.data.join(KEY).exists()
        || !(is_used || data_folder::read_key(&config.data)?.is_kin(&key));
    if takes_key {
        data_folder::save_key(&config.data, &fs::read(folder.join(KEY))?)?;
    }
    let latest_id = if is_used { set_aside(&config, &store).await? } else { 0 };
    let knows_revocations = fs::metadata(config.data.join(REVOCATIONS))?.len() > 0;

    store.copy_from(&source, latest_id).await.context("the restore did not finish")?;
    let gate = server::open_gate(&config, &store, Clock::system()).await?;
    gate.distrust_the_past("a restore").await?;
    // Until this is done, a gate that starts sees that the log has gone back, and finishes the work.
    data_folder::private_file(&config.settings.witness)?.set_len(0)?;
    store.close().await;

    if !knows_revocations {
        eprintln!(
            "This data folder has no record of revocations, so every token and passkey in the backup works. \
             Check `countersign agents list` and `countersign people list` before you start the gate."
        );
    }
    let rotation = if takes_key { "change of the signing key, " } else { "" };
    eprintln!(
        "Restored, and frozen. Repeat any later {rotation}narrowing of the policy or of a person's powers; then an admin thaws it at {}agents",
        config.settings.public_url
    );
    Ok(())
}

/// Backs up what a restore is about to replace. Returns the id of the last entry that is saved.
async fn set_aside(config: &Config, store: &Store) -> Result<i64> {
    let gate = server::open_gate(config, store, Clock::system()).await?;
    gate.remember_credentials().await?;
    let latest_id = store.latest_id().await?;
    let folder = config.data.join(format!("{REPLACED}{}", gate.now().0));
    save(config, store, &folder).await?;
    eprintln!("What the database held is now a backup in {}.", folder.display());
    Ok(latest_id)
}

//! A backup is a folder with the key and an SQLite file, whichever database the gate has.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use countersign_gate::Clock;
use countersign_store::{Credentials, Database, Store};
use countersign_types::{Tenant, Timestamp};

use crate::config::Config;
use crate::data_folder::{self, DATABASE, KEY};
use crate::server;

/// With a time, it names the backup of what a restore replaced.
const REPLACED: &str = "before-restore-";

async fn open(folder: &Path) -> Result<Store> {
    Ok(Store::open(&Database::Sqlite(std::path::absolute(folder.join(DATABASE))?)).await?)
}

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
    let copy = open(partial.path()).await?;
    copy.copy_from(store).await?;
    copy.close().await;
    data_folder::save_key(partial.path(), &fs::read(config.data.join(KEY))?)?;
    fs::rename(partial.keep(), &folder)?;
    Ok(fs::File::open(parent)?.sync_all()?)
}

pub(super) async fn back_up(config: &Path, folder: &Path) -> Result<()> {
    let config = Config::load(config)?;
    let (_, store) = server::open(&config, Clock::system()).await?;
    save(&config, &store, folder).await?;
    eprintln!(
        "Backed up to {}. It has the signing key and the whole log, so keep it private.",
        folder.display()
    );
    Ok(())
}

/// From each database that a restore has replaced since. One restore must not hide a revocation from the next.
async fn credentials_since(
    config: &Config,
    since: Timestamp,
) -> Result<Vec<(&Tenant, Credentials)>> {
    let mut later = Vec::new();
    for folder in fs::read_dir(&config.data)? {
        let folder = folder?;
        let time =
            folder.file_name().to_str().and_then(|it| it.strip_prefix(REPLACED)?.parse().ok());
        if time.is_some_and(|time| Timestamp(time) >= since) {
            let has_database = folder.path().join(DATABASE).exists();
            ensure!(has_database, "{} has no {DATABASE} that can be read", folder.path().display());
            let store = open(&folder.path()).await;
            let store =
                store.with_context(|| format!("cannot read {}", folder.path().display()))?;
            for tenant in config.settings.tenants.keys() {
                later.push((tenant, store.credentials(tenant).await?));
            }
            store.close().await;
        }
    }
    Ok(later)
}

pub(super) async fn restore(config: &Path, folder: &Path) -> Result<()> {
    let config = Config::load(config)?;
    let key = data_folder::read_key(folder).ok().filter(|_| folder.join(DATABASE).exists());
    let key = key.with_context(|| {
        format!("{} is not a folder that `countersign backup` made", folder.display())
    })?;
    let (store, _) = server::open_store(&config).await?;
    // Opening it may migrate it, and the backup must stay as it is. A copy of a data folder has a -wal.
    let scratch = scratch_in(&config.data)?;
    for name in [DATABASE.to_owned(), format!("{DATABASE}-wal")]
        .iter()
        .filter(|it| folder.join(it).exists())
    {
        std::io::copy(
            &mut fs::File::open(folder.join(name))?,
            &mut fs::File::create(scratch.path().join(name))?,
        )?;
    }
    let source = open(scratch.path()).await.context("the backup cannot be read")?;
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
    if is_used {
        let (gate, _) = server::open(&config, Clock::system()).await?;
        let earlier = config.data.join(format!("{REPLACED}{}", gate.now().0));
        save(&config, &store, &earlier).await?;
        eprintln!("What the database held is now a backup in {}.", earlier.display());
    }
    let later = credentials_since(&config, source.latest_time().await?).await?;
    let witness = data_folder::private_file(&config.settings.witness)?;
    store.copy_from(&source).await?;
    witness.set_len(0)?;
    let (gate, _) = server::open(&config, Clock::system()).await?;
    for (tenant, credentials) in later {
        gate.revoke_again(tenant, &credentials).await?;
    }
    gate.distrust_the_past("a restore").await?;
    let revocation = if is_used { "" } else { "revocation, " };
    let rotation = if takes_key { "change of the signing key, " } else { "" };
    eprintln!(
        "Restored, and frozen. Repeat any later {revocation}{rotation}narrowing of the policy or of a person's powers; then an admin thaws it at {}agents",
        config.settings.public_url
    );
    Ok(())
}

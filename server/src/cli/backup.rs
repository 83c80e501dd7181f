//! A backup is a folder with the key and an SQLite file, whichever database the gate has.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use countersign_gate::Clock;
use countersign_store::{Database, Store};

use crate::config::Config;
use crate::data_folder::{self, DATABASE, KEY};
use crate::server;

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
    let partial = scratch_in(folder.parent().unwrap_or(&folder))?;
    let copy = open(partial.path()).await?;
    copy.copy_from(store).await?;
    copy.close().await;
    data_folder::save_key(partial.path(), &fs::read(config.data.join(KEY))?)?;
    fs::rename(partial.keep(), &folder)?;
    Ok(fs::File::open(folder.parent().unwrap_or(&folder))?.sync_all()?)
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
    if !config.data.join(KEY).exists()
        || !(is_used || data_folder::read_key(&config.data)?.is_kin(&key))
    {
        data_folder::save_key(&config.data, &fs::read(folder.join(KEY))?)?;
    }
    let mut later = Vec::new();
    if is_used {
        let (gate, _) = server::open(&config, Clock::system()).await?;
        let earlier = config.data.join(format!("before-restore-{}", gate.now().0));
        save(&config, &store, &earlier).await?;
        eprintln!("What the database held is now a backup in {}.", earlier.display());
        for tenant in config.settings.tenants.keys() {
            later.push((tenant, store.credentials(tenant).await?));
        }
    }
    store.copy_from(&source).await?;
    if config.settings.witness.exists() {
        fs::write(&config.settings.witness, "")?;
    }
    let (gate, _) = server::open(&config, Clock::system()).await?;
    for (tenant, credentials) in later {
        gate.revoke_again(tenant, &credentials).await?;
    }
    gate.distrust_the_past("a restore").await?;
    let lost = if is_used {
        "narrowing of the policy or of a person's powers"
    } else {
        "revocation, narrowing or change of the signing key"
    };
    eprintln!(
        "Restored, and frozen. Repeat any later {lost}; then an admin thaws it at {}agents",
        config.settings.public_url
    );
    Ok(())
}

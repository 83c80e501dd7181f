//! Reviews a deployment. It changes nothing.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use countersign_core::policy::Weakness;
use countersign_gate::{ConnectorSettings, Gate, web};
use countersign_types::Tenant;
use countersign_types::escape::visible;
use countersign_types::words::counted;

use super::Target;
use crate::config::Config;
use crate::hook::exposure;

const ANSWER_WITHIN: Duration = Duration::from_secs(5);

pub(super) async fn run(target: &Target) -> Result<()> {
    let (config, gate, tenant) = target.open().await?;
    let mut found = Vec::from_iter(config.check_connectors().err().map(|why| {
        Weakness::new(format!("{why:#}"), "The gate will not start until this is mended.")
    }));
    found.extend(gate.check_up(&tenant, &credentials(&config, &tenant)).await?);
    found.extend(shared_user(&config, &gate, &tenant).await?);
    found.extend(permissions(&config, &[&target.config, config.policy_path(&tenant)?]));
    found.extend(exposure::all());
    found.extend(origin(&config).await);
    gate.stop_upstreams().await;
    for Weakness { what, advice } in &found {
        writeln!(
            io::stdout(),
            "{}\n  {advice}\n",
            Vec::from_iter(what.lines().map(visible)).join("\n")
        )?;
    }
    ensure!(found.is_empty(), "{}", counted(found.len() as u64, "finding"));
    eprintln!("No findings.");
    Ok(())
}

/// Connectors with one target have one credential, which goes by all their names.
fn credentials(config: &Config, tenant: &Tenant) -> BTreeMap<String, String> {
    let mut offers = config.settings.platform(tenant).connectors;
    offers.retain(|name, _| {
        !matches!(
            config.settings.connectors.get(name),
            Some(ConnectorSettings::Files { .. } | ConnectorSettings::Store)
        )
    });
    let alike = |target: &str| {
        Vec::from_iter(
            offers.iter().filter(|(_, it)| it.target == target).map(|(name, _)| name.as_str()),
        )
        .join(" and ")
    };
    offers.iter().map(|(name, offer)| (name.clone(), alike(&offer.target))).collect()
}

async fn shared_user(config: &Config, gate: &Gate, tenant: &Tenant) -> Result<Option<Weakness>> {
    let owner = |path: &Path| path.metadata().ok().map(|it| it.uid());
    let own = owner(&config.data);
    let folders = gate
        .agents_folders(tenant)
        .await?
        .into_iter()
        .filter(|(folder, _)| own.is_some() && owner(folder.as_ref()) == own);
    let advice = "If it runs code as that user, it can read the signing key and write the database. Run the gate as a user of its own.";
    Ok(Weakness::of(
        "Agents that work in a folder of the gate's own system user",
        folders.map(|(folder, agent)| format!("{agent} in {folder}")),
        advice,
    ))
}

fn permissions(config: &Config, written: &[&Path]) -> impl Iterator<Item = Weakness> {
    let with = |paths: Vec<PathBuf>, bits: u32| {
        paths
            .into_iter()
            .filter(move |path| path.metadata().is_ok_and(|it| it.mode() & bits != 0))
            .map(|it| it.display().to_string())
    };
    let secrets = [config.data.clone()].into_iter().chain(config.private_files.clone()).collect();
    let open = Weakness::of(
        "Other users can reach the gate's data or secrets",
        with(secrets, 0o077),
        "Run `chmod go-rwx` on each.",
    );
    let writable = with(written.iter().map(PathBuf::from).collect(), 0o022);
    open.into_iter().chain(Weakness::of(
        "Other users can write the gate's files",
        writable,
        "Run `chmod go-w` on each.",
    ))
}

async fn origin(config: &Config) -> Vec<Weakness> {
    let (url, mut found) = (&config.settings.public_url, Vec::new());
    if url.scheme() == "http" && !config.listen.ip().is_loopback() {
        let what = format!(
            "The gate listens on {} in plain HTTP, and passkeys work only at {url}",
            config.listen
        );
        found.push(Weakness::new(
            what,
            "Listen on 127.0.0.1 behind an https proxy, and set `public_url` to that.",
        ));
    }
    let health = async {
        anyhow::Ok(
            web::client(url)?
                .get(url.join("healthz")?)
                .timeout(ANSWER_WITHIN)
                .send()
                .await?
                .error_for_status()?,
        )
    };
    if let Err(why) = health.await {
        let what = format!(
            "No gate answers at {url}, which is the passkeys' origin: {}",
            why.root_cause()
        );
        found.push(Weakness::new(what, "Start the gate, or correct `public_url` or the proxy."));
    }
    found
}

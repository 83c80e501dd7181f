//! `countersign doctor`: reviews a deployment, and changes nothing.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use countersign_agent::hook;
use countersign_connectors::ConnectorSettings;
use countersign_core::policy::Weakness;
use countersign_gate::Gate;
use countersign_types::Tenant;
use countersign_types::escape::escape_hidden;
use countersign_types::format::format_count;

use super::TenantOptions;
use crate::config::Config;

const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn run(target: &TenantOptions) -> Result<()> {
    let (config, gate, tenant) = target.open().await?;
    let mut findings = Vec::from_iter(config.check_connectors().err().map(|why| {
        Weakness::new(format!("{why:#}"), "The gate will not start until this is fixed.")
    }));
    findings.extend(gate.find_weaknesses(&tenant, &credential_names(&config, &tenant)).await?);
    findings.extend(check_shared_user(&config, &gate, &tenant).await?);
    findings.extend(check_file_modes(&config, &[&target.config, config.policy_path(&tenant)?]));
    findings.extend(hook::check_installed_hooks());
    findings.extend(check_public_url(&config).await);
    gate.governance.stop_upstreams().await;
    for Weakness { what, advice } in &findings {
        writeln!(
            io::stdout(),
            "{}\n  {advice}\n",
            Vec::from_iter(what.lines().map(escape_hidden)).join("\n")
        )?;
    }
    ensure!(findings.is_empty(), "{}", format_count(findings.len() as u64, "finding"));
    eprintln!("No findings.");
    Ok(())
}

/// Returns a name for the credential of each connector that has one.
///
/// Connectors with the same target share a credential, which is named after all of them.
fn credential_names(config: &Config, tenant: &Tenant) -> BTreeMap<String, String> {
    let mut offers = config.settings.platform(tenant).connectors;
    offers.retain(|name, _| {
        !matches!(
            config.settings.connectors.get(name),
            Some(ConnectorSettings::Files { .. } | ConnectorSettings::Store)
        )
    });
    let connectors_of = |target: &str| {
        Vec::from_iter(
            offers
                .iter()
                .filter(|(_, other)| other.target == target)
                .map(|(name, _)| name.as_str()),
        )
        .join(" and ")
    };
    offers.iter().map(|(name, offer)| (name.clone(), connectors_of(&offer.target))).collect()
}

/// Finds agents that work in a folder which the gate's own system user owns.
async fn check_shared_user(
    config: &Config,
    gate: &Gate,
    tenant: &Tenant,
) -> Result<Option<Weakness>> {
    let owner = |path: &Path| path.metadata().ok().map(|metadata| metadata.uid());
    let gate_user = owner(&config.data);
    let folders = gate
        .audit
        .recent_project_folders(tenant)
        .await?
        .into_iter()
        .filter(|(folder, _)| gate_user.is_some() && owner(folder.as_ref()) == gate_user);
    let advice = "If such an agent runs code as that user, it can read the signing key and write the database. Run the gate as a user of its own.";
    Ok(Weakness::listing(
        "Agents that work in a folder of the gate's own system user",
        folders.map(|(folder, agent)| format!("{agent} in {folder}")),
        advice,
    ))
}

/// Finds private files that other users can access, and `written` files that they can change.
fn check_file_modes(config: &Config, written: &[&Path]) -> impl Iterator<Item = Weakness> {
    let with_mode_bits = |paths: Vec<PathBuf>, bits: u32| {
        paths
            .into_iter()
            .filter(move |path| path.metadata().is_ok_and(|metadata| metadata.mode() & bits != 0))
            .map(|path| path.display().to_string())
    };
    let secrets = [config.data.clone()].into_iter().chain(config.private_files.clone()).collect();
    let open = Weakness::listing(
        "Other users can reach the gate's data or secrets",
        with_mode_bits(secrets, 0o077),
        "Run `chmod go-rwx` on each.",
    );
    let writable = with_mode_bits(written.iter().map(PathBuf::from).collect(), 0o022);
    open.into_iter().chain(Weakness::listing(
        "Other users can write the gate's files",
        writable,
        "Run `chmod go-w` on each.",
    ))
}

/// Checks that `public_url` suits the listening address, and that a gate answers there.
async fn check_public_url(config: &Config) -> Vec<Weakness> {
    let url = &config.settings.public_url;
    let mut found = Vec::new();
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
            countersign_http_client::client(url)?
                .get(url.join("healthz")?)
                .timeout(HEALTH_CHECK_TIMEOUT)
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

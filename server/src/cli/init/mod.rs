//! `countersign init`: writes a first configuration and policy.

mod classes;
mod client_file;
mod connectors;
mod from_mcp;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use countersign_protocol::DEFAULT_PORT;

use super::{CONFIG_FILE, POLICY_FILE};
use crate::config::address;

#[derive(Args)]
pub struct Options {
    /// The policy to start from
    #[arg(long, value_name = "NAME", default_value = "starter")]
    preset: Preset,
    /// Draft connectors and a policy from an MCP client's configuration. This starts each server
    /// once
    #[arg(long, value_name = "FILE", conflicts_with = "preset")]
    from_mcp: Option<PathBuf>,
    /// Where people will open the gate: https, or localhost
    #[arg(long, value_name = "URL", default_value_t = format!("http://localhost:{DEFAULT_PORT}"))]
    public_url: String,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Preset {
    /// A folder of files, a role that reads it and a role that writes it
    Starter,
    /// A coding agent in any of your repositories, with tools named as Claude Code names them
    Coding,
    /// Every write needs approval
    Regulated,
}

impl Preset {
    /// Returns the preset's policy, and whether that policy needs the `repo` connector.
    fn contents(self) -> (&'static str, bool) {
        match self {
            Self::Starter => (include_str!("../../../presets/starter.toml"), true),
            Self::Coding => (include_str!("../../../presets/coding.toml"), false),
            Self::Regulated => (include_str!("../../../presets/regulated.toml"), true),
        }
    }
}

pub async fn run(options: &Options) -> Result<()> {
    let role = match &options.from_mcp {
        Some(file) => {
            from_mcp::write(file, base_config(Path::new(""), &options.public_url)?).await?;
            "agent"
        }
        None => {
            write_preset(Path::new(""), options.preset, &options.public_url)?;
            "coder"
        }
    };
    eprintln!(
        "Wrote {CONFIG_FILE} and {POLICY_FILE}. Next:\n\n  \
         countersign people invite YOUR-NAME --role admin   # prints your enrolment link\n  \
         countersign agents add AGENT-NAME --role {role:<10}# prints its token\n  \
         countersign serve"
    );
    match (&options.from_mcp, options.preset) {
        (Some(_), _) => eprintln!(
            "\nThen replace the servers in your client's file with this one:\n\n  \
             \"countersign\": {{\"command\": \"countersign\", \"args\": [\"mcp\"],\n    \
             \"env\": {{\"COUNTERSIGN_URL\": \"{}\", \"COUNTERSIGN_TOKEN\": \"TOKEN\"}}}}",
            options.public_url
        ),
        (None, Preset::Coding) => eprintln!(
            "  COUNTERSIGN_TOKEN=TOKEN countersign hook install claude-code --url {}",
            options.public_url
        ),
        (None, _) => {}
    }
    Ok(())
}

/// Writes a preset's configuration and policy, and returns the configuration's path. Fails rather
/// than overwrite a file.
pub fn write_preset(folder: &Path, preset: Preset, public_url: &str) -> Result<PathBuf> {
    let mut config = base_config(folder, public_url)?;
    let (policy, has_connector) = preset.contents();
    if has_connector {
        config.push_str(include_str!("../../../presets/connector.template"));
        fs::create_dir_all(folder.join("repo")).context("cannot create the folder repo")?;
    }
    write_files(folder, &config, policy)?;
    Ok(folder.join(CONFIG_FILE))
}

/// Returns the text of a configuration with no connectors. Fails if `folder` already has a
/// configuration or a policy.
fn base_config(folder: &Path, public_url: &str) -> Result<String> {
    let url = address::parse_public_url(public_url).map_err(|diagnostic| {
        anyhow!("{}\n  help: {}", diagnostic.message, diagnostic.help.unwrap_or_default())
    })?;
    [CONFIG_FILE, POLICY_FILE]
        .iter()
        .try_for_each(|name| refuse_to_overwrite(&folder.join(name)))?;
    Ok(format!(
        include_str!("../../../presets/config.template"),
        port = url.port().filter(|_| url.scheme() == "http").unwrap_or(DEFAULT_PORT),
        public_url = url.origin().ascii_serialization()
    ))
}

fn refuse_to_overwrite(path: &Path) -> Result<()> {
    let help = "move it away, or run this in another folder";
    ensure!(!path.exists(), "{} already exists\n  help: {help}", path.display());
    Ok(())
}

fn write_files(folder: &Path, config: &str, policy: &str) -> Result<()> {
    [(CONFIG_FILE, config), (POLICY_FILE, policy)].iter().try_for_each(|(name, text)| {
        let path = folder.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    })
}

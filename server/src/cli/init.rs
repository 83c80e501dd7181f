use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};

use super::{CONFIG_FILE, POLICY_FILE};
use crate::config::address::{self, DEFAULT_PORT};

#[derive(Args)]
pub struct Options {
    /// The policy to start from
    #[arg(long, value_name = "NAME", default_value = "starter")]
    preset: Preset,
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
    /// The policy, a role to try first, and whether it works on the `repo` connector.
    fn contents(self) -> (&'static str, &'static str, bool) {
        match self {
            Self::Starter => (include_str!("../../presets/starter.toml"), "coder", true),
            Self::Coding => (include_str!("../../presets/coding.toml"), "coder", false),
            Self::Regulated => (include_str!("../../presets/regulated.toml"), "coder", true),
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    write(Path::new(""), options.preset, &options.public_url)?;
    let (_, role, _) = options.preset.contents();
    eprintln!(
        "Wrote {CONFIG_FILE} and {POLICY_FILE}. Next:\n\n  \
         countersign people invite YOUR-NAME --role admin   # prints your enrolment link\n  \
         countersign agents add AGENT-NAME --role {role:<10}# prints its token\n  \
         countersign serve"
    );
    Ok(())
}

/// Returns the path of the configuration. It overwrites nothing.
pub fn write(folder: &Path, preset: Preset, public_url: &str) -> Result<PathBuf> {
    let url = address::public_url(public_url).map_err(|mistake| {
        anyhow!("{}\n  help: {}", mistake.message, mistake.help.unwrap_or_default())
    })?;
    let (policy, _, has_connector) = preset.contents();
    let mut config = format!(
        include_str!("../../presets/config.template"),
        port = url.port().filter(|_| url.scheme() == "http").unwrap_or(DEFAULT_PORT),
        public_url = url.origin().ascii_serialization()
    );
    let [config_path, policy_path] = [CONFIG_FILE, POLICY_FILE].map(|name| folder.join(name));
    for path in [&config_path, &policy_path] {
        let help = "move it away, or run this in another folder";
        ensure!(!path.exists(), "{} already exists\n  help: {help}", path.display());
    }
    if has_connector {
        config.push_str(include_str!("../../presets/connector.template"));
        fs::create_dir_all(folder.join("repo")).context("cannot create the folder repo")?;
    }
    for (path, text) in [(&config_path, config.as_str()), (&policy_path, policy)] {
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(config_path)
}

//! Values that may come from the environment or a file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use countersign_disk::text_file::TextFile;
use serde::Deserialize;
use toml::Spanned;

pub(super) type Secrets = BTreeMap<String, Spanned<SecretSource>>;

/// A secret as the configuration gives it: inline, or as the name of a variable or a file.
#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = r#"write a string, { env = "NAME" } or { file = "PATH" }"#
)]
pub(super) enum SecretSource {
    Written(String),
    Env {
        env: String,
        /// Text to put before the value, such as `Bearer `.
        #[serde(default)]
        prefix: String,
    },
    File {
        file: PathBuf,
        #[serde(default)]
        prefix: String,
    },
}

impl SecretSource {
    pub fn is_inline(&self) -> bool {
        matches!(self, Self::Written(_))
    }

    /// Returns the path of the secret's file, if it comes from one.
    pub fn file(&self, folder: &Path) -> Option<PathBuf> {
        match self {
            Self::File { file, .. } => Some(folder.join(file)),
            Self::Written(_) | Self::Env { .. } => None,
        }
    }

    /// Reads the secret's value. The error says why it is not available.
    pub fn reveal(&self, folder: &Path) -> Result<String, String> {
        match self {
            Self::Written(secret) => Ok(secret.clone()),
            Self::Env { env, prefix } => std::env::var(env)
                .map(|value| format!("{prefix}{value}"))
                .map_err(|_| format!("the variable `{env}` is not set")),
            Self::File { file, prefix } => TextFile::read(&folder.join(file))
                .map(|file| format!("{prefix}{}", file.text.trim()))
                .map_err(|error| format!("{error:#}")),
        }
    }
}

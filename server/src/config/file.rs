//! `countersign.toml` as it is written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;

use crate::text_file::TextFile;

pub(super) type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ConfigFile {
    pub listen: Option<Text>,
    pub public_url: Option<Text>,
    pub data: Option<Text>,
    pub database: Option<Spanned<Secret>>,
    pub policy: Option<Text>,
    #[serde(default)]
    pub connectors: BTreeMap<Text, ConnectorFile>,
    #[serde(default)]
    pub tenants: BTreeMap<Text, TenantFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ConnectorFile {
    pub kind: ConnectorKind,
    pub root: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ConnectorKind {
    Files,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TenantFile {
    pub tools: Vec<Text>,
    pub policy: Option<Text>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = r#"write a string, { env = "NAME" } or { file = "PATH" }"#
)]
pub(super) enum Secret {
    Written(String),
    Env { env: String },
    File { file: PathBuf },
}

impl Secret {
    pub fn file(&self, folder: &Path) -> Option<PathBuf> {
        match self {
            Self::File { file } => Some(folder.join(file)),
            Self::Written(_) | Self::Env { .. } => None,
        }
    }

    pub fn reveal(&self, folder: &Path) -> Result<String, String> {
        match self {
            Self::Written(secret) => Ok(secret.clone()),
            Self::Env { env } => {
                std::env::var(env).map_err(|_| format!("the variable `{env}` is not set"))
            }
            Self::File { file } => TextFile::read(&folder.join(file))
                .map(|file| file.text.trim().to_owned())
                .map_err(|error| format!("{error:#}")),
        }
    }
}

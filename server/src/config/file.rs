//! `countersign.toml` as it is written.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use serde::Deserialize;
use toml::Spanned;

use super::notify::NotifyFile;
use super::secret::{Secret, Secrets};
use super::validator::ValidatorFile;

pub(super) type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ConfigFile {
    pub listen: Option<Text>,
    pub public_url: Option<Text>,
    pub data: Option<Text>,
    pub database: Option<Spanned<Secret>>,
    pub database_timeout: Option<Text>,
    pub policy: Option<Text>,
    #[serde(default)]
    pub connectors: BTreeMap<Text, ConnectorFile>,
    #[serde(default)]
    pub validators: BTreeMap<Text, ValidatorFile>,
    #[serde(default)]
    pub notify: BTreeMap<Text, NotifyFile>,
    #[serde(default)]
    pub tenants: BTreeMap<Text, TenantFile>,
    #[serde(default)]
    pub audit: AuditFile,
    #[serde(default)]
    pub telemetry: TelemetryFile,
    pub max_pending: Option<NonZeroU64>,
    pub max_refused_mib: Option<NonZeroU64>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AuditFile {
    pub erase_after: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TelemetryFile {
    pub otlp: Option<Spanned<Secret>>,
    pub metrics: Option<Text>,
    #[serde(default)]
    pub headers: Secrets,
}

/// Its other keys depend on its kind.
#[derive(Deserialize)]
pub(super) struct ConnectorFile {
    pub kind: ConnectorKind,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ConnectorKind {
    Files,
    Git,
    Http,
    Mcp,
    Sql,
    Store,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TenantFile {
    pub tools: Vec<Text>,
    pub policy: Option<Text>,
}

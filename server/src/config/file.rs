//! The structure of `countersign.toml`, before it is checked.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use serde::Deserialize;
use toml::Spanned;

use super::notify::NotifyTable;
use super::secret::{SecretSource, Secrets};
use super::validator::ValidatorTable;

/// A string with its position in the file, for diagnostics.
pub(super) type SpannedString = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ConfigFile {
    pub listen: Option<SpannedString>,
    pub public_url: Option<SpannedString>,
    pub data: Option<SpannedString>,
    pub database: Option<Spanned<SecretSource>>,
    pub database_timeout: Option<SpannedString>,
    pub policy: Option<SpannedString>,
    #[serde(default)]
    pub connectors: BTreeMap<SpannedString, ConnectorTable>,
    #[serde(default)]
    pub validators: BTreeMap<SpannedString, ValidatorTable>,
    #[serde(default)]
    pub notify: BTreeMap<SpannedString, NotifyTable>,
    #[serde(default)]
    pub tenants: BTreeMap<SpannedString, TenantTable>,
    #[serde(default)]
    pub audit: AuditTable,
    #[serde(default)]
    pub telemetry: TelemetryTable,
    pub max_pending: Option<NonZeroU64>,
    pub max_refused_mib: Option<NonZeroU64>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AuditTable {
    pub erase_after: Option<SpannedString>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TelemetryTable {
    pub otlp: Option<Spanned<SecretSource>>,
    pub metrics: Option<SpannedString>,
    #[serde(default)]
    pub headers: Secrets,
}

/// The one key that every connector has. The other keys depend on the kind, and are parsed later.
#[derive(Deserialize)]
pub(super) struct ConnectorTable {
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
pub(super) struct TenantTable {
    pub tools: Vec<SpannedString>,
    pub policy: Option<SpannedString>,
}

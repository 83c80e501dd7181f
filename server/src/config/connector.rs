//! The `[connectors]` tables. Each kind has its own keys.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_connectors::{ConnectorSettings, McpSettings, McpTransport};
use countersign_core::diagnostic::{self, Diagnostic};
use countersign_core::resource::NormalizedPath;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny, IntoDeserializer};
use toml::Spanned;
use toml::de::DeTable;
use url::Url;

use super::file::{ConnectorKind, SpannedString};
use super::secret::{SecretSource, Secrets};
use super::{absolute_forms, resolve_path};

const DEFAULT_MCP_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const MAX_TIMEOUT: Duration = Duration::from_secs(60 * 60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoreTable {
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FilesTable {
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    root: SpannedString,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct McpTable {
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    command: Option<Vec<Spanned<SecretSource>>>,
    #[serde(default)]
    env: Secrets,
    url: Option<Spanned<SecretSource>>,
    #[serde(default)]
    headers: Secrets,
    root: Option<SpannedString>,
    timeout: Option<SpannedString>,
}

/// Converts the configuration's tables to settings, resolving paths and secrets on the way.
pub(super) struct ConfigReader<'a> {
    /// The text of the configuration file.
    pub source: &'a str,
    /// The folder of the configuration file, against which relative paths are resolved.
    pub folder: &'a Path,
    pub data: &'a Path,
    /// The files that secrets come from, and the databases that connectors guard.
    pub private_files: Vec<PathBuf>,
    /// The first folder, file or secret that is missing from this machine. This is an error only
    /// for commands that use connectors.
    pub missing: Option<Diagnostic>,
}

impl ConfigReader<'_> {
    pub fn read_connector(
        &mut self,
        name: &SpannedString,
        kind: &ConnectorKind,
    ) -> Result<ConnectorSettings, Diagnostic> {
        Ok(match kind {
            ConnectorKind::Files => ConnectorSettings::Files {
                root: self.read_root(&self.parse_table::<FilesTable>(name)?.root)?,
            },
            ConnectorKind::Git => {
                ConnectorSettings::Git(self.read_git(
                    &self.parse_table(name)?,
                    &self.data.join("git").join(name.get_ref()),
                )?)
            }
            ConnectorKind::Http => {
                ConnectorSettings::Http(self.read_http(&self.parse_table(name)?)?)
            }
            ConnectorKind::Sql => ConnectorSettings::Sql(self.read_sql(&self.parse_table(name)?)?),
            ConnectorKind::Store => {
                self.parse_table(name).map(|StoreTable { .. }| ConnectorSettings::Store)?
            }
            ConnectorKind::Mcp => {
                ConnectorSettings::Mcp(self.read_mcp(name, &self.parse_table(name)?)?)
            }
        })
    }

    /// Parses a connector's table a second time, now that its kind is known.
    fn parse_table<T: DeserializeOwned>(&self, name: &SpannedString) -> Result<T, Diagnostic> {
        let explain = |error| diagnostic::from_toml_error(&error, self.source);
        let document = DeTable::parse(self.source).map_err(explain)?;
        let connectors = document.get_ref().get("connectors");
        let table = connectors.and_then(|all| all.get_ref().get(name.get_ref().as_str()));
        let table = table.ok_or_else(|| Diagnostic::new(name.span(), "a connector is a table"))?;
        T::deserialize(table.clone().into_deserializer()).map_err(explain)
    }

    fn read_mcp(
        &mut self,
        name: &SpannedString,
        file: &McpTable,
    ) -> Result<McpSettings, Diagnostic> {
        let root = file.root.as_ref().map(|root| self.read_root(root)).transpose()?;
        let transport = match (file.command.as_deref(), &file.url) {
            (Some([program, arguments @ ..]), None) if file.headers.is_empty() => {
                let config_folder = std::path::absolute(self.folder.join(".")).unwrap_or_default();
                let program = match self.read_secret(program) {
                    path if path.expose_secret().contains('/') => {
                        let path = resolve_path(
                            &config_folder,
                            &SpannedString::new(program.span(), path.expose_secret().into()),
                        )?;
                        path.to_string_lossy().as_ref().into()
                    }
                    name => name,
                };
                let words = [program]
                    .into_iter()
                    .chain(arguments.iter().map(|argument| self.read_secret(argument)))
                    .collect();
                let folder = root
                    .as_ref()
                    .map_or(config_folder, |root| format!("{}/", root.as_str()).into());
                let secret_words = arguments
                    .iter()
                    .filter(|argument| !argument.get_ref().is_inline())
                    .map(|argument| self.read_secret(argument))
                    .collect();
                McpTransport::Command {
                    words,
                    secret_words,
                    env: self.read_secrets(&file.env),
                    folder,
                }
            }
            (None, Some(url)) if file.env.is_empty() => McpTransport::Url {
                url: self.read_http_url(url)?,
                headers: self.read_headers(&file.headers)?,
            },
            _ => {
                return Err(Diagnostic::new(name.span(), format!("`{name}` needs exactly one way to reach its server"))
                    .with_help(r#"give it `command = ["PROGRAM", …]` and any `env`, or `url` and any `headers`"#));
            }
        };
        Ok(McpSettings {
            transport,
            root,
            timeout: parse_timeout(&file.timeout, DEFAULT_MCP_TIMEOUT)?,
        })
    }

    /// Returns the folder that `text` names, with its symbolic links resolved.
    pub fn read_root(&mut self, text: &SpannedString) -> Result<NormalizedPath, Diagnostic> {
        let root = resolve_path(self.folder, text)?;
        let invalid = |what| Diagnostic::new(text.span(), format!("{} {what}", root.display()));
        if !root.is_dir() {
            self.missing.get_or_insert(
                invalid("is not a folder").with_help("create it, or correct the path"),
            );
        }
        absolute_forms(&root).pop().ok_or_else(|| invalid("has a name that is not UTF-8"))
    }

    /// Returns the secret's value. A missing secret is noted in `self.missing`, and returned as
    /// empty.
    pub fn read_secret(&mut self, secret: &Spanned<SecretSource>) -> SecretString {
        self.private_files.extend(secret.get_ref().file(self.folder));
        let revealed = secret.get_ref().reveal(self.folder);
        if let Err(cause) = &revealed {
            self.missing.get_or_insert(Diagnostic::new(secret.span(), cause));
        }
        revealed.unwrap_or_default().into()
    }

    pub fn read_secrets(&mut self, secrets: &Secrets) -> BTreeMap<String, SecretString> {
        secrets.iter().map(|(name, secret)| (name.clone(), self.read_secret(secret))).collect()
    }

    pub fn read_headers(
        &mut self,
        written: &Secrets,
    ) -> Result<BTreeMap<String, SecretString>, Diagnostic> {
        let headers = self.read_secrets(written);
        for ((name, value), written) in headers.iter().zip(written.values()) {
            countersign_http_client::parse_header(name, value.expose_secret())
                .map_err(|why| Diagnostic::new(written.span(), why))?;
        }
        Ok(headers)
    }

    pub fn read_http_url(
        &mut self,
        written: &Spanned<SecretSource>,
    ) -> Result<SecretString, Diagnostic> {
        let url = self.read_secret(written);
        let is_web = |url: Url| matches!(url.scheme(), "http" | "https");
        let is_missing = url.expose_secret().is_empty() && self.missing.is_some();
        match is_missing || Url::parse(url.expose_secret()).is_ok_and(is_web) {
            true => Ok(url),
            false => Err(Diagnostic::new(written.span(), "`url` is not an http or https URL")),
        }
    }
}

pub(super) fn parse_timeout(
    text: &Option<SpannedString>,
    default: Duration,
) -> Result<Duration, Diagnostic> {
    let Some(text) = text else { return Ok(default) };
    let allowed = Duration::from_millis(1)..=MAX_TIMEOUT;
    humantime::parse_duration(text.get_ref()).ok().filter(|time| allowed.contains(time)).ok_or_else(
        || {
            Diagnostic::new(text.span(), format!("`{text}` is not a time of up to an hour"))
                .with_help(r#"write it as "500ms", "30s" or "5m""#)
        },
    )
}

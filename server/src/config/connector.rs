//! The `[connectors]` tables. Each kind has its own keys.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_core::mistake::{self, Mistake};
use countersign_core::resource::Location;
use countersign_gate::{ConnectorSettings, McpSettings, Transport, web};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny, IntoDeserializer};
use toml::Spanned;
use toml::de::DeTable;
use url::Url;

use super::file::{ConnectorKind, Text};
use super::secret::{Secret, Secrets};
use super::{resolve, spellings};

const CALL_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60 * 60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoreFile {
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FilesFile {
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    root: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct McpFile {
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    command: Option<Vec<Spanned<Secret>>>,
    #[serde(default)]
    env: Secrets,
    url: Option<Spanned<Secret>>,
    #[serde(default)]
    headers: Secrets,
    root: Option<Text>,
    timeout: Option<Text>,
}

pub(super) struct Reader<'a> {
    pub source: &'a str,
    pub folder: &'a Path,
    pub data: &'a Path,
    /// The files that secrets come from, and the databases that connectors guard.
    pub own_files: Vec<PathBuf>,
    /// The first thing that is missing from this machine. It matters only once a connector is used.
    pub missing: Option<Mistake>,
}

impl Reader<'_> {
    pub fn connector(
        &mut self,
        name: &Text,
        kind: &ConnectorKind,
    ) -> Result<ConnectorSettings, Mistake> {
        Ok(match kind {
            ConnectorKind::Files => {
                ConnectorSettings::Files { root: self.root(&self.table::<FilesFile>(name)?.root)? }
            }
            ConnectorKind::Git => ConnectorSettings::Git(
                self.git(&self.table(name)?, &self.data.join("git").join(name.get_ref()))?,
            ),
            ConnectorKind::Http => ConnectorSettings::Http(self.http(&self.table(name)?)?),
            ConnectorKind::Sql => ConnectorSettings::Sql(self.sql(&self.table(name)?)?),
            ConnectorKind::Store => {
                self.table(name).map(|StoreFile { .. }| ConnectorSettings::Store)?
            }
            ConnectorKind::Mcp => ConnectorSettings::Mcp(self.mcp(name, &self.table(name)?)?),
        })
    }

    /// Reads a connector's table again, now that its kind is known.
    fn table<T: DeserializeOwned>(&self, name: &Text) -> Result<T, Mistake> {
        let explain = |error| mistake::of_toml(&error, self.source);
        let document = DeTable::parse(self.source).map_err(explain)?;
        let connectors = document.get_ref().get("connectors");
        let table = connectors.and_then(|all| all.get_ref().get(name.get_ref().as_str()));
        let table = table.ok_or_else(|| Mistake::new(name.span(), "a connector is a table"))?;
        T::deserialize(table.clone().into_deserializer()).map_err(explain)
    }

    fn mcp(&mut self, name: &Text, file: &McpFile) -> Result<McpSettings, Mistake> {
        let root = file.root.as_ref().map(|root| self.root(root)).transpose()?;
        let transport = match (file.command.as_deref(), &file.url) {
            (Some([program, arguments @ ..]), None) if file.headers.is_empty() => {
                let own = std::path::absolute(self.folder.join(".")).unwrap_or_default();
                let program = match self.secret(program) {
                    path if path.expose_secret().contains('/') => {
                        let path =
                            resolve(&own, &Text::new(program.span(), path.expose_secret().into()))?;
                        path.to_string_lossy().as_ref().into()
                    }
                    name => name,
                };
                let words = [program]
                    .into_iter()
                    .chain(arguments.iter().map(|it| self.secret(it)))
                    .collect();
                let folder = root.as_ref().map_or(own, |root| format!("{}/", root.as_str()).into());
                let secret_words = arguments
                    .iter()
                    .filter(|it| !it.get_ref().is_written())
                    .map(|it| self.secret(it))
                    .collect();
                Transport::Command { words, secret_words, env: self.secrets(&file.env), folder }
            }
            (None, Some(url)) if file.env.is_empty() => {
                Transport::Url { url: self.web_url(url)?, headers: self.headers(&file.headers)? }
            }
            _ => {
                return Err(Mistake::new(name.span(), format!("`{name}` needs one way to its server"))
                    .help(r#"give it `command = ["PROGRAM", …]` and any `env`, or `url` and any `headers`"#));
            }
        };
        Ok(McpSettings { transport, root, timeout: timeout(&file.timeout, CALL_TIMEOUT)? })
    }

    /// A folder, with no link in its path.
    pub fn root(&mut self, text: &Text) -> Result<Location, Mistake> {
        let root = resolve(self.folder, text)?;
        let wrong = |what| Mistake::new(text.span(), format!("{} {what}", root.display()));
        if !root.is_dir() {
            self.missing
                .get_or_insert(wrong("is not a folder").help("create it, or correct the path"));
        }
        spellings(&root).pop().ok_or_else(|| wrong("has a name that is not UTF-8"))
    }

    /// Empty if it is missing.
    pub fn secret(&mut self, secret: &Spanned<Secret>) -> SecretString {
        self.own_files.extend(secret.get_ref().file(self.folder));
        let revealed = secret.get_ref().reveal(self.folder);
        if let Err(cause) = &revealed {
            self.missing.get_or_insert(Mistake::new(secret.span(), cause));
        }
        revealed.unwrap_or_default().into()
    }

    pub fn secrets(&mut self, secrets: &Secrets) -> BTreeMap<String, SecretString> {
        secrets.iter().map(|(name, secret)| (name.clone(), self.secret(secret))).collect()
    }

    pub fn headers(
        &mut self,
        written: &Secrets,
    ) -> Result<BTreeMap<String, SecretString>, Mistake> {
        let headers = self.secrets(written);
        for ((name, value), written) in headers.iter().zip(written.values()) {
            web::header(name, value.expose_secret())
                .map_err(|why| Mistake::new(written.span(), why))?;
        }
        Ok(headers)
    }

    pub fn web_url(&mut self, written: &Spanned<Secret>) -> Result<SecretString, Mistake> {
        let url = self.secret(written);
        let is_web = |url: Url| matches!(url.scheme(), "http" | "https");
        let is_missing = url.expose_secret().is_empty() && self.missing.is_some();
        match is_missing || Url::parse(url.expose_secret()).is_ok_and(is_web) {
            true => Ok(url),
            false => Err(Mistake::new(written.span(), "`url` is not an http or https URL")),
        }
    }
}

pub(super) fn timeout(text: &Option<Text>, default: Duration) -> Result<Duration, Mistake> {
    let Some(text) = text else { return Ok(default) };
    let allowed = Duration::from_millis(1)..=LONGEST_TIMEOUT;
    humantime::parse_duration(text.get_ref()).ok().filter(|it| allowed.contains(it)).ok_or_else(
        || {
            Mistake::new(text.span(), format!("`{text}` is not a time of up to an hour"))
                .help(r#"write it as "500ms", "30s" or "5m""#)
        },
    )
}

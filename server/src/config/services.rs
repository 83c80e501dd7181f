//! The tables of the `sql`, `http` and `git` connectors.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use countersign_connectors::{
    GitSettings, HttpSettings, HttpTool, PathTemplate, RecordLookup, RequestTemplate, SqlSettings,
    SqlTarget,
};
use countersign_core::diagnostic::Diagnostic;
use countersign_core::policy::check_schema;
use reqwest::Method;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use toml::Spanned;

use super::connector::{ConfigReader, parse_timeout};
use super::file::SpannedString;
use super::secret::{SecretSource, Secrets};
use super::{check_name, resolve_path};

const METHODS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SqlTable {
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    url: Spanned<SecretSource>,
    lock_timeout: Option<SpannedString>,
    statement_timeout: Option<SpannedString>,
    max_rows: Option<std::num::NonZeroU64>,
    max_changes: Option<std::num::NonZeroU64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HttpTable {
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    url: Spanned<SecretSource>,
    #[serde(default)]
    headers: Secrets,
    timeout: Option<SpannedString>,
    tools: BTreeMap<SpannedString, HttpToolTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HttpToolTable {
    method: SpannedString,
    path: SpannedString,
    #[serde(default)]
    description: String,
    schema: Option<Spanned<Value>>,
    current: Option<Spanned<CurrentSetting>>,
    record: Option<Spanned<RecordSetting>>,
    undo: Option<RequestTable>,
}

/// A tool's `current` key: the path that shows the target's state, or whether to read the request's
/// own path.
#[derive(Deserialize)]
#[serde(untagged, expecting = "write a path, or false")]
enum CurrentSetting {
    At(String),
    IsRead(bool),
}

#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "write a path, or a table with `path`, `succeeded` and optionally `failed`"
)]
enum RecordSetting {
    Path(String),
    Table {
        path: String,
        succeeded: Map<String, Value>,
        #[serde(default)]
        failed: Map<String, Value>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RequestTable {
    method: SpannedString,
    path: SpannedString,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GitTable {
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    repository: SpannedString,
    remote: Spanned<SecretSource>,
    #[serde(default)]
    env: Secrets,
    #[serde(default)]
    checks: BTreeMap<String, Spanned<Vec<String>>>,
    timeout: Option<SpannedString>,
}

impl ConfigReader<'_> {
    pub fn read_sql(&mut self, file: &SqlTable) -> Result<SqlSettings, Diagnostic> {
        let url = self.read_secret(&file.url);
        let span = file.url.span();
        let is_missing = url.expose_secret().is_empty() && self.missing.is_some();
        let target = match url.expose_secret().split_once(':') {
            Some(("sqlite", path)) if !path.contains('?') => {
                let path = SpannedString::new(
                    span.clone(),
                    path.strip_prefix("//").unwrap_or(path).to_owned(),
                );
                let path =
                    std::path::absolute(resolve_path(self.folder, &path)?).unwrap_or_default();
                if !path.is_file() {
                    self.missing.get_or_insert(Diagnostic::new(
                        span,
                        format!("there is no database at {}", path.display()),
                    ));
                }
                // Protect the database's files. A role that could read them would bypass its lists
                // of tables.
                self.private_files.extend(
                    ["", "-wal", "-shm", "-journal"]
                        .map(|end| format!("{}{end}", path.display()).into()),
                );
                SqlTarget::Sqlite(countersign_disk::resolve(&path))
            }
            Some(("postgres" | "postgresql", _)) => SqlTarget::Postgres(url),
            _ if is_missing => SqlTarget::Postgres(url),
            _ => {
                return Err(Diagnostic::new(span, "`url` names no database")
                    .with_help("write `sqlite:FILE`, or `postgres://…`"));
            }
        };
        Ok(SqlSettings {
            target,
            lock_timeout: parse_timeout(&file.lock_timeout, Duration::from_secs(2))?,
            statement_timeout: parse_timeout(&file.statement_timeout, Duration::from_secs(30))?,
            max_rows: file.max_rows.map_or(1000, u64::from),
            max_changes: file.max_changes.map_or(2_000_000, u64::from),
        })
    }

    pub fn read_http(&mut self, file: &HttpTable) -> Result<HttpSettings, Diagnostic> {
        let tool = |(name, written): (&SpannedString, &HttpToolTable)| {
            check_name(name, "tool", &['-', '_'])?;
            Ok((name.get_ref().clone(), written.to_tool()?))
        };
        Ok(HttpSettings {
            url: self.read_http_url(&file.url)?,
            is_url_secret: !file.url.get_ref().is_inline(),
            headers: self.read_headers(&file.headers)?,
            timeout: parse_timeout(&file.timeout, Duration::from_secs(30))?,
            tools: file.tools.iter().map(tool).collect::<Result<_, Diagnostic>>()?,
        })
    }

    pub fn read_git(&mut self, file: &GitTable, mirror: &Path) -> Result<GitSettings, Diagnostic> {
        let mut remote = self.read_secret(&file.remote);
        // Git treats an address with no colon before its first slash as a folder.
        if !remote.expose_secret().is_empty()
            && !remote.expose_secret().split('/').next().is_some_and(|start| start.contains(':'))
        {
            let path = resolve_path(
                self.folder,
                &SpannedString::new(file.remote.span(), remote.expose_secret().to_owned()),
            )?;
            if !path.is_dir() {
                let help = "write the remote's URL or folder, and not its name: a repository's own settings are not trusted";
                self.missing.get_or_insert(
                    Diagnostic::new(
                        file.remote.span(),
                        format!("{} is not a repository", path.display()),
                    )
                    .with_help(help),
                );
            }
            remote =
                std::path::absolute(path).unwrap_or_default().to_string_lossy().as_ref().into();
        }
        if let Some(empty) = file.checks.values().find(|words| words.get_ref().is_empty()) {
            return Err(Diagnostic::new(empty.span(), "this check has no command"));
        }
        Ok(GitSettings {
            repository: self.read_root(&file.repository)?,
            remote,
            env: self.read_secrets(&file.env),
            checks: file
                .checks
                .iter()
                .map(|(name, words)| (name.clone(), words.get_ref().clone()))
                .collect(),
            timeout: parse_timeout(&file.timeout, Duration::from_secs(120))?,
            mirror: std::path::absolute(mirror).unwrap_or_default(),
        })
    }
}

impl HttpToolTable {
    fn to_tool(&self) -> Result<HttpTool, Diagnostic> {
        let request = parse_request(&self.method, &self.path)?;
        let is_update = [Method::PUT, Method::PATCH, Method::DELETE].contains(&request.method);
        let current = match self.current.as_ref().map(|setting| (setting.get_ref(), setting.span()))
        {
            Some((CurrentSetting::At(path), span)) => {
                Some(parse_template(&SpannedString::new(span, path.clone()))?)
            }
            Some((CurrentSetting::IsRead(is_read), _)) => is_read.then(|| request.path.clone()),
            None => is_update.then(|| request.path.clone()),
        };
        self.schema.iter().try_for_each(|schema| check_schema(schema.get_ref(), schema.span()))?;
        Ok(HttpTool {
            description: self.description.clone(),
            request,
            schema: self.schema.as_ref().map(|schema| schema.get_ref().clone()),
            current,
            record: self.record.as_ref().map(parse_record).transpose()?,
            undo: self
                .undo
                .as_ref()
                .map(|undo| parse_request(&undo.method, &undo.path))
                .transpose()?,
        })
    }
}

fn parse_record(file: &Spanned<RecordSetting>) -> Result<RecordLookup, Diagnostic> {
    let (path, succeeded, failed) = match file.get_ref() {
        RecordSetting::Path(path) => (path, Map::new(), Map::new()),
        RecordSetting::Table { path, succeeded, failed } => {
            (path, succeeded.clone(), failed.clone())
        }
    };
    if !path.contains("{action}") {
        let cause = "`record` must name `{action}`, the key that the request was sent with";
        return Err(Diagnostic::new(file.span(), cause));
    }
    Ok(RecordLookup {
        path: parse_template(&SpannedString::new(file.span(), path.clone()))?,
        succeeded,
        failed,
    })
}

fn parse_request(
    method: &SpannedString,
    path: &SpannedString,
) -> Result<RequestTemplate, Diagnostic> {
    let known = METHODS
        .iter()
        .find(|known| known.eq_ignore_ascii_case(method.get_ref()))
        .and_then(|name| name.parse().ok());
    let unknown = || {
        Diagnostic::new(method.span(), format!("unknown method `{method}`"))
            .with_help(format!("expected one of: {}", METHODS.join(", ")))
    };
    Ok(RequestTemplate { method: known.ok_or_else(unknown)?, path: parse_template(path)? })
}

fn parse_template(text: &SpannedString) -> Result<PathTemplate, Diagnostic> {
    PathTemplate::new(text.get_ref()).map_err(|help| {
        Diagnostic::new(text.span(), format!("`{text}` is not a path")).with_help(help)
    })
}

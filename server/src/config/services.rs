//! The tables of the `sql`, `http` and `git` connectors.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use countersign_core::mistake::Mistake;
use countersign_core::policy::check_schema;
use countersign_gate::{
    GitSettings, HttpSettings, HttpTool, Record, Request, SqlSettings, SqlTarget, Template,
};
use reqwest::Method;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use toml::Spanned;

use super::connector::{Reader, timeout};
use super::file::Text;
use super::secret::{Secret, Secrets};
use super::{check_name, resolve};

const METHODS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SqlFile {
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    url: Spanned<Secret>,
    lock_timeout: Option<Text>,
    statement_timeout: Option<Text>,
    max_rows: Option<std::num::NonZeroU64>,
    max_changes: Option<std::num::NonZeroU64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HttpFile {
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    url: Spanned<Secret>,
    #[serde(default)]
    headers: Secrets,
    timeout: Option<Text>,
    tools: BTreeMap<Text, ToolFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolFile {
    method: Text,
    path: Text,
    #[serde(default)]
    description: String,
    schema: Option<Spanned<Value>>,
    current: Option<Spanned<Current>>,
    record: Option<Spanned<RecordFile>>,
    undo: Option<RequestFile>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "write a path, or false")]
enum Current {
    At(String),
    IsRead(bool),
}

#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "write a path, or a table with `path`, `succeeded` and optionally `failed`"
)]
enum RecordFile {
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
struct RequestFile {
    method: Text,
    path: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GitFile {
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    repository: Text,
    remote: Spanned<Secret>,
    #[serde(default)]
    env: Secrets,
    #[serde(default)]
    checks: BTreeMap<String, Spanned<Vec<String>>>,
    timeout: Option<Text>,
}

impl Reader<'_> {
    pub fn sql(&mut self, file: &SqlFile) -> Result<SqlSettings, Mistake> {
        let (url, span) = (self.secret(&file.url), file.url.span());
        let is_missing = url.expose_secret().is_empty() && self.missing.is_some();
        let target = match url.expose_secret().split_once(':') {
            Some(("sqlite", path)) if !path.contains('?') => {
                let path =
                    Text::new(span.clone(), path.strip_prefix("//").unwrap_or(path).to_owned());
                let path = std::path::absolute(resolve(self.folder, &path)?).unwrap_or_default();
                if !path.is_file() {
                    self.missing.get_or_insert(Mistake::new(
                        span,
                        format!("there is no database at {}", path.display()),
                    ));
                }
                // Through its file, a role would get around its lists of tables.
                self.own_files.extend(
                    ["", "-wal", "-shm", "-journal"]
                        .map(|end| format!("{}{end}", path.display()).into()),
                );
                SqlTarget::Sqlite(countersign_disk::resolve(&path))
            }
            Some(("postgres" | "postgresql", _)) => SqlTarget::Postgres(url),
            _ if is_missing => SqlTarget::Postgres(url),
            _ => {
                return Err(Mistake::new(span, "`url` names no database")
                    .help("write `sqlite:FILE`, or `postgres://…`"));
            }
        };
        Ok(SqlSettings {
            target,
            lock_timeout: timeout(&file.lock_timeout, Duration::from_secs(2))?,
            statement_timeout: timeout(&file.statement_timeout, Duration::from_secs(30))?,
            max_rows: file.max_rows.map_or(1000, u64::from),
            max_changes: file.max_changes.map_or(2_000_000, u64::from),
        })
    }

    pub fn http(&mut self, file: &HttpFile) -> Result<HttpSettings, Mistake> {
        let tool = |(name, written): (&Text, &ToolFile)| {
            check_name(name, "tool", &['-', '_'])?;
            Ok((name.get_ref().clone(), written.read()?))
        };
        Ok(HttpSettings {
            url: self.web_url(&file.url)?,
            is_url_secret: !file.url.get_ref().is_written(),
            headers: self.headers(&file.headers)?,
            timeout: timeout(&file.timeout, Duration::from_secs(30))?,
            tools: file.tools.iter().map(tool).collect::<Result<_, Mistake>>()?,
        })
    }

    pub fn git(&mut self, file: &GitFile, mirror: &Path) -> Result<GitSettings, Mistake> {
        let mut remote = self.secret(&file.remote);
        // As git has it, an address with no colon before its first slash is a folder.
        if !remote.expose_secret().is_empty()
            && !remote.expose_secret().split('/').next().is_some_and(|it| it.contains(':'))
        {
            let path = resolve(
                self.folder,
                &Text::new(file.remote.span(), remote.expose_secret().to_owned()),
            )?;
            if !path.is_dir() {
                let help = "write the remote's URL or folder, and not its name: a repository's own settings are not trusted";
                self.missing.get_or_insert(
                    Mistake::new(
                        file.remote.span(),
                        format!("{} is not a repository", path.display()),
                    )
                    .help(help),
                );
            }
            remote =
                std::path::absolute(path).unwrap_or_default().to_string_lossy().as_ref().into();
        }
        if let Some(empty) = file.checks.values().find(|words| words.get_ref().is_empty()) {
            return Err(Mistake::new(empty.span(), "this check has no command"));
        }
        Ok(GitSettings {
            repository: self.root(&file.repository)?,
            remote,
            env: self.secrets(&file.env),
            checks: file
                .checks
                .iter()
                .map(|(name, words)| (name.clone(), words.get_ref().clone()))
                .collect(),
            timeout: timeout(&file.timeout, Duration::from_secs(120))?,
            mirror: std::path::absolute(mirror).unwrap_or_default(),
        })
    }
}

impl ToolFile {
    fn read(&self) -> Result<HttpTool, Mistake> {
        let request = request(&self.method, &self.path)?;
        let is_update = [Method::PUT, Method::PATCH, Method::DELETE].contains(&request.method);
        let current = match self.current.as_ref().map(|it| (it.get_ref(), it.span())) {
            Some((Current::At(path), span)) => Some(template(&Text::new(span, path.clone()))?),
            Some((Current::IsRead(is_read), _)) => is_read.then(|| request.path.clone()),
            None => is_update.then(|| request.path.clone()),
        };
        self.schema.iter().try_for_each(|schema| check_schema(schema.get_ref(), schema.span()))?;
        Ok(HttpTool {
            description: self.description.clone(),
            request,
            schema: self.schema.as_ref().map(|schema| schema.get_ref().clone()),
            current,
            record: self.record.as_ref().map(record).transpose()?,
            undo: self
                .undo
                .as_ref()
                .map(|undo| self::request(&undo.method, &undo.path))
                .transpose()?,
        })
    }
}

fn record(file: &Spanned<RecordFile>) -> Result<Record, Mistake> {
    let (path, succeeded, failed) = match file.get_ref() {
        RecordFile::Path(path) => (path, Map::new(), Map::new()),
        RecordFile::Table { path, succeeded, failed } => (path, succeeded.clone(), failed.clone()),
    };
    if !path.contains("{action}") {
        let cause = "`record` must name `{action}`, the key that the request was sent with";
        return Err(Mistake::new(file.span(), cause));
    }
    Ok(Record { path: template(&Text::new(file.span(), path.clone()))?, succeeded, failed })
}

fn request(method: &Text, path: &Text) -> Result<Request, Mistake> {
    let known = METHODS
        .iter()
        .find(|known| known.eq_ignore_ascii_case(method.get_ref()))
        .and_then(|it| it.parse().ok());
    let unknown = || {
        Mistake::new(method.span(), format!("unknown method `{method}`"))
            .help(format!("expected one of: {}", METHODS.join(", ")))
    };
    Ok(Request { method: known.ok_or_else(unknown)?, path: template(path)? })
}

fn template(text: &Text) -> Result<Template, Mistake> {
    Template::new(text.get_ref())
        .map_err(|help| Mistake::new(text.span(), format!("`{text}` is not a path")).help(help))
}

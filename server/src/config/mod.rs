//! Loads `countersign.toml`, which says what the platform can do. The operator owns this file; the
//! web app cannot change it.

pub mod address;
mod connector;
mod file;
mod notify;
mod secret;
mod services;
mod validator;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use countersign_core::diagnostic::{Diagnostic, parse_toml};
use countersign_core::policy::Policy;
use countersign_core::resource::{GlobCache, NormalizedPath};
use countersign_disk::text_file::TextFile;
use countersign_gate::{Collector, Settings, TenantSettings};
use countersign_protocol::DEFAULT_PORT;
use countersign_store::Database;
use countersign_types::Tenant;
use toml::Spanned;
use url::Url;

use self::connector::ConfigReader;
use self::file::{ConfigFile, SpannedString};
use self::secret::SecretSource;

const DEFAULT_MAX_PENDING: u64 = 20_000;
const DEFAULT_MAX_REFUSED_MIB: u64 = 64;

/// A checked configuration.
pub struct Config {
    pub listen: SocketAddr,
    /// The data folder.
    pub data: PathBuf,
    /// How long the gate waits for each answer from its own database.
    pub database_timeout: Duration,
    pub settings: Settings,
    /// The files that secrets come from, and the databases that connectors guard.
    pub private_files: Vec<PathBuf>,
    policies: BTreeMap<Tenant, PathBuf>,
    /// `database` and `missing` are checked only when they are needed: `check` uses no database,
    /// and a missing folder or secret must not prevent a revocation.
    database: Option<Spanned<SecretSource>>,
    missing: Option<Diagnostic>,
    file: TextFile,
    folder: PathBuf,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        ensure!(
            path.exists(),
            "there is no {}\n  help: run `countersign init`, or pass --config",
            path.display()
        );
        Self::parse(path, &TextFile::read(path)?.text)
    }

    /// Parses `text` as if it were the file at `path`.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let file = TextFile { path: path.to_owned(), text: text.to_owned() };
        Self::from_file(file.clone()).map_err(|diagnostic| file.error(diagnostic))
    }

    fn from_file(file: TextFile) -> Result<Self, Diagnostic> {
        let written: ConfigFile = parse_toml(&file.text)?;
        let folder = file.path.parent().map(Path::to_owned).unwrap_or_default();
        let path = |text: &Option<SpannedString>, default: &str| match text {
            Some(text) => resolve_path(&folder, text),
            None => Ok(folder.join(default)),
        };
        let listen = match &written.listen {
            Some(text) => address::parse_listen(text)?,
            None => (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
        };
        let public_url = match &written.public_url {
            Some(text) => address::parse_public_url(text.get_ref())
                .map_err(|diagnostic| Diagnostic { offset: text.span().start, ..diagnostic })?,
            None => address::parse_public_url(&format!("http://localhost:{}", listen.port()))?,
        };
        let data = path(&written.data, "data")?;
        let policy = path(&written.policy, "policy.toml")?;

        let mut reader = ConfigReader {
            source: &file.text,
            folder: &folder,
            data: &data,
            private_files: Vec::new(),
            missing: None,
        };
        let mut connectors = BTreeMap::new();
        for (name, connector) in &written.connectors {
            check_name(name, "connector", &['-'])?;
            connectors
                .insert(name.get_ref().clone(), reader.read_connector(name, &connector.kind)?);
        }
        let mut validators = BTreeMap::new();
        for (name, validator) in &written.validators {
            check_name(name, "validator", &['-', '_'])?;
            validators.insert(name.get_ref().clone(), reader.read_validator(name, validator)?);
        }
        let mut channels = BTreeMap::new();
        for (name, channel) in &written.notify {
            check_tenant_exists(channel.tenant.as_ref(), &written)?;
            channels.insert(name.get_ref().clone(), reader.read_channel(name, channel)?);
        }
        let collector = match &written.telemetry.otlp {
            Some(url) => Some(Collector {
                url: reader.read_http_url(url)?,
                headers: reader.read_headers(&written.telemetry.headers)?,
            }),
            None => None,
        };
        let erase_after = written.audit.erase_after.as_ref().map(parse_erase_after).transpose()?;
        let ConfigReader { private_files: connector_files, missing, .. } = reader;

        let TenantTables { tenants, policies } = read_tenants(&written, &folder, &policy)?;

        let secret = written.database.as_ref().and_then(|secret| secret.get_ref().file(&folder));
        let configured =
            [file.path.clone(), data.clone()].into_iter().chain(policies.values().cloned());
        let private_files: Vec<_> = secret.into_iter().chain(connector_files).collect();
        let gate_files =
            configured.chain(private_files.clone()).chain(std::env::current_exe().ok());
        let settings = Settings {
            public_url,
            instance_id: instance_id(listen),
            connectors,
            validators,
            channels,
            tenants,
            protected: protected_paths(gate_files),
            erase_after,
            collector,
            metrics: written.telemetry.metrics.as_ref().map(address::parse_listen).transpose()?,
            max_pending: written.max_pending.map_or(DEFAULT_MAX_PENDING, Into::into),
            max_refused_bytes: written
                .max_refused_mib
                .map_or(DEFAULT_MAX_REFUSED_MIB, Into::into)
                .saturating_mul(1 << 20),
            high_water_mark_file: data.join(crate::data_folder::HIGH_WATER_MARK_FILE),
            revocations_file: data.join(crate::data_folder::REVOCATIONS_FILE),
        };
        let database_timeout =
            written.database_timeout.as_ref().map(parse_database_timeout).transpose()?;
        let database = written.database;
        Ok(Self {
            listen,
            data,
            database_timeout: database_timeout.unwrap_or(countersign_store::DEFAULT_TIMEOUT),
            settings,
            private_files,
            policies,
            database,
            missing,
            file,
            folder,
        })
    }

    /// Returns the gate's own database: PostgreSQL if `database` is set, or else SQLite in the data
    /// folder.
    pub fn database(&self) -> Result<Database> {
        let Some(secret) = &self.database else {
            return Ok(Database::Sqlite(std::path::absolute(
                self.data.join(crate::data_folder::DATABASE_FILE),
            )?));
        };
        let invalid = |message| Diagnostic::new(secret.span(), message);
        let text = secret
            .get_ref()
            .reveal(&self.folder)
            .map_err(|cause| self.file.error(invalid(cause)))?;
        let url =
            Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "postgres" | "postgresql"));
        url.map(Database::Postgres).ok_or_else(|| {
            let help = "write `postgres://USER:PASSWORD@HOST/NAME`, or leave it out to use SQLite";
            self.file
                .error(invalid("`database` is not a PostgreSQL URL".to_owned()).with_help(help))
        })
    }

    /// Fails if a folder, file or secret that the configuration names is missing from this machine.
    pub fn check_connectors(&self) -> Result<()> {
        self.missing.clone().map_or(Ok(()), |diagnostic| Err(self.file.error(diagnostic)))
    }

    pub fn policy_path(&self, tenant: &Tenant) -> Result<&Path> {
        self.policies.get(tenant).map(PathBuf::as_path).with_context(|| {
            let known: Vec<_> = self.policies.keys().map(Tenant::as_str).collect();
            format!(
                "{} has no tenant `{tenant}`; it has {}",
                self.file.path.display(),
                known.join(", ")
            )
        })
    }

    /// Loads the tenant's policy file, which may differ from the policy in force.
    pub fn load_policy(&self, tenant: &Tenant) -> Result<(TextFile, Policy)> {
        let file = TextFile::read(self.policy_path(tenant)?)?;
        let policy = Policy::load(&file.text, &self.settings.platform(tenant));
        let policy = policy.map_err(|diagnostic| file.error(diagnostic))?;
        Ok((file, policy))
    }
}

/// Parses `erase_after`, which must be at least a day. `6m` is six minutes, and someone who meant
/// months would lose everything.
fn parse_erase_after(text: &SpannedString) -> Result<Duration, Diagnostic> {
    let age =
        humantime::parse_duration(text.get_ref()).ok().filter(|age| age.as_secs() >= 24 * 60 * 60);
    age.ok_or_else(|| {
        Diagnostic::new(text.span(), format!("`{text}` is not a day or more"))
            .with_help("write it in days, as in `180d`")
    })
}

/// Resolves a configured path against the home folder, if it starts with `~/`, or else against
/// `folder`.
fn resolve_path(folder: &Path, text: &SpannedString) -> Result<PathBuf, Diagnostic> {
    match (text.get_ref().strip_prefix("~/"), std::env::home_dir()) {
        _ if text.get_ref().is_empty() => Err(Diagnostic::new(text.span(), "the path is empty")),
        (Some(rest), Some(home)) => Ok(home.join(rest)),
        _ => Ok(folder.join(text.get_ref())),
    }
}

/// Returns two absolute forms of `path`: first as it is written, then with its links resolved.
fn absolute_forms(path: &Path) -> Vec<NormalizedPath> {
    let absolute = std::path::absolute(path).unwrap_or_default();
    // The path may not exist yet, so resolve its nearest ancestor that does.
    let real = absolute.ancestors().find_map(|existing| {
        Some(existing.canonicalize().ok()?.join(absolute.strip_prefix(existing).ok()?))
    });
    [absolute]
        .into_iter()
        .chain(real)
        .filter_map(|path| NormalizedPath::absolute(path.to_str()?))
        .collect()
}

/// Fails unless `name` consists of ASCII letters, digits and the characters in `also`.
fn check_name(name: &SpannedString, kind: &str, also: &[char]) -> Result<(), Diagnostic> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || also.contains(&c);
    if name.get_ref().is_empty() || !name.get_ref().chars().all(is_allowed) {
        let tidy = name.get_ref().replace(|c| !is_allowed(c), "-");
        return Err(Diagnostic::new(name.span(), format!("`{name}` cannot name a {kind}"))
            .with_help(format!("use letters, digits and hyphens, as in `{tidy}`")));
    }
    Ok(())
}

fn parse_database_timeout(text: &SpannedString) -> Result<Duration, Diagnostic> {
    let timeout = humantime::parse_duration(text.get_ref()).ok();
    timeout.filter(|timeout| (1..=600).contains(&timeout.as_secs())).ok_or_else(|| {
        Diagnostic::new(text.span(), "`database_timeout` must be from 1 second to 10 minutes")
            .with_help("write it as in \"15s\"")
    })
}

/// Each tenant's settings, and the path of its policy.
struct TenantTables {
    tenants: BTreeMap<Tenant, TenantSettings>,
    policies: BTreeMap<Tenant, PathBuf>,
}

/// Reads the tenants. `policy` is the path for those that have no policy of their own.
fn read_tenants(
    written: &ConfigFile,
    folder: &Path,
    policy: &Path,
) -> Result<TenantTables, Diagnostic> {
    let default = Tenant::new(Tenant::DEFAULT);
    let mut tenants = BTreeMap::from([(default.clone(), TenantSettings::default())]);
    let mut policies = BTreeMap::from([(default, policy.to_owned())]);
    for (name, tenant) in &written.tenants {
        check_name(name, "tenant", &['-', '_'])?;
        let compile = |text: &SpannedString| {
            GlobCache::default()
                .compile(text.get_ref())
                .map_err(|cause| Diagnostic::new(text.span(), cause))
        };
        let tools = Some(tenant.tools.iter().map(compile).collect::<Result<_, _>>()?);
        let own_policy =
            tenant.policy.as_ref().map(|text| resolve_path(folder, text)).transpose()?;
        tenants.insert(Tenant::new(name.get_ref()), TenantSettings { tools });
        policies.insert(Tenant::new(name.get_ref()), own_policy.unwrap_or(policy.to_owned()));
    }
    Ok(TenantTables { tenants, policies })
}

fn check_tenant_exists(
    name: Option<&SpannedString>,
    written: &ConfigFile,
) -> Result<(), Diagnostic> {
    match name {
        Some(name) if name.get_ref() != Tenant::DEFAULT && !written.tenants.contains_key(name) => {
            Err(Diagnostic::new(name.span(), format!("there is no tenant `{name}`")))
        }
        _ => Ok(()),
    }
}

/// Returns every absolute form of the gate's own files, which no role may touch.
fn protected_paths(files: impl Iterator<Item = PathBuf>) -> Vec<NormalizedPath> {
    let mut paths: Vec<_> = files.flat_map(|path| absolute_forms(&path)).collect();
    paths.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    paths.dedup();
    paths
}

/// Identifies this gate by its host name and its address, since no two gates can listen at one
/// address of one machine.
fn instance_id(listen: SocketAddr) -> String {
    let host_and_address =
        format!("{} {listen}", rustix::system::uname().nodename().to_string_lossy());
    countersign_core::hash::sha256(host_and_address).short().replace(' ', "")
}

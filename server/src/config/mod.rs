//! What the platform can do. The operator owns this file; no page can change it.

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
use countersign_core::mistake::{Mistake, from_toml};
use countersign_core::policy::Policy;
use countersign_core::resource::{Globs, Location};
use countersign_gate::{Collector, Settings, TenantSettings};
use countersign_store::Database;
use countersign_types::Tenant;
use toml::Spanned;
use url::Url;

use self::connector::Reader;
use self::file::{ConfigFile, Text};
use self::secret::Secret;
use crate::text_file::TextFile;

const MAX_PENDING: u64 = 20_000;
const MAX_REFUSED_MIB: u64 = 64;

pub struct Config {
    pub listen: SocketAddr,
    pub data: PathBuf,
    /// How long the gate waits for each answer of its own database.
    pub database_timeout: Duration,
    pub settings: Settings,
    /// Those that secrets come from, and the databases that connectors guard.
    pub private_files: Vec<PathBuf>,
    policies: BTreeMap<Tenant, PathBuf>,
    /// These are looked at only when they are needed: `check` has no use for a database, and a
    /// missing folder or secret must not stand in the way of a revocation.
    database: Option<Spanned<Secret>>,
    missing: Option<Mistake>,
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

    /// As if `text` were at `path`.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let file = TextFile { path: path.to_owned(), text: text.to_owned() };
        Self::read(file.clone()).map_err(|mistake| file.error(mistake))
    }

    fn read(file: TextFile) -> Result<Self, Mistake> {
        let written: ConfigFile = from_toml(&file.text)?;
        let folder = file.path.parent().map(Path::to_owned).unwrap_or_default();
        let path = |text: &Option<Text>, default: &str| match text {
            Some(text) => resolve(&folder, text),
            None => Ok(folder.join(default)),
        };
        let listen = match &written.listen {
            Some(text) => address::listen(text)?,
            None => (Ipv4Addr::LOCALHOST, address::DEFAULT_PORT).into(),
        };
        let public_url = match &written.public_url {
            Some(text) => address::public_url(text.get_ref())
                .map_err(|mistake| Mistake { offset: text.span().start, ..mistake })?,
            None => address::public_url(&format!("http://localhost:{}", listen.port()))?,
        };
        let (data, policy) = (path(&written.data, "data")?, path(&written.policy, "policy.toml")?);

        let mut reader = Reader {
            source: &file.text,
            folder: &folder,
            data: &data,
            own_files: Vec::new(),
            missing: None,
        };
        let mut connectors = BTreeMap::new();
        for (name, connector) in &written.connectors {
            check_name(name, "connector", &['-'])?;
            connectors.insert(name.get_ref().clone(), reader.connector(name, &connector.kind)?);
        }
        let mut validators = BTreeMap::new();
        for (name, validator) in &written.validators {
            check_name(name, "validator", &['-', '_'])?;
            validators.insert(name.get_ref().clone(), reader.validator(name, validator)?);
        }
        let mut channels = BTreeMap::new();
        for (name, channel) in &written.notify {
            let is_unknown =
                |it: &&Text| it.get_ref() != Tenant::DEFAULT && !written.tenants.contains_key(*it);
            if let Some(tenant) = channel.tenant.as_ref().filter(is_unknown) {
                return Err(Mistake::new(tenant.span(), format!("there is no tenant `{tenant}`")));
            }
            channels.insert(name.get_ref().clone(), reader.channel(name, channel)?);
        }
        let collector = match &written.telemetry.otlp {
            Some(url) => Some(Collector {
                url: reader.web_url(url)?,
                headers: reader.headers(&written.telemetry.headers)?,
            }),
            None => None,
        };
        let erase_after = written.audit.erase_after.as_ref().map(age).transpose()?;
        let Reader { own_files, missing, .. } = reader;

        let default = Tenant::new(Tenant::DEFAULT);
        let mut tenants = BTreeMap::from([(default.clone(), TenantSettings::default())]);
        let mut policies = BTreeMap::from([(default, policy.clone())]);
        for (name, tenant) in &written.tenants {
            check_name(name, "tenant", &['-', '_'])?;
            let compile = |text: &Text| {
                Globs::default()
                    .compile(text.get_ref())
                    .map_err(|cause| Mistake::new(text.span(), cause))
            };
            let tools = Some(tenant.tools.iter().map(compile).collect::<Result<_, _>>()?);
            let own = tenant.policy.as_ref().map(|text| resolve(&folder, text)).transpose()?;
            tenants.insert(Tenant::new(name.get_ref()), TenantSettings { tools });
            policies.insert(Tenant::new(name.get_ref()), own.unwrap_or(policy.clone()));
        }

        let secret = written.database.as_ref().and_then(|secret| secret.get_ref().file(&folder));
        let own = [file.path.clone(), data.clone()].into_iter().chain(policies.values().cloned());
        let private_files: Vec<_> = secret.into_iter().chain(own_files).collect();
        let own = own.chain(private_files.clone()).chain(std::env::current_exe().ok());
        let mut protected: Vec<_> = own.flat_map(|path| spellings(&path)).collect();
        protected.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        protected.dedup();

        // No two gates can listen at one address of one machine.
        let station = format!("{} {listen}", rustix::system::uname().nodename().to_string_lossy());
        let station = countersign_core::hash::sha256(station).short().replace(' ', "");
        let settings = Settings {
            public_url,
            station,
            connectors,
            validators,
            channels,
            tenants,
            protected,
            erase_after,
            collector,
            metrics: written.telemetry.metrics.as_ref().map(address::listen).transpose()?,
            max_pending: written.max_pending.map_or(MAX_PENDING, Into::into),
            max_refused_bytes: written
                .max_refused_mib
                .map_or(MAX_REFUSED_MIB, Into::into)
                .saturating_mul(1 << 20),
            witness: data.join(crate::data_folder::WITNESS),
            revocations: data.join(crate::data_folder::REVOCATIONS),
        };
        let database_timeout =
            written.database_timeout.as_ref().map(database_timeout).transpose()?;
        let database = written.database;
        Ok(Self {
            listen,
            data,
            database_timeout: database_timeout.unwrap_or(countersign_store::USUAL_TIMEOUT),
            settings,
            private_files,
            policies,
            database,
            missing,
            file,
            folder,
        })
    }

    pub fn database(&self) -> Result<Database> {
        let Some(secret) = &self.database else {
            return Ok(Database::Sqlite(std::path::absolute(
                self.data.join(crate::data_folder::DATABASE),
            )?));
        };
        let wrong = |message| Mistake::new(secret.span(), message);
        let text =
            secret.get_ref().reveal(&self.folder).map_err(|cause| self.file.error(wrong(cause)))?;
        let url =
            Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "postgres" | "postgresql"));
        url.map(Database::Postgres).ok_or_else(|| {
            let help = "write `postgres://USER:PASSWORD@HOST/NAME`, or leave it out to use SQLite";
            self.file.error(wrong("`database` is not a PostgreSQL URL".to_owned()).help(help))
        })
    }

    pub fn check_connectors(&self) -> Result<()> {
        self.missing.clone().map_or(Ok(()), |mistake| Err(self.file.error(mistake)))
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

    /// The tenant's policy as its file has it, which may not be the one in force.
    pub fn policy(&self, tenant: &Tenant) -> Result<(TextFile, Policy)> {
        let file = TextFile::read(self.policy_path(tenant)?)?;
        let policy = Policy::load(&file.text, &self.settings.platform(tenant));
        let policy = policy.map_err(|mistake| file.error(mistake))?;
        Ok((file, policy))
    }
}

/// `6m` is six minutes, and whoever meant months would lose everything.
fn age(text: &Text) -> Result<Duration, Mistake> {
    let age =
        humantime::parse_duration(text.get_ref()).ok().filter(|age| age.as_secs() >= 24 * 60 * 60);
    age.ok_or_else(|| {
        Mistake::new(text.span(), format!("`{text}` is not a day or more"))
            .help("write it in days, as in `180d`")
    })
}

fn resolve(folder: &Path, text: &Text) -> Result<PathBuf, Mistake> {
    match (text.get_ref().strip_prefix("~/"), std::env::home_dir()) {
        _ if text.get_ref().is_empty() => Err(Mistake::new(text.span(), "the path is empty")),
        (Some(rest), Some(home)) => Ok(home.join(rest)),
        _ => Ok(folder.join(text.get_ref())),
    }
}

/// A path made absolute as it is written, and then with its links resolved.
fn spellings(path: &Path) -> Vec<Location> {
    let absolute = std::path::absolute(path).unwrap_or_default();
    // The path may not exist yet; its nearest ancestor that does is resolved.
    let real = absolute.ancestors().find_map(|existing| {
        Some(existing.canonicalize().ok()?.join(absolute.strip_prefix(existing).ok()?))
    });
    [absolute]
        .into_iter()
        .chain(real)
        .filter_map(|path| Location::absolute(path.to_str()?))
        .collect()
}

fn check_name(name: &Text, kind: &str, also: &[char]) -> Result<(), Mistake> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || also.contains(&c);
    if name.get_ref().is_empty() || !name.get_ref().chars().all(is_allowed) {
        let tidy = name.get_ref().replace(|c| !is_allowed(c), "-");
        return Err(Mistake::new(name.span(), format!("`{name}` cannot name a {kind}"))
            .help(format!("use letters, digits and hyphens, as in `{tidy}`")));
    }
    Ok(())
}

fn database_timeout(text: &Text) -> Result<Duration, Mistake> {
    let timeout = humantime::parse_duration(text.get_ref()).ok();
    timeout.filter(|timeout| (1..=600).contains(&timeout.as_secs())).ok_or_else(|| {
        Mistake::new(text.span(), "`database_timeout` must be from 1 second to 10 minutes")
            .help("write it as in \"15s\"")
    })
}

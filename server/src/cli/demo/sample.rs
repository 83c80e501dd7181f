//! The demo's sample files, and the calls that its agents make.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Value, json};

use super::services;
use crate::cli::init::{self, Preset};

const DEPLOY: &str = r#"# Production settings for the storefront.

[service]
name = "storefront"
image = "storefront:1.3.2"
replicas = 2
region = "eu-west"

[database]
pool_size = 10
statement_timeout = "5s"

[checkout]
currency = "EUR"
retry_payments = false
"#;

const EXPORT: &str = r#""""Writes yesterday's orders as CSV. Replaced by the reports service."""

import csv


def export(orders, out):
    writer = csv.writer(out)
    writer.writerow(["id", "total"])
    for order in orders:
        writer.writerow([order.id, order.total])
"#;

const FILES: [(&str, &str); 4] = [
    ("config/deploy.toml", DEPLOY),
    ("src/legacy/export.py", EXPORT),
    ("CHANGELOG.md", "# Changelog\n\n## Unreleased\n\n- Failed payments are retried.\n"),
    (".env", "PAYMENT_KEY=not-a-real-key\n"),
];

/// One call that a scripted agent takes through to its outcome.
pub struct Script {
    pub agent: &'static str,
    pub role: &'static str,
    pub tool: &'static str,
    pub args: Value,
    pub reason: &'static str,
}

/// Sets up `folder` as `countersign init` would, and adds files to work on. Returns the path of the
/// configuration.
pub async fn set_up(folder: &Path, address: SocketAddr) -> anyhow::Result<PathBuf> {
    let config = init::write_preset(
        folder,
        Preset::Starter,
        &format!("http://localhost:{}", address.port()),
    )?;
    for (path, text) in FILES {
        let path = folder.join("repo").join(path);
        fs::create_dir_all(path.parent().ok_or(io::Error::from(io::ErrorKind::NotFound))?)?;
        fs::write(path, text)?;
    }
    services::create_database(&folder.join("crm.db"))?;
    services::create_repository(folder)?;
    let connectors =
        format!(include_str!("connectors.template"), refunds = services::start_refunds().await?);
    for (path, more) in [
        (config.clone(), connectors.as_str()),
        (folder.join("policy.toml"), include_str!("roles.toml")),
    ] {
        fs::write(&path, fs::read_to_string(&path)? + more)?;
    }
    Ok(config)
}

pub fn scripts() -> Vec<Script> {
    let deploy = DEPLOY
        .replace("1.3.2", "1.4.0")
        .replace("replicas = 2", "replicas = 6")
        .replace("retry_payments = false", "retry_payments = true\nmax_retries = 3");
    let script = |agent, role, tool, args, reason| Script { agent, role, tool, args, reason };
    vec![
        script(
            "deployer",
            "coder",
            "repo_write",
            json!({ "path": "config/deploy.toml", "content": deploy }),
            "Rolling out 1.4.0, with more replicas for the sale and payment retries switched on.",
        ),
        script(
            "tidier",
            "coder",
            "repo_delete",
            json!({ "path": "src/legacy/export.py" }),
            "Nothing imports this module any more.",
        ),
        script(
            "announcer",
            "coder",
            "send_email",
            json!({
                "to": "support@example.com",
                "subject": "Storefront 1.4.0 goes out today",
                "body": "Failed payments are now retried up to three times.\nNo action is needed.",
            }),
            "Support asked to hear of changes to checkout.",
        ),
        script(
            "archiver",
            "support",
            "crm_execute",
            json!({ "sql": "UPDATE customers SET status = 'dormant', updated_at = CURRENT_TIMESTAMP WHERE last_order < '2026-11-01' AND plan <> 'test'" }),
            "Marking a few customers who have not ordered lately.",
        ),
        script(
            "cleaner",
            "support",
            "crm_execute",
            json!({ "sql": "DELETE FROM customers WHERE plan = 'test'" }),
            "Removing the test accounts.",
        ),
        script(
            "upgrader",
            "support",
            "crm_execute",
            json!({ "sql": "UPDATE customers SET plan = 'business' WHERE last_order >= '2026-11-01' AND plan = 'free' AND id < 700" }),
            "Sales approved this promotion in ticket 977.",
        ),
        script(
            "corrector",
            "support",
            "crm_execute",
            json!({ "sql": "INSERT INTO notes (customer, note) VALUES (42, 'Prefers email')" }),
            "They asked us not to call.",
        ),
        script(
            "refunder",
            "support",
            "pay_refund",
            json!({ "order": 5120, "amount": 640 }),
            "The desk arrived broken.",
        ),
        script(
            "releaser",
            "releaser",
            "app_push",
            json!({ "branch": "main" }),
            "Publishing 1.4.0.",
        ),
        script(
            "scribe",
            "coder",
            "repo_edit",
            json!({ "path": "CHANGELOG.md", "old": "## Unreleased", "new": "## 1.4.0" }),
            "Naming the release.",
        ),
        script(
            "reviewer",
            "reader",
            "repo_read",
            json!({ "path": ".env" }),
            "Checking the payment key.",
        ),
    ]
}

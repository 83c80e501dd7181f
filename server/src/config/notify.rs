//! The `[notify.NAME]` tables.

use countersign_core::diagnostic::Diagnostic;
use countersign_core::policy::parse_approver;
use countersign_notify::{ALERT_EVENT, Channel, ChannelKind, ESCALATED_EVENT};
use countersign_types::{Status, Tenant};
use secrecy::ExposeSecret;
use serde::Deserialize;
use toml::Spanned;
use url::Url;

use super::connector::ConfigReader;
use super::file::SpannedString;
use super::secret::{SecretSource, Secrets};

const DEFAULT_EVENTS: [&str; 4] =
    ["action.needs_approval", ESCALATED_EVENT, "action.unknown", ALERT_EVENT];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NotifyTable {
    kind: KindName,
    url: Spanned<SecretSource>,
    #[serde(default)]
    headers: Secrets,
    pub tenant: Option<SpannedString>,
    events: Option<Vec<SpannedString>>,
    #[serde(default)]
    to: Vec<SpannedString>,
    secret: Option<Spanned<SecretSource>>,
    from: Option<SpannedString>,
    #[serde(default)]
    addresses: Vec<SpannedString>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum KindName {
    Email,
    Ntfy,
    Slack,
    Webhook,
}

impl ConfigReader<'_> {
    pub fn read_channel(
        &mut self,
        name: &SpannedString,
        file: &NotifyTable,
    ) -> Result<Channel, Diagnostic> {
        let invalid = |what: &str| Diagnostic::new(name.span(), format!("`{name}` {what}"));
        let medium = match (&file.kind, &file.secret, &file.from, file.addresses.is_empty()) {
            (KindName::Slack, None, None, true) => ChannelKind::Slack,
            (KindName::Ntfy, None, None, true) => ChannelKind::Ntfy,
            (KindName::Webhook, Some(written), None, true) => match self.read_secret(written) {
                secret if secret.expose_secret().is_empty() && self.missing.is_some() => {
                    ChannelKind::Webhook { secret }
                }
                secret => ChannelKind::webhook(secret).map_err(|help| {
                    Diagnostic::new(written.span(), "`secret` is not base64 of 24 bytes or more")
                        .with_help(help)
                })?,
            },
            (KindName::Email, None, Some(from), false) if file.headers.is_empty() => {
                ChannelKind::Email {
                    from: parse_mailbox(from)?,
                    addresses: file
                        .addresses
                        .iter()
                        .map(parse_mailbox)
                        .collect::<Result<_, _>>()?,
                }
            }
            _ => {
                return Err(invalid(
                    "lacks a key that its kind needs, or has a key of another kind",
                )
                .with_help("a webhook needs `secret`, and email needs `from` and `addresses`"));
            }
        };
        let url = if file.kind == KindName::Email {
            self.read_secret(&file.url)
        } else {
            self.read_http_url(&file.url)?
        };
        if file.kind == KindName::Email
            && !(url.expose_secret().is_empty() && self.missing.is_some())
            && !is_safe_smtp(url.expose_secret())
        {
            let help = "write `smtps://USER:PASSWORD@HOST`, or `smtp://…:587?tls=required`; only localhost may go without TLS";
            return Err(Diagnostic::new(
                file.url.span(),
                "`url` is not that of a mail server with TLS",
            )
            .with_help(help));
        }
        Ok(Channel {
            kind: medium,
            url,
            headers: self.read_headers(&file.headers)?,
            tenant: Tenant::new(
                file.tenant.as_ref().map_or(Tenant::DEFAULT, |tenant| tenant.get_ref()),
            ),
            events: match &file.events {
                Some(events) if events.is_empty() => return Err(invalid("has no events")),
                Some(events) => events.iter().map(parse_event).collect::<Result<_, _>>()?,
                None => DEFAULT_EVENTS.map(str::to_owned).into(),
            },
            to: file.to.iter().map(parse_approver).collect::<Result<_, _>>()?,
        })
    }
}

/// Returns whether `text` is the URL of a mail server that requires TLS, or is on this machine.
fn is_safe_smtp(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| match (url.scheme(), url.query()) {
        ("smtps", None) | ("smtp", Some("tls=required")) => url.has_host(),
        ("smtp", None) => matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")),
        _ => false,
    })
}

fn parse_mailbox<T: std::str::FromStr>(text: &SpannedString) -> Result<T, Diagnostic> {
    text.get_ref()
        .parse()
        .map_err(|_| Diagnostic::new(text.span(), format!("`{text}` is not an email address")))
}

fn parse_event(text: &SpannedString) -> Result<String, Diagnostic> {
    let statuses = Status::ALL.iter().map(|status| format!("action.{status}"));
    let known: Vec<_> = statuses.chain([ESCALATED_EVENT, ALERT_EVENT].map(str::to_owned)).collect();
    known.iter().find(|name| *name == text.get_ref()).cloned().ok_or_else(|| {
        Diagnostic::new(text.span(), format!("unknown event `{text}`"))
            .with_help(format!("expected one of: {}", known.join(", ")))
            .suggest(text.get_ref(), known.iter().map(String::as_str))
    })
}

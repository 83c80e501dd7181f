//! The `[notify.NAME]` tables.

use countersign_core::mistake::Mistake;
use countersign_core::policy::approver;
use countersign_gate::{ALERT, Channel, ESCALATED, Medium};
use countersign_types::{Status, Tenant};
use secrecy::ExposeSecret;
use serde::Deserialize;
use toml::Spanned;
use url::Url;

use super::connector::Reader;
use super::file::Text;
use super::secret::{Secret, Secrets};

const USUAL_EVENTS: [&str; 4] = ["action.needs_approval", ESCALATED, "action.unknown", ALERT];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NotifyFile {
    kind: Kind,
    url: Spanned<Secret>,
    #[serde(default)]
    headers: Secrets,
    pub tenant: Option<Text>,
    events: Option<Vec<Text>>,
    #[serde(default)]
    to: Vec<Text>,
    secret: Option<Spanned<Secret>>,
    from: Option<Text>,
    #[serde(default)]
    addresses: Vec<Text>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Email,
    Ntfy,
    Slack,
    Webhook,
}

impl Reader<'_> {
    pub fn channel(&mut self, name: &Text, file: &NotifyFile) -> Result<Channel, Mistake> {
        let wrong = |what: &str| Mistake::new(name.span(), format!("`{name}` {what}"));
        let medium = match (&file.kind, &file.secret, &file.from, file.addresses.is_empty()) {
            (Kind::Slack, None, None, true) => Medium::Slack,
            (Kind::Ntfy, None, None, true) => Medium::Ntfy,
            (Kind::Webhook, Some(written), None, true) => match self.secret(written) {
                secret if secret.expose_secret().is_empty() && self.missing.is_some() => {
                    Medium::Webhook { secret }
                }
                secret => Medium::webhook(secret).map_err(|help| {
                    Mistake::new(written.span(), "`secret` is not base64 of 24 bytes or more")
                        .help(help)
                })?,
            },
            (Kind::Email, None, Some(from), false) if file.headers.is_empty() => Medium::Email {
                from: mailbox(from)?,
                addresses: file.addresses.iter().map(mailbox).collect::<Result<_, _>>()?,
            },
            _ => {
                return Err(wrong("lacks a key that its kind needs, or has one of another kind's")
                    .help("a webhook needs `secret`, and email needs `from` and `addresses`"));
            }
        };
        let url = if file.kind == Kind::Email {
            self.secret(&file.url)
        } else {
            self.web_url(&file.url)?
        };
        if file.kind == Kind::Email
            && !(url.expose_secret().is_empty() && self.missing.is_some())
            && !is_safe_smtp(url.expose_secret())
        {
            let help = "write `smtps://USER:PASSWORD@HOST`, or `smtp://…:587?tls=required`; only localhost may go without TLS";
            return Err(Mistake::new(
                file.url.span(),
                "`url` is not that of a mail server with TLS",
            )
            .help(help));
        }
        Ok(Channel {
            medium,
            url,
            headers: self.headers(&file.headers)?,
            tenant: Tenant::new(file.tenant.as_ref().map_or(Tenant::DEFAULT, |it| it.get_ref())),
            events: match &file.events {
                Some(events) if events.is_empty() => return Err(wrong("has no events")),
                Some(events) => events.iter().map(event).collect::<Result<_, _>>()?,
                None => USUAL_EVENTS.map(str::to_owned).into(),
            },
            to: file.to.iter().map(approver).collect::<Result<_, _>>()?,
        })
    }
}

fn is_safe_smtp(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| match (url.scheme(), url.query()) {
        ("smtps", None) | ("smtp", Some("tls=required")) => url.has_host(),
        ("smtp", None) => matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")),
        _ => false,
    })
}

fn mailbox<T: std::str::FromStr>(text: &Text) -> Result<T, Mistake> {
    text.get_ref()
        .parse()
        .map_err(|_| Mistake::new(text.span(), format!("`{text}` is not an email address")))
}

fn event(text: &Text) -> Result<String, Mistake> {
    let statuses = Status::ALL.iter().map(|status| format!("action.{status}"));
    let known: Vec<_> = statuses.chain([ESCALATED, ALERT].map(str::to_owned)).collect();
    known.iter().find(|it| *it == text.get_ref()).cloned().ok_or_else(|| {
        Mistake::new(text.span(), format!("unknown event `{text}`"))
            .help(format!("expected one of: {}", known.join(", ")))
            .suggest(text.get_ref(), known.iter().map(String::as_str))
    })
}

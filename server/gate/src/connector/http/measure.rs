//! The exact request and, for an update, what it does to the resource's fields.

use countersign_core::hash::sha256;
use countersign_core::secret::Secrets;
use countersign_disk::diff;
use countersign_types::{Count, List, Preview, Source, Undo};
use reqwest::header::{HeaderName, IF_MATCH, IF_NONE_MATCH};
use reqwest::{Method, StatusCode};
use secrecy::ExposeSecret;
use serde_json::{Map, Value};

use super::exchange::{Filled, Reply, Service, is_plain};
use crate::connector::Fault;

/// A resource as it is now.
pub(super) struct Current {
    pub path: String,
    /// `None` if it does not exist.
    pub body: Option<Value>,
    /// Only a strong one can be a condition.
    etag: Option<String>,
}

impl Current {
    pub async fn read(service: &Service, path: String) -> Result<Self, Fault> {
        let request = Filled { method: Method::GET, path, body: None, condition: None };
        let failed =
            |what: String| Fault::Failed(format!("the resource could not be read first: {what}"));
        match service
            .send(&request, &[])
            .await
            .map_err(|_| failed("its service does not answer".to_owned()))?
        {
            Reply { status: StatusCode::NOT_FOUND, .. } => {
                Ok(Self { path: request.path, body: None, etag: None })
            }
            Reply { status: StatusCode::OK, etag, body: body @ Some(_) } => Ok(Self {
                path: request.path,
                body,
                etag: etag.filter(|etag| !etag.starts_with("W/")),
            }),
            Reply { status, .. } => {
                Err(failed(format!("its service answered {status}, or more than 8 MiB")))
            }
        }
    }

    /// As it may be shown, given the pointers to a tool's secrets.
    pub fn without(&self, secrets: &[String]) -> Self {
        let body = self
            .body
            .clone()
            .map(|body| Secrets::at(secrets, &body).hide(body, "[earlier secret]"));
        Self { path: self.path.clone(), body, etag: self.etag.clone() }
    }

    /// Whether `request` is sent to this very resource.
    pub fn is_of(&self, request: &Filled) -> bool {
        [&self.path, &request.path]
            .map(|path| path.split('?').next())
            .windows(2)
            .all(|pair| pair.first() == pair.last())
    }

    pub fn condition(&self) -> Option<(HeaderName, String)> {
        match &self.body {
            None => Some((IF_NONE_MATCH, "*".to_owned())),
            Some(_) => self.etag.clone().map(|etag| (IF_MATCH, etag)),
        }
    }

    pub fn version(&self) -> String {
        match (&self.etag, &self.body) {
            (Some(etag), _) => format!("etag:{etag}"),
            (None, Some(body)) => format!("sha256:{}", sha256(body.to_string())),
            (None, None) => "absent".to_owned(),
        }
    }
}

/// A resource before and after a request, by the usual meaning of its method.
pub(super) struct Update<'a> {
    request: &'a Filled,
    before: Option<&'a Value>,
    after: Option<Value>,
}

impl<'a> Update<'a> {
    pub fn of(request: &'a Filled, current: &'a Current) -> Option<Self> {
        let before = current.body.as_ref();
        let after = match (&request.method, &request.body) {
            _ if !current.is_of(request) => return None,
            (&Method::DELETE, _) => None,
            (&Method::PUT, body) => body.clone(),
            (_, body) => Some(merged(before.cloned().unwrap_or_default(), body.as_ref()?)),
        };
        Some(Self { request, before, after })
    }

    pub fn changes_nothing(&self) -> bool {
        self.before == self.after.as_ref()
    }

    /// The body with which the same request would put it back.
    pub fn reverse(&self) -> Option<Value> {
        let (before, sent) =
            (self.before.filter(|it| it.is_object())?, self.request.body.as_ref()?);
        Some(if self.request.method == Method::PUT { before.clone() } else { picked(before, sent) })
    }
}

/// Objects are merged, as in RFC 7396. Anything else is replaced.
fn merged(mut target: Value, patch: &Value) -> Value {
    let (Some(members), Some(changes)) = (target.as_object_mut(), patch.as_object()) else {
        return patch.clone();
    };
    for (name, change) in changes {
        let old = members.remove(name).unwrap_or_default();
        members.insert(name.clone(), merged(old, change));
    }
    target
}

/// What `from` has in the places that `like` sets.
fn picked(from: &Value, like: &Value) -> Value {
    let Some(members) = like.as_object().filter(|_| from.is_object()) else { return from.clone() };
    let pick = |(name, like): (&String, &Value)| {
        (name.clone(), picked(from.get(name).unwrap_or_default(), like))
    };
    members.iter().map(pick).collect::<Map<_, _>>().into()
}

/// One line for each value, after the names that lead to it.
fn lines(value: &Value, path: &str) -> Vec<String> {
    match value.as_object().filter(|members| !members.is_empty()) {
        None => vec![format!("{path}: {value}\n")],
        Some(members) => {
            let name = |name: &String| {
                if name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)) {
                    name.clone()
                } else {
                    Value::from(name.as_str()).to_string()
                }
            };
            let dot = if path.is_empty() { "" } else { "." };
            members
                .iter()
                .flat_map(|(key, value)| lines(value, &format!("{path}{dot}{}", name(key))))
                .collect()
        }
    }
}

pub(super) fn preview(
    service: &Service,
    request: &Filled,
    current: Option<&Current>,
    undo: Undo,
) -> Preview {
    let url = service.shown(&request.path);
    let mut items = vec![(request.method.to_string(), url.clone())];
    let value = |name: &str, value: &str| {
        if is_plain(name) { value.to_owned() } else { "(a secret, added by the gate)".to_owned() }
    };
    items.extend(
        service
            .settings
            .headers
            .iter()
            .map(|(name, it)| (name.clone(), value(name, it.expose_secret()))),
    );
    items.extend(request.condition.iter().map(|(name, value)| (name.to_string(), value.clone())));
    items.push(("idempotency-key".to_owned(), "(this action's id)".to_owned()));
    items.extend(request.body.iter().map(|body| ("body".to_owned(), format!("{body:#}"))));
    let mut preview = Preview {
        title: Some(format!("{} {url}", request.method)),
        count: Some(Count::new(1, "request")),
        undo,
        lists: vec![List { title: "The request".to_owned(), items }],
        destinations: vec![service.shown("")],
        ..Preview::new(Source::Measured)
    };
    let Some(current) = current else { return preview };
    let text =
        |value: Option<&Value>| value.map(|value| lines(value, "").concat()).unwrap_or_default();
    match Update::of(request, current) {
        Some(Update { before, after, .. }) => {
            preview.changes.push(diff::between(
                &service.shown(&current.path),
                &text(before),
                &text(after.as_ref()),
            ));
        }
        None => {
            let body = current
                .body
                .as_ref()
                .map_or("It does not exist".to_owned(), |it| format!("{it:#}"));
            let items =
                vec![("GET".to_owned(), service.shown(&current.path)), ("body".to_owned(), body)];
            preview.lists.push(List { title: "The resource now".to_owned(), items });
        }
    }
    if request.condition.is_none() {
        let caution = "No ETag goes with this request. The gate reads the resource again just before it sends, and cannot exclude a change in between.";
        preview.cautions.push(caution.to_owned());
    }
    preview
}

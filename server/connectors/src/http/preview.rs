//! Builds the preview of a request: the request itself and, for an update, a diff of the resource's
//! fields.

use countersign_core::hash::sha256;
use countersign_core::secret::Secrets;
use countersign_disk::diff;
use countersign_types::{Count, Preview, PreviewList, PreviewSource, UndoSupport};
use reqwest::header::{HeaderName, IF_MATCH, IF_NONE_MATCH};
use reqwest::{Method, StatusCode};
use secrecy::ExposeSecret;
use serde_json::{Map, Value};

use super::client::{PreparedRequest, ServiceClient, ServiceResponse, is_public_header};
use crate::ConnectorError;

/// A resource as the service has it now.
pub(super) struct CurrentResource {
    pub path: String,
    /// `None` if the resource does not exist.
    pub body: Option<Value>,
    /// The resource's strong ETag. A weak one is dropped, because `If-Match` cannot use it.
    etag: Option<String>,
}

impl CurrentResource {
    /// Reads the resource at `path` with a `GET`.
    pub async fn fetch(service: &ServiceClient, path: String) -> Result<Self, ConnectorError> {
        let request = PreparedRequest { method: Method::GET, path, body: None, condition: None };
        let failed = |what: String| {
            ConnectorError::Failed(format!("the resource could not be read first: {what}"))
        };
        match service
            .send(&request, &[])
            .await
            .map_err(|_| failed("the service does not answer".to_owned()))?
        {
            ServiceResponse { status: StatusCode::NOT_FOUND, .. } => {
                Ok(Self { path: request.path, body: None, etag: None })
            }
            ServiceResponse { status: StatusCode::OK, etag, body: body @ Some(_) } => Ok(Self {
                path: request.path,
                body,
                etag: etag.filter(|etag| !etag.starts_with("W/")),
            }),
            ServiceResponse { status, .. } => {
                Err(failed(format!("the service answered {status}, or sent more than 8 MiB")))
            }
        }
    }

    /// Returns a copy for the card, in which the values at the JSON pointers `secrets` are hidden.
    pub fn without_secrets(&self, secrets: &[String]) -> Self {
        let body = self
            .body
            .clone()
            .map(|body| Secrets::extract(secrets, &body).replace_with(body, "[earlier secret]"));
        Self { path: self.path.clone(), body, etag: self.etag.clone() }
    }

    /// Returns whether `request` is sent to this resource, ignoring query strings.
    pub fn is_target_of(&self, request: &PreparedRequest) -> bool {
        self.path.split('?').next() == request.path.split('?').next()
    }

    /// Returns the header that makes a request fail if the resource has changed. `None` if it
    /// exists and has no strong ETag.
    pub fn condition(&self) -> Option<(HeaderName, String)> {
        match &self.body {
            None => Some((IF_NONE_MATCH, "*".to_owned())),
            Some(_) => self.etag.clone().map(|etag| (IF_MATCH, etag)),
        }
    }

    /// Returns the version that an approval pins: the ETag, or else a hash of the body.
    pub fn version(&self) -> String {
        match (&self.etag, &self.body) {
            (Some(etag), _) => format!("etag:{etag}"),
            (None, Some(body)) => format!("sha256:{}", sha256(body.to_string())),
            (None, None) => "absent".to_owned(),
        }
    }
}

/// A resource before and after a request, assuming the usual meaning of the request's method.
pub(super) struct ResourceUpdate<'a> {
    request: &'a PreparedRequest,
    before: Option<&'a Value>,
    after: Option<Value>,
}

impl<'a> ResourceUpdate<'a> {
    /// Predicts the effect of `request`. Returns `None` if it goes to another resource, or has no
    /// body to merge.
    pub fn predict(request: &'a PreparedRequest, current: &'a CurrentResource) -> Option<Self> {
        let before = current.body.as_ref();
        let after = match (&request.method, &request.body) {
            _ if !current.is_target_of(request) => return None,
            (&Method::DELETE, _) => None,
            (&Method::PUT, body) => body.clone(),
            (_, body) => Some(merge_patch(before.cloned().unwrap_or_default(), body.as_ref()?)),
        };
        Some(Self { request, before, after })
    }

    pub fn changes_nothing(&self) -> bool {
        self.before == self.after.as_ref()
    }

    /// Returns the body with which the same request would restore the resource.
    pub fn undo_body(&self) -> Option<Value> {
        let before = self.before.filter(|body| body.is_object())?;
        let sent = self.request.body.as_ref()?;
        Some(if self.request.method == Method::PUT {
            before.clone()
        } else {
            pick_fields(before, sent)
        })
    }
}

/// Applies `patch` to `target`. Objects are merged, as in RFC 7396. Any other value is replaced.
fn merge_patch(mut target: Value, patch: &Value) -> Value {
    let (Some(members), Some(changes)) = (target.as_object_mut(), patch.as_object()) else {
        return patch.clone();
    };
    for (name, change) in changes {
        let old = members.remove(name).unwrap_or_default();
        members.insert(name.clone(), merge_patch(old, change));
    }
    target
}

/// Returns the values that `from` has for the fields that `like` sets.
fn pick_fields(from: &Value, like: &Value) -> Value {
    let Some(members) = like.as_object().filter(|_| from.is_object()) else { return from.clone() };
    let pick = |(name, like): (&String, &Value)| {
        (name.clone(), pick_fields(from.get(name).unwrap_or_default(), like))
    };
    members.iter().map(pick).collect::<Map<_, _>>().into()
}

/// Flattens `value` for a diff, into one line of the form `a.b.c: value` for each field.
fn flatten(value: &Value, path: &str) -> Vec<String> {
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
                .flat_map(|(key, value)| flatten(value, &format!("{path}{dot}{}", name(key))))
                .collect()
        }
    }
}

/// Returns the preview of `request`. `current` is the resource that was read first, if the tool
/// names one.
pub(super) fn build(
    service: &ServiceClient,
    request: &PreparedRequest,
    current: Option<&CurrentResource>,
    undo: UndoSupport,
) -> Preview {
    let url = service.display_url(&request.path);
    let mut items = vec![(request.method.to_string(), url.clone())];
    let value = |name: &str, value: &str| {
        if is_public_header(name) {
            value.to_owned()
        } else {
            "(a secret, added by the gate)".to_owned()
        }
    };
    items.extend(
        service
            .settings
            .headers
            .iter()
            .map(|(name, secret)| (name.clone(), value(name, secret.expose_secret()))),
    );
    items.extend(request.condition.iter().map(|(name, value)| (name.to_string(), value.clone())));
    items.push(("idempotency-key".to_owned(), "(this action's id)".to_owned()));
    items.extend(request.body.iter().map(|body| ("body".to_owned(), format!("{body:#}"))));
    let mut preview = Preview {
        title: Some(format!("{} {url}", request.method)),
        count: Some(Count::new(1, "request")),
        undo,
        lists: vec![PreviewList { title: "The request".to_owned(), items }],
        destinations: vec![service.display_url("")],
        ..Preview::new(PreviewSource::Measured)
    };
    let Some(current) = current else { return preview };
    let text =
        |value: Option<&Value>| value.map(|value| flatten(value, "").concat()).unwrap_or_default();
    match ResourceUpdate::predict(request, current) {
        Some(ResourceUpdate { before, after, .. }) => {
            preview.changes.push(diff::between(
                &service.display_url(&current.path),
                &text(before),
                &text(after.as_ref()),
            ));
        }
        None => {
            let body = current
                .body
                .as_ref()
                .map_or("It does not exist".to_owned(), |body| format!("{body:#}"));
            let items = vec![
                ("GET".to_owned(), service.display_url(&current.path)),
                ("body".to_owned(), body),
            ];
            preview.lists.push(PreviewList { title: "The resource now".to_owned(), items });
        }
    }
    if request.condition.is_none() {
        let caution = "This request has no ETag. The gate reads the resource again just before it sends the request, but the resource could change in between.";
        preview.cautions.push(caution.to_owned());
    }
    preview
}

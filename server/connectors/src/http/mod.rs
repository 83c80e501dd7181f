//! The `http` connector, which sends the requests that its configuration declares. The gate adds
//! the credentials.

mod client;
mod preview;
mod record;
mod template;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::claim::Hold;
use countersign_core::hash::canonical;
use countersign_core::json;
use countersign_core::policy::{BuiltInTool, ConnectorInfo, ConnectorTools};
use countersign_core::secret::{REDACTED, Secrets};
use countersign_types::{Class, ToolName, UndoSupport};
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::client::{PreparedRequest, ServiceClient};
use self::preview::{CurrentResource, ResourceUpdate};
pub use self::record::RecordLookup;
pub use self::template::PathTemplate;
use crate::{
    Connector, ConnectorError, ExecutedAction, MemoryBudget, Outcome, Plan, PreviewContext,
    ProposedRows, RecoveryData, TargetState,
};

/// The configuration of an `http` connector.
#[derive(Clone, Debug)]
pub struct HttpSettings {
    /// The base URL, to which each tool's path is appended.
    pub url: SecretString,
    /// Whether the URL's path may be a secret. If so, cards show only its origin.
    pub is_url_secret: bool,
    pub headers: BTreeMap<String, SecretString>,
    pub timeout: Duration,
    pub tools: BTreeMap<String, HttpTool>,
}

/// The configuration of one tool of an `http` connector.
#[derive(Clone, Debug)]
pub struct HttpTool {
    pub description: String,
    pub request: RequestTemplate,
    pub schema: Option<Value>,
    /// The path at which to read the resource that the tool changes.
    pub current: Option<PathTemplate>,
    /// Where to look up the service's record of a request whose outcome is unknown.
    pub record: Option<RecordLookup>,
    /// The request that undoes a call to this tool.
    pub undo: Option<RequestTemplate>,
}

/// The method and the path of a configured request.
#[derive(Clone, Debug)]
pub struct RequestTemplate {
    pub method: Method,
    pub path: PathTemplate,
}

/// How to undo a request. Stored in the action's log.
#[derive(Serialize, Deserialize)]
struct UndoRecipe {
    /// The earlier values of the fields that were changed. `None` if the tool declares its own
    /// `undo`.
    before: Option<Value>,
}

/// The connector for one HTTP service.
pub(crate) struct HttpConnector {
    service: ServiceClient,
    tools: BTreeMap<String, HttpTool>,
}

impl HttpConnector {
    pub fn new(mut settings: HttpSettings, memory: &'static dyn MemoryBudget) -> Self {
        Self {
            tools: std::mem::take(&mut settings.tools),
            service: ServiceClient::new(settings, memory),
        }
    }

    fn tool(&self, name: &str) -> Result<&HttpTool, ConnectorError> {
        let verb = ToolName::split(name).map_or(name, |(_, verb)| verb);
        self.tools
            .get(verb)
            .ok_or_else(|| ConnectorError::failed(format!("the connector has no tool `{verb}`")))
    }

    /// Builds a request from `args`. Arguments that the path does not use become the body or, if
    /// the method has none, the query.
    fn prepare(
        &self,
        RequestTemplate { method, path }: &RequestTemplate,
        args: &Value,
    ) -> Result<PreparedRequest, ConnectorError> {
        let mut rest: Map<_, _> = args.as_object().cloned().unwrap_or_default();
        rest.retain(|name, _| !path.names().any(|taken| taken == name));
        let has_body = [Method::POST, Method::PUT, Method::PATCH].contains(method);
        let query = if has_body { Map::new() } else { std::mem::take(&mut rest) };
        let path = path.fill(args, &query).map_err(ConnectorError::invalid_arguments)?;
        Ok(PreparedRequest {
            method: method.clone(),
            path,
            body: has_body.then(|| rest.into()),
            condition: None,
        })
    }

    /// Reads the resource that a call changes, if the tool says where to find it.
    async fn fetch_current(
        &self,
        tool: &HttpTool,
        args: &Value,
    ) -> Result<Option<CurrentResource>, ConnectorError> {
        let Some(template) = &tool.current else { return Ok(None) };
        let path = template.fill(args, &Map::new()).map_err(ConnectorError::invalid_arguments)?;
        CurrentResource::fetch(&self.service, path).await.map(Some)
    }

    /// Plans `request`, and makes it conditional on `current` where that is possible.
    fn plan(
        &self,
        context: &PreviewContext<'_>,
        mut request: PreparedRequest,
        current: Option<CurrentResource>,
        undo: UndoSupport,
    ) -> Plan {
        request.condition = current
            .as_ref()
            .filter(|resource| resource.is_target_of(&request))
            .and_then(CurrentResource::condition);
        let shown =
            current.as_ref().map(|current| current.without_secrets(&context.tool.secret_pointers));
        let preview = Some(preview::build(&self.service, &request, shown.as_ref(), undo));
        let mut versions: BTreeMap<_, _> =
            current.iter().map(|resource| (resource.path.clone(), resource.version())).collect();
        // Only an undo pins a hash of its request. Any other request follows from its arguments,
        // which may contain secrets that must not go into an unsalted hash.
        if context.evidence.undo.is_some() {
            let request = canonical(&json::text(&(&request.path, &request.body)).get());
            versions.insert("request".to_owned(), request.to_string());
        }
        let is_update = [Method::PUT, Method::PATCH, Method::DELETE].contains(&request.method);
        let paths =
            current.iter().map(|resource| &resource.path).chain(is_update.then_some(&request.path));
        let url = self.service.settings.url.expose_secret();
        let holds = paths
            .filter_map(|path| path.split('?').next())
            .map(|path| Hold::on_record(url, path))
            .collect();
        if is_update && current.is_none() {
            // Name the resource anyway, so that a later write to it can be recognised.
            versions.insert(request.path.clone(), "unread".to_owned());
        }
        let service = self.service.clone();
        let watched = current.map(|current| current.path).filter(|_| request.method != Method::GET);
        let send = Plan::from_effect(move |execution| async move {
            let outcome =
                service.execute(&request, execution.action, execution.trace.clone()).await;
            // Record the resource's new version, which only the service knows. An undo or a retry
            // compares with it.
            if let (Outcome::Succeeded(_), Some(path)) = (&outcome, watched)
                && let Ok(after) = CurrentResource::fetch(&service, path).await
            {
                execution
                    .record(RecoveryData {
                        target_change_id: Some(after.version()),
                        ..RecoveryData::default()
                    })
                    .await;
            }
            outcome
        });
        Plan { preview, versions, holds, ..send }
    }
}

#[async_trait]
impl Connector for HttpConnector {
    fn describe(&self) -> ConnectorInfo {
        let describe = |(name, tool): (&String, &HttpTool)| {
            let class =
                if tool.request.method == Method::GET { Class::Read } else { Class::External };
            // A tool with no schema takes exactly the arguments that its path names.
            let names: Vec<_> = tool.request.path.names().map(|name| (name, None)).collect();
            let (name, plain) =
                BuiltInTool::with_string_arguments(name, class, &names, &tool.description);
            (
                name,
                BuiltInTool {
                    schema: tool.schema.clone().unwrap_or(plain.schema.clone()),
                    ..plain
                },
            )
        };
        let HttpSettings { url, headers, .. } = &*self.service.settings;
        let headers: Vec<_> =
            headers.iter().map(|(name, value)| (name, value.expose_secret())).collect();
        let request = |template: &RequestTemplate| format!("{} {}", template.method, template.path);
        let tools: Vec<_> = self
            .tools
            .iter()
            .map(|(name, tool)| (name, request(&tool.request), tool.undo.as_ref().map(request)))
            .collect();
        let target = format!("http:{}", json!([url.expose_secret(), headers, tools]));
        ConnectorInfo {
            target,
            root: None,
            tools: ConnectorTools::BuiltIn(self.tools.iter().map(describe).collect()),
        }
    }

    async fn preview(&self, context: &mut PreviewContext<'_>) -> Result<Plan, ConnectorError> {
        let tool = self.tool(context.call.tool)?;
        let args = context.call.args;
        let request = self.prepare(&tool.request, args)?;
        let current = self.fetch_current(tool, args).await?;
        let update =
            current.as_ref().and_then(|current| ResourceUpdate::predict(&request, current));
        let undo_body =
            update.and_then(|update| update.undo_body()).filter(|_| tool.undo.is_none());
        // Keep no undo if the earlier values include a secret, because the log would have to store
        // it.
        let undo_body = undo_body
            .filter(|body| Secrets::extract(&context.tool.secret_pointers, body).is_empty());
        let undo = match (&tool.undo, &undo_body) {
            (Some(_), _) => UndoSupport::Compensable,
            (_, Some(_)) => UndoSupport::Restorable,
            _ => UndoSupport::Unavailable,
        };
        if undo == UndoSupport::Unavailable && context.analysis.class() == Class::ReversibleWrite {
            context.analysis.raise_class(Class::IrreversibleWrite);
        }
        let recipe = (undo != UndoSupport::Unavailable)
            .then(|| json::text(&UndoRecipe { before: undo_body }));
        let is_read = request.method == Method::GET;
        let plan = self.plan(context, request, current, undo);
        Ok(Plan {
            preview: plan.preview.filter(|_| !is_read),
            recovery: RecoveryData { undo: recipe, ..RecoveryData::default() },
            ..plan
        })
    }

    async fn preview_undo(
        &self,
        context: &mut PreviewContext<'_>,
        executed: &ExecutedAction<'_>,
    ) -> Result<Plan, ConnectorError> {
        let tool = self.tool(context.call.tool)?;
        let args = context.call.args;
        let recipe = executed.undo_recipe::<UndoRecipe>()?;
        let current = self.fetch_current(tool, args).await?;
        let version_after = executed.action.find_latest(|detail| detail.target_change_id.as_ref());
        match current.as_ref().map(CurrentResource::version) {
            Some(_) if version_after.is_none() => {
                return Err(ConnectorError::failed(
                    "the resource's version after the action was not recorded",
                ));
            }
            Some(now) if Some(&now) != version_after => {
                return Err(ConnectorError::TargetChanged(
                    "the resource has changed since the action ran".to_owned(),
                ));
            }
            _ => {}
        }
        let request = match &tool.undo {
            Some(RequestTemplate { method, path }) => {
                let result = executed.action.find_latest(|detail| {
                    serde_json::from_str::<Value>(detail.result.as_ref()?.get()).ok()
                });
                if result.is_none() && path.names().any(|name| name.starts_with("result")) {
                    return Err(ConnectorError::failed(
                        "the undo needs the service's answer, which never came",
                    ));
                }
                let values = template_values(
                    executed,
                    result.and_then(|result| result.get("body").cloned()),
                );
                let path = path.fill(&values, &Map::new()).map_err(ConnectorError::failed)?;
                if percent_encoding::percent_decode_str(&path)
                    .decode_utf8_lossy()
                    .contains(REDACTED)
                {
                    return Err(ConnectorError::failed(
                        "the undo needs a part of the answer that was secret, and was not stored",
                    ));
                }
                PreparedRequest { method: method.clone(), path, body: None, condition: None }
            }
            None => PreparedRequest { body: recipe.before, ..self.prepare(&tool.request, args)? },
        };
        Ok(self.plan(context, request, current, UndoSupport::Unavailable))
    }

    async fn ping(&self) -> Result<(), ConnectorError> {
        self.service.check_connection().await
    }

    /// A missing record proves nothing: the service may not have written it yet, or may keep no
    /// record of failures.
    async fn reconcile(&self, executed: &ExecutedAction<'_>) -> Option<bool> {
        let envelope = executed.action.envelope();
        let record = self
            .tool(&envelope.tool)
            .ok()?
            .record
            .as_ref()
            .filter(|_| envelope.undoes.is_none())?;
        let path = record.path.fill(&template_values(executed, None), &Map::new()).ok()?;
        let answer = CurrentResource::fetch(&self.service, path).await.ok()?.body?;
        record.took_effect(&answer, &executed.action.id().to_string(), executed.args)
    }

    async fn target_state(
        &self,
        executed: &ExecutedAction<'_>,
        _: &ProposedRows<'_>,
    ) -> Option<TargetState> {
        let tool = self.tool(&executed.action.envelope().tool).ok()?;
        let request = self.prepare(&tool.request, executed.args).ok()?;
        let current = self.fetch_current(tool, executed.args).await.ok()??;
        let version_after = executed.action.find_latest(|detail| detail.target_change_id.as_ref());
        if version_after == Some(&current.version()) {
            return Some(TargetState::Unchanged);
        }
        match ResourceUpdate::predict(&request, &current).filter(|_| request.method != Method::POST)
        {
            Some(update) if update.changes_nothing() => Some(TargetState::Unchanged),
            Some(_) => Some(TargetState::Overwritten),
            None => version_after.map(|_| TargetState::Ambiguous),
        }
    }
}

/// Returns the values that a path may use after the call: its arguments, `action`, and `result` for
/// the response's body.
fn template_values(executed: &ExecutedAction<'_>, result: Option<Value>) -> Value {
    let mut values = executed.args.as_object().cloned().unwrap_or_default();
    values.insert("action".to_owned(), executed.action.id().to_string().into());
    values.insert("result".to_owned(), result.unwrap_or_default());
    values.into()
}

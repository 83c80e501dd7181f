//! The `http` connector: requests that the configuration declares, with secrets that the gate adds.

mod exchange;
mod measure;
mod record;
mod template;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::claim::Hold;
use countersign_core::hash::canonical;
use countersign_core::json;
use countersign_core::policy::{BuiltIn, Offer, Tools};
use countersign_core::secret::{BLOT, Secrets};
use countersign_types::{Class, Undo};
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::exchange::{Filled, Service};
use self::measure::{Current, Update};
pub use self::record::Record;
pub use self::template::Template;
use super::{Connector, Fault, Intent, Order, Outcome, Past, Plan, Proposed, TargetState};

#[derive(Clone, Debug)]
pub struct HttpSettings {
    /// What each tool's path is added to.
    pub url: SecretString,
    /// Its path may be the secret, so cards show only its origin.
    pub is_url_secret: bool,
    pub headers: BTreeMap<String, SecretString>,
    pub timeout: Duration,
    pub tools: BTreeMap<String, HttpTool>,
}

#[derive(Clone, Debug)]
pub struct HttpTool {
    pub description: String,
    pub request: Request,
    pub schema: Option<Value>,
    /// Where to read the resource that it changes.
    pub current: Option<Template>,
    /// Where the service has a record of it, by `{action}`.
    pub record: Option<Record>,
    /// The request that makes up for it.
    pub undo: Option<Request>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub path: Template,
}

/// The fields that an update changed, as they were.
#[derive(Serialize, Deserialize)]
struct Recipe {
    before: Option<Value>,
}

pub(crate) struct Http {
    service: Service,
    tools: BTreeMap<String, HttpTool>,
}

impl Http {
    pub fn new(mut settings: HttpSettings) -> Self {
        Self { tools: std::mem::take(&mut settings.tools), service: Service::new(settings) }
    }

    fn tool(&self, name: &str) -> Result<&HttpTool, Fault> {
        let verb = name.split_once('_').map_or(name, |(_, verb)| verb);
        self.tools.get(verb).ok_or_else(|| Fault::failed("the connector has no such tool"))
    }

    /// The arguments that the path does not take are the body or, where there is none, the query.
    fn fill(&self, Request { method, path }: &Request, args: &Value) -> Result<Filled, Fault> {
        let mut rest: Map<_, _> = args.as_object().cloned().unwrap_or_default();
        rest.retain(|name, _| !path.names().any(|taken| taken == name));
        let has_body = [Method::POST, Method::PUT, Method::PATCH].contains(method);
        let query = if has_body { Map::new() } else { std::mem::take(&mut rest) };
        let path = path.fill(args, &query).map_err(Fault::invalid)?;
        Ok(Filled {
            method: method.clone(),
            path,
            body: has_body.then(|| rest.into()),
            condition: None,
        })
    }

    async fn current(&self, tool: &HttpTool, args: &Value) -> Result<Option<Current>, Fault> {
        let Some(template) = &tool.current else { return Ok(None) };
        let path = template.fill(args, &Map::new()).map_err(Fault::invalid)?;
        Current::read(&self.service, path).await.map(Some)
    }

    fn plan(
        &self,
        order: &Order<'_>,
        mut request: Filled,
        current: Option<Current>,
        undo: Undo,
    ) -> Plan {
        request.condition =
            current.as_ref().filter(|it| it.is_of(&request)).and_then(Current::condition);
        let shown = current.as_ref().map(|current| current.without(&order.tool.secret));
        let preview = Some(measure::preview(&self.service, &request, shown.as_ref(), undo));
        let mut versions: BTreeMap<_, _> =
            current.iter().map(|it| (it.path.clone(), it.version())).collect();
        // Any other request follows from its arguments, whose secrets no plain hash may cover.
        if order.reading.is_undo {
            let request = canonical(&json::text(&(&request.path, &request.body)).get());
            versions.insert("request".to_owned(), request.to_string());
        }
        let is_update = [Method::PUT, Method::PATCH, Method::DELETE].contains(&request.method);
        let paths = current.iter().map(|it| &it.path).chain(is_update.then_some(&request.path));
        let url = self.service.settings.url.expose_secret();
        let holds = paths
            .filter_map(|path| path.split('?').next())
            .map(|path| Hold::on(url, path))
            .collect();
        if is_update && current.is_none() {
            // The resource is still named, so that a later write to it can be recognised.
            versions.insert(request.path.clone(), "unread".to_owned());
        }
        let service = self.service.clone();
        let watched = current.map(|current| current.path).filter(|_| request.method != Method::GET);
        let send = Plan::unmeasured(move |execution| async move {
            let outcome =
                service.execute(&request, execution.action, execution.trace.clone()).await;
            // An undo or a retry must find the resource as this left it, which only the service can say.
            if let (Outcome::Succeeded(_), Some(path)) = (&outcome, watched)
                && let Ok(left) = Current::read(&service, path).await
            {
                execution.record(Intent { trace: Some(left.version()), ..Intent::default() }).await;
            }
            outcome
        });
        Plan { preview, versions, holds, ..send }
    }
}

#[async_trait]
impl Connector for Http {
    fn describe(&self) -> Offer {
        let describe = |(name, tool): (&String, &HttpTool)| {
            let class =
                if tool.request.method == Method::GET { Class::Read } else { Class::External };
            // With no schema, it takes what its path does and no more.
            let names: Vec<_> = tool.request.path.names().map(|name| (name, None)).collect();
            let (name, plain) = BuiltIn::of_texts(name, class, &names, &tool.description);
            (name, BuiltIn { schema: tool.schema.clone().unwrap_or(plain.schema.clone()), ..plain })
        };
        let HttpSettings { url, headers, .. } = &*self.service.settings;
        let headers: Vec<_> =
            headers.iter().map(|(name, value)| (name, value.expose_secret())).collect();
        let request = |it: &Request| format!("{} {}", it.method, it.path);
        let tools: Vec<_> = self
            .tools
            .iter()
            .map(|(name, it)| (name, request(&it.request), it.undo.as_ref().map(request)))
            .collect();
        let target = format!("http:{}", json!([url.expose_secret(), headers, tools]));
        Offer {
            target,
            root: None,
            tools: Tools::BuiltIn(self.tools.iter().map(describe).collect()),
        }
    }

    async fn preview(&self, order: &mut Order<'_>) -> Result<Plan, Fault> {
        let (tool, args) = (self.tool(order.call.tool)?, order.call.args);
        let request = self.fill(&tool.request, args)?;
        let current = self.current(tool, args).await?;
        let update = current.as_ref().and_then(|current| Update::of(&request, current));
        let reverse = update.and_then(|update| update.reverse()).filter(|_| tool.undo.is_none());
        // The log would have to keep the old secret.
        let reverse = reverse.filter(|body| Secrets::at(&order.tool.secret, body).is_empty());
        let undo = match (&tool.undo, &reverse) {
            (Some(_), _) => Undo::Compensable,
            (_, Some(_)) => Undo::Kept,
            _ => Undo::NotKept,
        };
        if undo == Undo::NotKept && order.reading.class() == Class::ReversibleWrite {
            order.reading.raise(Class::IrreversibleWrite);
        }
        let recipe = (undo != Undo::NotKept).then(|| json::text(&Recipe { before: reverse }));
        let is_read = request.method == Method::GET;
        let plan = self.plan(order, request, current, undo);
        Ok(Plan {
            preview: plan.preview.filter(|_| !is_read),
            intent: Intent { undo: recipe, ..Intent::default() },
            ..plan
        })
    }

    async fn compensate(&self, order: &mut Order<'_>, past: &Past<'_>) -> Result<Plan, Fault> {
        let (tool, args, recipe) =
            (self.tool(order.call.tool)?, order.call.args, past.recipe::<Recipe>()?);
        let (current, left) =
            (self.current(tool, args).await?, past.action.latest(|it| it.trace.as_ref()));
        match current.as_ref().map(Current::version) {
            Some(_) if left.is_none() => {
                return Err(Fault::failed("how it left the resource was not recorded"));
            }
            Some(now) if Some(&now) != left => {
                return Err(Fault::Moved("the resource has changed since".to_owned()));
            }
            _ => {}
        }
        let request = match &tool.undo {
            Some(Request { method, path }) => {
                let result = past
                    .action
                    .latest(|it| serde_json::from_str::<Value>(it.result.as_ref()?.get()).ok());
                if result.is_none() && path.names().any(|name| name.starts_with("result")) {
                    return Err(Fault::failed(
                        "its undo needs the service's answer, which never came",
                    ));
                }
                let values = known(past, result.and_then(|it| it.get("body").cloned()));
                let path = path.fill(&values, &Map::new()).map_err(Fault::failed)?;
                if percent_encoding::percent_decode_str(&path).decode_utf8_lossy().contains(BLOT) {
                    return Err(Fault::failed(
                        "its undo needs a part of the answer that was secret, and not kept",
                    ));
                }
                Filled { method: method.clone(), path, body: None, condition: None }
            }
            None => Filled { body: recipe.before, ..self.fill(&tool.request, args)? },
        };
        Ok(self.plan(order, request, current, Undo::NotKept))
    }

    async fn ping(&self) -> Result<(), Fault> {
        self.service.reach().await
    }

    /// A service with no record of it may simply not have one yet, or keep none of failures.
    async fn reconcile(&self, past: &Past<'_>) -> Option<bool> {
        let envelope = past.action.envelope();
        let record = self
            .tool(&envelope.tool)
            .ok()?
            .record
            .as_ref()
            .filter(|_| envelope.undoes.is_none())?;
        let path = record.path.fill(&known(past, None), &Map::new()).ok()?;
        let answer = Current::read(&self.service, path).await.ok()?.body?;
        record.took_effect(&answer, &past.action.id().to_string(), past.args)
    }

    async fn target_state(&self, past: &Past<'_>, _: &Proposed<'_>) -> Option<TargetState> {
        let tool = self.tool(&past.action.envelope().tool).ok()?;
        let request = self.fill(&tool.request, past.args).ok()?;
        let current = self.current(tool, past.args).await.ok()??;
        let left = past.action.latest(|detail| detail.trace.as_ref());
        if left == Some(&current.version()) {
            return Some(TargetState::AsLeft);
        }
        match Update::of(&request, &current).filter(|_| request.method != Method::POST) {
            Some(update) if update.changes_nothing() => Some(TargetState::AsLeft),
            Some(_) => Some(TargetState::Overwritten),
            None => left.map(|_| TargetState::Changed),
        }
    }
}

/// What a path may name after the call: its arguments, `action`, and the body of its `result`.
fn known(past: &Past<'_>, result: Option<Value>) -> Value {
    let mut known = past.args.as_object().cloned().unwrap_or_default();
    known.insert("action".to_owned(), past.action.id().to_string().into());
    known.insert("result".to_owned(), result.unwrap_or_default());
    known.into()
}

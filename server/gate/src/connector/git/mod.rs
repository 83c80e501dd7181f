//! The `git` connector: publishes a branch or a tag of an agent's repository.
//!
//! That repository's configuration and hooks are the agent's to write, so git never runs in it.
//! The gate fetches from it into a mirror of its own, and measures and pushes from there.

mod checks;
mod lfs;
mod measure;
mod mirror;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::action::Action;
use countersign_core::claim::Hold;
use countersign_core::envelope::Versions;
use countersign_core::json;
use countersign_core::policy::{BuiltIn, Offer, Tools};
use countersign_core::resource::{Access, Kind, Location, Touch};
use countersign_types::{Class, Status, Undo};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::mirror::Mirror;
use super::{CONTENT, Connector, Fault, Intent, Order, Past, Plan};

#[derive(Clone, Debug)]
pub struct GitSettings {
    pub repository: Location,
    pub remote: SecretString,
    /// For git, and not for the checks.
    pub env: BTreeMap<String, SecretString>,
    /// Commands that are run in a checkout of the commit, by name.
    pub checks: BTreeMap<String, Vec<String>>,
    /// For each run of git, and each check.
    pub timeout: Duration,
    /// A folder of the gate's own.
    pub mirror: PathBuf,
}

/// One ref of the remote going from one object to another. `None` is no such ref.
#[derive(Clone, Serialize, Deserialize)]
struct Update {
    name: String,
    old: Option<String>,
    new: Option<String>,
}

pub(crate) struct Git(Mirror);

const PUSH: &str = "push";
const TAG: &str = "tag";
const ABSENT: &str = "absent";

impl Update {
    fn versions(&self) -> Versions {
        let version = |object: &Option<String>| object.clone().unwrap_or(ABSENT.to_owned());
        [(CONTENT.to_owned(), version(&self.new)), (self.name.clone(), version(&self.old))].into()
    }
}

impl Git {
    /// The names of its tools, after the connector's own.
    pub const VERBS: [&str; 2] = [PUSH, TAG];

    pub fn new(settings: GitSettings) -> Self {
        Self(Mirror::new(settings))
    }

    /// Returns the objects that `action` may still need from the mirror: to publish, or to put back.
    pub fn objects_needed_by(action: &Action) -> Vec<String> {
        let has_ended = match action.status() {
            Status::NeedsApproval | Status::Approved | Status::Running | Status::Unknown => false,
            Status::Succeeded if action.kept_undo() => true,
            _ => return Vec::new(),
        };
        let versions = action.envelope().versions.iter();
        let needed = versions
            .filter(|(name, _)| name.starts_with("refs/") || (*name == CONTENT && !has_ended));
        needed.map(|(_, object)| object.clone()).collect()
    }

    /// Deletes from the mirror all that neither the remote nor one of `needed` leads to.
    pub async fn prune(&self, needed: &BTreeSet<String>) -> Result<(), String> {
        if !self.0.settings.mirror.exists() {
            return Ok(());
        }
        // If the remote does not answer, what it last had stays.
        drop(self.ping().await);
        self.0.prune(needed).await.map_err(|fault| match fault {
            Fault::Denied(denial) => denial.why,
            Fault::Failed(cause) | Fault::Moved(cause) => cause,
        })
    }

    async fn plan(
        &self,
        order: &mut Order<'_>,
        update: Update,
        may_force: bool,
    ) -> Result<Plan, Fault> {
        let (mirror, settings) = (self.0.clone(), &self.0.settings);
        let history = measure::History::read(&mirror, &update).await?;
        // Publishing a file shows it, so one that a role may never touch is in no commit of its push.
        let touch = |path: &String| {
            let place = settings.repository.below(path).as_str().to_owned();
            Touch { is_swept: true, ..Touch::new(Kind::Path, place, Access::Mention) }
        };
        let is_undo = order.reading.is_undo;
        let shown = history.paths.iter().filter(|_| !is_undo).map(touch).collect();
        order.reaches(|reading| reading.also_touches(shown))?;
        if history.is_forced && !may_force {
            let cause =
                "the remote has what this push would replace; bring that in first, or set `force`";
            return Err(Fault::failed(cause));
        }
        let results = match update.new.as_ref().filter(|_| !is_undo) {
            Some(object) => {
                lfs::refuse_pointers(&mirror, object).await?;
                checks::run(&mirror, object).await?
            }
            None => Vec::new(),
        };
        let failed = results
            .iter()
            .find(|result| !result.has_passed)
            .map(|it| format!("the check `{}` fails", it.name));
        let forced = history.is_forced.then(|| "a forced push always needs a person".to_owned());
        order.reading.insists = order.reading.insists.take().or(failed).or(forced);

        let mut versions = update.versions();
        versions
            .extend(results.iter().map(|it| (format!("check:{}", it.name), it.verdict.clone())));
        let undo = if is_undo { Undo::NotKept } else { Undo::Compensable };
        let preview = Some(history.preview(&mirror, &update, &results, undo).await?);
        let holds = vec![Hold::on(settings.remote.expose_secret(), &update.name)];
        let leaves = Some(Versions::from_iter(
            versions
                .clone()
                .into_iter()
                .chain(Update { old: update.new.clone(), ..update.clone() }.versions()),
        ));
        let intent = Intent { undo: Some(json::text(&update)), leaves, ..Intent::default() };
        let push = Plan::unmeasured(move |_| async move { mirror.push(&update).await });
        Ok(Plan { preview, versions, holds, intent, ..push })
    }
}

#[async_trait]
impl Connector for Git {
    fn describe(&self) -> Offer {
        let tool = |name, argument, description| {
            let (name, mut tool) =
                BuiltIn::of_texts(name, Class::External, &[(argument, Some("name"))], description);
            if let Some(Value::Object(properties)) = tool.schema.get_mut("properties") {
                properties.insert("force".to_owned(), json!({ "type": "boolean" }));
            }
            (name, tool)
        };
        let tools = [
            tool(
                PUSH,
                "branch",
                "Publishes a local branch under the same name. `force` lets it replace the remote's commits.",
            ),
            tool(TAG, "tag", "Publishes a local tag. `force` lets it replace the remote's."),
        ];
        let GitSettings { repository, remote, env, checks, .. } = &*self.0.settings;
        let env: Vec<_> = env.iter().map(|(name, value)| (name, value.expose_secret())).collect();
        let target =
            format!("git:{}", json!([repository.as_str(), remote.expose_secret(), env, checks]));
        Offer { target, root: Some(repository.clone()), tools: Tools::BuiltIn(tools.into()) }
    }

    async fn preview(&self, order: &mut Order<'_>) -> Result<Plan, Fault> {
        let name = match order.verb() {
            PUSH => format!("refs/heads/{}", order.text("branch")?),
            _ => format!("refs/tags/{}", order.text("tag")?),
        };
        self.0.check_name(&name).await?;
        let old = self.0.fetch_remote(&name).await?;
        // What was approved is published, wherever the branch has got to since.
        let approved = order.sealed.and_then(|sealed| sealed.envelope().versions.get(CONTENT));
        let new = Some(self.0.fetch_local(approved.unwrap_or(&name)).await?);
        if old == new {
            return Err(Fault::Moved("the remote has it already".to_owned()));
        }
        let may_force = order.call.args.get("force") == Some(&Value::Bool(true));
        self.plan(order, Update { name, old, new }, may_force).await
    }

    async fn compensate(&self, order: &mut Order<'_>, past: &Past<'_>) -> Result<Plan, Fault> {
        let Update { name, old, new } = past.recipe()?;
        if self.0.fetch_remote(&name).await? != new {
            return Err(Fault::Moved(format!("the remote's `{name}` has moved since")));
        }
        self.plan(order, Update { name, old: new, new: old }, true).await
    }

    async fn ping(&self) -> Result<(), Fault> {
        self.0.fetch_remote("refs/heads/main").await.map(drop)
    }

    async fn reconcile(&self, past: &Past<'_>) -> Option<bool> {
        let Update { name, old, new } = past.recipe().ok()?;
        let now = self.0.fetch_remote(&name).await.ok()?;
        if now == new { Some(true) } else { (now == old && past.has_landed()).then_some(false) }
    }
}

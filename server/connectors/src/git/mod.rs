//! The `git` connector, which publishes a branch or a tag of an agent's repository.
//!
//! The agent can write that repository's configuration and hooks, so the gate never runs git in it.
//! The gate fetches from it into a mirror of its own, and measures and pushes from there.

mod checks;
mod lfs;
mod mirror;
mod preview;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::action::Action;
use countersign_core::claim::Hold;
use countersign_core::envelope::Versions;
use countersign_core::json;
use countersign_core::policy::{BuiltInTool, ConnectorInfo, ConnectorTools};
use countersign_core::resource::{Access, NormalizedPath, ResourceKind, TouchedResource};
use countersign_types::{Class, Status, UndoSupport};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::mirror::Mirror;
use crate::{
    CONTENT_VERSION_KEY, Connector, ConnectorError, ExecutedAction, Plan, PreviewContext,
    RecoveryData,
};

/// The configuration of a `git` connector.
#[derive(Clone, Debug)]
pub struct GitSettings {
    /// The repository in which the agent commits.
    pub repository: NormalizedPath,
    /// The URL or folder to push to.
    pub remote: SecretString,
    /// Environment variables for git. The checks do not get them.
    pub env: BTreeMap<String, SecretString>,
    /// The commands to run in a checkout of the commit, by name.
    pub checks: BTreeMap<String, Vec<String>>,
    /// The time limit for each run of git and for each check.
    pub timeout: Duration,
    /// The folder for the gate's mirror.
    pub mirror: PathBuf,
}

/// A change of one ref on the remote, from the object `old` to `new`. `None` means that the ref
/// does not exist.
///
/// Also stored in the action's log, as its undo recipe.
#[derive(Clone, Serialize, Deserialize)]
struct RefUpdate {
    name: String,
    old: Option<String>,
    new: Option<String>,
}

/// The connector that publishes from one repository to one remote.
pub struct GitConnector(Mirror);

const PUSH: &str = "push";
const TAG: &str = "tag";
const ABSENT: &str = "absent";

impl RefUpdate {
    /// Returns the versions that an approval pins: the object to publish, and the remote's present
    /// one.
    fn versions(&self) -> Versions {
        let version = |object: &Option<String>| object.clone().unwrap_or(ABSENT.to_owned());
        [
            (CONTENT_VERSION_KEY.to_owned(), version(&self.new)),
            (self.name.clone(), version(&self.old)),
        ]
        .into()
    }
}

impl GitConnector {
    /// The names of the tools, without the connector's prefix.
    pub const VERBS: [&str; 2] = [PUSH, TAG];

    pub fn new(settings: GitSettings) -> Self {
        Self(Mirror::new(settings))
    }

    /// Returns the objects that `action` may still need from the mirror, either to publish or to
    /// undo.
    pub fn objects_needed_by(action: &Action) -> Vec<String> {
        let has_ended = match action.status() {
            Status::NeedsApproval | Status::Approved | Status::Running | Status::Unknown => false,
            Status::Succeeded if action.has_undo_data() => true,
            _ => return Vec::new(),
        };
        let versions = action.envelope().versions.iter();
        let needed = versions.filter(|(name, _)| {
            name.starts_with("refs/") || (*name == CONTENT_VERSION_KEY && !has_ended)
        });
        needed.map(|(_, object)| object.clone()).collect()
    }

    /// Deletes from the mirror every object that is reachable neither from the remote's refs nor
    /// from `needed`.
    pub async fn prune(&self, needed: &BTreeSet<String>) -> Result<(), String> {
        if !self.0.settings.mirror.exists() {
            return Ok(());
        }
        // Refresh the remote's refs. If the remote does not answer, the last known refs are kept.
        drop(self.ping().await);
        self.0.prune(needed).await.map_err(|error| match error {
            ConnectorError::Denied(denial) => denial.why,
            ConnectorError::Failed(cause) | ConnectorError::TargetChanged(cause) => cause,
        })
    }

    /// Authorizes the paths that `update` publishes, runs the checks, and plans the push.
    async fn plan(
        &self,
        context: &mut PreviewContext<'_>,
        update: RefUpdate,
        may_force: bool,
    ) -> Result<Plan, ConnectorError> {
        let mirror = self.0.clone();
        let settings = &self.0.settings;
        let summary = preview::PushSummary::read(&mirror, &update).await?;
        // Publishing a file reveals it, so no pushed commit may write a path that the role may
        // never touch.
        let touch = |path: &String| {
            let absolute = settings.repository.join_literal(path).as_str().to_owned();
            TouchedResource {
                is_swept: true,
                ..TouchedResource::new(ResourceKind::Path, absolute, Access::Mention)
            }
        };
        let is_undo = context.evidence.undo.is_some();
        let published = summary.paths.iter().filter(|_| !is_undo).map(touch).collect();
        context.authorize_resources(|analysis| analysis.add_touches(published))?;
        if summary.is_forced && !may_force {
            let cause = "this push would replace what the remote has; merge or rebase first, or set `force`";
            return Err(ConnectorError::failed(cause));
        }
        let results = match update.new.as_ref().filter(|_| !is_undo) {
            Some(object) => {
                lfs::refuse_pointers(&mirror, object).await?;
                checks::run_all(&mirror, object).await?
            }
            None => Vec::new(),
        };
        let failed = results
            .iter()
            .find(|result| !result.has_passed)
            .map(|check| format!("the check `{}` fails", check.name));
        let forced = summary.is_forced.then(|| "a forced push always needs a person".to_owned());
        context.evidence.forced_approval_reason =
            context.evidence.forced_approval_reason.take().or(failed).or(forced);

        let mut versions = update.versions();
        versions.extend(
            results.iter().map(|check| (format!("check:{}", check.name), check.summary.clone())),
        );
        let undo = if is_undo { UndoSupport::Unavailable } else { UndoSupport::Compensable };
        let preview = Some(summary.preview(&mirror, &update, &results, undo).await?);
        let holds = vec![Hold::on_record(settings.remote.expose_secret(), &update.name)];
        let versions_after = Some(Versions::from_iter(
            versions
                .clone()
                .into_iter()
                .chain(RefUpdate { old: update.new.clone(), ..update.clone() }.versions()),
        ));
        let recovery = RecoveryData {
            undo: Some(json::text(&update)),
            versions_after,
            ..RecoveryData::default()
        };
        let push = Plan::from_effect(move |_| async move { mirror.push(&update).await });
        Ok(Plan { preview, versions, holds, recovery, ..push })
    }
}

#[async_trait]
impl Connector for GitConnector {
    fn describe(&self) -> ConnectorInfo {
        let tool = |name, argument, description| {
            let (name, mut tool) = BuiltInTool::with_string_arguments(
                name,
                Class::External,
                &[(argument, Some("name"))],
                description,
            );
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
        ConnectorInfo {
            target,
            root: Some(repository.clone()),
            tools: ConnectorTools::BuiltIn(tools.into()),
        }
    }

    async fn preview(&self, context: &mut PreviewContext<'_>) -> Result<Plan, ConnectorError> {
        let name = match context.verb() {
            PUSH => format!("refs/heads/{}", context.string_arg("branch")?),
            _ => format!("refs/tags/{}", context.string_arg("tag")?),
        };
        self.0.check_ref_name(&name).await?;
        let old = self.0.fetch_remote(&name).await?;
        // Publish the commit that was approved, even if the branch has moved since.
        let approved =
            context.approved.and_then(|sealed| sealed.envelope().versions.get(CONTENT_VERSION_KEY));
        let new = Some(self.0.fetch_local(approved.unwrap_or(&name)).await?);
        if old == new {
            return Err(ConnectorError::TargetChanged(
                "the remote is already up to date".to_owned(),
            ));
        }
        let may_force = context.call.args.get("force") == Some(&Value::Bool(true));
        self.plan(context, RefUpdate { name, old, new }, may_force).await
    }

    async fn preview_undo(
        &self,
        context: &mut PreviewContext<'_>,
        executed: &ExecutedAction<'_>,
    ) -> Result<Plan, ConnectorError> {
        let RefUpdate { name, old, new } = executed.undo_recipe()?;
        if self.0.fetch_remote(&name).await? != new {
            return Err(ConnectorError::TargetChanged(format!(
                "the remote's `{name}` has moved since the action ran"
            )));
        }
        self.plan(context, RefUpdate { name, old: new, new: old }, true).await
    }

    async fn ping(&self) -> Result<(), ConnectorError> {
        self.0.fetch_remote("refs/heads/main").await.map(drop)
    }

    async fn reconcile(&self, executed: &ExecutedAction<'_>) -> Option<bool> {
        let RefUpdate { name, old, new } = executed.undo_recipe().ok()?;
        let now = self.0.fetch_remote(&name).await.ok()?;
        if now == new {
            Some(true)
        } else {
            (now == old && executed.is_no_longer_in_flight()).then_some(false)
        }
    }
}

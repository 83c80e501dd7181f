//! The `store` connector, which gives each role its own memory, working folder and inbox in the
//! gate's database.
//!
//! The caller's role decides whose items a call uses. Only `peek` can read another role's. A
//! handoff that fails its checks is never written here.

mod item;
mod tools;

use std::sync::Arc;

use async_trait::async_trait;
use countersign_core::policy::{ConnectorInfo, ConnectorTools};
use countersign_types::{Count, Digest, Preview, UndoSupport};
use serde_json::{Value, json};

use self::item::ItemHandle;
use crate::{Connector, ConnectorError, ExecutedAction, ItemSpace, Plan, PreviewContext};

const MEMORY: &str = "memory";
const FILES: &str = "files";
const INBOX: &str = "inbox";
const SPACES: [&str; 3] = [MEMORY, FILES, INBOX];
const MAX_NAME_BYTES: usize = 256;

/// The connector for the roles' own items.
pub(crate) struct StoreConnector {
    pub name: String,
}

/// Returns the owner of the caller's spaces: its role, joined with any roles that limit its run.
///
/// A run that another role controls has separate spaces. Otherwise that role could read this role's
/// items through the run.
fn owner(context: &PreviewContext<'_>) -> String {
    let roles = [context.call.role]
        .into_iter()
        .chain(context.call.limiting_roles.iter().map(String::as_str));
    Vec::from_iter(roles.map(encode_role)).join("+")
}

/// Percent-encodes a role's name, so that it cannot contain the separators `+` and `/`.
fn encode_role(role: &str) -> String {
    url::form_urlencoded::byte_serialize(role.as_bytes()).collect::<String>().replace('+', "%20")
}

impl StoreConnector {
    /// Returns the handle for the item `name` in one of an owner's spaces.
    fn item(
        &self,
        context: &PreviewContext<'_>,
        owner: String,
        space: &str,
        name: &str,
    ) -> Result<ItemHandle, ConnectorError> {
        let space = SPACES.into_iter().find(|known| *known == space).ok_or_else(|| {
            ConnectorError::invalid_arguments("`space` must be `memory`, `files` or `inbox`")
        })?;
        if name.len() > 4 * MAX_NAME_BYTES || owner.len() > 4 * MAX_NAME_BYTES {
            return Err(ConnectorError::invalid_arguments(
                "the name of the item or role is too long",
            ));
        }
        let location = ItemSpace {
            tenant: context.tenant.clone(),
            connector: self.name.clone(),
            owner,
            space,
        };
        Ok(ItemHandle { storage: Arc::clone(context.storage), location, name: name.to_owned() })
    }

    /// Returns the handle for the caller's own item that the argument `key` or `path` names.
    fn own_item(&self, context: &PreviewContext<'_>) -> Result<ItemHandle, ConnectorError> {
        let (space, argument) = if matches!(context.verb(), "remember" | "recall" | "forget") {
            (MEMORY, "key")
        } else {
            (FILES, "path")
        };
        self.item(context, owner(context), space, item_name(context, argument)?)
    }

    /// Returns the item that an action wrote, and the version that it created.
    fn item_written_by(&self, executed: &ExecutedAction<'_>) -> Option<(ItemHandle, i64)> {
        let recorded = executed.action.find_latest(|detail| detail.target_change_id.as_ref())?;
        let (owner, space, name, version): (String, String, String, i64) =
            serde_json::from_str(recorded).ok()?;
        let location = ItemSpace {
            tenant: executed.action.envelope().tenant.clone(),
            connector: self.name.clone(),
            owner,
            space: SPACES.into_iter().find(|known| *known == space)?,
        };
        Some((ItemHandle { storage: Arc::clone(executed.storage), location, name }, version))
    }

    /// Checks an artifact against the receiver's policy, and plans writing it to the receiver's
    /// inbox.
    async fn plan_handoff(&self, context: &PreviewContext<'_>) -> Result<Plan, ConnectorError> {
        let receiver = context.string_arg("to")?;
        let kind = context.string_arg("type")?;
        let name = item_name(context, "name")?;
        let (content, policy) =
            context.call.args.get("content").zip(context.policy).ok_or_else(|| {
                ConnectorError::invalid_arguments("a handoff must have `content`")
            })?;
        let handoff = policy
            .check_handoff(&context.call, receiver, kind, content)
            .map_err(ConnectorError::Denied)?;
        let item = self.item(
            context,
            encode_role(receiver),
            INBOX,
            &format!("{}/{kind}/{name}", owner(context)),
        )?;
        let artifact = json!({ "from": context.call.role, "agent": context.call.agent, "type": kind, "content": content });
        let mut plan =
            item.plan_change(Some(format!("{artifact:#}\n")), UndoSupport::Unavailable).await?;
        plan.preview.iter_mut().for_each(|preview| {
            preview.title = Some(format!("Hand the {kind} {name} to {receiver}"))
        });
        Ok(Plan { handoff: Some(handoff), ..plan })
    }
}

/// Returns the value of `argument`, if it is a valid name for an item.
fn item_name<'a>(context: &PreviewContext<'a>, argument: &str) -> Result<&'a str, ConnectorError> {
    let name = context.string_arg(argument)?;
    let is_plain = name.len() <= MAX_NAME_BYTES
        && name.split('/').all(|segment| !matches!(segment, "" | "." | ".."));
    is_plain.then_some(name).ok_or_else(|| {
        ConnectorError::invalid_arguments(format!(
            "`{argument}` must be a relative path of at most 256 bytes, with no `.` or `..` in it"
        ))
    })
}

#[async_trait]
impl Connector for StoreConnector {
    fn describe(&self) -> ConnectorInfo {
        ConnectorInfo {
            target: format!("store:{}", self.name),
            root: None,
            tools: ConnectorTools::BuiltIn(tools::describe()),
        }
    }

    async fn preview(&self, context: &mut PreviewContext<'_>) -> Result<Plan, ConnectorError> {
        let args = context.call.args;
        Ok(match context.verb() {
            "remember" | "write" => {
                self.own_item(context)?
                    .plan_change(
                        Some(context.string_arg("content")?.to_owned()),
                        UndoSupport::Restorable,
                    )
                    .await?
            }
            "forget" | "delete" => {
                self.own_item(context)?.plan_change(None, UndoSupport::Restorable).await?
            }
            "recall" | "read" => self.own_item(context)?.plan_read(None),
            "list" => self
                .item(
                    context,
                    owner(context),
                    context.string_arg("space")?,
                    context.string_arg("after").unwrap_or_default(),
                )?
                .plan_list(),
            "receive" => self
                .item(context, owner(context), INBOX, context.string_arg("name")?)?
                .plan_read(args.get("version").and_then(Value::as_i64)),
            "handoff" => self.plan_handoff(context).await?,
            "peek" => {
                let item = self.item(
                    context,
                    encode_role(context.string_arg("role")?),
                    context.string_arg("space")?,
                    context.string_arg("name")?,
                )?;
                let (version, _) = item.load_latest().await?;
                let ItemSpace { owner, space, .. } = &item.location;
                let preview = Preview::measured(
                    format!("Read {space}/{} of the role {owner}", item.name),
                    Count::new(1, "item"),
                    UndoSupport::Unavailable,
                    Vec::new(),
                );
                Plan {
                    preview: Some(preview),
                    versions: item.versions(version),
                    ..item.plan_read(Some(version))
                }
            }
            verb => {
                return Err(ConnectorError::failed(format!("the connector has no tool `{verb}`")));
            }
        })
    }

    async fn preview_undo(
        &self,
        _: &mut PreviewContext<'_>,
        executed: &ExecutedAction<'_>,
    ) -> Result<Plan, ConnectorError> {
        let (item, version) = self
            .item_written_by(executed)
            .ok_or_else(|| ConnectorError::failed("the action wrote nothing"))?;
        if item.load_latest().await?.0 != version {
            return Err(ConnectorError::TargetChanged(format!(
                "`{}` has changed since the action ran",
                item.name
            )));
        }
        let old = match executed.undo_recipe::<[Option<Digest>; 1]>()? {
            [Some(hash)] => Some(
                String::from_utf8(executed.load_blob(hash).await?)
                    .map_err(ConnectorError::failed)?,
            ),
            [None] => None,
        };
        item.plan_change(old, UndoSupport::Unavailable).await
    }

    async fn reconcile(&self, executed: &ExecutedAction<'_>) -> Option<bool> {
        let (handle, version) = self.item_written_by(executed)?;
        match handle.storage.load_item(&handle.location, &handle.name, Some(version)).await.ok()? {
            Some(item) => Some(item.action == executed.action.id()),
            None => (executed.is_no_longer_in_flight()
                && handle.load_latest().await.ok()?.0 < version)
                .then_some(false),
        }
    }

    async fn ping(&self) -> Result<(), ConnectorError> {
        Ok(())
    }
}

//! The `store` connector, which gives each role its own memory, working folder and inbox in the
//! gate's database.
//!
//! The caller's role decides whose items a call uses. Only `peek` can read another role's. A
//! handoff that fails its checks is never written here.

mod tools;

use std::sync::Arc;

use async_trait::async_trait;
use countersign_core::envelope::Versions;
use countersign_core::hash::sha256;
use countersign_core::json;
use countersign_core::policy::{ConnectorInfo, ConnectorTools};
use countersign_disk::diff;
use countersign_types::{Count, Digest, Preview, UndoSupport};
use serde_json::{Value, json};

use super::{
    Connector, ConnectorError, ExecutedAction, ExecutionContext, Outcome, Plan, PreviewContext,
    RecoveryData,
};
use crate::{Item, ItemSpace, Storage, StorageError};

const MEMORY: &str = "memory";
const FILES: &str = "files";
const INBOX: &str = "inbox";
const SPACES: [&str; 3] = [MEMORY, FILES, INBOX];
const MAX_NAME_BYTES: usize = 256;
const MAX_CONTENT_BYTES: usize = 1 << 20;
/// The first byte of encrypted content. This byte never occurs in UTF-8, so it tells such content
/// from text that 0.1.0 stored in clear.
const ENCRYPTED_MARKER: u8 = 0xFF;
const MAX_LISTED_ITEMS: usize = 1000;

/// The connector for the roles' own items.
pub(crate) struct StoreConnector {
    pub name: String,
}

/// One named item in one of an owner's spaces. The item need not exist.
struct ItemHandle {
    storage: Arc<dyn Storage>,
    shelf: ItemSpace,
    name: String,
}

/// Returns the owner of the caller's spaces: its role, joined with any roles that limit its run.
///
/// A run that another role controls has separate spaces. Otherwise that role could read this role's
/// items through the run.
fn owner(order: &PreviewContext<'_>) -> String {
    let roles =
        [order.call.role].into_iter().chain(order.call.limiting_roles.iter().map(String::as_str));
    Vec::from_iter(roles.map(encode_role)).join("+")
}

/// Percent-encodes a role's name, so that it cannot contain the separators `+` and `/`.
fn encode_role(role: &str) -> String {
    url::form_urlencoded::byte_serialize(role.as_bytes()).collect::<String>().replace('+', "%20")
}

fn read_error(_: StorageError) -> ConnectorError {
    ConnectorError::failed("the store cannot be read")
}

impl StoreConnector {
    /// Returns the handle for the item `name` in one of an owner's spaces.
    fn item(
        &self,
        order: &PreviewContext<'_>,
        (owner, space): (String, &str),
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
        let shelf =
            ItemSpace { tenant: order.tenant.clone(), connector: self.name.clone(), owner, space };
        Ok(ItemHandle { storage: Arc::clone(order.storage), shelf, name: name.to_owned() })
    }

    /// Returns the handle for the caller's own item that the argument `key` or `path` names.
    fn own_item(&self, order: &PreviewContext<'_>) -> Result<ItemHandle, ConnectorError> {
        let (space, argument) = if matches!(order.verb(), "remember" | "recall" | "forget") {
            (MEMORY, "key")
        } else {
            (FILES, "path")
        };
        self.item(order, (owner(order), space), item_name(order, argument)?)
    }

    /// Checks an artifact against the receiver's policy, and plans writing it to the receiver's
    /// inbox.
    async fn plan_handoff(&self, order: &PreviewContext<'_>) -> Result<Plan, ConnectorError> {
        let (receiver, kind, own) =
            (order.string_arg("to")?, order.string_arg("type")?, item_name(order, "name")?);
        let (content, policy) =
            order.call.args.get("content").zip(order.policy).ok_or_else(|| {
                ConnectorError::invalid_arguments("a handoff must have `content`")
            })?;
        let handoff = policy
            .check_handoff(&order.call, (receiver, kind), content)
            .map_err(ConnectorError::Denied)?;
        let item = self.item(
            order,
            (encode_role(receiver), INBOX),
            &format!("{}/{kind}/{own}", owner(order)),
        )?;
        let artifact = json!({ "from": order.call.role, "agent": order.call.agent, "type": kind, "content": content });
        let mut plan =
            item.plan_change(Some(format!("{artifact:#}\n")), UndoSupport::Unavailable).await?;
        plan.preview.iter_mut().for_each(|preview| {
            preview.title = Some(format!("Hand the {kind} {own} to {receiver}"))
        });
        Ok(Plan { handoff: Some(handoff), ..plan })
    }
}

/// Returns the value of `argument`, if it is a valid name for an item.
fn item_name<'a>(order: &PreviewContext<'a>, argument: &str) -> Result<&'a str, ConnectorError> {
    let name = order.string_arg(argument)?;
    let is_plain = name.len() <= MAX_NAME_BYTES
        && name.split('/').all(|segment| !matches!(segment, "" | "." | ".."));
    is_plain.then_some(name).ok_or_else(|| {
        ConnectorError::invalid_arguments(format!(
            "`{argument}` must be a relative path of at most 256 bytes, with no `.` or `..` in it"
        ))
    })
}

impl ItemHandle {
    fn versions(&self, version: i64) -> Versions {
        [(format!("{}/{}", self.shelf.space, self.name), version.to_string())].into()
    }

    /// Returns the item's latest version and content. An item that was never written has version 0.
    async fn load_latest(&self) -> Result<(i64, Option<String>), ConnectorError> {
        let item =
            self.storage.load_item(&self.shelf, &self.name, None).await.map_err(read_error)?;
        let Some(Item { version, content, .. }) = item else { return Ok((0, None)) };
        Ok((version, content.map(|stored| self.decrypt(stored)).transpose()?))
    }

    /// Returns the associated data for encryption. It binds content to its item, so that a row
    /// cannot be moved to another role.
    fn associated_data(&self) -> String {
        let ItemSpace { tenant, connector, owner, space } = &self.shelf;
        json!([tenant, connector, owner, space, self.name]).to_string()
    }

    /// Encrypts content for storage. All content is encrypted, because an agent may put a
    /// credential in any item.
    fn encrypt(&self, content: String) -> Vec<u8> {
        let ciphertext =
            self.storage.encrypt(self.associated_data().as_bytes(), content.into_bytes());
        [&[ENCRYPTED_MARKER], ciphertext.as_slice()].concat()
    }

    fn decrypt(&self, stored: Vec<u8>) -> Result<String, ConnectorError> {
        let bytes = match stored.strip_prefix(&[ENCRYPTED_MARKER]) {
            Some(ciphertext) => {
                self.storage.decrypt(self.associated_data().as_bytes(), ciphertext.to_vec())
            }
            None => Some(stored),
        };
        let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
        text.ok_or_else(|| {
            ConnectorError::Failed(format!("the stored `{}` has been altered", self.name))
        })
    }

    /// Plans reading `version` of the item, or else its latest version.
    fn plan_read(self, version: Option<i64>) -> Plan {
        Plan::from_effect(move |_| async move {
            match self.storage.load_item(&self.shelf, &self.name, version).await {
                Ok(Some(Item { content: Some(stored), version, action })) => {
                    let content = match self.decrypt(stored) {
                        Ok(content) => content,
                        Err(fault) => return fault.into(),
                    };
                    let artifact =
                        serde_json::from_str(&content).ok().filter(|_| self.shelf.space == INBOX);
                    let mut result: serde_json::Map<_, _> = artifact.unwrap_or_else(|| {
                        [("content".to_owned(), content.into())].into_iter().collect()
                    });
                    result.extend([
                        ("version".to_owned(), json!(version)),
                        ("action".to_owned(), json!(action)),
                    ]);
                    Outcome::success(&result)
                }
                Ok(_) => Outcome::Failed(format!(
                    "there is no `{}` in the {}",
                    self.name, self.shelf.space
                )),
                Err(error) => read_error(error).into(),
            }
        })
    }

    /// Plans listing the items in this space whose names come after this one's.
    fn plan_list(self) -> Plan {
        Plan::from_effect(move |_| async move {
            match self
                .storage
                .list_items(&self.shelf, &self.name, MAX_LISTED_ITEMS as i64 + 1)
                .await
            {
                Ok(all) => {
                    let items = all
                        .iter()
                        .take(MAX_LISTED_ITEMS)
                        .map(|(name, version)| json!({ "name": name, "version": version }));
                    Outcome::success(
                        &json!({ "items": Vec::from_iter(items), "truncated": all.len() > MAX_LISTED_ITEMS }),
                    )
                }
                Err(error) => read_error(error).into(),
            }
        })
    }

    /// Plans writing `content` to the item, or deleting the item if `content` is `None`.
    async fn plan_change(
        self,
        content: Option<String>,
        undo: UndoSupport,
    ) -> Result<Plan, ConnectorError> {
        if content.as_ref().is_some_and(|text| text.len() > MAX_CONTENT_BYTES) {
            return Err(ConnectorError::invalid_arguments("`content` may have at most 1 MiB"));
        }
        let (version, old) = self.load_latest().await?;
        let path = format!("{}/{}", self.shelf.space, self.name);
        let verb = match (&old, &content) {
            (None, None) => return Err(ConnectorError::failed(format!("there is no `{path}`"))),
            (None, _) => "Create",
            (_, None) => "Delete",
            _ => "Change",
        };
        let changes = vec![diff::between(
            &path,
            old.as_deref().unwrap_or_default(),
            content.as_deref().unwrap_or_default(),
        )];
        let preview = Some(Preview::measured(
            format!("{verb} {path}"),
            Count::lines(&changes),
            undo,
            changes,
        ));
        let blob = old
            .filter(|_| undo == UndoSupport::Restorable)
            .map(|old| (sha256(&old), old.into_bytes()));
        let recipe = (undo == UndoSupport::Restorable)
            .then(|| json::text(&[blob.as_ref().map(|entry| entry.0)]));
        let trace =
            Some(json!([self.shelf.owner, self.shelf.space, self.name, version + 1]).to_string());
        let intent = RecoveryData {
            undo: recipe,
            blobs: Vec::from_iter(blob),
            versions_after: Some(self.versions(version + 1)),
            target_transaction_id: trace,
        };
        let versions = self.versions(version);
        let write = move |execution: ExecutionContext| async move {
            let Some(action) = execution.action else {
                return Outcome::Failed("a lookup cannot write".to_owned());
            };
            let content = content.map(|content| self.encrypt(content));
            let item = Item { version: version + 1, content, action };
            match self
                .storage
                .put_item(&self.shelf, &self.name, item, self.shelf.space == INBOX)
                .await
            {
                Ok(true) => Outcome::success(&json!({ "name": self.name, "version": version + 1 })),
                Ok(false) => Outcome::TargetChanged,
                Err(_) => Outcome::Unknown("the store did not confirm the write".to_owned()),
            }
        };
        Ok(Plan { preview, versions, recovery: intent, ..Plan::from_effect(write) })
    }
}

impl StoreConnector {
    /// Returns the item that an action wrote, and the version that it created.
    fn item_written_by(&self, past: &ExecutedAction<'_>) -> Option<(ItemHandle, i64)> {
        let (owner, space, name, version): (String, String, String, i64) = serde_json::from_str(
            past.action.find_latest(|detail| detail.target_transaction_id.as_ref())?,
        )
        .ok()?;
        let (tenant, space) = (
            past.action.envelope().tenant.clone(),
            SPACES.into_iter().find(|known| *known == space)?,
        );
        Some((
            ItemHandle {
                storage: Arc::clone(past.storage),
                shelf: ItemSpace { tenant, connector: self.name.clone(), owner, space },
                name,
            },
            version,
        ))
    }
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

    async fn preview(&self, order: &mut PreviewContext<'_>) -> Result<Plan, ConnectorError> {
        let args = order.call.args;
        Ok(match order.verb() {
            "remember" | "write" => {
                self.own_item(order)?
                    .plan_change(
                        Some(order.string_arg("content")?.to_owned()),
                        UndoSupport::Restorable,
                    )
                    .await?
            }
            "forget" | "delete" => {
                self.own_item(order)?.plan_change(None, UndoSupport::Restorable).await?
            }
            "recall" | "read" => self.own_item(order)?.plan_read(None),
            "list" => self
                .item(
                    order,
                    (owner(order), order.string_arg("space")?),
                    order.string_arg("after").unwrap_or_default(),
                )?
                .plan_list(),
            "receive" => self
                .item(order, (owner(order), INBOX), order.string_arg("name")?)?
                .plan_read(args.get("version").and_then(Value::as_i64)),
            "handoff" => self.plan_handoff(order).await?,
            "peek" => {
                let item = self.item(
                    order,
                    (encode_role(order.string_arg("role")?), order.string_arg("space")?),
                    order.string_arg("name")?,
                )?;
                let (version, ItemSpace { owner, space, .. }) =
                    (item.load_latest().await?.0, &item.shelf);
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
        past: &ExecutedAction<'_>,
    ) -> Result<Plan, ConnectorError> {
        let (item, version) = self
            .item_written_by(past)
            .ok_or_else(|| ConnectorError::failed("the action wrote nothing"))?;
        if item.load_latest().await?.0 != version {
            return Err(ConnectorError::TargetChanged(format!(
                "`{}` has changed since the action ran",
                item.name
            )));
        }
        let old = match past.undo_recipe::<[Option<Digest>; 1]>()? {
            [Some(hash)] => Some(
                String::from_utf8(past.load_blob(hash).await?).map_err(ConnectorError::failed)?,
            ),
            [None] => None,
        };
        item.plan_change(old, UndoSupport::Unavailable).await
    }

    async fn reconcile(&self, past: &ExecutedAction<'_>) -> Option<bool> {
        let (handle, version) = self.item_written_by(past)?;
        match handle.storage.load_item(&handle.shelf, &handle.name, Some(version)).await.ok()? {
            Some(item) => Some(item.action == past.action.id()),
            None => (past.is_no_longer_in_flight() && handle.load_latest().await.ok()?.0 < version)
                .then_some(false),
        }
    }

    async fn ping(&self) -> Result<(), ConnectorError> {
        Ok(())
    }
}

//! Reads, lists and changes the items of a `store` connector. Their content is stored encrypted.

use std::sync::Arc;

use countersign_core::envelope::Versions;
use countersign_core::hash::sha256;
use countersign_core::json;
use countersign_disk::diff;
use countersign_types::{Count, Preview, UndoSupport};
use serde_json::json;

use super::INBOX;
use crate::{
    ConnectorError, ExecutionContext, Item, ItemSpace, Outcome, Plan, RecoveryData, Storage,
    StorageError,
};

const MAX_CONTENT_BYTES: usize = 1 << 20;
/// The first byte of encrypted content. This byte never occurs in UTF-8, so it tells such content
/// from text that 0.1.0 stored in clear.
const ENCRYPTED_MARKER: u8 = 0xFF;
const MAX_LISTED_ITEMS: usize = 1000;

/// One named item in one of an owner's spaces. The item need not exist.
pub(super) struct ItemHandle {
    pub storage: Arc<dyn Storage>,
    pub location: ItemSpace,
    pub name: String,
}

impl ItemHandle {
    pub fn versions(&self, version: i64) -> Versions {
        [(format!("{}/{}", self.location.space, self.name), version.to_string())].into()
    }

    /// Returns the item's latest version and content. An item that was never written has version 0.
    pub async fn load_latest(&self) -> Result<(i64, Option<String>), ConnectorError> {
        let item =
            self.storage.load_item(&self.location, &self.name, None).await.map_err(read_error)?;
        let Some(Item { version, content, .. }) = item else { return Ok((0, None)) };
        Ok((version, content.map(|stored| self.decrypt(stored)).transpose()?))
    }

    /// Returns the associated data for encryption. It binds content to its item, so that a row
    /// cannot be moved to another role.
    fn associated_data(&self) -> String {
        let ItemSpace { tenant, connector, owner, space } = &self.location;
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
    pub fn plan_read(self, version: Option<i64>) -> Plan {
        Plan::from_effect(move |_| async move {
            match self.storage.load_item(&self.location, &self.name, version).await {
                Ok(Some(Item { content: Some(stored), version, action })) => {
                    let content = match self.decrypt(stored) {
                        Ok(content) => content,
                        Err(error) => return error.into(),
                    };
                    let artifact = serde_json::from_str(&content)
                        .ok()
                        .filter(|_| self.location.space == INBOX);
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
                    self.name, self.location.space
                )),
                Err(error) => read_error(error).into(),
            }
        })
    }

    /// Plans listing the items in this space whose names come after this one's.
    pub fn plan_list(self) -> Plan {
        Plan::from_effect(move |_| async move {
            match self
                .storage
                .list_items(&self.location, &self.name, MAX_LISTED_ITEMS as i64 + 1)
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
    pub async fn plan_change(
        self,
        content: Option<String>,
        undo: UndoSupport,
    ) -> Result<Plan, ConnectorError> {
        if content.as_ref().is_some_and(|text| text.len() > MAX_CONTENT_BYTES) {
            return Err(ConnectorError::invalid_arguments("`content` may have at most 1 MiB"));
        }
        let (version, old) = self.load_latest().await?;
        let path = format!("{}/{}", self.location.space, self.name);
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
        let target_change_id = Some(
            json!([self.location.owner, self.location.space, self.name, version + 1]).to_string(),
        );
        let recovery = RecoveryData {
            undo: recipe,
            blobs: Vec::from_iter(blob),
            versions_after: Some(self.versions(version + 1)),
            target_change_id,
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
                .put_item(&self.location, &self.name, item, self.location.space == INBOX)
                .await
            {
                Ok(true) => Outcome::success(&json!({ "name": self.name, "version": version + 1 })),
                Ok(false) => Outcome::TargetChanged,
                Err(_) => Outcome::Unknown("the store did not confirm the write".to_owned()),
            }
        };
        Ok(Plan { preview, versions, recovery, ..Plan::from_effect(write) })
    }
}

fn read_error(_: StorageError) -> ConnectorError {
    ConnectorError::failed("the store cannot be read")
}

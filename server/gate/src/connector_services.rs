//! The gate's side of the traits through which connectors reach storage and memory.

use async_trait::async_trait;
use countersign_connectors::{
    ExecutionPermit, Item, ItemSpace, MemoryBudget, Storage, StorageError,
};
use countersign_core::action::Action;
use countersign_store::Store;
use countersign_types::Digest;

use crate::callers::memory;
use crate::pipeline::Permit;
use crate::vault::Vault;

impl ExecutionPermit for Permit {}

/// Charges what a connector loads to the request that the current task works for.
pub(crate) struct CurrentRequestMemory;

#[async_trait]
impl MemoryBudget for CurrentRequestMemory {
    fn needs_reservation(&self, length: usize) -> bool {
        length > memory::SMALL_RESULT_BYTES
    }

    async fn reserve_result(&self, length: usize) {
        memory::reserve_result(length).await;
    }

    fn release_result(&self) {
        memory::release_result();
    }
}

/// Gives connectors the blobs and the items in the gate's database.
pub(crate) struct ConnectorStorage {
    pub store: Store,
    pub vault: Vault,
}

#[async_trait]
impl Storage for ConnectorStorage {
    async fn load_blob(
        &self,
        action: &Action,
        hash: Digest,
    ) -> Result<Option<Vec<u8>>, StorageError> {
        self.vault.load_blob(action, hash).await.map_err(|_| StorageError)
    }

    async fn load_item(
        &self,
        space: &ItemSpace,
        name: &str,
        version: Option<i64>,
    ) -> Result<Option<Item>, StorageError> {
        let loaded = self.store.load_item(&stored_space(space), name, version).await;
        let item = loaded.map_err(|_| StorageError)?;
        Ok(item.map(|item| Item {
            version: item.version,
            content: item.content,
            action: item.action,
        }))
    }

    async fn list_items(
        &self,
        space: &ItemSpace,
        after: &str,
        limit: i64,
    ) -> Result<Vec<(String, i64)>, StorageError> {
        self.store.list_items(&stored_space(space), after, limit).await.map_err(|_| StorageError)
    }

    async fn put_item(
        &self,
        space: &ItemSpace,
        name: &str,
        item: Item,
        keeps_earlier: bool,
    ) -> Result<bool, StorageError> {
        let Item { version, content, action } = item;
        let item = countersign_store::Item { version, content, action };
        let saved = self.store.put_item(&stored_space(space), name, &item, keeps_earlier).await;
        saved.map_err(|_| StorageError)
    }

    fn encrypt(&self, associated_data: &[u8], bytes: Vec<u8>) -> Vec<u8> {
        self.vault.cipher.encrypt(associated_data, bytes)
    }

    fn decrypt(&self, associated_data: &[u8], bytes: Vec<u8>) -> Option<Vec<u8>> {
        self.vault.cipher.decrypt(associated_data, bytes)
    }
}

fn stored_space(space: &ItemSpace) -> countersign_store::ItemSpace {
    countersign_store::ItemSpace {
        tenant: space.tenant.clone(),
        connector: space.connector.clone(),
        owner: space.owner.clone(),
        space: space.space,
    }
}

//! What connectors need from the gate. The gate implements these traits, so that a connector can
//! reach nothing else in the gate's database.

use async_trait::async_trait;
use countersign_core::action::Action;
use countersign_types::{ActionId, Digest, Tenant};

/// Shows that the gate has allowed one call to be executed. Only the gate's `Permit` may implement
/// this, although the compiler cannot enforce that across crates.
pub trait ExecutionPermit {}

/// The memory budget of the request that the current task works for.
#[async_trait]
pub trait MemoryBudget: Send + Sync {
    /// Returns whether a result of `length` bytes is large enough to need a reservation.
    fn needs_reservation(&self, length: usize) -> bool;

    /// Waits for enough memory to load a result of `length` bytes.
    async fn reserve_result(&self, length: usize);

    /// Releases the reservation for the result. Call this before a long wait.
    fn release_result(&self);
}

/// The data in the gate's database that connectors may use: the blobs of actions, and the items of
/// `store` connectors.
#[async_trait]
pub trait Storage: Send + Sync {
    /// Loads a blob that `action` stored, in clear.
    async fn load_blob(
        &self,
        action: &Action,
        hash: Digest,
    ) -> Result<Option<Vec<u8>>, StorageError>;

    /// Loads the given version of an item, or by default its latest version.
    async fn load_item(
        &self,
        space: &ItemSpace,
        name: &str,
        version: Option<i64>,
    ) -> Result<Option<Item>, StorageError>;

    /// Returns up to `limit` item names that sort after `after`, each with its latest version.
    async fn list_items(
        &self,
        space: &ItemSpace,
        after: &str,
        limit: i64,
    ) -> Result<Vec<(String, i64)>, StorageError>;

    /// Saves a new version of an item, which replaces the previous one unless `keeps_earlier`.
    ///
    /// Returns true once the version is durable, and false if that version or a later one exists
    /// already. After an error, the version may or may not have been saved.
    async fn put_item(
        &self,
        space: &ItemSpace,
        name: &str,
        item: Item,
        keeps_earlier: bool,
    ) -> Result<bool, StorageError>;

    /// Encrypts `bytes` with the gate's key. Decrypting them requires the same `associated_data`.
    fn encrypt(&self, associated_data: &[u8], bytes: Vec<u8>) -> Vec<u8>;

    /// Returns the plaintext, or `None` if `bytes` were altered or have other `associated_data`.
    fn decrypt(&self, associated_data: &[u8], bytes: Vec<u8>) -> Option<Vec<u8>>;
}

/// The gate's database failed. The cause is left out, because agents read connectors' errors.
#[derive(Debug)]
pub struct StorageError;

/// One of a role's spaces in a `store` connector: its memory, its files or its inbox.
pub struct ItemSpace {
    pub tenant: Tenant,
    pub connector: String,
    /// The role that the space belongs to.
    pub owner: String,
    pub space: &'static str,
}

/// One version of a named item in an [`ItemSpace`].
pub struct Item {
    pub version: i64,
    /// The stored content, or `None` if this version deletes the item.
    pub content: Option<Vec<u8>>,
    /// The action that wrote this version.
    pub action: ActionId,
}

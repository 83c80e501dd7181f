//! The browser's own interfaces. Nothing here runs on the server.

pub mod keys;
pub mod live;
pub mod page;
pub mod passkey;
#[cfg(feature = "hydrate")]
pub mod zone;

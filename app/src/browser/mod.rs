//! Wrappers around the browser's APIs. Nothing here runs on the server.

pub mod live;
pub mod page;
pub mod passkey;
pub mod shortcuts;
#[cfg(feature = "hydrate")]
pub mod time_zone;

//! Looks at the files that a call names. Hooks do it on the agent's disk, and connectors on the gate's.

pub mod diff;
mod git_settings;
mod look;
pub mod patch;
mod pin;
mod place;
pub mod restore;
pub mod snapshot;

pub use self::look::look;
pub use self::pin::{Pinned, pin};
pub use self::place::{on_disk, resolve};

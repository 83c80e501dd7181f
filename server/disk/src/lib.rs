//! Inspects, diffs, snapshots and restores the files that a call names.
//!
//! Hooks use this crate on the agent's disk, and connectors use it on the gate's disk.

pub mod diff;
mod git_settings;
pub mod patch;
mod paths;
mod pin;
pub mod restore;
mod scan;
pub mod snapshot;
pub mod text_file;

pub use self::paths::{on_disk, resolve};
pub use self::pin::{PinnedFiles, pin_files};
pub use self::scan::scan_paths;

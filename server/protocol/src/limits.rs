//! The limits and defaults that the gate and its clients must agree on.

use std::time::Duration;

/// The port on which a gate listens, unless its configuration names another.
pub const DEFAULT_PORT: u16 = 8700;
/// The largest request body that the gate accepts from an agent.
pub const MAX_BODY_BYTES: usize = 8 << 20;
/// The longest that an MCP call waits for a person before it is answered as pending.
pub const MAX_MCP_WAIT: Duration = Duration::from_secs(45);

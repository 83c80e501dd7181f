//! The commands that run on an agent's machine, and reach the gate only through its HTTP API.
//!
//! - [`hook`] checks each tool call of a coding agent, and [`exec`] checks one command of a script.
//!   Both run the call themselves, so both use `guarded_call` to get it released.
//! - [`undo`] restores the files that such a call overwrote.
//! - [`mcp`] connects an MCP client's standard input and output to the gate.
//!
//! This crate must not depend on the gate, its store or its connectors.

pub mod advice;
pub mod client;
mod duration;
pub mod exec;
mod folders;
mod guarded_call;
pub mod hook;
pub mod mcp;
pub mod signals;
pub mod undo;
mod undo_snapshot;

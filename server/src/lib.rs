//! The gate's interfaces: the agents' HTTP API, MCP, the web app and the command line.
//!
//! The commands that run on an agent's machine are in the crate `countersign-agent`.

mod auth;
pub mod cli;
pub mod config;
mod connections;
pub mod data_folder;
pub mod endpoints;
mod http;
mod mcp;
mod selftest;
mod server;
mod web;

pub use selftest::SoftKey;
pub use server::Server;

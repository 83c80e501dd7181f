//! The entrances to the gate: the agents' API, MCP, hooks, the people's console and the command line.

mod advice;
mod auth;
pub mod cli;
mod client;
pub mod config;
mod connections;
mod console;
pub mod data_folder;
mod endpoint;
mod hook;
mod http;
mod mcp;
mod selftest;
mod server;
mod text_file;

pub use selftest::SoftKey;
pub use server::{Server, endpoints};

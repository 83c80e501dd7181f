//! The gate's interfaces: the agents' HTTP API, MCP, hooks, the web app and the command line.

mod advice;
mod auth;
pub mod cli;
mod client;
pub mod config;
mod connections;
pub mod data_folder;
pub mod endpoints;
mod hook;
mod http;
mod mcp;
mod selftest;
mod server;
mod text_file;
mod web;

pub use selftest::SoftKey;
pub use server::Server;

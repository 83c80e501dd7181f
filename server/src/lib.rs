//! The entrances to the gate: the agents' API, the people's console and the command line.

mod auth;
pub mod cli;
pub mod config;
mod console;
mod data_folder;
mod endpoint;
mod http;
mod server;
mod text_file;

pub use server::{Server, endpoints};

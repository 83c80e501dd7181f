//! The rules of the gate. Nothing here does I/O, reads a clock or draws a random number.

pub mod action;
pub mod checkpoint;
pub mod claim;
pub mod envelope;
pub mod grant;
pub mod hash;
pub mod json;
pub mod lifecycle;
pub mod log;
pub mod manifest;
pub mod mistake;
pub mod policy;
pub mod quota;
pub mod resource;
pub mod secret;
pub mod statement;
pub mod term;
pub mod trace;
pub mod tree;

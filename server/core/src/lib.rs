//! The rules of the gate: policy, resources, the lifecycle of an action, and the stored formats.
//!
//! This crate does no I/O, reads no clock and draws no random numbers.

pub mod action;
pub mod checkpoint;
pub mod claim;
pub mod describe;
pub mod diagnostic;
pub mod envelope;
pub mod event;
pub mod grant;
pub mod hash;
pub mod json;
pub mod key;
pub mod lifecycle;
pub mod log;
pub mod manifest;
pub mod merkle;
pub mod policy;
pub mod requirement;
pub mod resource;
pub mod search_term;
pub mod secret;
pub mod statement;
pub mod trace;

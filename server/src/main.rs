//! The `countersign` binary.

use std::ffi::c_long;
use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The size in KiB of the smallest freed block that goes back to the operating system at once.
///
/// By default the allocator keeps freed blocks for a while. In a burst of large calls, those blocks
/// add up to more than the gate's memory budget allows for.
const RELEASE_AT_ONCE_KIB: c_long = 4096;

fn main() -> ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, RELEASE_AT_ONCE_KIB);
    countersign::cli::run()
}

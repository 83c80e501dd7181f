//! The static files that the pages load, embedded in the binary.

/// One embedded file.
pub struct Asset {
    pub name: &'static str,
    pub media_type: &'static str,
    /// The contents, uncompressed.
    pub plain: &'static [u8],
    /// The contents, compressed with gzip.
    pub gzip: &'static [u8],
}

/// The start of every asset's name. It includes a hash of all the assets, so a browser may cache
/// them for ever.
pub const STEM: &str = env!("ASSET_STEM");

pub static ASSETS: &[Asset] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

#[cfg(test)]
#[test]
#[cfg_attr(debug_assertions, ignore = "only a release build optimises the WASM for size")]
fn the_wasm_is_at_most_250_kb_compressed() {
    let wasm = ASSETS.iter().find(|asset| asset.media_type == "application/wasm").unwrap();
    assert!(wasm.gzip.len() <= 250_000, "the WASM has {} bytes, compressed", wasm.gzip.len());
}

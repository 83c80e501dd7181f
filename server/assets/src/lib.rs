//! The files that the pages load, inside the binary.

pub struct Asset {
    pub name: &'static str,
    pub media_type: &'static str,
    pub plain: &'static [u8],
    pub gzip: &'static [u8],
}

/// What each name starts with. It holds a hash of them all, so they can be cached for good.
pub const STEM: &str = env!("ASSET_STEM");

pub static ASSETS: &[Asset] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

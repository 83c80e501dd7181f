//! Builds the islands for wasm32, joins the style sheets, and writes the table that embeds them.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

const TARGET: &str = "wasm32-unknown-unknown";
const SHEETS: [&str; 10] =
    ["tokens", "base", "layout", "forms", "queue", "card", "evidence", "records", "board", "chart"];

fn main() -> Result<()> {
    let workspace = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for input in ["app", "types", "style", "Cargo.lock", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }

    wasm_bindgen_cli_support::Bindgen::new()
        .input_path(build_islands(&workspace, &out)?)
        .out_name("islands")
        .web(true)?
        .remove_name_section(true)
        .remove_producers_section(true)
        .generate(&out)?;
    let sheet = |name| fs::read(workspace.join(format!("style/{name}.css")));
    let assets = [
        (".js", "text/javascript", fs::read(out.join("islands.js"))?),
        ("_bg.wasm", "application/wasm", fs::read(out.join("islands_bg.wasm"))?),
        (
            ".css",
            "text/css",
            SHEETS.into_iter().map(sheet).collect::<Result<Vec<_>, _>>()?.concat(),
        ),
        (".svg", "image/svg+xml", fs::read(workspace.join("style/icon.svg"))?),
    ];

    let hash = assets.iter().fold(Sha256::new(), |hash, (.., bytes)| hash.chain_update(bytes));
    let stem = format!("app-{:.16}", hex::encode(hash.finalize()));
    let mut table = String::new();
    for (suffix, media_type, bytes) in assets {
        let plain = out.join(format!("asset{suffix}"));
        let gzip = out.join(format!("asset{suffix}.gz"));
        fs::write(&plain, &bytes)?;
        let mut encoder = GzEncoder::new(fs::File::create(&gzip)?, Compression::best());
        encoder.write_all(&bytes)?;
        encoder.finish()?;
        write!(
            table,
            "Asset {{ name: \"{stem}{suffix}\", media_type: {media_type:?}, \
                plain: include_bytes!({plain:?}), gzip: include_bytes!({gzip:?}) }},"
        )?;
    }
    println!("cargo::rustc-env=ASSET_STEM={stem}");
    Ok(fs::write(out.join("assets.rs"), format!("&[{table}]"))?)
}

fn build_islands(workspace: &Path, out: &Path) -> Result<PathBuf> {
    // The outer build holds its own folder's lock. One folder beside it serves every profile.
    let outer = out.ancestors().find(|folder| folder.join("CACHEDIR.TAG").exists());
    let folder = outer.unwrap_or(out).join("islands");

    let libraries = Command::new(env::var("RUSTC")?)
        .args(["--print", "target-libdir", "--target", TARGET])
        .output()?;
    let mut cargo = if Path::new(String::from_utf8(libraries.stdout)?.trim()).is_dir() {
        Command::new(env::var("CARGO")?)
    } else {
        let mut script = Command::new(workspace.join("scripts/with-rust"));
        script.arg("cargo").env_remove("RUSTC").env_remove("LD_LIBRARY_PATH");
        script
    };
    for inherited in
        ["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CARGO_BUILD_BUILD_DIR"]
    {
        cargo.env_remove(inherited);
    }
    // Optimising for size takes minutes, so only a build that will be deployed does it.
    let profile = if env::var("PROFILE")? == "release" { "wasm" } else { "wasm-dev" };
    let status = cargo
        .current_dir(workspace)
        .args([
            "rustc",
            "--locked",
            "--package",
            "countersign-app",
            "--lib",
            "--crate-type",
            "cdylib",
        ])
        .args(["--features", "hydrate", "--profile", profile, "--target", TARGET, "--target-dir"])
        .arg(&folder)
        .status()
        .context("cannot run cargo")?;
    ensure!(status.success(), "the islands did not build; they need `rustup target add {TARGET}`");
    Ok(folder.join(TARGET).join(profile).join("countersign_app.wasm"))
}

//! `init --from-mcp`: drafts a connector for each of a client's servers, and a class for each of
//! their tools.

use std::path::Path;

use anyhow::{Result, ensure};
use countersign_connectors::{ConnectorSettings, list_tools};
use countersign_disk::text_file;
use countersign_types::escape::escape_hidden;
use countersign_types::format::format_count;
use futures_util::future::join_all;

use super::connectors::{self, ConnectorDraft, SECRETS_FOLDER};
use super::{CONFIG_FILE, POLICY_FILE, classes, client_file};
use crate::config::Config;

/// Writes the configuration, the secrets and the policy. The connectors are appended to `config`.
pub async fn write(client_file: &Path, mut config: String) -> Result<()> {
    let mut drafts: Vec<ConnectorDraft> = Vec::new();
    for server in client_file::read_servers(client_file)? {
        let name = escape_hidden(&server.name);
        let taken = drafts.iter().map(|draft| draft.name.as_str());
        let why = server.why_left_out().map(str::to_owned);
        match why
            .map_or_else(|| connectors::draft_connector(server, &taken.collect::<Vec<_>>()), Err)
        {
            Ok(draft) => drafts.push(draft),
            Err(why) => eprintln!("Left out `{name}`: {}.", escape_hidden(&why)),
        }
    }
    ensure!(!drafts.is_empty(), "{} has no server to put behind the gate", client_file.display());
    config.extend(drafts.iter().map(|draft| draft.table.as_str()));
    // Check the draft before any file is written.
    Config::parse(Path::new(CONFIG_FILE), &config)?;

    let secrets: Vec<_> = drafts.iter().flat_map(|draft| &draft.secrets).collect();
    secrets.iter().try_for_each(|(path, _)| super::refuse_to_overwrite(path))?;
    secrets.iter().try_for_each(|(path, secret)| text_file::write_atomically(path, secret))?;
    let ignore = Path::new(SECRETS_FOLDER).join(".gitignore");
    if !secrets.is_empty() && !ignore.exists() {
        text_file::write_atomically(&ignore, "*\n")?;
    }

    // Parse again, because parsing reads the secret files, which exist only now.
    let loaded = Config::parse(Path::new(CONFIG_FILE), &config)?;
    let list = async |draft: &ConnectorDraft| {
        let Some(ConnectorSettings::Mcp(settings)) = loaded.settings.connectors.get(&draft.name)
        else {
            return Default::default();
        };
        let tools = list_tools(&draft.name, settings.clone()).await;
        match &tools {
            Ok(tools) => {
                eprintln!("`{}` has {}.", draft.name, format_count(tools.len() as u64, "tool"))
            }
            Err(why) => eprintln!(
                "`{}` did not start, so none of its tools is in the policy: {why}",
                draft.name
            ),
        }
        tools.unwrap_or_default()
    };
    let listed: Vec<_> = drafts.iter().zip(join_all(drafts.iter().map(list)).await).collect();
    super::write_files(Path::new(""), &config, &classes::draft_policy(&listed))?;
    if let Err(missing) = loaded.check_connectors() {
        eprintln!("Before the gate can start: {missing}");
    }
    eprintln!(
        "\nThe classes in {POLICY_FILE} are guesses from the tools' names. Review them before the first start."
    );
    Ok(())
}

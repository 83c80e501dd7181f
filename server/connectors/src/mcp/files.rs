//! Inspects the files that a call names, for an upstream server that works on the gate's own disk.

use std::path::Path;

use countersign_core::resource::{Access, ResourceKind, TouchedResource};
use countersign_core::{json, policy};
use countersign_disk::restore::{FileTree, WholeDisk};
use countersign_disk::snapshot::{Depth, Node, Snapshot};
use countersign_disk::{PinnedFiles, diff, on_disk, pin_files, scan_paths};
use countersign_types::{Class, Count, Preview, PreviewSource, UndoSupport};
use tokio::task::block_in_place;

use super::call::UpstreamCall;
use crate::{ConnectorError, ExecutionContext, Plan, PreviewContext, RecoveryData};

/// Authorizes the call's relative paths a second time, resolved from `folder`.
///
/// A server with no configured root may resolve them from its own working directory, which is where
/// the gate's files are.
pub(super) fn authorize_relative_paths(
    folder: &Path,
    context: &mut PreviewContext<'_>,
) -> Result<(), ConnectorError> {
    let call = policy::Call { cwd: folder.to_str(), ..context.call };
    let Some(Ok(from_folder)) = context.policy.map(|policy| policy.analyze(&call)) else {
        return Ok(());
    };
    let known = context.analysis.paths_to_inspect();
    let others =
        from_folder.paths_to_inspect().into_keys().filter(|path| !known.contains_key(path));
    let touches = others
        .map(|path| TouchedResource::new(ResourceKind::Path, path, Access::Mention))
        .collect();
    context.authorize_resources(|analysis| analysis.add_touches(touches))
}

/// Plans `call`, with the versions of the files that it names, and a diff and an undo where
/// possible.
pub(super) fn plan(
    context: &mut PreviewContext<'_>,
    call: UpstreamCall,
) -> Result<Plan, ConnectorError> {
    let to_inspect = context.analysis.paths_to_inspect();
    if to_inspect.is_empty() {
        return Ok(call.into_plan());
    }
    block_in_place(|| {
        let findings = scan_paths(&to_inspect, context.analysis.dirs.root.as_str());
        context.authorize_resources(|analysis| analysis.apply_findings(&findings))?;
        let pinned = pin_files(&to_inspect, Depth::Itself);
        let mut preview = preview_edit(context, &pinned);
        let PinnedFiles { versions, mut written, writes_in_folder, is_incomplete } = pinned;
        // A tool of a riskier class may do more than write the files that it names.
        let only_writes =
            context.analysis.class() == Class::ReversibleWrite || context.tool.file_edit.is_some();
        let undo = if only_writes && is_incomplete {
            UndoSupport::TooLarge
        } else if only_writes && !writes_in_folder && !written.is_empty() {
            UndoSupport::Restorable
        } else {
            UndoSupport::Unavailable
        };
        if undo != UndoSupport::Unavailable {
            preview.get_or_insert_with(|| Preview::new(PreviewSource::Measured)).undo = undo;
        }
        if context.analysis.class() == Class::Read {
            return Ok(Plan { preview, versions, ..call.into_plan() });
        }
        let mut recovery = RecoveryData::default();
        if undo == UndoSupport::Restorable {
            recovery.blobs = written.values_mut().flat_map(Snapshot::take_blobs).collect();
            recovery.undo = Some(json::text(&written));
        }
        let paths: Vec<_> = written.into_keys().collect();
        // Record the files' versions after the call. An undo or a retry compares with them.
        let send_and_record = Plan::from_effect(|execution: ExecutionContext| async move {
            let outcome = call.send(execution.trace.clone()).await;
            let versions_after = block_in_place(|| {
                let mut versions_after = pin_files(&to_inspect, Depth::Itself).versions;
                versions_after.extend(WholeDisk.versions(&paths));
                versions_after
            });
            if !versions_after.is_empty() {
                execution
                    .record(RecoveryData {
                        versions_after: Some(versions_after),
                        ..RecoveryData::default()
                    })
                    .await;
            }
            outcome
        });
        Ok(Plan { preview, versions, recovery, ..send_and_record })
    })
}

/// Returns the diff of an edit, if the policy says how the tool's arguments change a file and the
/// result is unambiguous.
fn preview_edit(context: &PreviewContext<'_>, pinned: &PinnedFiles) -> Option<Preview> {
    let edit = context.tool.file_edit.as_ref()?;
    let dirs = &context.analysis.dirs;
    let path = dirs.cwd.join(edit.path(context.call.args)?).ok()?;
    let (verb, before) = match pinned.snapshot_of(&on_disk(path.as_str())?)?.top() {
        None => ("Create", ""),
        Some(Node::File(contents)) => ("Change", contents.text()?),
        Some(_) => return None,
    };
    let name = dirs.root.shorten(path.as_str());
    let change = diff::between(name, before, &edit.apply(context.call.args, before)?);
    Some(Preview::measured(
        format!("{verb} {name}"),
        Count::lines([&change]),
        UndoSupport::Unavailable,
        vec![change],
    ))
}

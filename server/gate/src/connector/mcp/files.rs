//! Looks at the files that a call names, for an upstream that works on this disk.

use std::path::Path;

use countersign_core::resource::{Access, Kind, Touch};
use countersign_core::{json, policy};
use countersign_disk::restore::{Shelf, WholeDisk};
use countersign_disk::snapshot::{Depth, Node, Snapshot};
use countersign_disk::{Pinned, diff, look, on_disk, pin};
use countersign_types::{Class, Count, Preview, Source, Undo};
use tokio::task::block_in_place;

use super::call::Call;
use crate::connector::{Execution, Fault, Intent, Order, Plan};

/// With no root, the server may take a relative path from its own folder, where the gate's files are.
pub(super) fn mention_from(folder: &Path, order: &mut Order<'_>) -> Result<(), Fault> {
    let call = policy::Call { cwd: folder.to_str(), ..order.call };
    let Some(Ok(there)) = order.policy.map(|policy| policy.read(&call)) else { return Ok(()) };
    let here = order.reading.survey();
    let others = there.survey().into_keys().filter(|path| !here.contains_key(path));
    let touches = others.map(|path| Touch::new(Kind::Path, path, Access::Mention)).collect();
    order.reaches(|reading| reading.also_touches(touches))
}

pub(super) fn measure(order: &mut Order<'_>, call: Call) -> Result<Plan, Fault> {
    let survey = order.reading.survey();
    if survey.is_empty() {
        return Ok(call.plan());
    }
    block_in_place(|| {
        let findings = look(&survey, order.reading.place.root.as_str());
        order.reaches(|reading| reading.take_in(&findings))?;
        let pinned = pin(&survey, Depth::Itself);
        let mut preview = edited(order, &pinned);
        let Pinned { versions, mut written, writes_in_folder, is_incomplete } = pinned;
        // A tool of a higher class may do more than write the files that it names.
        let only_writes =
            order.reading.class() == Class::ReversibleWrite || order.tool.edit.is_some();
        let undo = match () {
            () if only_writes && is_incomplete => Undo::TooLarge,
            () if only_writes && !writes_in_folder && !written.is_empty() => Undo::Kept,
            () => Undo::NotKept,
        };
        if undo != Undo::NotKept {
            preview.get_or_insert_with(|| Preview::new(Source::Measured)).undo = undo;
        }
        if order.reading.class() == Class::Read {
            return Ok(Plan { preview, versions, ..call.plan() });
        }
        let mut intent = Intent::default();
        if undo == Undo::Kept {
            intent.kept = written.values_mut().flat_map(Snapshot::take_kept).collect();
            intent.undo = Some(json::text(&written));
        }
        let paths: Vec<_> = written.into_keys().collect();
        // An undo or a retry must find the files as the call left them.
        let noting = Plan::unmeasured(|execution: Execution| async move {
            let outcome = call.send(execution.trace.clone()).await;
            let leaves = block_in_place(|| {
                let mut leaves = pin(&survey, Depth::Itself).versions;
                leaves.extend(WholeDisk.versions(&paths));
                leaves
            });
            if !leaves.is_empty() {
                execution.record(Intent { leaves: Some(leaves), ..Intent::default() }).await;
            }
            outcome
        });
        Ok(Plan { preview, versions, intent, ..noting })
    })
}

/// The diff, where the policy says how the arguments make one and that is beyond doubt.
fn edited(order: &Order<'_>, pinned: &Pinned) -> Option<Preview> {
    let (edit, place) = (order.tool.edit.as_ref()?, &order.reading.place);
    let path = place.cwd.join(edit.path(order.call.args)?).ok()?;
    let (verb, before) = match pinned.at(&on_disk(path.as_str())?)?.top() {
        None => ("Create", ""),
        Some(Node::File(contents)) => ("Change", contents.text()?),
        Some(_) => return None,
    };
    let name = place.root.shorten(path.as_str());
    let change = diff::between(name, before, &edit.apply(order.call.args, before)?);
    Some(Preview::measured(
        format!("{verb} {name}"),
        Count::lines([&change]),
        Undo::NotKept,
        vec![change],
    ))
}

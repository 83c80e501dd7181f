//! Looks at the files that a call names, for an upstream that works on this disk.

use std::path::Path;

use countersign_core::policy::Call;
use countersign_core::resource::{Access, Kind, Touch};
use countersign_disk::snapshot::{Depth, Node};
use countersign_disk::{Pinned, diff, look, on_disk, pin, resolve};
use countersign_types::{Count, Preview, Undo};
use tokio::task::block_in_place;

use crate::connector::{Fault, Order, Plan};

/// With no root, the server may take a relative path from its own folder, where the gate's files are.
pub(super) fn mention_from(folder: &Path, order: &mut Order<'_>) -> Result<(), Fault> {
    let call = Call { cwd: folder.to_str(), ..order.call };
    let Some(Ok(there)) = order.policy.map(|policy| policy.read(&call)) else { return Ok(()) };
    let here = order.reading.survey();
    let others = there.survey().into_keys().filter(|path| !here.contains_key(path));
    let touches = others.map(|path| Touch::new(Kind::Path, path, Access::Mention)).collect();
    order.reaches(|reading| reading.also_touches(touches))
}

pub(super) fn measure(order: &mut Order<'_>, plan: Plan) -> Result<Plan, Fault> {
    let survey = order.reading.survey();
    if survey.is_empty() {
        return Ok(plan);
    }
    block_in_place(|| {
        let findings = look(&survey, order.reading.place.root.as_str());
        order.reaches(|reading| reading.take_in(&findings))?;
        let pinned = pin(&survey, Depth::Itself);
        Ok(Plan { preview: edited(order, &pinned), versions: pinned.versions, ..plan })
    })
}

/// The diff, where the policy says how the arguments make one and that is beyond doubt.
fn edited(order: &Order<'_>, pinned: &Pinned) -> Option<Preview> {
    let (edit, place) = (order.tool.edit.as_ref()?, &order.reading.place);
    let path = place.cwd.join(edit.path(order.call.args)?).ok()?;
    let (verb, before) = match pinned.written.get(&resolve(&on_disk(path.as_str())?))?.top() {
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

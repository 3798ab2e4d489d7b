//! Ops that move a value unchanged. The engine carries out feeds and fetches itself.

use anyhow::Result;
use oarlock_ir::{OpSchema, Output, Role};

use crate::Registry;

pub(crate) fn register(registry: &mut Registry) -> Result<()> {
    let feed = OpSchema::new("feed", |cx| {
        let ty = cx.exactly::<0>().and(cx.op().var_type("type"))?;
        Ok(vec![Output::New(ty.clone())])
    });
    registry.add_op(feed.with_role(Role::Feed))?;
    registry
        .add_op(OpSchema::new("fetch", |cx| cx.exactly::<1>().map(|_| Vec::new())).with_role(Role::Fetch))?;

    // Changing nothing in place is a copy, or no work at all where the input is not needed again.
    let identity = OpSchema::new("identity", |cx| cx.exactly::<1>().map(|_| vec![Output::InPlace(0)]));
    registry.add_op(identity.with_role(Role::Copy).gradient(|cx| {
        let grad = cx.grad()?;
        cx.set(0, |_| Ok(grad))
    }))
}

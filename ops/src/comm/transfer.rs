//! Ops that move a value unchanged. The engine carries out feeds and fetches itself.

use anyhow::Result;
use oarlock_ir::{OpSchema, Output, Property, Role, Schemas, VarType, attributes};

use crate::plain::plain;

attributes! {
    /// The attributes of `feed`.
    pub struct FeedType {
        /// The type of the value that is fed.
        pub ty as "type": VarType,
    }
}

pub(super) fn register(schemas: &mut Schemas) -> Result<()> {
    let feed =
        OpSchema::typed("feed", |cx, FeedType { ty }| cx.exactly::<0>().map(|_| vec![Output::New(ty)]));
    schemas.add(feed.with_role(Role::Feed))?;
    schemas.add(plain("fetch", |cx| cx.exactly::<1>().map(|_| Vec::new())).with_role(Role::Fetch))?;

    // Changing nothing in place is a copy, or no work at all where the input is not needed again.
    let identity = plain("identity", |cx| cx.exactly::<1>().map(|_| vec![Output::InPlace(0)]));
    schemas.add(identity.with_role(Role::Copy).with_property(Property::RowBlocks).gradient(|cx| {
        let grad = cx.grad()?;
        cx.set(0, |_| Ok(grad))
    }))
}

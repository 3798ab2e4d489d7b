//! Setting the learning rate, which a schedule does before every step.

use anyhow::{Context, Result};
use oarlock_backend::Value;

use crate::scope::Scopes;
use crate::storage::Health;

/// On an accelerator the new value queues behind the step in flight, and the host does not wait for it.
pub(super) fn set(scopes: &mut Scopes, name: &str, rate: &Value) -> Result<()> {
    let storages = || scopes.local_scopes().map(|scope| scopes.own(scope, name));
    let can_queue = scopes.contexts[0].accelerator().is_some()
        && storages().all(|own| {
            own.is_some_and(|it| it.health() == Health::Sound && *it.var_type() == rate.var_type())
        });
    if !can_queue {
        return scopes.set_everywhere(name, rate);
    }
    storages()
        .flatten()
        .try_for_each(|storage| storage.write(rate))
        .with_context(|| format!("cannot set `{name}`"))
}

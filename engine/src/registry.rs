//! Where the ops' meanings meet their kernels.
//!
//! A registry always starts from the standard schemas, and none can be replaced. So a kernel for a
//! standard op only ever sees operands that the standard shape rule has accepted.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::{DType, OpSchema, Role, Schemas};
use oarlock_ops::STANDARD_PREFIX;

/// The ops that a runtime knows: their schemas, and their kernels by device kind and dtype.
///
/// The default holds the standard ops with their CPU kernels.
#[derive(Clone, Debug)]
pub struct Registry {
    schemas: Schemas,
    kernels: Kernels,
}

impl Default for Registry {
    fn default() -> Self {
        static STANDARD: LazyLock<Registry> = LazyLock::new(|| Registry {
            schemas: oarlock_ops::schemas().expect("standard ops have distinct names"),
            kernels: oarlock_cpu::kernels().expect("no standard kernel is given twice"),
        });
        STANDARD.clone()
    }
}

impl Registry {
    /// Adds a kind of op, unless its name is taken or starts with `oarlock.`. Every standard op that a
    /// later version adds has that prefix, so a name that is free now stays free.
    pub fn add_op(&mut self, schema: OpSchema) -> Result<()> {
        let kind = schema.kind();
        ensure!(
            !kind.starts_with(STANDARD_PREFIX),
            "`{kind}`: names that start with `{STANDARD_PREFIX}` are kept for the standard ops"
        );
        // A communicator trusts the standard shape rules as a kernel does.
        ensure!(
            schema.role() == Role::Compute,
            "`{kind}`: an added op must be one that a kernel carries out"
        );
        self.schemas.add(schema)
    }

    /// Adds a kernel for a registered op. `dtype` is that of the op's first operand, or `f32` if it
    /// has none. `factory` is called each time a plan needs the op.
    pub fn add_kernel(
        &mut self,
        op: &str,
        device_kind: &str,
        dtype: DType,
        factory: impl Fn(&KernelRequest<'_>) -> Result<Kernel> + Send + Sync + 'static,
    ) -> Result<()> {
        self.schemas.get(op)?;
        self.kernels.add(op, device_kind, dtype, factory)
    }

    /// The ops' schemas.
    pub fn schemas(&self) -> &Schemas {
        &self.schemas
    }

    /// The ops' kernels.
    pub fn kernels(&self) -> &Kernels {
        &self.kernels
    }

    pub(crate) fn kernels_mut(&mut self) -> &mut Kernels {
        &mut self.kernels
    }
}

use std::sync::LazyLock;

use anyhow::Result;
use oarlock_backend::{Kernel, KernelRequest, Kernels};
use oarlock_ir::{DType, Device, OpSchema, Schemas};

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
        static STANDARD: LazyLock<Registry> = LazyLock::new(|| {
            let mut registry = Registry { schemas: Schemas::default(), kernels: Kernels::default() };
            let families = [
                crate::accumulate::register,
                crate::activation::register,
                crate::arithmetic::register,
                crate::batch_norm::register,
                crate::batched_matmul::register,
                crate::broadcast::register,
                crate::cast::register,
                crate::collective::register,
                crate::concat::register,
                crate::dgc::register,
                crate::dropout::register,
                crate::embedding::register,
                crate::gate::register,
                crate::layer_norm::register,
                crate::logic::register,
                crate::loss::register,
                crate::matmul::register,
                crate::reduce::register,
                crate::scale::register,
                crate::rpc::register,
                crate::sequence::register,
                crate::softmax::register,
                crate::sums::register,
                crate::take::register,
                crate::table::register,
                crate::transfer::register,
                crate::update::register,
                crate::view::register,
            ];
            families
                .iter()
                .try_for_each(|register| register(&mut registry))
                .expect("standard ops have distinct names");
            registry
        });
        STANDARD.clone()
    }
}

impl Registry {
    /// Adds a kind of op, unless its name is taken.
    pub fn add_op(&mut self, schema: OpSchema) -> Result<()> {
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

    #[doc(hidden)]
    pub fn kernels(&self) -> &Kernels {
        &self.kernels
    }

    #[doc(hidden)]
    pub fn kernels_mut(&mut self) -> &mut Kernels {
        &mut self.kernels
    }

    /// Adds an op with one CPU kernel for all of `dtypes`.
    pub(crate) fn define(
        &mut self,
        schema: OpSchema,
        dtypes: &[DType],
        factory: impl Fn(&KernelRequest<'_>) -> Result<Kernel> + Clone + Send + Sync + 'static,
    ) -> Result<()> {
        for &dtype in dtypes {
            self.kernels.add(schema.kind(), Device::CPU, dtype, factory.clone())?;
        }
        self.add_op(schema)
    }
}

pub(crate) const F32: &[DType] = &[DType::F32];
pub(crate) const INTEGERS: &[DType] = &[DType::I32, DType::I64];

//! Group normalisation, which is a layer norm over each run of channels.

use anyhow::{Result, ensure};
use oarlock_ir::{Program, Var};

use super::layer_norm::layer_norm;
use crate::tensor::axes::{channels, rank, varying};
use crate::tensor::view::reshape;

pub(crate) fn group_norm(program: &mut Program, x: Var, groups: usize, epsilon: f32) -> Result<Var> {
    let ty = program.var_type(x)?.clone();
    ensure!(rank(&ty) >= 2, "{ty} has no channels on axis 1");
    let [count, inner] = channels(&ty);
    ensure!(
        groups > 0 && count.is_multiple_of(groups),
        "{count} channels cannot be cut into {groups} groups"
    );
    let leading = &ty.dims()[..1 - varying(&ty)];
    let runs = reshape(program, x, &[leading, &[groups, count / groups * inner]].concat())?;
    layer_norm(program, runs, -1, epsilon).and_then(|normal| reshape(program, normal, ty.dims()))
}

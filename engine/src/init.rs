//! The parameters' starting values.

use anyhow::{Context, Result, bail, ensure};
use oarlock_backend::{Tensor, Value};
use oarlock_ir::{Init, Place, Program, Statement, VarType};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::scope::{ScopeId, Scopes};

/// Gives every place the program's parameters, buffers and constants: a copy of the first place's,
/// or the starting value.
pub(crate) fn parameters(program: &Program, seed: u64, scopes: &mut Scopes) -> Result<()> {
    for statement in program.statements() {
        let (var, init, bytes) = match statement {
            &(Statement::Parameter(var, init) | Statement::Buffer(var, init)) => (var, init, None),
            Statement::Constant(var, bytes) => (*var, Init::Zeros, Some(bytes)),
            _ => continue,
        };
        let (name, ty) = (program.describe(var), program.var_type(var)?);
        if program.table_update(var).is_some() {
            scopes.create_working_set(&name, ty)?;
            continue;
        }
        let (holders, missing): (Vec<_>, Vec<_>) = Place::all(scopes.contexts.len())
            .map(ScopeId::Local)
            .partition(|&scope| scopes.own(scope, &name).is_some());
        for found in
            holders.iter().filter_map(|&scope| scopes.own(scope, &name)).map(|storage| storage.var_type())
        {
            ensure!(found == ty, "parameter `{name}` is {ty} in the program, but {found} in the runtime");
        }
        let value = match holders.first() {
            _ if missing.is_empty() => continue,
            Some(&scope) => scopes.readable(scope, &name)?.read()?,
            None => match bytes {
                Some(bytes) => constant_value(ty, bytes)?,
                None => {
                    starting_value(&name, ty, init, seed).with_context(|| format!("parameter `{name}`"))?
                }
            },
        };
        if holders.is_empty() {
            scopes.create_everywhere(&[(&name, &value)])?;
        } else {
            missing.into_iter().try_for_each(|scope| scopes.view(scope).set_ref(&name, &value))?;
        }
    }
    Ok(())
}

fn constant_value(ty: &VarType, bytes: &[u8]) -> Result<Value> {
    let mut tensor = Tensor::zeros(ty.dtype(), ty.dims())?;
    tensor.as_bytes_mut().copy_from_slice(bytes);
    Ok(tensor.into())
}

fn starting_value(name: &str, ty: &VarType, init: Init, seed: u64) -> Result<Value> {
    let mut tensor = Tensor::zeros(ty.dtype(), ty.dims())?;
    let values = tensor.as_mut_slice::<f32>()?;
    let mut uniform = |bound: f32| {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        random.set_stream(stable_hash(name));
        values.fill_with(|| (2.0 * random.random::<f32>() - 1.0) * bound);
    };
    match init {
        Init::Zeros => {}
        Init::Constant(value) => values.fill(value),
        Init::Uniform(bound) => uniform(bound),
        Init::GlorotUniform => {
            let fans = match *ty.dims() {
                [a, b, ref field @ ..] => (a + b) * field.iter().product::<usize>(),
                _ => 2 * ty.width(),
            };
            uniform((6.0 / fans as f32).sqrt());
        }
        other => bail!("{other:?} is not supported"),
    }
    Ok(tensor.into())
}

/// FNV-1a, which unlike the standard hashers is the same in every release.
fn stable_hash(name: &str) -> u64 {
    name.bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}

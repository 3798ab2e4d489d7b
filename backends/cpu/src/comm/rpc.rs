//! The kernels of the ops that talk to parameter servers.

use std::sync::Arc;

use anyhow::{Context, Result};
use oarlock_backend::{
    Args, Block, BlockGradient, Growable, Kernel, KernelRequest, Kernels, Lod, ParameterClient, Part,
    SyncMode, UpdateStep,
};
use oarlock_ir::{Attributes, DType, Device};
use oarlock_ops::comm::{Barrier, Prefetch, Receiving, Sending, Served, ServerUpdate};
use oarlock_ops::step::verdict;

use super::blocks::Blocks;
use crate::sparse::positions::{Merger, check_positions};
use crate::strided;

type Client = Arc<dyn ParameterClient>;

/// The kernels for a runtime with this client. Without one, they say that it is missing.
pub fn server_kernels(client: Option<&Client>) -> Result<Kernels> {
    type Factory = fn(&KernelRequest<'_>, Client) -> Result<Kernel>;
    let factories: [(&str, Factory); _] = [
        ("send", send),
        ("recv", receive),
        ("prefetch", prefetch),
        ("barrier", barrier),
        ("prefetch_sparse", prefetch_sparse),
        ("send_sparse", send_sparse),
        ("server_norm", norm),
        ("server_update", update),
    ];
    let mut kernels = Kernels::default();
    for (op, factory) in factories {
        for dtype in [DType::F32, DType::F64, DType::I32, DType::I64] {
            let client = client.cloned();
            kernels.add(op, Device::CPU, dtype, move |request| {
                let kernel =
                    factory(request, client.clone().context("the runtime has no parameter servers")?)?;
                Ok(Kernel::from_parts(kernel.into_parts().map(Part::remote)))
            })?;
        }
    }
    Ok(kernels)
}

/// The ids and the rows that go to one block.
#[derive(Clone, Default)]
struct Routed {
    ids: Vec<i64>,
    rows: Vec<f32>,
}

fn route(selected: &Growable, blocks: &Blocks, routed: &mut [Routed]) -> Result<()> {
    routed.iter_mut().for_each(|part| (part.ids.clear(), part.rows.clear()).0);
    for (&id, row) in selected.ids().iter().zip(strided::rows(selected.values(), selected.var_type().width()))
    {
        let (block, id) = blocks.locate(id)?;
        routed[block].ids.push(id);
        routed[block].rows.extend_from_slice(row);
    }
    Ok(())
}

fn send(request: &KernelRequest<'_>, client: Client) -> Result<Kernel> {
    let Sending { splits, asynchronous } = Sending::of(request.op())?;
    let mut variables = Vec::new();
    for (split, ty) in splits.iter().zip(request.inputs()) {
        let blocks = Blocks::new(split, ty, client.servers())?;
        let routed = ty.is_sparse().then(|| vec![Routed::default(); blocks.blocks.len()]);
        variables.push((blocks, routed));
    }
    Ok(Kernel::new(move |args: &mut Args<'_>| {
        let mut parts: Vec<(&Block, BlockGradient<'_>)> = Vec::new();
        for (input, (blocks, routed)) in variables.iter_mut().enumerate() {
            if let Some(routed) = routed {
                route(args.growable_input(input), blocks, routed)?;
                let filled = blocks.blocks.iter().zip(&*routed).filter(|(_, part)| !part.ids.is_empty());
                parts.extend(
                    filled.map(|(block, part)| (block, BlockGradient::Selected(&part.ids, &part.rows))),
                );
                continue;
            }
            for (block, start) in
                blocks.blocks.iter().zip(&blocks.starts).filter(|part| part.0.elements() > 0)
            {
                let values = &args.input(input)[start * block.width..][..block.elements()];
                parts.push((block, BlockGradient::Dense(values)));
            }
        }
        client.send(&parts)?;
        if asynchronous { Ok(()) } else { client.wait() }
    }))
}

fn receive(request: &KernelRequest<'_>, client: Client) -> Result<Kernel> {
    // Each block with its output, and its offset there in bytes.
    let mut parts = Vec::new();
    for (output, Served { split, ty }) in Receiving::of(request.op())?.variables.iter().enumerate() {
        let Blocks { blocks, starts, .. } = Blocks::new(split, ty, client.servers())?;
        let filled = blocks.into_iter().zip(starts).filter(|part| part.0.elements() > 0);
        parts.extend(filled.map(|(block, start)| (output, start * block.width * size_of::<f32>(), block)));
    }
    Ok(Kernel::new(move |args| {
        let blocks: Vec<&Block> = parts.iter().map(|part| &part.2).collect();
        client.receive(&blocks, 0, &mut |part, offset, bytes| {
            let (output, start, _) = parts[part];
            args.output_bytes(output)[start + offset..][..bytes.len()].copy_from_slice(bytes);
        })
    }))
}

fn prefetch(request: &KernelRequest<'_>, client: Client) -> Result<Kernel> {
    let Prefetch { table, padding_id } = Prefetch::of(request.op())?;
    let blocks = Blocks::new(&table.split, &table.ty, client.servers())?;
    let (width, mut distinct, mut rows) = (blocks.blocks[0].width, Vec::new(), Vec::new());
    let mut local_ids = vec![Vec::new(); blocks.blocks.len()];
    Ok(Kernel::new(move |args| {
        let ids = args.input::<i64>(0);
        distinct.clear();
        distinct.extend(ids.iter().filter(|&&id| Some(id) != padding_id));
        // In rising order the ids come block by block, as their rows do.
        distinct.sort_unstable();
        distinct.dedup();
        local_ids.iter_mut().for_each(Vec::clear);
        for &id in &distinct {
            let (block, id) = blocks.locate(id)?;
            local_ids[block].push(id);
        }
        let wanted = blocks.blocks.iter().zip(local_ids.iter().map(Vec::as_slice));
        rows.resize(distinct.len() * width, 0.0);
        client.prefetch(&wanted.filter(|part| !part.1.is_empty()).collect::<Vec<_>>(), &mut rows)?;
        for (row, id) in strided::rows_mut(args.output(0), width).zip(ids) {
            match distinct.binary_search(id) {
                Ok(position) => row.copy_from_slice(&rows[position * width..][..width]),
                Err(_) => row.fill(0.0),
            }
        }
        Ok(())
    }))
}

fn prefetch_sparse(_: &KernelRequest<'_>, client: Client) -> Result<Kernel> {
    let mut merger = Merger::default();
    Ok(Kernel::new(move |args| {
        let (table, positions) = (args.growable_input(0), args.growable_input(1));
        check_positions(positions.values(), table)?;
        merger.assign(positions.values::<i32>(), table.rows());
        args.growable_output(1).shape_like(positions)?;
        args.output::<i32>(1)
            .iter_mut()
            .zip(&merger.numbers)
            .for_each(|(position, &new)| *position = new as i32);
        args.growable_output(0).set_lod(&Lod::from_lengths([merger.distinct.len()]))?;
        client.prefetch_sparse(&merger.distinct, args.output(0))
    }))
}

fn send_sparse(_: &KernelRequest<'_>, client: Client) -> Result<Kernel> {
    Ok(Kernel::new(move |args| client.send_sparse(args.growable_input(0).ids(), args.input(0))))
}

fn barrier(request: &KernelRequest<'_>, client: Client) -> Result<Kernel> {
    let Some(rate) = Barrier::of(request.op())?.rate else {
        return Ok(Kernel::new(move |_| client.barrier("a barrier op")));
    };
    let mut step = UpdateStep::new(rate);
    if client.mode() == SyncMode::Sync {
        step.factor /= client.world().size() as f64;
    }
    Ok(Kernel::new(move |_| client.update(Some(&step)).and_then(|()| client.wait())))
}

fn norm(_: &KernelRequest<'_>, client: Client) -> Result<Kernel> {
    Ok(Kernel::new(move |args| client.squared_norm().map(|norm| args.output(0)[0] = norm)))
}

fn update(request: &KernelRequest<'_>, client: Client) -> Result<Kernel> {
    let table_scale = ServerUpdate::of(request.op())?.table_scale(request.total_rows());
    Ok(Kernel::new(move |args| {
        let (verdict, mut step) = (args.input::<f64>(0), UpdateStep::new(args.input::<f32>(1)[0].into()));
        (step.factor, step.number) = (verdict[verdict::FACTOR], verdict[verdict::UPDATES] as u64);
        step.table_scale = table_scale;
        client.update((verdict[verdict::APPLY] != 0.0).then_some(&step))
    }))
}

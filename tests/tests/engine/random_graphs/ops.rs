//! The ops of random graphs. They log when they run, and dawdle or fail on request.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use oarlock_engine::extend::{Args, Kernel, KernelRequest, OpSchema, Operand, Output, Part, Span};
use oarlock_engine::{DType, Device, Registry, VarType};

/// Depends on every argument and on their order, and stays small.
pub fn mixed(salt: usize, index: usize, own: f32, others: &[&[f32]]) -> f32 {
    let start = 0.7 * own + 0.01 * ((salt * 31 + index) % 97) as f32;
    let sum = others.iter().fold(start, |sum, other| 1.3 * sum + other[(index + salt) % other.len()]);
    sum - 4.0 * (sum / 4.0).round()
}

#[derive(Default)]
pub struct Script {
    /// The salt of the `mix` that fails, and whether it panics.
    pub failure: Option<(usize, bool)>,
    pub has_failed: bool,
    /// An op's salt, as each of its parts starts and again as it ends.
    pub log: Vec<usize>,
}

pub fn registry(script: &Arc<Mutex<Script>>) -> Result<Registry> {
    let mut registry = Registry::default();
    registry.add_op(OpSchema::new("mix", |cx| {
        let new = |&len: &i64| Output::New(VarType::fixed(DType::F32, [len as usize]));
        let mut outputs: Vec<Output> = cx.op().ints("lens")?.iter().map(new).collect();
        if cx.op().flag("in_place")? {
            outputs[0] = Output::InPlace(0);
        }
        Ok(outputs)
    }))?;
    let script = Arc::clone(script);
    registry.add_kernel("mix", Device::CPU, DType::F32, move |request| mix_kernel(request, &script))?;

    registry
        .add_op(OpSchema::new("is_positive", |_| Ok(vec![Output::New(VarType::fixed(DType::Bool, []))])))?;
    registry.add_kernel("is_positive", Device::CPU, DType::F32, |_| {
        Ok(Kernel::new(|args| {
            args.output::<u8>(0)[0] = u8::from(args.input::<f32>(0)[0] > 0.0);
            Ok(())
        }))
    })?;
    Ok(registry)
}

fn mix_kernel(request: &KernelRequest<'_>, script: &Arc<Mutex<Script>>) -> Result<Kernel> {
    let op = request.op();
    let (salt, in_place, pieces) = (op.count("salt")?, op.flag("in_place")?, op.count("parts")?);
    let delay = Duration::from_micros(op.count("delay")? as u64);
    let others = usize::from(in_place)..request.inputs().len();
    // The code for elements from `start` on, which finds the other inputs from `first_input` on.
    let run = |start: usize, first_input: usize, first_output: usize| {
        let script = Arc::clone(script);
        move |args: &mut Args<'_>| {
            script.lock().unwrap().log.push(salt);
            std::thread::sleep(delay);
            let others: Vec<&[f32]> =
                (first_input..args.input_count()).map(|input| args.input(input)).collect();
            for output in 0..args.output_count() {
                let number = first_output + output;
                for (index, value) in (start..).zip(args.output::<f32>(output)) {
                    *value = mixed(
                        salt + number,
                        index,
                        if in_place && number == 0 { *value } else { 0.0 },
                        &others,
                    );
                }
            }
            finish(&script, salt)
        }
    };
    if pieces == 1 {
        return Ok(Kernel::new(run(0, others.start, 0)));
    }
    let mut parts = Vec::new();
    for (output, len) in request.outputs().iter().map(VarType::width).enumerate() {
        for piece in 0..pieces {
            let elements = piece * len / pieces..(piece + 1) * len / pieces;
            let part = Part::new(run(elements.start, 0, output)).writes(output, elements);
            parts.push(
                others.clone().fold(part, |part, input| part.reads(Operand::Input(input), Span::Whole)),
            );
        }
    }
    Ok(Kernel::from_parts(parts))
}

/// A failure comes after the op has written, which is the worst moment.
fn finish(script: &Mutex<Script>, salt: usize) -> Result<()> {
    let mut script = script.lock().unwrap();
    script.log.push(salt);
    let Some((_, panics)) = script.failure.filter(|failure| failure.0 == salt) else { return Ok(()) };
    script.has_failed = true;
    drop(script);
    if panics {
        // Unlike `panic!`, this prints nothing.
        std::panic::resume_unwind(Box::new("injected"));
    }
    bail!("injected")
}

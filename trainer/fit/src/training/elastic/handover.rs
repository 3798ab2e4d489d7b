//! The state, as one rank sends it to another: each part after its length, and last the table.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;

use anyhow::{Result, ensure};
use oarlock_engine::Snapshot;

use crate::training::best::{Best, Held};
use crate::training::journal::Journal;
use crate::training::keeper::{Marks, Memento};

fn send_part(output: &mut dyn Write, length: u64, part: &mut dyn Read) -> Result<()> {
    output.write_all(&length.to_le_bytes())?;
    ensure!(io::copy(part, output)? == length, "the kept state is incomplete");
    Ok(())
}

fn send_tensors(output: &mut dyn Write, tensors: &Snapshot) -> Result<()> {
    let mut bytes = Vec::new();
    tensors.write(&mut bytes)?;
    send_part(output, bytes.len() as u64, &mut &bytes[..])
}

fn receive_part<T>(input: &mut dyn Read, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
    let mut length = [0; 8];
    input.read_exact(&mut length)?;
    let mut part = input.take(u64::from_le_bytes(length));
    let value = read(&mut part)?;
    ensure!(part.limit() == 0, "the state was cut short");
    Ok(value)
}

pub fn send(output: &mut dyn Write, memento: &Memento, journal: &mut Journal) -> Result<()> {
    let Memento { marks, tensors, best } = memento;
    let head = serde_json::to_vec(marks)?;
    send_part(output, head.len() as u64, &mut &head[..])?;
    send_tensors(output, tensors)?;
    send_part(output, marks.journal_bytes, &mut journal.read(marks.journal_bytes)?)?;
    let mut weights = Snapshot::default();
    best.weights
        .iter()
        .enumerate()
        .for_each(|(index, it)| weights.insert(&format!("{index:010}"), it.clone()));
    send_tensors(output, &weights)?;
    let Some((path, _)) = best.table.as_deref() else { return Ok(()) };
    let mut table = File::open(path)?;
    send_part(output, table.metadata()?.len(), &mut table)
}

pub fn receive(input: &mut dyn Read, best: Option<&Best>) -> Result<(Memento, Journal)> {
    let marks: Marks = receive_part(input, |part| Ok(serde_json::from_reader(part)?))?;
    let tensors = receive_part(input, |part| Snapshot::read(part))?;
    let journal = receive_part(input, Journal::of)?;
    let weights = receive_part(input, |part| Snapshot::read(part))?;
    let weights = Arc::new(weights.iter().map(|(_, tensor)| tensor.clone()).collect());
    let table = best.filter(|best| best.table().is_some()).map(Best::empty_table).transpose()?;
    if let Some(mut file) = table.as_deref().map(|(_, file)| file) {
        receive_part(input, |part| Ok(io::copy(part, &mut file)?))?;
    }
    Ok((Memento { marks, tensors, best: Held { weights, table } }, journal))
}

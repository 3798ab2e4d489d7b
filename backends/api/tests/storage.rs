//! Values in a place's memory, here the host's.

use std::sync::Arc;

use anyhow::Result;
use oarlock_backend::{ALIGNMENT, Buffer, Growable, Lod, Memory, SelectedRows, Tensor, Value};
use oarlock_cpu::HostMemory;

fn memory() -> Arc<dyn Memory> {
    Arc::new(HostMemory::default())
}

fn selected(ids: &[i64]) -> Result<Value> {
    let values = Tensor::vector(ids.iter().map(|&id| id as f32 / 2.0).collect());
    Ok(SelectedRows::new(100, ids.to_vec(), values)?.into())
}

fn sequences() -> Result<Value> {
    Ok(Tensor::vector(vec![1i64, 2, 3]).with_lod(Lod::from_lengths([2, 0, 1]))?.into())
}

fn stored(value: &Value) -> Result<Growable> {
    let mut growable = Growable::new(&memory(), &value.var_type())?;
    growable.upload(value).map(|()| growable)
}

fn read(growable: &Growable) -> Result<Value> {
    let mut value = Value::empty(growable.var_type())?;
    growable.download(&mut value).map(|()| value)
}

#[test]
fn a_buffer_starts_as_aligned_zeros_and_refuses_what_it_cannot_reach() -> Result<()> {
    let (mut buffer, mut bytes) = (Buffer::zeroed(&memory(), 3)?, [9; 3]);
    buffer.upload(1, &mut |bytes| bytes.fill(7))?;
    buffer.download(&mut bytes)?;
    assert_eq!((bytes, buffer.address().addr() % ALIGNMENT), ([7, 0, 0], 0));
    assert!(buffer.download(&mut [0; 4]).is_err() && buffer.upload(4, &mut |_| {}).is_err());
    let elsewhere = Buffer::zeroed(&memory(), 3)?;
    assert!(buffer.copy_from(&elsewhere, 3).unwrap_err().to_string().contains("different memories"));
    Ok(())
}

#[test]
fn growable_values_come_back_as_they_were_stored() -> Result<()> {
    for value in [selected(&[7, 3, 7])?, selected(&[])?, sequences()?] {
        assert_eq!(read(&stored(&value)?)?, value);
    }
    Ok(())
}

#[test]
fn growing_keeps_the_earlier_rows_and_shrinking_keeps_the_memory() -> Result<()> {
    let ids: Vec<i64> = (0..50).collect();
    let mut rows = stored(&selected(&ids[..2])?)?;
    rows.extend_from(&stored(&selected(&ids[2..])?)?)?;
    assert_eq!(read(&rows)?, selected(&ids)?);
    let address = rows.values_address();
    rows.resize(1).and_then(|()| rows.resize(60))?;
    assert_eq!(rows.values_address(), address);
    assert!(rows.resize(usize::MAX).is_err() && rows.extend_from(&stored(&sequences()?)?).is_err());
    Ok(())
}

#[test]
fn a_value_whose_parts_disagree_is_not_stored() -> Result<()> {
    let (mut rows, mut sequences) = (selected(&[1])?, sequences()?);
    rows.parts_mut().0.unwrap()[0] = 100;
    sequences.parts_mut().1.resize(Some(2), &[])?;
    assert!(stored(&rows).unwrap_err().to_string().contains("id 100 is out of range"));
    assert!(stored(&sequences).unwrap_err().to_string().contains("the LoD covers 3 rows"));
    Ok(())
}

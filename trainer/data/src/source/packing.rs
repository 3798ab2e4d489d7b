//! Rows as bytes, for a temporary file or for another rank.

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable, bytes_of, cast_slice, pod_read_unaligned};

use super::dataset::Dataset;

/// How many values of each kind a row has.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct RowShape {
    width: usize,
    weights: usize,
    unscaled: usize,
    slots: usize,
}

impl RowShape {
    pub fn of(data: &Dataset) -> Self {
        let each = |values: usize| values / data.rows.max(1);
        Self {
            width: each(data.features.len()),
            weights: usize::from(data.weights.is_some()),
            unscaled: each(data.unscaled.len()),
            slots: each(data.key_offsets.len().saturating_sub(1)),
        }
    }

    /// No rows yet, but room for this many.
    pub fn with_room(self, rows: usize) -> Dataset {
        let mut data = Dataset { weights: (self.weights > 0).then(Vec::new), ..Dataset::default() };
        data.features.reserve_exact(rows * self.width);
        data.targets.reserve_exact(rows);
        if self.slots > 0 {
            data.key_offsets.reserve_exact(rows * self.slots + 1);
            data.key_offsets.push(0);
        }
        data
    }

    /// A row is its features, target, any weight and unscaled values, each slot's number of keys, and the keys.
    pub fn pack(self, data: &Dataset, row: usize, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(cast_slice(&data.features[row * self.width..][..self.width]));
        bytes.extend_from_slice(bytes_of(&data.targets[row]));
        data.weights.iter().for_each(|weights| bytes.extend_from_slice(bytes_of(&weights[row])));
        bytes.extend_from_slice(cast_slice(data.unscaled_row(row)));
        if self.slots > 0 {
            let offsets = &data.key_offsets[row * self.slots..][..=self.slots];
            bytes.extend(offsets.windows(2).flat_map(|pair| ((pair[1] - pair[0]) as u16).to_ne_bytes()));
            bytes.extend_from_slice(cast_slice(&data.keys[offsets[0]..offsets[self.slots]]));
        }
    }

    /// Moves the first row of `bytes` to the end of `data`.
    pub fn unpack(self, bytes: &mut &[u8], data: &mut Dataset) -> Result<()> {
        data.features.extend(take::<f32>(bytes, self.width)?);
        data.targets.extend(take::<f32>(bytes, 1)?);
        if let Some(weights) = &mut data.weights {
            weights.extend(take::<f32>(bytes, 1)?);
        }
        data.unscaled.extend(take::<u64>(bytes, self.unscaled)?);
        let mut end = data.keys.len();
        data.key_offsets.extend(take::<u16>(bytes, self.slots)?.map(|count| {
            end += usize::from(count);
            end
        }));
        data.keys.extend(take::<u64>(bytes, end - data.keys.len())?);
        data.rows += 1;
        Ok(())
    }
}

/// Takes `count` values from the start of `bytes`.
pub fn take<'a, T: Pod>(bytes: &mut &'a [u8], count: usize) -> Result<impl Iterator<Item = T> + use<'a, T>> {
    let taken = bytes.split_off(..count * size_of::<T>()).context("a row is cut short")?;
    Ok(taken.chunks_exact(size_of::<T>()).map(pod_read_unaligned))
}

//! The copies of resident data that GPUs keep. They only save time, so they give way to any other use of
//! the memory, and a copy that has given way is not made again.

use std::sync::{Arc, Weak};

use oarlock_backend::Tensor;

use crate::driver::{Handle, Room};

/// A copy is made only if it leaves free one part in this many of the GPU's memory.
const PARTS_TO_MAKE: usize = 4;
/// It is given up before an allocation leaves less than one part in this many. That is for the driver,
/// cuBLAS and NCCL, which allocate without asking.
const PARTS_TO_KEEP: usize = 8;

pub(crate) fn has_room_for_copy(Room { free, total }: Room, bytes: usize) -> bool {
    free.saturating_sub(bytes) > total / PARTS_TO_MAKE
}

pub(crate) fn has_room_beside_copies(Room { free, total }: Room, bytes: usize) -> bool {
    free.saturating_sub(bytes) > total / PARTS_TO_KEEP
}

struct Item {
    /// It also keeps other data from getting the same address.
    data: Weak<Tensor>,
    gpu: usize,
    copy: Option<Handle>,
}

#[derive(Default)]
pub(crate) struct Shelf(Vec<Item>);

impl Shelf {
    /// `None` for data that this GPU has not been fed before, and otherwise its copy, if it has one.
    pub fn find(&self, data: &Arc<Tensor>, gpu: usize) -> Option<Option<Handle>> {
        let is_it = |item: &&Item| item.gpu == gpu && item.data.as_ptr() == Arc::as_ptr(data);
        self.0.iter().find(is_it).map(|item| item.copy)
    }

    pub fn add(&mut self, data: &Arc<Tensor>, gpu: usize, copy: Option<Handle>) {
        self.0.push(Item { data: Arc::downgrade(data), gpu, copy });
    }

    pub fn has_copies(&self, gpu: usize) -> bool {
        self.0.iter().any(|item| item.gpu == gpu && item.copy.is_some())
    }

    /// Gives up a GPU's copies, for the caller to release.
    pub fn take_copies(&mut self, gpu: usize) -> impl Iterator<Item = Handle> {
        self.0.iter_mut().filter(move |item| item.gpu == gpu).filter_map(|item| item.copy.take())
    }

    /// Gives up the copies of data that the host has dropped.
    pub fn take_orphans(&mut self) -> impl Iterator<Item = Handle> {
        self.0.extract_if(.., |item| item.data.strong_count() == 0).filter_map(|item| item.copy)
    }
}

//! One ring's collectives, on bytes.
//!
//! Gloo ends the process when ranks give different lengths, and mixes up different types. So every call starts
//! with a [`Butterfly`], which shows whether all ranks make the same, and which carries small values too. Only
//! then do large values go to Gloo's algorithms.

use std::fmt::{Display, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use oarlock_cpu::wire::{Arithmetic, Fold, Scratch};
use oarlock_exchange::Header;
use oarlock_ir::World;
use oarlock_rendezvous::{Job, Symptom};

use crate::butterfly::{Butterfly, Partners};
use crate::mesh::{Mesh, PIECE_BYTES};

/// A ring sends a message or more for each rank. From this many bytes for each rank, their time no longer
/// counts, and a butterfly needs as many for its pieces.
const RING_BYTES_PER_RANK: usize = PIECE_BYTES;
/// What a rank adds to a gather starts with two words: its number, and the size of its value.
const LABEL_BYTES: usize = size_of::<[u64; 2]>();

/// Why a call failed. The ring is of no use afterwards.
pub(crate) enum Fault {
    Transport(Symptom),
    /// Another rank made another call. The text shows both.
    Disagreement(String),
}

impl From<Symptom> for Fault {
    fn from(symptom: Symptom) -> Self {
        Self::Transport(symptom)
    }
}

pub(crate) struct Ring {
    mesh: Mesh,
    world: World,
    partners: Partners,
    /// The description of the current call.
    pub call: String,
    // The rest is kept from call to call, so that a steady step allocates nothing.
    totals: Scratch,
    /// Each rank's label, followed by its value unless that is for the ring.
    gathered: Vec<u8>,
    incoming: Vec<u8>,
    /// For each rank, where its value lies in `gathered`.
    values: Vec<Range<usize>>,
    sizes: Vec<usize>,
}

impl Ring {
    /// Connects to every other rank of the job. Once `stop` is set, a call that has to wait fails instead.
    pub fn connect(job: &Job, interface: Option<&str>, stop: Arc<AtomicBool>) -> Result<Self> {
        let world = World::new(job.rank(), job.size())?;
        let partners = Partners::of(world);
        Ok(Self {
            mesh: Mesh::connect(job, interface, partners.all().collect(), stop)?,
            world,
            partners,
            call: String::new(),
            totals: Scratch::default(),
            gathered: Vec::new(),
            incoming: Vec::new(),
            values: vec![0..0; world.size()],
            sizes: vec![0; world.size()],
        })
    }

    /// Starts a call. Ranks that give the same description must go on to the same collective, and,
    /// unless it is a gather, with as many bytes.
    pub fn begin(&mut self, call: &dyn Display) {
        self.call.clear();
        write!(self.call, "{call}").expect("a string takes any text");
    }

    /// Appends every rank's bytes to `all`, in rank order.
    pub fn gather(&mut self, own: &[u8], all: &mut Vec<u8>) -> Result<(), Fault> {
        let agree = self.gather_small(Header::digest_of(&self.call), own)?;
        self.confirm(agree)?;
        if self.sizes.iter().all(|&size| size < RING_BYTES_PER_RANK) {
            self.values.iter().for_each(|value| all.extend_from_slice(&self.gathered[value.clone()]));
            return Ok(());
        }
        let start = all.len();
        all.resize(start + self.sizes[..self.world.rank()].iter().sum::<usize>(), 0);
        all.extend_from_slice(own);
        all.resize(start + self.sizes.iter().sum::<usize>(), 0);
        if self.sizes.iter().filter(|&&size| size > 0).count() > self.world.size() / 8 {
            return Ok(self.mesh.all_gather(&mut all[start..], &self.sizes)?);
        }
        // The bytes of so few ranks would go round the ring one hop at a time, with all other links idle.
        let mut end = start;
        for (root, &size) in self.sizes.iter().enumerate().filter(|(_, size)| **size > 0) {
            self.mesh.broadcast(&mut all[end..end + size], root)?;
            end += size;
        }
        Ok(())
    }

    /// Every rank's bytes, in rank order.
    pub fn gather_apart(&mut self, own: &[u8]) -> Result<Vec<Vec<u8>>, Fault> {
        let (mut all, mut end) = (Vec::new(), 0);
        self.gather(own, &mut all)?;
        let next = |size: &usize| {
            end += size;
            all[end - size..end].to_vec()
        };
        Ok(self.sizes.iter().map(next).collect())
    }

    pub fn barrier(&mut self) -> Result<(), Fault> {
        let agree =
            Butterfly::new(&mut self.mesh, &self.partners, Header::digest_of(&self.call)).barrier()?;
        self.confirm(agree)
    }

    pub fn broadcast(&mut self, data: &mut [u8], root: usize) -> Result<(), Fault> {
        self.barrier()?;
        Ok(if data.is_empty() { Ok(()) } else { self.mesh.broadcast(data, root) }?)
    }

    /// Reduces elements in place, by way of a wider type if they need one.
    pub fn reduce_elements(&mut self, elements: &mut [u8], arithmetic: &Arithmetic) -> Result<(), Fault> {
        if let Some(fold) = arithmetic.exact {
            self.all_reduce(elements, fold)?;
            (arithmetic.complete)(elements, self.world.size());
        } else {
            let mut scratch = Scratch::default();
            let totals = scratch.take(arithmetic.wide_bytes(elements.len()));
            (arithmetic.widen)(totals, elements);
            self.all_reduce(totals, arithmetic.wide)?;
            (arithmetic.narrow)(elements, totals, self.world.size());
        }
        Ok(())
    }

    /// Leaves the same bits on every rank. The order of a sum depends on the size and the ranks alone.
    pub fn all_reduce(&mut self, data: &mut [u8], fold: Fold) -> Result<(), Fault> {
        match self.world.size() {
            1 => Ok(()),
            // Two ranks that swap everything have the traffic of a ring, in half its rounds.
            ranks if ranks > 2 && data.len() >= ranks * RING_BYTES_PER_RANK => {
                self.barrier()?;
                Ok(self.mesh.all_reduce(data, fold)?)
            }
            _ => {
                let butterfly = Butterfly::new(&mut self.mesh, &self.partners, Header::digest_of(&self.call));
                let agree = butterfly.all_reduce(data, fold, &mut self.totals)?;
                self.confirm(agree)
            }
        }
    }

    /// Fills in every rank's size, and the values that are too small for the ring. Gives whether the ranks agree.
    fn gather_small(&mut self, digest: u64, own: &[u8]) -> Result<bool, Symptom> {
        let carried = |size| if size < RING_BYTES_PER_RANK { size } else { 0 };
        self.gathered.clear();
        let label = [self.world.rank(), own.len()].map(|word| (word as u64).to_ne_bytes());
        self.gathered.extend_from_slice(label.as_flattened());
        self.gathered.extend_from_slice(&own[..carried(own.len())]);
        let butterfly = Butterfly::new(&mut self.mesh, &self.partners, digest);
        let (agree, mut end) = (butterfly.gather(&mut self.gathered, &mut self.incoming)?, 0);
        while let ([rank, size, ..], _) = self.gathered[end..].as_chunks() {
            let [rank, size] = [rank, size].map(|word| u64::from_ne_bytes(*word) as usize);
            let start = end + LABEL_BYTES;
            end = start + carried(size);
            (self.values[rank], self.sizes[rank]) = (start..end, size);
        }
        Ok(agree)
    }

    /// If the ranks disagree, they all know it, and only now tell each other their calls in words.
    fn confirm(&mut self, agree: bool) -> Result<(), Fault> {
        if agree {
            return Ok(());
        }
        let mut own = [0; Header::BYTES];
        Header::write(&mut own, &self.call, 0);
        let heard_all = self.gather_small(Header::digest_of("the comparison of the calls"), &own)?;
        let cause = heard_all.then(|| {
            let headers: Vec<_> =
                self.values.iter().map(|value| Header(&self.gathered[value.clone()])).collect();
            Header::disagreement(&headers, self.world.rank(), &self.call)
        });
        Err(Fault::Disagreement(cause.flatten().unwrap_or_else(|| "the ranks disagree".to_owned())))
    }
}

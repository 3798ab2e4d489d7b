//! Bytes that can be read at any position: in a file, or in pieces of someone else's memory.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

pub type Piece = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// Clones share the bytes, and each reader has its own position.
#[derive(Clone)]
pub enum Pieces {
    File(Arc<File>),
    Memory(Arc<[Piece]>),
}

impl Pieces {
    pub fn new(pieces: Vec<Piece>) -> Self {
        Self::Memory(pieces.into())
    }

    pub fn length(&self) -> io::Result<u64> {
        match self {
            Self::File(file) => Ok(file.metadata()?.len()),
            Self::Memory(pieces) => Ok(pieces.iter().map(|piece| (**piece).as_ref().len() as u64).sum()),
        }
    }

    pub fn read_from(&self, position: u64) -> PieceReader {
        PieceReader { pieces: self.clone(), position }
    }

    fn read_at(&self, buffer: &mut [u8], mut position: u64) -> io::Result<usize> {
        let pieces = match self {
            Self::File(file) => return file.read_at(buffer, position),
            Self::Memory(pieces) => pieces,
        };
        for bytes in pieces.iter().map(|piece| (**piece).as_ref()) {
            match position.checked_sub(bytes.len() as u64) {
                Some(beyond) => position = beyond,
                None => return (&bytes[position as usize..]).read(buffer),
            }
        }
        Ok(0)
    }
}

pub struct PieceReader {
    pieces: Pieces,
    position: u64,
}

impl Read for PieceReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.pieces.read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

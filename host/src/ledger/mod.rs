//! The ledger: runs and their chunks.

mod chunk;

pub use chunk::{Chunk, ChunkState};

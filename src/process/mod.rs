//! Child processes: spawning, process groups and the reaper.

mod child;
mod descendants;
pub mod reaper;

pub use self::{
    child::{ChildProcess, SpawnError},
    reaper::Reaper,
};

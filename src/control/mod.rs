//! Administrative operations that do not depend on how they are invoked or displayed.

pub mod blocks;
pub mod diagnosis;
mod fixes;
pub mod keys;

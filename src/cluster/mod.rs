//! Cluster membership: which replicas are alive, and which replica owns each caller.

mod membership;
mod owner_cache;
mod replica;

pub use self::{
    membership::{Membership, OwnerError},
    replica::Replica,
};

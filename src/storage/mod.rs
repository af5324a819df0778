//! State that processes share: the state directory and, in a cluster, Redis.

pub mod blocks;
mod bucket;
mod bucket_file;
mod error;
mod eviction;
mod filesystem;
mod permit_table;
mod permits;
mod redis;
mod seal;
mod seal_key;
mod sealed_value;
mod secrets;
mod state_directory;

pub use self::{
    bucket::{LimitCharge, TokenBucket, unix_time_nanos},
    bucket_file::BucketFile,
    error::StorageError,
    eviction::select_eviction_index,
    filesystem::{create_private_directory, list_file_names, private_file_options},
    permits::ClusterPermits,
    redis::{RECOVERY_GRACE_PERIOD, RedisClient, flush_background_commands},
    seal::{Purpose, Sealer, random_bytes},
    seal_key::load_sealer_or_ephemeral,
    sealed_value::{SealedValue, ValueRevision},
    secrets::SecretStore,
    state_directory::StateDirectory,
};

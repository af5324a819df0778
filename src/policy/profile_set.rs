//! The profiles that apply to a caller at one endpoint.

use crate::{
    auth::{Caller, CallerKind},
    config::{Filter, Profile, ServerConfig},
};

/// Callers with equal profile sets share a view. A profile is identified by its index in the
/// configuration.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum ProfileSet {
    /// The configuration has no profiles.
    Unrestricted,
    /// At `/mcp`: every profile that is open to the caller, which may be none.
    Union(Vec<usize>),
    /// At `/mcp/PROFILE`.
    Profile(usize),
}

impl ProfileSet {
    /// Returns `None` if `requested_profile` does not exist or is not open to the caller.
    pub fn for_caller(
        caller: &Caller,
        requested_profile: Option<&str>,
        profiles: &[Profile],
    ) -> Option<ProfileSet> {
        let is_open = |profile: &Profile| {
            caller.kind == CallerKind::Local
                || caller.is_in_any_group(&profile.groups)
                    && caller.profiles.as_ref().is_none_or(|names| names.contains(&profile.name))
        };
        match requested_profile {
            Some(name) => profiles
                .iter()
                .position(|profile| profile.name == name && is_open(profile))
                .map(ProfileSet::Profile),
            None if profiles.is_empty() && caller.profiles.is_none() => {
                Some(ProfileSet::Unrestricted)
            }
            None => Some(ProfileSet::Union(
                (0..profiles.len()).filter(|&index| is_open(&profiles[index])).collect(),
            )),
        }
    }

    /// Returns the members of this set, or `None` if it is unrestricted.
    pub fn profiles<'a>(&self, all_profiles: &'a [Profile]) -> Option<Vec<&'a Profile>> {
        match self {
            ProfileSet::Unrestricted => None,
            ProfileSet::Union(indexes) => {
                Some(indexes.iter().map(|&index| &all_profiles[index]).collect())
            }
            ProfileSet::Profile(index) => Some(vec![&all_profiles[*index]]),
        }
    }

    /// Returns the server's filter, with the filter of each member in `any_of`.
    pub fn build_filter(&self, server: &ServerConfig, all_profiles: &[Profile]) -> Filter {
        let any_of = self.profiles(all_profiles).map(|profiles| {
            profiles.iter().map(|profile| profile.filter_for_server(&server.name)).collect()
        });
        Filter { any_of, ..server.filter.clone() }
    }
}

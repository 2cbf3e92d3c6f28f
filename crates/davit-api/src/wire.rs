//! Reading objects. Each becomes a domain type once, and only the fields that a decision needs are ever allocated.

pub use crate::{
    cluster::{
        declared::{DeclaredDeployment, DeclaredStatefulSet},
        manifest::ListedOwner,
        owner::{decode_owner, scalable_plural},
    },
    jobs::vpa::metrics::UsageReader,
    kernel::{
        kind::{Kind, List, Page, Undecodable, WatchEvent, decode_event, decode_page},
        lease::Lease,
    },
};

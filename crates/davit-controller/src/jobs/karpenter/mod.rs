//! `--karpenter`: the watch on NodeClaims, and the permission to delete them.

use davit_core::{cluster::NodeClaim, jobs::karpenter::KarpenterMode};

use crate::{
    Environment,
    runtime::{
        access::Permission,
        watch::{Watch, Watches},
    },
};

pub(super) fn watches<'a>(mode: KarpenterMode, watches: &Watches, env: &'a Environment) -> Vec<Watch<'a>> {
    if mode == KarpenterMode::Off { Vec::new() } else { vec![watches.all::<NodeClaim>(env)] }
}

pub(super) fn permissions(mode: KarpenterMode) -> Vec<Permission> {
    if mode != KarpenterMode::Replace {
        return Vec::new();
    }
    ["list", "watch", "delete"].map(|verb| (verb, "karpenter.sh", "nodeclaims")).into()
}

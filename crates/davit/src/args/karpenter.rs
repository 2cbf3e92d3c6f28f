//! The flag for nodes that Karpenter owns.

use davit_core::jobs::karpenter::KarpenterMode;

use super::values::{self, cleaned};

/// How davit shares a drain with Karpenter.
#[derive(clap::Args)]
#[command(next_help_heading = "Karpenter")]
pub struct KarpenterArgs {
    /// On a node that has a NodeClaim: assist leaves eviction to Karpenter, replace also deletes the NodeClaim, and off drains it like any other
    #[arg(long, value_name = "MODE", default_value = "assist", value_parser = cleaned(mode))]
    pub karpenter: KarpenterMode,
}

fn mode(value: &str) -> Result<KarpenterMode, &'static str> {
    values::stance(value, KarpenterMode::Assist, KarpenterMode::Replace, KarpenterMode::Off)
}

//! The flags for the lifecycle hooks of Auto Scaling groups.

use davit_core::disruption::HookSettings;
use jiff::SignedDuration;

use super::values::{self, cleaned};

/// How hooks are kept alive and completed.
#[derive(clap::Args)]
#[command(next_help_heading = "Lifecycle hooks")]
pub struct HookArgs {
    /// The hooks that davit completes, with commas, or * for any. By default a group's only hook, and any that is named for a drain
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = cleaned(values::parsed::<String>))]
    lifecycle_hook_names: Vec<String>,
    /// Time between heartbeats. By default half of the hook's time-out, or 20s if that cannot be looked up
    #[arg(long, value_name = "DURATION", value_parser = cleaned(interval))]
    heartbeat_interval: Option<SignedDuration>,
    /// How long after its notice a hook is kept alive; 0 sends no heartbeat.
    ///
    /// Cancelling the NodeDisruption stops the heartbeats, and leaves the hook to time out.
    #[arg(long, value_name = "DURATION", default_value = "48h", value_parser = cleaned(values::duration))]
    heartbeat_until: SignedDuration,
    /// How long to wait between the last pod's leaving and completing a terminate hook
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = cleaned(values::duration))]
    complete_lifecycle_action_delay_seconds: SignedDuration,
    /// Complete the hook of an instance that has no Node, if it has --managed-tag.
    ///
    /// A terminate hook first waits 30 s for a Node. If a Node is deleted in mid-drain, its hook is completed
    /// whatever its tags.
    #[arg(long)]
    delete_sqs_msg_if_node_not_found: bool,
    /// Take a hook's time-out, counted from its notice, as a hard deadline
    #[arg(long)]
    hook_timeout_overrides_pdbs: bool,
}

fn interval(value: &str) -> Result<SignedDuration, String> {
    let interval = values::duration(value)?;
    if interval.as_secs() >= 1 {
        Ok(interval)
    } else {
        Err("write at least 1s, or --heartbeat-until=0 for no heartbeat".into())
    }
}

impl HookArgs {
    /// An empty name, such as a trailing comma leaves, names no hook.
    pub fn settings(&self) -> HookSettings {
        HookSettings {
            completes_without_node: self.delete_sqs_msg_if_node_not_found,
            heartbeat_interval: self.heartbeat_interval,
            heartbeat_until: self.heartbeat_until,
            completion_delay: self.complete_lifecycle_action_delay_seconds,
            timeout_is_deadline: self.hook_timeout_overrides_pdbs,
            names: self.lifecycle_hook_names.iter().filter(|name| !name.is_empty()).cloned().collect(),
        }
    }
}

//! The flags for asking an autoscaler for the room that a voluntary drain lacks.

use davit_core::disruption::RoomSettings;

use super::values::{self, cleaned};

/// How room is asked for.
#[derive(clap::Args)]
#[command(next_help_heading = "Asking for room")]
pub struct RoomArgs {
    /// While a voluntary drain waits for room, have pods in davit's namespace ask an autoscaler for it.
    ///
    /// This needs create and delete on pods there. A request stands for 10 minutes, and is made again 20 minutes later.
    #[arg(long, default_value = "true")]
    placeholders: bool,
    /// The image that those pods run
    #[arg(long, value_name = "IMAGE", default_value = RoomSettings::PAUSE_IMAGE, value_parser = cleaned(values::parsed::<String>))]
    placeholder_image: String,
    /// Their PriorityClass, which should have the value -10 and never preempt. By default each has that of its pod.
    ///
    /// cluster-autoscaler adds no node for a lower value. Without such a class no pod can take a placeholder's room, so
    /// davit gives that room up itself while a displaced pod is waiting for a node.
    #[arg(long, value_name = "NAME", value_parser = cleaned(values::parsed::<String>))]
    placeholder_priority_class: Option<String>,
}

impl RoomArgs {
    /// An empty value stands for the default.
    pub fn settings(&self) -> RoomSettings {
        let image = if self.placeholder_image.is_empty() {
            RoomSettings::PAUSE_IMAGE
        } else {
            &self.placeholder_image
        };
        let class = self.placeholder_priority_class.as_ref().filter(|name| !name.is_empty());
        RoomSettings {
            makes_placeholders: self.placeholders,
            placeholder_image: image.to_owned(),
            placeholder_priority_class: class.map(|name| name.to_ascii_lowercase()),
            ..RoomSettings::default()
        }
    }
}

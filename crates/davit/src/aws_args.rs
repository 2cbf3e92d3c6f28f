//! The flags of `davit run` that concern AWS: its queue, its tags and its lifecycle hooks.

use std::sync::Arc;

use anyhow::{Result, ensure};
use davit_cloud::{Aws, AwsOptions, Fleet, OnDemand, Queue, Sqs};
use davit_core::{
    disruption::{DisruptionSettings, HookSettings},
    jobs::{Settings, notices::NoticeSettings},
};
use jiff::SignedDuration;

use crate::flags;

#[derive(clap::Args)]
#[command(next_help_heading = "Notices")]
pub struct AwsArgs {
    /// The SQS queue that AWS's notices arrive on
    #[arg(long, value_name = "URL", value_parser = flags::url)]
    pub queue_url: Option<String>,
    /// With --dry-run, a queue that nothing else reads. Without one, a dry run only peeks at --queue-url, and may miss notices
    #[arg(long, value_name = "URL", value_parser = flags::url)]
    dry_run_queue_url: Option<String>,
    /// The region. By default the one in the queue's URL, then the AWS SDK's
    #[arg(long, value_name = "REGION", value_parser = flags::object_name)]
    aws_region: Option<String>,
    /// Where to reach AWS, in place of its public endpoints. AWS_ENDPOINT_URL works too
    #[arg(long, value_name = "URL", value_parser = flags::url)]
    aws_endpoint: Option<String>,
    /// Also ask EC2 for scheduled maintenance, once a minute
    #[arg(long)]
    pub poll_instance_status: bool,
    /// Act only on instances that have --managed-tag
    #[arg(long)]
    check_tag_before_draining: bool,
    /// The key of the tag that marks an instance as this cluster's
    #[arg(long, value_name = "KEY", default_value = "aws-node-termination-handler/managed", value_parser = tag_key)]
    managed_tag: String,

    /// Time between heartbeats. By default half of the hook's time-out, or 20s if that cannot be looked up
    #[arg(long, value_name = "DURATION", value_parser = interval, help_heading = "Lifecycle hooks")]
    heartbeat_interval: Option<SignedDuration>,
    /// How long after its notice a hook is kept alive; 0 sends no heartbeat
    #[arg(long, value_name = "DURATION", default_value = "48h", value_parser = flags::duration, help_heading = "Lifecycle hooks")]
    heartbeat_until: SignedDuration,
    /// How long to wait between the last pod's leaving and completing a terminate hook
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = flags::duration, help_heading = "Lifecycle hooks")]
    complete_lifecycle_action_delay_seconds: SignedDuration,
    /// Complete the hook of an instance that has no Node, if it has --managed-tag
    #[arg(long, help_heading = "Lifecycle hooks")]
    delete_sqs_msg_if_node_not_found: bool,
    /// Take a hook's time-out, counted from its notice, as a hard deadline
    #[arg(long, help_heading = "Lifecycle hooks")]
    hook_timeout_overrides_pdbs: bool,
    /// The hooks that davit completes, with commas, or * for any. By default a group's only hook, and any that is named for a drain
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "Lifecycle hooks")]
    lifecycle_hook_names: Vec<String>,
}

fn tag_key(value: &str) -> Result<String, &'static str> {
    let key = flags::trimmed(value);
    if (1..=128).contains(&key.chars().count()) {
        Ok(key.into())
    } else {
        Err("a tag's key has 1 to 128 characters")
    }
}

fn interval(value: &str) -> Result<SignedDuration, String> {
    let interval = flags::duration(value)?;
    if interval.as_secs() >= 1 {
        Ok(interval)
    } else {
        Err("write at least 1s, or --heartbeat-until=0 for no heartbeat".into())
    }
}

impl AwsArgs {
    /// The defaults, with what these flags set.
    pub fn settings(&self) -> Settings {
        Settings {
            notices: NoticeSettings {
                checks_tag: self.check_tag_before_draining,
                managed_tag: self.managed_tag.as_str().into(),
                ..NoticeSettings::default()
            },
            disruption: DisruptionSettings {
                hooks: HookSettings {
                    completes_without_node: self.delete_sqs_msg_if_node_not_found,
                    heartbeat_interval: self.heartbeat_interval,
                    heartbeat_until: self.heartbeat_until,
                    completion_delay: self.complete_lifecycle_action_delay_seconds,
                    timeout_is_deadline: self.hook_timeout_overrides_pdbs,
                    names: self
                        .lifecycle_hook_names
                        .iter()
                        .map(|name| flags::trimmed(name).to_owned())
                        .filter(|name| !name.is_empty())
                        .collect(),
                },
                ..DisruptionSettings::default()
            },
            ..Settings::default()
        }
    }

    /// The queue that is a dry run's own, if this is one.
    pub fn own_queue(&self, is_dry_run: bool) -> Result<Option<&String>> {
        let own = self.dry_run_queue_url.as_ref().filter(|_| is_dry_run);
        let is_real = |url: &str| {
            Some(url.trim_end_matches('/')) == self.queue_url.as_deref().map(|it| it.trim_end_matches('/'))
        };
        ensure!(
            !own.is_some_and(|url| is_real(url)),
            "--dry-run-queue-url is the same as --queue-url; a dry run would hide that queue's notices from the tool that drains."
        );
        Ok(own)
    }

    /// Nothing looks for AWS unless a flag, a policy or a record asks for it.
    pub async fn connect(
        &self,
        is_dry_run: bool,
    ) -> Result<(Option<Arc<dyn Queue>>, Option<Arc<dyn Fleet>>)> {
        let own = self.own_queue(is_dry_run)?;
        let url = own.or(self.queue_url.as_ref());
        let options = AwsOptions {
            region: self.aws_region.clone(),
            endpoint: self.aws_endpoint.clone(),
            queue_url: url.cloned(),
        };
        if url.is_none() && !self.poll_instance_status {
            return Ok((None, Some(Arc::new(OnDemand::new(options)))));
        }
        let aws = Arc::new(Aws::connect(options).await?);
        let queue = url.map(|url| {
            let queue = Sqs::new(aws.clone(), url.clone());
            Arc::new(if is_dry_run && own.is_none() { queue.peeking() } else { queue }) as Arc<dyn Queue>
        });
        Ok((queue, Some(aws)))
    }
}

//! The flags for AWS's notices: the queue that they arrive on, and which instances are this cluster's.

use anyhow::{Result, ensure};
use davit_core::jobs::notices::NoticeSettings;

use super::{
    help::COMMON,
    values::{self, cleaned},
};

/// The flags of the notices job.
#[derive(clap::Args)]
#[command(next_help_heading = "Notices from AWS")]
pub struct NoticeArgs {
    /// The SQS queue that AWS's notices arrive on
    #[arg(long, value_name = "URL", value_parser = cleaned(values::url), help_heading = COMMON)]
    pub queue_url: Option<String>,
    /// With --dry-run, a queue that nothing else reads. Without one, a dry run only peeks at --queue-url, and may miss notices
    #[arg(long, value_name = "URL", value_parser = cleaned(values::url))]
    dry_run_queue_url: Option<String>,
    /// The region. By default the one in the queue's URL, then the AWS SDK's
    #[arg(long, value_name = "REGION", value_parser = cleaned(values::object_name))]
    pub aws_region: Option<String>,
    /// Where to reach AWS, in place of its public endpoints. AWS_ENDPOINT_URL works too.
    ///
    /// AWS_USE_FIPS_ENDPOINT, AWS_USE_DUALSTACK_ENDPOINT and credentials work as in the AWS SDKs. To trust a private
    /// authority, name a bundle in SSL_CERT_FILE.
    #[arg(long, value_name = "URL", value_parser = cleaned(values::url))]
    pub aws_endpoint: Option<String>,
    /// Also ask EC2 for scheduled maintenance, once a minute
    #[arg(long)]
    pub poll_instance_status: bool,
    /// Act only on instances that have --managed-tag
    #[arg(long)]
    check_tag_before_draining: bool,
    /// The key of the tag that marks an instance as this cluster's
    #[arg(long, value_name = "KEY", default_value = "aws-node-termination-handler/managed", value_parser = cleaned(tag_key))]
    managed_tag: String,
}

fn tag_key(key: &str) -> Result<String, &'static str> {
    if (1..=128).contains(&key.chars().count()) {
        Ok(key.into())
    } else {
        Err("a tag's key has 1 to 128 characters")
    }
}

impl NoticeArgs {
    /// Which notices are this cluster's.
    pub fn settings(&self) -> NoticeSettings {
        NoticeSettings {
            checks_tag: self.check_tag_before_draining,
            managed_tag: self.managed_tag.as_str().into(),
        }
    }

    /// The queue that a dry run has to itself. It is an error for that to be the real queue.
    pub fn own_queue(&self, is_dry_run: bool) -> Result<Option<&String>> {
        if !is_dry_run {
            return Ok(None);
        }
        if let (Some(own), Some(real)) = (&self.dry_run_queue_url, &self.queue_url) {
            ensure!(
                own.trim_end_matches('/') != real.trim_end_matches('/'),
                "--dry-run-queue-url is the same as --queue-url; a dry run would hide that queue's notices from the tool that drains."
            );
        }
        Ok(self.dry_run_queue_url.as_ref())
    }
}

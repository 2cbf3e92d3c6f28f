//! The controller's clients of AWS: the queue of notices, and EC2 with Auto Scaling.

use std::sync::Arc;

use anyhow::Result;
use davit_cloud::{Aws, AwsOptions, Fleet, OnDemand, Queue, Sqs};

use crate::args::notices::NoticeArgs;

/// Nothing looks for AWS unless a flag, a policy or a record asks for it.
pub async fn connect(
    args: &NoticeArgs,
    is_dry_run: bool,
) -> Result<(Option<Arc<dyn Queue>>, Option<Arc<dyn Fleet>>)> {
    let own = args.own_queue(is_dry_run)?;
    let url = own.or(args.queue_url.as_ref());
    let options = AwsOptions {
        region: args.aws_region.clone(),
        endpoint: args.aws_endpoint.clone(),
        queue_url: url.cloned(),
    };
    if url.is_none() && !args.poll_instance_status {
        return Ok((None, Some(Arc::new(OnDemand::new(options)))));
    }
    let aws = Arc::new(Aws::connect(options).await?);
    let queue = url.map(|url| {
        let queue = Sqs::new(aws.clone(), url.clone());
        Arc::new(if is_dry_run && own.is_none() { queue.peeking() } else { queue }) as Arc<dyn Queue>
    });
    Ok((queue, Some(aws)))
}

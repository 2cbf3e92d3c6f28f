//! Amazon SQS.

use std::{error::Error, sync::Arc};

use aws_sdk_sqs::{
    Client,
    error::{ProvideErrorMetadata, SdkError},
    types::{DeleteMessageBatchRequestEntry, MessageSystemAttributeName, QueueAttributeName},
};
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;

use super::{Aws, causes, explain, no_credentials, rejects_credentials, unanswered};
use crate::{BATCH_MAX, CloudError, Delivery, Queue, VISIBILITY_SECONDS, WAIT_SECONDS};

/// One SQS queue.
pub struct Sqs {
    aws: Arc<Aws>,
    url: String,
    only_peeks: bool,
}

impl Sqs {
    /// The queue at this URL. Nothing is called until the first receive.
    pub fn new(aws: Arc<Aws>, url: String) -> Self {
        Self { aws, url, only_peeks: false }
    }

    /// Leaves each message visible, for a dry run on a queue that another tool may be reading.
    pub fn peeking(self) -> Self {
        Self { only_peeks: true, ..self }
    }

    /// Fails if the queue has a dead-letter queue. Even a receive that hides nothing counts towards moving its message
    /// there.
    async fn ensure_no_redrive(&self) -> Result<(), CloudError> {
        let request = self.client().get_queue_attributes().queue_url(&self.url);
        let output = request.attribute_names(QueueAttributeName::RedrivePolicy).send().await;
        let output = self.checked("sqs:GetQueueAttributes", output).await?;
        let policy = output.attributes.unwrap_or_default().remove(&QueueAttributeName::RedrivePolicy);
        if policy.is_none_or(|policy| policy.is_empty()) {
            return Ok(());
        }
        let message = format!(
            "A dry run does not read {}, as each look would move its notices closer to the dead-letter queue; \
             give it a queue of its own with --dry-run-queue-url.",
            self.url
        );
        Err(CloudError { message, needs_fixing: true, is_throttled: false })
    }

    async fn checked<T, E: Error + ProvideErrorMetadata + 'static>(
        &self,
        permission: &str,
        output: Result<T, SdkError<E>>,
    ) -> Result<T, CloudError> {
        if output.as_ref().is_err_and(blames_credentials) {
            self.aws.reopen().await;
        }
        output.map_err(|error| self.explain(permission, &error))
    }

    fn client(&self) -> Client {
        self.aws.session().sqs.clone()
    }

    async fn receive_batch(&self) -> Result<Vec<Delivery>, CloudError> {
        if self.only_peeks {
            self.ensure_no_redrive().await?;
        }
        let request = self
            .client()
            .receive_message()
            .queue_url(&self.url)
            .message_system_attribute_names(MessageSystemAttributeName::SentTimestamp);
        let request = request
            .max_number_of_messages(BATCH_MAX as i32)
            .wait_time_seconds(WAIT_SECONDS.into())
            .visibility_timeout(if self.only_peeks { 0 } else { VISIBILITY_SECONDS.into() });
        let output = self.checked("sqs:ReceiveMessage", request.send().await).await?;
        let deliveries = output.messages.into_iter().flatten().filter_map(|message| {
            let sent = message
                .attributes
                .as_ref()
                .and_then(|attributes| attributes.get(&MessageSystemAttributeName::SentTimestamp));
            Some(Delivery {
                sent_at: sent.and_then(|millis| Timestamp::from_millisecond(millis.parse().ok()?).ok()),
                id: message.message_id?,
                receipt: message.receipt_handle?,
                body: message.body.unwrap_or_default(),
            })
        });
        Ok(deliveries.collect())
    }

    async fn delete_batch(&self, receipts: Vec<String>) -> Result<Vec<Result<(), CloudError>>, CloudError> {
        const PERMISSION: &str = "sqs:DeleteMessage";
        let ids: Vec<_> = (0..receipts.len()).map(|index| index.to_string()).collect();
        let entries = ids.iter().zip(receipts).filter_map(|(id, receipt)| {
            DeleteMessageBatchRequestEntry::builder().id(id).receipt_handle(receipt).build().ok()
        });
        let request =
            self.client().delete_message_batch().queue_url(&self.url).set_entries(Some(entries.collect()));
        let output = request.send().await.map_err(|error| self.explain(PERMISSION, &error))?;
        // A call that succeeds can still fail for single entries, and one that it does not mention is not done.
        let result = |id: &String| match output.failed.iter().find(|entry| entry.id == *id) {
            None if output.successful.iter().any(|entry| entry.id == *id) => Ok(()),
            failure => Err(self.explain_code(
                PERMISSION,
                failure.map_or("no result", |entry| &entry.code),
                failure.and_then(|entry| entry.message()),
            )),
        };
        Ok(ids.iter().map(result).collect())
    }

    fn explain<E: Error + ProvideErrorMetadata + 'static>(
        &self,
        permission: &str,
        error: &SdkError<E>,
    ) -> CloudError {
        if let Some(code) = error.code() {
            return self.explain_code(permission, code, error.message());
        }
        if blames_credentials(error) {
            no_credentials(error)
        } else {
            unanswered(permission, &self.url, error)
        }
    }

    fn explain_code(&self, permission: &str, code: &str, detail: Option<&str>) -> CloudError {
        let url = &self.url;
        let is_any = |parts: &[&str]| parts.iter().any(|part| code.contains(part));
        let advice = if is_any(&["NonExistentQueue", "QueueDoesNotExist", "InvalidAddress"]) {
            format!("The queue {url} does not exist; create it, or correct --queue-url and the region.")
        } else if is_any(&["Kms", "KMS"]) && !is_any(&["Throttl"]) {
            format!(
                "The key of the queue {url} cannot be used ({code}); enable it, and allow kms:Decrypt on it in davit's IAM role."
            )
        } else {
            return explain(&format!("{permission} on {url}"), code, detail);
        };
        CloudError { message: advice, needs_fixing: true, is_throttled: false }
    }
}

impl Queue for Sqs {
    fn receive(&self) -> BoxFuture<'_, Result<Vec<Delivery>, CloudError>> {
        self.receive_batch().boxed()
    }

    fn only_peeks(&self) -> bool {
        self.only_peeks
    }

    fn delete(
        &self,
        receipts: Vec<String>,
    ) -> BoxFuture<'_, Result<Vec<Result<(), CloudError>>, CloudError>> {
        self.delete_batch(receipts).boxed()
    }
}

fn blames_credentials<E: Error + ProvideErrorMetadata + 'static>(error: &SdkError<E>) -> bool {
    match error.code() {
        Some(code) => rejects_credentials(code),
        None => causes(error).any(|cause| cause.contains("credential")),
    }
}

/// Finds a label such as `eu-west-1` or `us-gov-east-1` in the URL's host.
pub(super) fn region_in(queue_url: &str) -> Option<String> {
    let host = queue_url.split_once("://")?.1.split('/').next()?.to_ascii_lowercase();
    let is_region = |label: &&str| {
        label.rsplit_once('-').is_some_and(|(area, number)| {
            number.parse::<u8>().is_ok()
                && area.contains('-')
                && area.bytes().all(|byte| byte == b'-' || byte.is_ascii_lowercase())
        })
    };
    if !host.contains(".amazonaws.") && !host.ends_with(".api.aws") {
        return None;
    }
    host.split('.').find(is_region).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::region_in;

    #[test]
    fn the_region_is_read_from_every_form_of_queue_url() {
        for (url, region) in [
            ("https://sqs.eu-west-1.amazonaws.com/123456789012/a-b-1", Some("eu-west-1")),
            ("https://US-GOV-EAST-1.queue.amazonaws.com/1/q", Some("us-gov-east-1")),
            ("https://vpce-0a1-b2.sqs.cn-north-1.vpce.amazonaws.com.cn/1/q", Some("cn-north-1")),
            ("http://my-queue-1.test/1/q", None),
            ("http://127.0.0.1:9/1/eu-west-1", None),
        ] {
            assert_eq!(region_in(url).as_deref(), region, "{url}");
        }
    }
}

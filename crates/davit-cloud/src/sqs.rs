//! Amazon SQS, with credentials, region and endpoint found as the AWS SDKs find them.

use std::{
    error::Error,
    sync::{Mutex, MutexGuard, PoisonError},
};

use aws_config::{BehaviorVersion, Region, retry::RetryConfig};
use aws_sdk_sqs::{
    Client,
    config::SharedHttpClient,
    error::{ProvideErrorMetadata, SdkError},
    types::{DeleteMessageBatchRequestEntry, MessageSystemAttributeName},
};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;

use crate::{BATCH_MAX, Delivery, Queue, QueueError, VISIBILITY_SECONDS, WAIT_SECONDS};

/// Parts of the error codes with which AWS rejects credentials.
const REJECTED_CREDENTIALS: [&str; 4] = ["Token", "Signature", "UnrecognizedClient", "InvalidSecurity"];

pub struct SqsOptions {
    pub queue_url: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

pub struct Sqs {
    client: Mutex<Client>,
    http: SharedHttpClient,
    options: SqsOptions,
}

impl Sqs {
    pub async fn connect(options: SqsOptions) -> Result<Self, QueueError> {
        let http = aws_smithy_http_client::Builder::new().build_with_connector_fn(|settings, components| {
            let mut builder = aws_smithy_http_client::Connector::builder();
            builder.set_connector_settings(settings.cloned());
            builder.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
            let proxy = aws_smithy_http_client::proxy::ProxyConfig::from_env();
            builder.proxy_config(proxy).tls_provider(Provider::Rustls(CryptoMode::Ring)).build()
        });
        let client = new_client(&options, &http).await;
        if client.config().region().is_none() {
            let message = "The queue's URL names no AWS region; pass --aws-region or set AWS_REGION.".into();
            return Err(QueueError { message, needs_fixing: true });
        }
        Ok(Self { client: Mutex::new(client), http, options })
    }

    fn client(&self) -> MutexGuard<'_, Client> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn receive_batch(&self) -> Result<Vec<Delivery>, QueueError> {
        let request = self
            .client()
            .receive_message()
            .queue_url(&self.options.queue_url)
            .message_system_attribute_names(MessageSystemAttributeName::SentTimestamp);
        let request = request
            .max_number_of_messages(BATCH_MAX as i32)
            .wait_time_seconds(WAIT_SECONDS.into())
            .visibility_timeout(VISIBILITY_SECONDS.into());
        let output = request.send().await;
        // The SDK reads its credential files once, so only a new client sees them appear or change.
        if output.as_ref().is_err_and(blames_credentials) {
            let client = new_client(&self.options, &self.http).await;
            *self.client() = client;
        }
        let output = output.map_err(|error| self.explain("sqs:ReceiveMessage", &error))?;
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

    async fn delete_batch(&self, receipts: Vec<String>) -> Result<Vec<Result<(), QueueError>>, QueueError> {
        const PERMISSION: &str = "sqs:DeleteMessage";
        let ids: Vec<_> = (0..receipts.len()).map(|index| index.to_string()).collect();
        let entries = ids.iter().zip(receipts).filter_map(|(id, receipt)| {
            DeleteMessageBatchRequestEntry::builder().id(id).receipt_handle(receipt).build().ok()
        });
        let request = self
            .client()
            .delete_message_batch()
            .queue_url(&self.options.queue_url)
            .set_entries(Some(entries.collect()));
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
    ) -> QueueError {
        if let Some(code) = error.code() {
            return self.explain_code(permission, code, error.message());
        }
        let root = causes(error).last().unwrap_or_default();
        let root = root.lines().next().unwrap_or_default().trim_end_matches(". Attempted:");
        if blames_credentials(error) {
            let message = format!(
                "No AWS credentials could be loaded ({root}); give davit's service account an IAM role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            );
            return QueueError { message, needs_fixing: true };
        }
        QueueError {
            message: format!(
                "SQS did not answer {permission} ({root}); check the network path to {}.",
                self.options.queue_url
            ),
            needs_fixing: false,
        }
    }

    fn explain_code(&self, permission: &str, code: &str, detail: Option<&str>) -> QueueError {
        let url = &self.options.queue_url;
        let is_any = |parts: &[&str]| parts.iter().any(|part| code.contains(part));
        let advice = if is_any(&["NonExistentQueue", "QueueDoesNotExist", "InvalidAddress"]) {
            format!("The queue {url} does not exist; create it, or correct --queue-url and the region.")
        } else if is_any(&["Kms", "KMS"]) && !is_any(&["Throttl"]) {
            format!(
                "The key of the queue {url} cannot be used ({code}); enable it, and allow kms:Decrypt on it in davit's IAM role."
            )
        } else if is_any(&["AccessDenied"]) {
            format!("AWS denies {permission} on {url}; allow it in davit's IAM role.")
        } else if is_any(&REJECTED_CREDENTIALS) {
            // The detail of these can quote the request's session token.
            format!(
                "AWS rejects davit's credentials ({code}); check its IAM role or keys, and this machine's clock."
            )
        } else {
            let detail: String = detail.unwrap_or_default().chars().take(200).collect();
            return QueueError {
                message: format!("{permission} on {url} failed: {code:?} {detail:?}"),
                needs_fixing: false,
            };
        };
        QueueError { message: advice, needs_fixing: true }
    }
}

impl Queue for Sqs {
    fn receive(&self) -> BoxFuture<'_, Result<Vec<Delivery>, QueueError>> {
        self.receive_batch().boxed()
    }

    fn delete(
        &self,
        receipts: Vec<String>,
    ) -> BoxFuture<'_, Result<Vec<Result<(), QueueError>>, QueueError>> {
        self.delete_batch(receipts).boxed()
    }
}

async fn new_client(options: &SqsOptions, http: &SharedHttpClient) -> Client {
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .http_client(http.clone())
        .retry_config(RetryConfig::disabled());
    // A queue can be reached only in its own region, whichever region davit runs in.
    if let Some(region) = options.region.clone().or_else(|| region_in(&options.queue_url)) {
        loader = loader.region(Region::new(region));
    }
    if let Some(endpoint) = &options.endpoint {
        loader = loader.endpoint_url(endpoint);
    }
    Client::new(&loader.load().await)
}

fn blames_credentials<E: Error + ProvideErrorMetadata + 'static>(error: &SdkError<E>) -> bool {
    match error.code() {
        Some(code) => REJECTED_CREDENTIALS.iter().any(|part| code.contains(part)),
        None => causes(error).any(|cause| cause.contains("credential")),
    }
}

fn causes(error: &dyn Error) -> impl Iterator<Item = String> {
    std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string)
}

/// Finds a label such as `eu-west-1` or `us-gov-east-1` in the URL's host.
fn region_in(queue_url: &str) -> Option<String> {
    let host = queue_url.split_once("://")?.1.split('/').next()?.to_ascii_lowercase();
    let is_region = |label: &&str| {
        label.rsplit_once('-').is_some_and(|(area, number)| {
            number.parse::<u8>().is_ok()
                && area.contains('-')
                && area.bytes().all(|byte| byte == b'-' || byte.is_ascii_lowercase())
        })
    };
    host.split('.')
        .find(is_region)
        .filter(|_| host.contains(".amazonaws.") || host.ends_with(".api.aws"))
        .map(str::to_owned)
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

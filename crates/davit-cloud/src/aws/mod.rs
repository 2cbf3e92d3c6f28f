//! AWS, with credentials, region and endpoints found as its SDKs find them.

mod endpoint;
mod fleet;
mod group;
mod image;
mod on_demand;
mod query;
mod sqs;

use std::{
    collections::BTreeMap,
    error::Error,
    sync::{Mutex, MutexGuard, PoisonError},
};

use aws_config::{BehaviorVersion, Region, SdkConfig, retry::RetryConfig};
use aws_credential_types::Credentials;
use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::client::http::{SharedHttpClient, SharedHttpConnector};
pub use endpoint::public_endpoint;
pub use on_demand::OnDemand;
pub use sqs::Sqs;

use crate::CloudError;

/// Parts of the error codes with which AWS rejects credentials. Other codes name the tokens of pages.
const REJECTED_CREDENTIALS: [&str; 10] = [
    "ExpiredToken",
    "InvalidClientTokenId",
    "InvalidToken",
    "AuthenticationToken",
    "TokenRefreshRequired",
    "RequestExpired",
    "Signature",
    "UnrecognizedClient",
    "InvalidSecurity",
    "AuthFailure",
];
const THROTTLED: [&str; 3] = ["Throttl", "RequestLimitExceeded", "TooManyRequests"];

/// What the flags say about reaching AWS. The rest is found as the SDKs find it.
#[derive(Clone)]
pub struct AwsOptions {
    /// The region, in place of that of the queue's URL or of the environment.
    pub region: Option<String>,
    /// One URL for every service, in place of AWS's own.
    pub endpoint: Option<String>,
    /// The queue's URL, for the region that it names. A queue can be reached only in its own region, wherever davit
    /// runs.
    pub queue_url: Option<String>,
}

/// A client of EC2 and Auto Scaling, which also holds the session that [`Sqs`] uses.
pub struct Aws {
    options: AwsOptions,
    http: SharedHttpClient,
    /// For the calls that davit signs itself. Made on first use, as it holds a copy of every CA certificate.
    connector: std::sync::OnceLock<SharedHttpConnector>,
    session: Mutex<Session>,
    /// By a launch template's id and version, which never changes: whether it names its image through a parameter.
    has_image_alias: Mutex<BTreeMap<(String, String), bool>>,
}

struct Session {
    config: SdkConfig,
    sqs: aws_sdk_sqs::Client,
    credentials: Option<Credentials>,
}

impl Aws {
    /// Loads the configuration. It fails only if no region can be found, since credentials are loaded by the first
    /// call.
    pub async fn connect(options: AwsOptions) -> Result<Self, CloudError> {
        let http = aws_smithy_http_client::Builder::new().build_with_connector_fn(|settings, components| {
            let mut builder = Connector::builder();
            builder.set_connector_settings(settings.cloned());
            builder.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
            with_tls(builder)
        });
        let session = Session::open(&options, &http).await;
        if session.config.region().is_none() {
            let message =
                "No AWS region is set, and no queue's URL names one; pass --aws-region or set AWS_REGION.";
            return Err(CloudError { message: message.into(), needs_fixing: true, is_throttled: false });
        }
        Ok(Self {
            options,
            http,
            connector: std::sync::OnceLock::new(),
            session: Mutex::new(session),
            has_image_alias: Mutex::default(),
        })
    }

    fn session(&self) -> MutexGuard<'_, Session> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a new session. The SDK reads its credential files once, so only a new session sees them appear or change.
    async fn reopen(&self) {
        let session = Session::open(&self.options, &self.http).await;
        *self.session() = session;
    }
}

impl Session {
    async fn open(options: &AwsOptions, http: &SharedHttpClient) -> Self {
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(http.clone())
            .retry_config(RetryConfig::disabled());
        if let Some(region) = options.region.clone().or_else(|| sqs::region_in(options.queue_url.as_ref()?)) {
            loader = loader.region(Region::new(region));
        }
        if let Some(endpoint) = &options.endpoint {
            loader = loader.endpoint_url(endpoint);
        }
        let config = loader.load().await;
        Self { sqs: aws_sdk_sqs::Client::new(&config), config, credentials: None }
    }
}

fn with_tls(builder: aws_smithy_http_client::ConnectorBuilder) -> Connector {
    builder.proxy_config(ProxyConfig::from_env()).tls_provider(Provider::Rustls(CryptoMode::Ring)).build()
}

fn causes(error: &dyn Error) -> impl Iterator<Item = String> {
    std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string)
}

fn root_cause(error: &dyn Error) -> String {
    let root = causes(error).last().unwrap_or_default();
    root.lines().next().unwrap_or_default().trim_end_matches(". Attempted:").to_owned()
}

fn no_credentials(error: &dyn Error) -> CloudError {
    let message = format!(
        "No AWS credentials could be loaded ({}); give davit's service account an IAM role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
        root_cause(error)
    );
    CloudError { message, needs_fixing: true, is_throttled: false }
}

fn unanswered(permission: &str, target: &str, error: &dyn Error) -> CloudError {
    let message = format!(
        "AWS did not answer {permission} ({}); check the network path to {target}.",
        root_cause(error)
    );
    CloudError { message, needs_fixing: false, is_throttled: false }
}

fn rejects_credentials(code: &str) -> bool {
    REJECTED_CREDENTIALS.iter().any(|part| code.contains(part))
}

/// Explains an error code that any service may give. `attempt` is the permission, and what it was used on.
fn explain(attempt: &str, code: &str, detail: Option<&str>) -> CloudError {
    let advice = if code.contains("AccessDenied") || code == "UnauthorizedOperation" {
        format!("AWS denies {attempt}; allow it in davit's IAM role.")
    } else if rejects_credentials(code) {
        // The detail of these can quote the request's session token.
        format!(
            "AWS rejects davit's credentials ({code}); check its IAM role or keys, and this machine's clock."
        )
    } else {
        let detail: String = detail.unwrap_or_default().chars().take(200).collect();
        return CloudError {
            message: format!("{attempt} failed: {code:?} {detail:?}"),
            needs_fixing: false,
            is_throttled: THROTTLED.iter().any(|part| code.contains(part)),
        };
    };
    CloudError { message: advice, needs_fixing: true, is_throttled: false }
}

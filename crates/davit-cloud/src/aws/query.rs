//! AWS's Query protocol: a signed form in, XML out.
//!
//! EC2's SDK alone takes more memory to compile than a laptop has, and Auto Scaling speaks the same protocol.

use std::time::{Duration, SystemTime};

use aws_credential_types::{Credentials, provider::ProvideCredentials};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use aws_smithy_http_client::Connector;
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, SharedHttpConnector},
    orchestrator::HttpRequest,
};
use aws_smithy_types::{body::SdkBody, byte_stream::ByteStream};
use aws_types::service_config::ServiceConfigKey;
use roxmltree::{Document, Node};

use super::{
    Aws, endpoint::public_endpoint, explain, no_credentials, rejects_credentials, unanswered, with_tls,
};
use crate::CloudError;

const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
/// The most pages of one answer that are followed, so that a token that never ends cannot hold a call for ever.
const PAGES_MAX: usize = 200;
/// Credentials are loaded again this long before they expire, so that none runs out while a call is on its way.
const CREDENTIAL_MARGIN: Duration = Duration::from_secs(120);

pub(super) struct Service {
    /// As in its host name, its signatures and its IAM actions.
    pub name: &'static str,
    /// As in `AWS_ENDPOINT_URL_<ID>`.
    pub id: &'static str,
    pub version: &'static str,
}

pub(super) enum QueryError {
    /// The answer to a well-formed call about something that is not there, with its message.
    Invalid(String, CloudError),
    Other(CloudError),
}

impl From<QueryError> for CloudError {
    fn from(error: QueryError) -> Self {
        let (QueryError::Invalid(_, error) | QueryError::Other(error)) = error;
        error
    }
}

impl Aws {
    /// Makes the call, and gives its document's root to `read`.
    pub(super) async fn query<T>(
        &self,
        service: &Service,
        action: &str,
        fields: &[(String, &str)],
        read: impl FnOnce(Node<'_, '_>) -> T,
    ) -> Result<T, QueryError> {
        let (permission, endpoint) = (format!("{}:{action}", service.name), self.endpoint(service));
        let failed =
            |error: &dyn std::error::Error| QueryError::Other(unanswered(&permission, &endpoint, error));
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", service.version)])
            .extend_pairs(fields)
            .finish();
        let credentials = self.credentials().await.map_err(QueryError::Other)?;
        let request = self.signed(service, &endpoint, form, credentials).map_err(|error| failed(&*error))?;
        let connector =
            self.connector.get_or_init(|| SharedHttpConnector::new(with_tls(Connector::builder())));
        let response = connector.call(request).await.map_err(|error| failed(&error))?;
        let status = response.status();
        let body =
            ByteStream::new(response.into_body()).collect().await.map_err(|error| failed(&error))?.to_vec();
        let body = String::from_utf8_lossy(&body);
        let (code, detail) = match Document::parse(body.trim_start()) {
            Ok(document) if status.is_success() => return Ok(read(document.root_element())),
            Ok(document) => {
                let field = |name| {
                    document
                        .descendants()
                        .find(|node| node.tag_name().name() == name)
                        .and_then(|node| node.text())
                        .unwrap_or_default()
                        .to_owned()
                };
                (field("Code"), field("Message"))
            }
            Err(_) => (format!("HTTP {}", status.as_u16()), "the reply is not XML".to_owned()),
        };
        if rejects_credentials(&code) {
            self.reopen().await;
        }
        let error = explain(&permission, &code, Some(&detail));
        Err(if code == "ValidationError" || code.starts_with("InvalidInstanceID.") {
            QueryError::Invalid(detail, error)
        } else {
            QueryError::Other(error)
        })
    }

    /// Follows the pages until `read` has what it looks for. A page may be short, or empty, and still have a successor.
    pub(super) async fn find<T>(
        &self,
        service: &Service,
        action: &str,
        fields: &[(String, &str)],
        mut read: impl FnMut(Node<'_, '_>) -> Option<T>,
    ) -> Result<Option<T>, QueryError> {
        let mut next = String::new();
        for _ in 0..PAGES_MAX {
            let mut fields = fields.to_vec();
            if !next.is_empty() {
                fields.push(("NextToken".to_owned(), &*next));
            }
            let page = |root: Node<'_, '_>| {
                let result =
                    elements(root, &[&format!("{action}Result")]).first().map(|it| text(*it, "NextToken"));
                (read(root), result.unwrap_or(text(root, "nextToken")).to_owned())
            };
            match self.query(service, action, &fields, page).await? {
                (None, token) if !token.is_empty() => next = token,
                (found, _) => return Ok(found),
            }
        }
        let message = format!("AWS's answer to {action} has over {PAGES_MAX} pages.");
        Err(QueryError::Other(CloudError { message, needs_fixing: false, is_throttled: false }))
    }

    fn region(&self) -> String {
        self.session().config.region().map(ToString::to_string).unwrap_or_default()
    }

    fn endpoint(&self, service: &Service) -> String {
        let (region, session) = (self.region(), self.session());
        let config = &session.config;
        let key = ServiceConfigKey::builder()
            .service_id(service.id)
            .env("AWS_ENDPOINT_URL")
            .profile("endpoint_url")
            .build()
            .ok();
        let for_service =
            config.service_config().zip(key).and_then(|(settings, key)| settings.load_config(key));
        let chosen = self
            .options
            .endpoint
            .clone()
            .or(for_service)
            .or_else(|| config.endpoint_url().map(str::to_owned));
        chosen.unwrap_or_else(|| {
            public_endpoint(
                service.name,
                &region,
                config.use_fips() == Some(true),
                config.use_dual_stack() == Some(true),
            )
        })
    }

    async fn credentials(&self) -> Result<Credentials, CloudError> {
        let is_fresh = |credentials: &Credentials| {
            credentials.expiry().is_none_or(|expiry| expiry > SystemTime::now() + CREDENTIAL_MARGIN)
        };
        let (cached, provider) = {
            let session = self.session();
            (session.credentials.clone().filter(is_fresh), session.config.credentials_provider())
        };
        let loaded = match (cached, provider) {
            (Some(credentials), _) => return Ok(credentials),
            (None, Some(provider)) => {
                provider.provide_credentials().await.map_err(|error| no_credentials(&error))
            }
            (None, None) => Err(no_credentials(&std::io::Error::other("there is no provider"))),
        };
        match &loaded {
            Ok(credentials) => self.session().credentials = Some(credentials.clone()),
            Err(_) => self.reopen().await,
        }
        loaded
    }

    fn signed(
        &self,
        service: &Service,
        endpoint: &str,
        form: String,
        credentials: Credentials,
    ) -> Result<HttpRequest, Box<dyn std::error::Error + Send + Sync>> {
        let (identity, region, url) =
            (credentials.into(), self.region(), format!("{}/", endpoint.trim_end_matches('/')));
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&region)
            .name(service.name)
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let signable = SignableRequest::new(
            "POST",
            &url,
            [("content-type", FORM)].into_iter(),
            SignableBody::Bytes(form.as_bytes()),
        )?;
        let (signature, _) = sign(signable, &parameters.into())?.into_parts();
        let mut request = http::Request::post(&url)
            .header("content-type", FORM)
            .header("content-length", form.len())
            .body(SdkBody::from(form))?;
        signature.apply_to_request_http1x(&mut request);
        Ok(request.try_into()?)
    }
}

/// The elements at a path below `node`, in any XML namespace.
pub(super) fn elements<'a, 'input>(node: Node<'a, 'input>, path: &[&str]) -> Vec<Node<'a, 'input>> {
    let step = |nodes: Vec<Node<'a, 'input>>, name: &&str| {
        nodes.iter().flat_map(Node::children).filter(|child| child.tag_name().name() == *name).collect()
    };
    path.iter().fold(vec![node], step)
}

/// The text of a child element. Empty if there is none.
pub(super) fn text<'a>(node: Node<'a, '_>, name: &str) -> &'a str {
    elements(node, &[name]).first().and_then(Node::text).unwrap_or_default().trim()
}

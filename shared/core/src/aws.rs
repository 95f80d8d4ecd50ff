//! The AWS SDK's configuration, loaded on first need, and its errors in plain words.

use std::sync::Arc;
use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_sdk_sqs::config::ProvideCredentials;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use tokio::sync::OnceCell;

use crate::{Error, text};

/// Longer than any call should take. The SDK's own limit for SQS is 15 minutes.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Access to AWS. Nothing is loaded until a call needs it.
#[derive(Clone, Default)]
pub struct Aws(Arc<OnceCell<SdkConfig>>);

impl Aws {
    /// The SDK's configuration, from its usual sources. Fails with a remedy if the region or credentials are missing.
    pub async fn config(&self) -> Result<&SdkConfig, Error> {
        self.0.get_or_try_init(|| Box::pin(load())).await
    }

    /// A failed SDK call on one line. `action` says what was tried, such as `SQS SendMessageBatch on jobs`.
    pub fn explain<E, R>(action: &str, error: &SdkError<E, R>) -> String
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        R: std::fmt::Debug + 'static,
    {
        let Some(code) = error.code() else { return format!("{action} failed: {}", text::with_causes(error)) };
        let detail = match code {
            "AWS.SimpleQueueService.NonExistentQueue" | "QueueDoesNotExist" => {
                "the queue does not exist; check its URL, and that the region is the queue's"
            }
            // SQS's own text may quote the message.
            "InvalidMessageContents" => "the message holds a character that SQS refuses",
            _ => error.message().unwrap_or("no reason given"),
        };
        format!("{action} failed: {code}: {}", text::shorten(detail, 300))
    }
}

async fn load() -> Result<SdkConfig, Error> {
    let http = aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring)).build_https();
    let timeouts = TimeoutConfig::builder().connect_timeout(Duration::from_millis(3100)).build();
    let config =
        aws_config::defaults(BehaviorVersion::latest()).http_client(http).timeout_config(timeouts).load().await;
    if config.region().is_none() {
        return Err(Error::new("no AWS region is set; set AWS_REGION, or choose a profile that has one"));
    }
    match config.credentials_provider() {
        Some(provider) if provider.provide_credentials().await.is_ok() => Ok(config),
        _ => Err(Error::new(
            "no usable AWS credentials were found; set AWS_PROFILE or AWS_ACCESS_KEY_ID, or log in again",
        )),
    }
}

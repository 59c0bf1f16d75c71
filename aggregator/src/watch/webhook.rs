//! Posts each change of an alert to a URL.

use std::time::Duration;

use fleetprof_analysis::{answers::status::Alert, render::status::alert_lines};
use fleetprof_common::phrase::{printable, root_cause};
use fleetprof_proto::v1;
use prometheus_client::metrics::counter::Counter;
use reqwest::{Client, StatusCode, Url, header::CONTENT_TYPE, redirect::Policy};
use serde::Serialize;
use tokio::sync::broadcast::{Receiver, error::RecvError};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The pauses before the second try and the third.
const RETRY_AFTER: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];

/// The URL is a secret, so no message shows it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BadWebhook {
    #[error("alert_webhook is no URL. Write it as https://HOST/PATH")]
    NoUrl,
    #[error("alert_webhook cannot be used: {}", root_cause(.0))]
    Client(reqwest::Error),
}

#[derive(Debug, thiserror::Error)]
enum Undelivered {
    #[error("{}", root_cause(.0))]
    NoAnswer(reqwest::Error),
    #[error("it answered {0}")]
    Refused(StatusCode),
}

#[derive(Serialize)]
struct Body {
    /// What Slack and its like show.
    text: String,
    alert: Alert,
}

pub(crate) struct Webhook {
    url: Url,
    client: Client,
}

/// Chat services take `<...>` for a link or a mention, and the names in an alert are the job's own.
fn as_chat_text(alert: &v1::Alert) -> String {
    let lines: Vec<String> = alert_lines(alert).iter().map(|line| printable(line).into()).collect();
    lines.join("\n").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl Webhook {
    pub(crate) fn new(url: &str) -> Result<Self, BadWebhook> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(BadWebhook::NoUrl)?;
        crate::access::choose_tls_provider();
        let client = Client::builder().timeout(TIMEOUT).redirect(Policy::none()).build().map_err(BadWebhook::Client)?;
        Ok(Self { url, client })
    }

    /// Never returns while the watch lives. `undelivered` counts the changes that did not arrive.
    pub(crate) async fn post_all(&self, mut changes: Receiver<v1::Alert>, undelivered: &Counter) {
        loop {
            match changes.recv().await {
                Ok(alert) => {
                    if let Err(cause) = self.post_with_retries(&alert).await {
                        tracing::warn!("alert {} did not reach alert_webhook: {cause}", alert.id);
                        undelivered.inc();
                    }
                }
                Err(RecvError::Lagged(changes)) => {
                    tracing::warn!("alert_webhook answers too slowly, so {changes} changes of alerts were left out");
                    undelivered.inc_by(changes);
                }
                Err(RecvError::Closed) => return,
            }
        }
    }

    async fn post_with_retries(&self, alert: &v1::Alert) -> Result<(), Undelivered> {
        let body = fleetprof_analysis::render::json(&Body { text: as_chat_text(alert), alert: alert.into() });
        for pause in RETRY_AFTER {
            if self.post(body.clone()).await.is_ok() {
                return Ok(());
            }
            tokio::time::sleep(pause).await;
        }
        self.post(body).await
    }

    async fn post(&self, body: impl Into<reqwest::Body>) -> Result<(), Undelivered> {
        let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json").body(body);
        let status = request.send().await.map_err(|error| Undelivered::NoAnswer(error.without_url()))?.status();
        if status.is_success() { Ok(()) } else { Err(Undelivered::Refused(status)) }
    }
}

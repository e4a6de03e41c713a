//! Making the client for a bucket.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::list::PaginatedListStore;
use object_store::{ClientConfigKey, ClientOptions, ObjectStore, RetryConfig};
use url::Url;

use super::settings::Settings;

pub(super) struct Client {
    pub(super) store: Arc<dyn ObjectStore>,
    /// The same store, if it can list by a prefix that ends within a name.
    pub(super) pages: Option<Arc<dyn PaginatedListStore>>,
}

/// Builds a cloud's client. The three builders are alike, but share no trait.
macro_rules! client {
    ($builder:expr, $key:ident, [$($endpoint:ident),+], $settings:expr) => {{
        // The client's own limit is on a whole request, however long its download is.
        let options = ClientOptions::new().with_timeout_disabled();
        let mut builder = $builder.with_client_options(options).with_retry(retries());
        for (key, value) in $settings.of::<$key>()? {
            builder = builder.with_config(key, value);
        }
        let endpoint = None$(.or_else(|| builder.get_config_value(&$key::$endpoint)))+;
        if endpoint.as_deref().map(is_plain_http).transpose()? == Some(true) {
            builder = builder.with_config($key::Client(ClientConfigKey::AllowHttp), "true");
        }
        let store = Arc::new(builder.build().map_err(|error| {
            let cause = $settings.conceal(&error.to_string());
            format!("the store's settings are incomplete or wrong ({cause}); correct them")
        })?);
        Self { store: store.clone(), pages: Some(store) }
    }};
}

impl Client {
    pub(super) fn given(store: Arc<dyn ObjectStore>) -> Self {
        Self { store, pages: None }
    }

    pub(super) fn build(scheme: &str, bucket: &str, settings: &Settings) -> Result<Self, String> {
        if !["s3", "gs", "az"].contains(&scheme) {
            return Err(format!(
                "there is no store for `{scheme}://` addresses; use `s3://`, `gs://` or `az://`"
            ));
        }
        // The name becomes a part of URLs as it is.
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_' | '$');
        if !bucket.chars().all(is_allowed) || !bucket.contains(char::is_alphanumeric) {
            return Err(format!(
                "{bucket:?} is not the name of a bucket; write `{scheme}://BUCKET/KEY`, and give \
                 any endpoint as a setting"
            ));
        }
        // `reqwest` takes the process's default, and panics without one. An earlier one stays.
        drop(rustls::crypto::ring::default_provider().install_default());
        let url = format!("{scheme}://{bucket}");
        Ok(match scheme {
            "s3" => {
                let builder = AmazonS3Builder::new().with_url(url);
                client!(builder, AmazonS3ConfigKey, [S3Endpoint, Endpoint], settings)
            }
            "gs" => {
                let builder = GoogleCloudStorageBuilder::new().with_url(url);
                client!(builder, GoogleConfigKey, [BaseUrl], settings)
            }
            _ => {
                let builder = MicrosoftAzureBuilder::new().with_url(url);
                client!(builder, AzureConfigKey, [Endpoint], settings)
            }
        })
    }
}

/// A few quick tries. A longer outage is the pipeline's to wait out, where the wait can be stopped.
fn retries() -> RetryConfig {
    RetryConfig {
        max_retries: 2,
        retry_timeout: Duration::from_secs(4),
        ..RetryConfig::default()
    }
}

/// Whether an endpoint asks for HTTP without TLS.
fn is_plain_http(endpoint: &str) -> Result<bool, &'static str> {
    let url = Url::parse(endpoint).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    let url =
        url.ok_or("the endpoint is not a URL; write it as `https://HOST` or `http://HOST:PORT`")?;
    match endpoint.contains(['@', '?']) {
        true => Err(
            "the endpoint has credentials or a query in it; leave them out, and give the keys as \
             settings of their own",
        ),
        false => Ok(url.scheme() == "http"),
    }
}

//! The S3 client.

use std::error::Error;
use std::time::Duration;

use anyhow::Result;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{ClientConfigKey, RetryConfig, RetryError};

use crate::config::S3Options;
use crate::model::ErrorKind;

/// The configuration's options, and for the rest the usual `AWS_` variables.
pub fn client(bucket: &str, options: &S3Options) -> Result<AmazonS3> {
    // This fails only if the process has a provider already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();

    // A move holds its rows while it uploads, so long patience is left to the engine, which lets go.
    let retry = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(5), ..RetryConfig::default() };
    let mut builder = AmazonS3Builder::new().with_retry(retry);
    for (name, value) in std::env::vars_os() {
        let (Some(name), Some(value)) = (name.to_str().filter(|name| name.starts_with("AWS_")), value.to_str()) else {
            continue;
        };
        match name.to_ascii_lowercase().parse() {
            // A token belongs to the key that it came with.
            Ok(Key::Token) if options.access_key_id.is_some() => {}
            Ok(Key::S3Endpoint) if options.endpoint.is_some() => {}
            Ok(key) => builder = builder.with_config(key, value),
            Err(_) => {}
        }
    }
    let timeout = options.timeout.as_ref().map(|timeout| format!("{}ms", timeout.duration().as_millis()));
    let plain = options.endpoint.as_ref().filter(|endpoint| endpoint.starts_with("http://")).map(|_| "true".to_owned());
    let settings = [
        (Key::Endpoint, &options.endpoint),
        (Key::Region, &options.region),
        (Key::AccessKeyId, &options.access_key_id),
        (Key::SecretAccessKey, &options.secret_access_key),
        (Key::Token, &options.session_token),
        (Key::Client(ClientConfigKey::Timeout), &timeout),
        (Key::Client(ClientConfigKey::AllowHttp), &plain),
        ("server_side_encryption".parse()?, &options.server_side_encryption),
        ("sse_kms_key_id".parse()?, &options.sse_kms_key_id),
    ];
    for (key, value) in settings {
        if let Some(value) = value {
            builder = builder.with_config(key, value);
        }
    }
    let built = builder.with_bucket_name(bucket).build();
    built.map_err(|error| ErrorKind::Config.error(format!("the settings for s3://{bucket} are wrong: {error}")))
}

/// Whether S3 has answered in a way that trying again would not change.
pub fn is_final(error: &object_store::Error) -> bool {
    let mut causes = std::iter::successors(Some::<&dyn Error>(error), |&error| error.source());
    let answer = causes.find_map(|cause| cause.downcast_ref::<RetryError>());
    // The client tells of a wrong region, and of a refusal within a deletion of several files, only in words.
    let says = |words: &[&str]| words.iter().any(|word| error.to_string().contains(word));
    match answer.and_then(RetryError::status).map(|status| status.as_u16()) {
        Some(408 | 409 | 429 | 500) => false,
        Some(400) if answer.and_then(RetryError::body).is_none_or(str::is_empty) => false,
        Some(400) => !says(&["RequestTimeout", "IncompleteBody", "BadDigest", "ExpiredToken", "Throttl"]),
        Some(300..=501) => true,
        _ => says(&["redirect without LOCATION", "AccessDenied"]),
    }
}

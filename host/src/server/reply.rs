//! Requests and answers as JSON, refusals included.

use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use rowvault::ErrorKind;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::json::{Document, describe};

pub const MOST_BODY_BYTES: usize = 256 << 10;
const BODY_PATIENCE: Duration = Duration::from_secs(30);

pub type Reply = Result<Response, Problem>;

pub fn reply(body: impl Serialize) -> Reply {
    Ok(Json(Document::new(body)).into_response())
}

pub struct Problem {
    status: StatusCode,
    error: serde_json::Value,
}

impl Problem {
    pub fn new(status: StatusCode, kind: &str, message: impl Into<String>) -> Self {
        Self { status, error: json!({ "kind": kind, "message": message.into() }) }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        ErrorKind::Config.error(message.into()).into()
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }
}

impl<E: Into<anyhow::Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match ErrorKind::of(&error) {
            ErrorKind::Config => StatusCode::BAD_REQUEST,
            ErrorKind::Refused | ErrorKind::Conflict | ErrorKind::Rejected => StatusCode::CONFLICT,
            ErrorKind::Unreachable | ErrorKind::Locked | ErrorKind::Changed => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, error: describe(&error) }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(Document::new(json!({ "error": self.error })))).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// A JSON body. No form can send one, as forms cannot set its content type.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let refuse = |status, message: String| Err(Problem::new(status, "config", message));
        match tokio::time::timeout(BODY_PATIENCE, Json::from_request(request, state)).await {
            Ok(Ok(Json(body))) => Ok(Self(body)),
            Ok(Err(rejection)) => match rejection.status() {
                status @ StatusCode::PAYLOAD_TOO_LARGE => {
                    refuse(status, format!("the body is larger than the limit of {} KiB", MOST_BODY_BYTES >> 10))
                }
                status @ StatusCode::UNSUPPORTED_MEDIA_TYPE => refuse(status, rejection.body_text()),
                _ => refuse(StatusCode::BAD_REQUEST, rejection.body_text()),
            },
            Err(_) => refuse(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".to_owned()),
        }
    }
}

/// What follows the `?`.
pub struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Query(parameters) = Query::try_from_uri(&parts.uri).map_err(|no| Problem::bad_request(no.body_text()))?;
        Ok(Self(parameters))
    }
}

/// The variable parts of the path.
pub struct Segments<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Segments<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(segments)| Self(segments)).map_err(|no| Problem::bad_request(no.body_text()))
    }
}

//! Sorts the API server's refusals into what the engine tells apart.

use std::time::Duration;

use http::{header::RETRY_AFTER, response::Parts};
use outrigger_core::api::ApiError;
use serde::Deserialize;

/// A mistaken header must not stop the process for hours.
const MAX_RETRY_AFTER: u64 = 300;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
    message: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    name: String,
    retry_after_seconds: Option<u64>,
}

pub fn of_response(head: &Parts, body: &[u8]) -> ApiError {
    // A load balancer's answer is not a Status, and has only its code to go by.
    let mut status: Status = serde_json::from_slice(body).unwrap_or_default();
    status.code = head.status.as_u16();
    if status.message.is_empty() {
        status.message = head.status.to_string();
    }
    let header = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    status.details.retry_after_seconds = header.or(status.details.retry_after_seconds);
    classify(status)
}

/// The object of a watch's `ERROR` event.
pub fn of_event(json: &str) -> ApiError {
    serde_json::from_str(json).map_or(ApiError::Expired, classify)
}

fn classify(Status { code, message, details }: Status) -> ApiError {
    match (code, details.retry_after_seconds) {
        (401, _) => ApiError::Unauthenticated(message),
        // Quota and admission answer 403 too.
        (403, _) if message.contains(" cannot ") && message.contains(" resource \"") => {
            ApiError::Denied(message)
        }
        (404, _) if details.name.is_empty() => ApiError::NotServed,
        (404, _) => ApiError::NotFound,
        (409, _) => ApiError::Conflict,
        (410, _) => ApiError::Expired,
        // A server that is behind our version has been restored, or is another server.
        (504, _) if message.contains("Too large resource version") => ApiError::Expired,
        (429, seconds) | (500.., seconds @ Some(_)) => {
            ApiError::Throttled(Duration::from_secs(seconds.unwrap_or(1).clamp(1, MAX_RETRY_AFTER)))
        }
        (400..500, _) => ApiError::Refused(message),
        _ => ApiError::Failing(message),
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    fn error(code: u16, retry_after: Option<&str>, body: &str) -> ApiError {
        let mut response = http::Response::builder().status(code);
        if let Some(value) = retry_after {
            response = response.header(RETRY_AFTER, value);
        }
        of_response(&response.body(()).unwrap().into_parts().0, body.as_bytes())
    }

    #[test]
    fn only_a_404_that_names_the_object_means_that_it_is_gone() {
        assert_eq!(error(404, None, r#"{"details": {"name": "c"}}"#), ApiError::NotFound);
        assert_eq!(error(404, None, "<html>no backend</html>"), ApiError::NotServed);
    }

    #[test]
    fn quota_is_told_from_rbac() {
        let rbac = r#"{"message": "User \"u\" cannot patch resource \"pods\""}"#;
        assert_matches!(error(403, None, rbac), ApiError::Denied(_));
        assert_matches!(error(403, None, r#"{"message": "exceeded quota"}"#), ApiError::Refused(_));
    }

    #[test]
    fn retry_after_is_obeyed_within_bounds() {
        for (code, header, seconds) in
            [(429, "7", 7), (503, "2", 2), (429, "soon", 1), (429, "99999", 300)]
        {
            assert_eq!(
                error(code, Some(header), ""),
                ApiError::Throttled(Duration::from_secs(seconds))
            );
        }
    }
}

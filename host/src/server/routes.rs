//! Every route, with the role that it needs.

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::handler::Handler;
use axum::http::{Method, StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodFilter, MethodRouter, any, get, on};

use super::api::{archive, control, holds, look, work};
use super::guard::{self, Guard};
use super::reply::{MOST_BODY_BYTES, Problem};
use super::tokens::Role::{self, Admin, ReadOnly};
use super::{Service, console, metrics};

const OPENAPI: &str = include_str!("openapi.json");

struct Route {
    #[cfg(test)]
    method: Method,
    path: &'static str,
    role: Role,
    handler: MethodRouter<Arc<Service>>,
}

fn route<T: 'static>(method: Method, path: &'static str, role: Role, handler: impl Handler<T, Arc<Service>>) -> Route {
    let filter = MethodFilter::try_from(method.clone()).expect("the method is a standard one");
    Route {
        #[cfg(test)]
        method,
        path,
        role,
        handler: on(filter, handler),
    }
}

/// Searches and previews are POST although they change nothing: keys and queries stay out of proxies' logs.
fn routes() -> Vec<Route> {
    const GET: Method = Method::GET;
    const POST: Method = Method::POST;
    vec![
        route(GET, "/metrics", ReadOnly, metrics::metrics),
        route(GET, "/api/v1/openapi.json", ReadOnly, async || ([(header::CONTENT_TYPE, "application/json")], OPENAPI)),
        route(GET, "/api/v1/token", ReadOnly, look::token),
        route(GET, "/api/v1/status", ReadOnly, look::status),
        route(GET, "/api/v1/rules", ReadOnly, look::rules),
        route(GET, "/api/v1/throughput", ReadOnly, look::throughput),
        route(POST, "/api/v1/plan", ReadOnly, look::plan),
        route(POST, "/api/v1/verify", ReadOnly, look::verify),
        route(POST, "/api/v1/verify/adopt", Admin, work::adopt),
        route(GET, "/api/v1/log", ReadOnly, look::log),
        route(GET, "/api/v1/runs", ReadOnly, control::runs),
        route(POST, "/api/v1/runs", Admin, work::run),
        route(GET, "/api/v1/runs/{run}", ReadOnly, control::run),
        route(GET, "/api/v1/runs/{run}/chunks", ReadOnly, control::chunks),
        route(POST, "/api/v1/runs/{run}/cancel", Admin, control::cancel),
        route(POST, "/api/v1/pause", Admin, control::pause),
        route(POST, "/api/v1/resume", Admin, control::resume),
        route(POST, "/api/v1/rules/{rule}/search", ReadOnly, archive::search),
        route(GET, "/api/v1/rules/{rule}/records/{record}", ReadOnly, archive::record),
        route(POST, "/api/v1/rules/{rule}/restore", Admin, work::restore),
        route(POST, "/api/v1/destroy/preview", ReadOnly, work::preview_destroy),
        route(POST, "/api/v1/destroy", Admin, work::destroy),
        route(POST, "/api/v1/erase/preview", ReadOnly, work::preview_erase),
        route(POST, "/api/v1/erase", Admin, work::erase),
        route(POST, "/api/v1/compact", Admin, work::compact),
        route(GET, "/api/v1/holds", ReadOnly, holds::list),
        route(POST, "/api/v1/holds", Admin, holds::add),
        route(POST, "/api/v1/holds/release", Admin, holds::release),
    ]
}

pub fn router(service: Arc<Service>, guard: Guard) -> Router {
    let guard = Arc::new(guard);
    let admit = |role| from_fn_with_state((Arc::clone(&guard), role), guard::admit);
    let mut router = console::router().route("/healthz", get(async || "ok\n"));
    for Route { path, role, handler, .. } in routes() {
        router = router.route(path, handler.route_layer(admit(role)));
    }
    // Closed by default: what is not a route needs a token too.
    let no_route = async || Problem::not_found("there is no such route: /api/v1/openapi.json lists them");
    let no_method = async || Problem::new(StatusCode::METHOD_NOT_ALLOWED, "config", "this route takes another method");
    router
        .fallback(any(no_route).layer(admit(ReadOnly)))
        .method_not_allowed_fallback(no_method.layer(admit(ReadOnly)))
        .layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
        .layer(from_fn_with_state(Arc::clone(&guard), guard::protect))
        .with_state(service)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_openapi_document_has_exactly_the_real_routes_and_their_roles() {
        let document: Value = serde_json::from_str(OPENAPI).unwrap();
        let mut described = BTreeSet::new();
        for (path, methods) in document["paths"].as_object().unwrap() {
            for (method, operation) in methods.as_object().unwrap() {
                described.insert(format!("{} {path} {}", method.to_uppercase(), operation["x-role"]));
            }
        }
        let real = routes().into_iter().map(|route| format!("{} {} {}", route.method, route.path, json!(route.role)));
        assert_eq!(described, real.chain(["GET /healthz null".to_owned()]).collect());
    }
}

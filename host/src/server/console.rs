//! The console's files. They are the sign-in page too, so they need no token, and hold no data.

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "style.css",
    "icon.svg",
    "main.js",
    "api.js",
    "ui.js",
    "filter.js",
    "chart.js",
    "rules.js",
    "runs.js",
    "archive.js",
    "holds.js",
    "destroy.js",
    "audit.js"
];

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let (path, kind) = match name.rsplit('.').next() {
            Some("html") => ("/".to_owned(), "text/html; charset=utf-8"),
            Some("css") => (format!("/console/{name}"), "text/css; charset=utf-8"),
            Some("svg") => (format!("/console/{name}"), "image/svg+xml"),
            _ => (format!("/console/{name}"), "text/javascript; charset=utf-8"),
        };
        router.route(&path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    })
}

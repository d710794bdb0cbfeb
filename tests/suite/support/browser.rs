//! Headless Chromium, driven through ChromeDriver by the labels that a person would look for.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{PATIENCE, Process, http};

/// An open dialog is all that a person can reach.
const SCOPE: &str = "const scope = document.querySelector('dialog[open]') ?? document.body;";

pub struct Browser {
    driver: Process,
    port: u16,
    session: String,
    _profile: TempDir,
}

impl Browser {
    pub async fn open(port: u16) -> Self {
        let profile = TempDir::with_prefix("rowvault-browser.").unwrap();
        let mut command = Command::new("chromedriver");
        let mut driver = Process::start(command.arg("--port=0").env("TMPDIR", profile.path()).process_group(0));
        let driver_port = driver.port_after(Process::stdout, "started successfully on port ").await;
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--lang=en-US",
            "--window-size=1280,900",
        ];
        // Chromium refuses to run as root with its sandbox.
        flags.extend((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let wishes = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let mut browser = Self { driver, port: driver_port, session: String::new(), _profile: profile };
        let session = browser.command("", json!({ "capabilities": { "alwaysMatch": wishes } })).await.unwrap();
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser.command("/url", json!({ "url": format!("http://127.0.0.1:{port}/") })).await.unwrap();
        browser
    }

    async fn command(&self, path: &str, body: Value) -> Result<Value, String> {
        let answer = http(self.port, &format!("POST /session{}{path}", self.session), &[], &body.to_string()).await;
        if answer.status == 200 { Ok(answer.json(200)["value"].take()) } else { Err(answer.text) }
    }

    pub async fn script(&self, script: &str, argument: &str) -> Value {
        let body = json!({ "script": format!("{SCOPE} {script}"), "args": [argument] });
        self.command("/execute/sync", body).await.unwrap()
    }

    /// Tries until it works, since pages are drawn again as their data comes.
    async fn keep_trying(&self, what: &str, attempt: impl AsyncFn() -> Option<()>) {
        let attempts = async {
            while attempt().await.is_none() {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
        };
        if tokio::time::timeout(PATIENCE, attempts).await.is_err() {
            let page = self.script("return document.body.innerText", "").await;
            panic!("cannot {what} on this page:\n{}\n{:#?}", page.as_str().unwrap(), self.errors().await);
        }
    }

    async fn act(&self, find: &str, label: &str, action: &str, body: Value) {
        self.keep_trying(&format!("{action} {label:?}"), async || {
            let element = self.script(find, label).await;
            let id = element.as_object()?.values().next()?.as_str()?;
            self.command(&format!("/element/{id}/{action}"), body.clone()).await.ok().map(drop)
        })
        .await;
    }

    /// The first link, option or enabled button with this text.
    pub async fn click(&self, text: &str) {
        let find =
            "return [...scope.querySelectorAll('a, option, button:enabled')].find(e => e.textContent === arguments[0])";
        self.act(find, text, "click", json!({})).await;
    }

    /// Replaces what is in the field whose label starts so.
    pub async fn enter(&self, label: &str, text: &str) {
        let find =
            "return [...scope.querySelectorAll('label')].find(e => e.textContent.startsWith(arguments[0]))?.control";
        self.act(find, label, "clear", json!({})).await;
        self.act(find, label, "value", json!({ "text": text })).await;
    }

    /// Waits for this text, with any white space as one blank.
    pub async fn sees(&self, text: &str) {
        let shows = r"return scope.innerText.replace(/\s+/g, ' ').includes(arguments[0])";
        self.keep_trying(&format!("see {text:?}"), async || (self.script(shows, text).await == true).then_some(()))
            .await;
    }

    pub async fn is_disabled(&self, button: &str) -> bool {
        self.sees(button).await;
        let find = "return [...scope.querySelectorAll('button')].find(e => e.textContent === arguments[0]).disabled";
        self.script(find, button).await == true
    }

    /// Exceptions and breaches of the content security policy. Requests that the service refused are none.
    pub async fn errors(&self) -> Vec<Value> {
        let log = self.command("/se/log", json!({ "type": "browser" })).await.unwrap();
        log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").cloned().collect()
    }
}

impl Drop for Browser {
    /// Chromium outlives its driver, so their whole process group goes.
    fn drop(&mut self) {
        let _ = Command::new("sh").args(["-c", &format!("kill -s KILL -- -{}", self.driver.id())]).status();
    }
}

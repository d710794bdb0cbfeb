//! Plugins that overstep a limit or a grant. Each stops only its own rule.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use rowvault::{Destruction, ErrorKind, Report, RunOptions};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};

use crate::support::*;

suite!([sqlite] x [table]:
    past_a_limit_a_plugin_moves_nothing_and_other_rules_finish,
    a_plugin_that_imports_wasi_finds_nothing,
    two_rules_never_share_an_instance,
    a_flood_of_log_lines_is_cut_off,
    a_wrong_file_is_named_with_its_fix,
    a_service_decides_what_is_destroyed_and_is_told_of_a_preview,
    only_allowed_hosts_are_reached_also_by_redirect,
    a_service_that_misbehaves_leaves_the_record,
    https_is_verified_and_never_left,
    proxy_variables_are_ignored,
    a_plugin_cannot_name_another_host_in_a_header,
);
suite!([sqlite, postgres, mysql] x [table]: a_condition_only_narrows_the_rule);

/// The rule `tickets` with these keys, and the sample `name` with those.
fn with_sample(rule: &str, name: &str, entry: &str) -> String {
    format!("{CLOSED_TICKETS}{rule}\n[plugins.{name}]\npath = '{{sample {name}}}'\n{entry}\n")
}

/// All that a report says of its first rule: its error and its reasons.
fn said(report: &Report) -> String {
    let rule = &report.rules[0];
    let reasons = rule.tally.kept.iter().chain(&rule.tally.failed).map(|count| &count.reason.message);
    rule.error.iter().chain(reasons).cloned().collect::<Vec<_>>().join("\n")
}

async fn past_a_limit_a_plugin_moves_nothing_and_other_rules_finish(site: Site) {
    site.helpdesk(1).await;
    site.execute("CREATE TABLE note (id INTEGER PRIMARY KEY); ALTER TABLE ticket ADD secret TEXT").await;
    let cases = [
        ("hog", "", "memory = '8MiB'", "memory limit of 8 MiB"),
        ("spin", "", "timeout = '1s'", "time limit of 1s"),
        ("trap", "", "", "this plugin always traps"),
        ("malformed", ", fault = 'huge'", "timeout = '1min'", "answer is over the limit of 64 MiB"),
        ("malformed", ", fault = 'deep-condition'", "", "16 levels deep"),
        ("malformed", ", fault = 'large-condition'", "", "more than 4000 parts"),
        ("malformed", ", fault = 'read-secret'", "allow_columns = ['id']", "that it is allowed to read"),
        ("malformed", ", fault = 'test-secret'", "allow_columns = ['id']", "that it is allowed to read"),
        ("nosy", ", at = 'sockets'", "", "wasi:sockets/instance-network"),
    ];
    for (name, settings, entry, expected) in cases {
        site.execute("INSERT INTO note VALUES (1)").await;
        let broken = with_sample(&format!("select = [{{ plugin = '{name}'{settings} }}]"), name, entry);
        site.configure(&format!(
            "{broken}[rules.notes]\ntable = 'note'\nselect = [{{ plugin = 'query', query = 'id=1' }}]"
        ));

        let report = site.try_run().await.unwrap();

        assert_contains(said(&report), expected);
        assert!(!report.succeeded());
        assert_eq!((report.rules[1].tally.moved, site.count("note").await), (1, 0), "{expected}");
        site.assert_archived(1, |_| false).await;
    }
}

async fn a_plugin_that_imports_wasi_finds_nothing(site: Site) {
    site.helpdesk(1).await;
    for (at, found) in [("environment", "0 variables"), ("files", "0 folders")] {
        site.configure(&with_sample(&format!("select = [{{ plugin = 'nosy', at = '{at}' }}]"), "nosy", ""));
        assert_eq!(said(&site.run().await), format!("plugin nosy: {found}"));
    }
}

async fn two_rules_never_share_an_instance(site: Site) {
    site.helpdesk(1).await;
    site.execute("CREATE TABLE note (id INTEGER PRIMARY KEY); INSERT INTO note VALUES (1)").await;
    let select = "select = [{ plugin = 'nosy', at = 'memory' }]";
    site.configure(&format!("{}[rules.notes]\ntable = 'note'\n{select}", with_sample(select, "nosy", "")));

    let kept = site.run().await.total().kept;

    assert_eq!((kept[0].reason.message.as_str(), kept[0].records), ("plugin nosy: 0 earlier records", 2));
}

async fn a_flood_of_log_lines_is_cut_off(site: Site) {
    site.helpdesk(1).await;
    site.configure(&with_sample("select = [{ plugin = 'scripted', log_lines = 5000 }]", "scripted", ""));

    let stderr = site.rowvault(&["run"]).await.exits(0).stderr;

    assert_eq!(stderr.matches("plugin scripted: line").count(), 100);
    assert_eq!(stderr.matches("the rest are dropped").count(), 1);
    site.assert_archived(1, |_| true).await;
}

async fn a_condition_only_narrows_the_rule(site: Site) {
    site.helpdesk(3).await;
    site.execute("UPDATE ticket SET state = 'open' WHERE id = 1").await;
    site.configure(&format!("{CLOSED_TICKETS}select = [{{ plugin = 'query', query = 'id=2^ORstate=open' }}]"));
    site.run().await;
    site.assert_archived(3, |id| id == 2).await;
}

async fn a_wrong_file_is_named_with_its_fix(site: Site) {
    site.helpdesk(1).await;
    site.configure(&format!("{CLOSED_TICKETS}select = ['own']\n[plugins.own]\npath = 'own.wasm'"));
    let mut newer = std::fs::read(sample_plugin("malformed")).unwrap();
    while let Some(at) = newer.windows(9).position(|window| window == b"hooks@0.1") {
        newer[at + 8] = b'9';
    }
    for (bytes, fault, fix) in [
        (newer, "is for version 0.9.0", "build it with rowvault-sdk"),
        (b"\0asm\x01\0\0\0".to_vec(), "is a core WebAssembly module", "rowvault plugin build"),
        (b"[package]".to_vec(), "is not WebAssembly", "built .wasm file"),
        (vec![0; 65 << 20], "is over the limit of 64 MiB", "optimisation"),
    ] {
        std::fs::write(site.path("own.wasm"), bytes).unwrap();
        let error = site.try_run().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_contains(error.to_string(), &format!("own.wasm {fault}"));
        assert_contains(error.to_string(), fix);
    }
}

/// An HTTP server on loopback, for as long as the tests run.
struct Service {
    scheme: &'static str,
    /// `127.0.0.1:PORT`
    host: String,
    /// The head of each request, in lower case, and its body.
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Service {
    /// `answer` gives all that follows `HTTP/1.0 `, or nothing to leave the caller waiting.
    fn start(answer: impl Fn(&Value) -> Option<String> + Send + 'static) -> Self {
        Self::over("http", |stream| stream, answer)
    }

    /// With a certificate for `name`, whose authority's is in the site's file `NAME.pem`.
    async fn with_tls(site: &Site, name: &str, answer: String) -> Self {
        let new = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
        let signed =
            format!("-CA {name}.pem -CAkey ca.key -addext subjectAltName=IP:{name} -addext basicConstraints=CA:FALSE");
        for rest in [
            format!("-subj /CN=ca -keyout ca.key -out {name}.pem"),
            format!("-subj /CN=service -keyout own.key -out own.pem {signed}"),
        ] {
            let mut openssl = Command::new("openssl");
            Process::start(openssl.args(new.split(' ')).args(rest.split(' ')).current_dir(site.folder()))
                .wait()
                .await
                .exits(0);
        }
        #[allow(deprecated, reason = "it is the provider that the product is built with")]
        let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let chain = vec![CertificateDer::from_pem_file(site.path("own.pem")).unwrap()];
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls =
            Arc::new(tls.with_single_cert(chain, PrivateKeyDer::from_pem_file(site.path("own.key")).unwrap()).unwrap());
        let wrap = move |stream| rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).unwrap(), stream);
        Self::over("https", wrap, move |_| Some(answer.clone()))
    }

    fn over<S: Read + Write>(
        scheme: &'static str,
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
        answer: impl Fn(&Value) -> Option<String> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let service = Self { scheme, host: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = service.requests.clone();
        std::thread::spawn(move || {
            let mut waiting = Vec::new();
            for stream in listener.incoming() {
                let (mut reader, mut head) = (BufReader::new(wrap(stream.unwrap())), String::new());
                while reader.read_line(&mut head).is_ok_and(|length| length > 2) {}
                if head.is_empty() {
                    continue;
                }
                let head = head.to_lowercase();
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let body = serde_json::from_reader(reader.by_ref().take(length.unwrap_or(0))).unwrap_or_default();
                let answer = answer(&body);
                requests.lock().unwrap().push((head, body));
                match answer {
                    // The caller hangs up on an answer that is too long.
                    Some(answer) => drop(write!(reader.get_mut(), "HTTP/1.0 {answer}")),
                    None => waiting.push(reader),
                }
            }
        });
        service
    }

    fn clearing(is_cleared: fn(&Value) -> bool) -> Self {
        Self::start(move |body| Some(format!("200 OK\r\n\r\n{}", json!({ "destroy": is_cleared(&body["id"]) }))))
    }

    fn redirecting_to(host: &str) -> Self {
        let answer = format!("307 Temporary Redirect\r\nlocation: http://{host}/\r\n\r\n");
        Self::start(move |_| Some(answer.clone()))
    }

    fn take_requests(&self) -> Vec<(String, Value)> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// Archives what is live, by a rule under which all is due once `service` has cleared it.
async fn ask(site: &Site, service: &Service, allowed: &[&Service], timeout: &str) {
    let rule = format!(
        "retention = {{ for = '1d', from = 'closed_at' }}
         on_destroy = [{{ plugin = 'clearance', url = '{}://{}/private-path', token = 'sesame' }}]",
        service.scheme, service.host
    );
    let hosts: Vec<&String> = allowed.iter().map(|service| &service.host).collect();
    site.configure(&with_sample(&rule, "clearance", &format!("allow_hosts = {hosts:?}\ntimeout = '{timeout}'")));
    site.run().await;
}

async fn destroy(site: &Site) -> Report {
    site.open().await.destroy(&Destruction::default(), &RunOptions::default()).await.unwrap()
}

async fn a_service_decides_what_is_destroyed_and_is_told_of_a_preview(site: Site) {
    site.helpdesk(2).await;
    let service = Service::clearing(|id| id == 1);
    ask(&site, &service, &[&service], "1min").await;
    let questions = || service.take_requests().into_iter().map(|(_, body)| body).collect::<Vec<_>>();

    assert_eq!(site.open().await.preview_destroy(&Destruction::default()).await.unwrap().total().moved, 1);
    assert_eq!(questions(), [1, 2].map(|id| json!({ "id": id, "dry_run": true })));
    assert_eq!(site.archived_ids("ticket").await, [1, 2]);

    assert_eq!(said(&destroy(&site).await), "plugin clearance: the service says no");
    assert_eq!(questions(), [1, 2].map(|id| json!({ "id": id, "dry_run": false })));
    assert_eq!(site.archived_ids("ticket").await, [2]);
}

async fn only_allowed_hosts_are_reached_also_by_redirect(site: Site) {
    site.helpdesk(1).await;
    let behind = Service::clearing(|_| true);
    let front = Service::redirecting_to(&behind.host);
    for (first, allowed) in [(&behind, &[][..]), (&behind, &[&front]), (&front, &[&front])] {
        ask(&site, first, allowed, "1min").await;
        let said = said(&destroy(&site).await);
        assert_contains(&said, &format!("{} is not among the `allow_hosts` of [plugins.clearance]", behind.host));
        assert!(!said.contains("private-path") && behind.take_requests().is_empty(), "{said}");
        assert_eq!(site.archived_ids("ticket").await, [1]);
    }

    ask(&site, &front, &[&front, &behind], "1min").await;
    assert_eq!(destroy(&site).await.total().moved, 1);
    assert_contains(&front.take_requests()[0].0, "authorization: bearer sesame");
    assert!(!behind.take_requests()[0].0.contains("sesame"), "a secret stays with the host that it was for");
}

async fn a_service_that_misbehaves_leaves_the_record(site: Site) {
    site.helpdesk(1).await;
    for (answer, timeout, expected) in [
        (None, "1s", "time limit of 1s"),
        (Some(format!("200 OK\r\n\r\n{}", " ".repeat(5 << 20))), "1min", "over the limit of 4 MiB"),
        (Some("307 Again\r\nlocation: /\r\n\r\n".into()), "1min", "redirected more than 5 times"),
        (Some("503 Busy\r\n\r\n{\"destroy\":true}".into()), "1min", "status 503"),
    ] {
        let service = Service::start(move |_| answer.clone());
        ask(&site, &service, &[&service], timeout).await;
        assert_contains(said(&destroy(&site).await), expected);
        assert_eq!(site.archived_ids("ticket").await, [1]);
    }
}

async fn https_is_verified_and_never_left(site: Site) {
    site.helpdesk(1).await;
    let plain = Service::clearing(|_| true);
    let destroy = async |service: &Service, authority: &str| {
        ask(&site, service, &[service, &plain], "1min").await;
        let mut command = site.command(&["destroy", "--yes"]);
        Process::start(command.env("SSL_CERT_FILE", authority).env_remove("SSL_CERT_DIR")).wait().await
    };
    let yes = "200 OK\r\ncontent-length: 16\r\n\r\n{\"destroy\":true}";
    let away = format!("307 Moved\r\ncontent-length: 0\r\nlocation: http://{}/\r\n\r\n", plain.host);

    let leaving = Service::with_tls(&site, "127.0.0.1", away).await;
    assert_contains(destroy(&leaving, "127.0.0.1.pem").await.exits(1).stdout, "redirected away from HTTPS");
    let misnamed = Service::with_tls(&site, "127.0.0.2", yes.to_owned()).await;
    assert_contains(destroy(&misnamed, "127.0.0.2.pem").await.exits(1).stdout, "not valid for name");
    let service = Service::with_tls(&site, "127.0.0.1", yes.to_owned()).await;
    assert_contains(destroy(&service, "127.0.0.2.pem").await.exits(1).stdout, "invalid peer certificate");
    assert!([&plain, &misnamed, &service].iter().all(|service| service.take_requests().is_empty()));
    assert_eq!(site.archived_ids("ticket").await, [1]);

    destroy(&service, "127.0.0.1.pem").await.exits(0);
    assert_eq!(site.archived_ids("ticket").await, [0; 0]);
}

async fn proxy_variables_are_ignored(site: Site) {
    site.helpdesk(1).await;
    let (service, proxy) = (Service::clearing(|_| true), Service::clearing(|_| false));
    ask(&site, &service, &[&service], "1min").await;

    let mut command = site.command(&["destroy", "--yes"]);
    command.envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, format!("http://{}", proxy.host))));
    Process::start(command.env_remove("no_proxy").env_remove("NO_PROXY")).wait().await.exits(0);

    assert_eq!((service.take_requests().len(), proxy.take_requests().len()), (1, 0));
}

async fn a_plugin_cannot_name_another_host_in_a_header(site: Site) {
    site.helpdesk(1).await;
    let service = Service::clearing(|_| true);
    let select = format!("select = [{{ plugin = 'nosy', at = 'host-header', url = 'http://{}/' }}]", service.host);
    site.configure(&with_sample(&select, "nosy", &format!("allow_hosts = '{}'", service.host)));

    assert_contains(said(&site.try_run().await.unwrap()), "may not set the header Host");
    assert!(service.take_requests().is_empty());
}

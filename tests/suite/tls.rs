//! A connection that is asked to verify its server does so.

use std::process::Command;

use crate::support::*;

suite!([postgres, mysql] x [table]:
    a_verified_connection_archives,
    a_certificate_from_another_authority_is_refused,
    a_certificate_for_another_name_is_refused,
);
suite!([sqlite] x [table]: what_psql_connects_to_is_connected_to);

/// The servers' certificate is for `localhost`.
fn verifying(site: &Site, host: &str, authority: &str) {
    let (mode, root) = match site.database {
        Database::Postgres => ("sslmode=verify-full", "sslrootcert"),
        _ => ("ssl-mode=VERIFY_IDENTITY", "ssl-ca"),
    };
    let url = edit_url(&site.url, |url| {
        url.set_host(Some(host)).unwrap();
        url.set_query(Some(&format!("{mode}&{root}={authority}")));
    });
    site.configure_as(&url, CLOSED_TICKETS);
}

async fn assert_refused(site: &Site) {
    let error = site.try_run().await.unwrap_err().to_string();
    assert_contains(&error, "certificate");
    assert!(!error.contains(url::Url::parse(&site.url).unwrap().password().unwrap()), "{error}");
    assert_eq!(site.tables().await, ["comment", "ticket"]);
}

async fn a_verified_connection_archives(site: Site) {
    site.helpdesk(3).await;
    verifying(&site, "localhost", &variable("ROWVAULT_TEST_CA"));

    site.run().await;

    site.assert_archived(3, |_| true).await;
}

async fn a_certificate_from_another_authority_is_refused(site: Site) {
    site.helpdesk(1).await;
    // The same name as the true authority's, with another key.
    let mut openssl = Command::new("openssl");
    openssl.args("req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1".split(' '));
    openssl.args(["-subj", "/CN=rowvault test CA", "-keyout", "other.key", "-out", "other.pem"]);
    Process::start(openssl.current_dir(site.folder())).wait().await.exits(0);
    verifying(&site, "localhost", site.path("other.pem").to_str().unwrap());

    assert_refused(&site).await;
}

async fn a_certificate_for_another_name_is_refused(site: Site) {
    site.helpdesk(1).await;
    verifying(&site, "127.0.0.1", &variable("ROWVAULT_TEST_CA"));

    assert_refused(&site).await;
}

/// Certificates with only a Common Name, as PostgreSQL's manual makes them, and an account that may not use TLS.
async fn what_psql_connects_to_is_connected_to(site: Site) {
    let mut server = OwnPostgres::start().await;
    let script = "
        openssl req -x509 -nodes -subj /CN=authority -keyout root.key -out root.crt
        openssl req -new -nodes -subj /CN=localhost -keyout server.key -out server.csr
        openssl x509 -req -in server.csr -CA root.crt -CAkey root.key -out bare.crt
        openssl req -x509 -key server.key -subj /CN=localhost -CA root.crt -CAkey root.key -out named.crt \
            -addext basicConstraints=CA:FALSE
        openssl req -x509 -key root.key -subj /CN=authority -out limited.crt \
            -addext 'nameConstraints=permitted;DNS:.example.com'
        printf 'local all all trust\nhostssl postgres all all trust\nhostnossl template1 all all trust\n' >pg_hba.conf";
    let folder = server.prepare(script).await.display().to_string();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    server.url = format!("postgres://postgres@127.0.0.1:{port}/template1");
    let connects = async |host: &str, rest: &str| {
        site.configure_as(&format!("postgres://postgres@{host}:{port}/{rest}"), "");
        site.try_open().await.is_ok()
    };
    let verified = |root: &str| format!("postgres?sslmode=verify-full&sslrootcert={folder}/{root}.crt");

    for (certificate, root, version) in [("bare", "bare", "1.2"), ("bare", "bare", "1.3"), ("named", "root", "1.3")] {
        server.crash().await;
        let tls = format!("--ssl=on --ssl_cert_file={certificate}.crt --ssl_max_protocol_version=TLSv{version}");
        server.options =
            format!("--listen_addresses=127.0.0.1 --port={port} {tls}").split(' ').map(Into::into).collect();
        server.launch().await;

        assert!(connects("127.0.0.1", "postgres").await && connects("localhost", &verified(root)).await);
        assert!(!connects("127.0.0.1", &verified(root)).await && !connects("localhost", &verified("limited")).await);
        assert!(connects("localhost", "template1").await && !connects("localhost", "template1?sslmode=require").await);
    }
}

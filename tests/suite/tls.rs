//! A connection that is asked to verify its server does so.

use std::process::Command;

use crate::support::*;

suite!([postgres, mysql] x [table]:
    a_verified_connection_archives,
    a_certificate_from_another_authority_is_refused,
    a_certificate_for_another_name_is_refused,
);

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

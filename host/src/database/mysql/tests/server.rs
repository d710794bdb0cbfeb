//! Reaching a server, and its replica.

use super::*;

#[tokio::test]
async fn each_ssl_mode_checks_what_the_mysql_client_checks() {
    let (by_address, ca) = (variable("ROWVAULT_TEST_MYSQL"), variable("ROWVAULT_TEST_CA"));
    let by_name = by_address.replace("127.0.0.1", "localhost").replace("mysql:", "mariadb:");
    let stranger = ca.replace("ca.pem", "server.pem");
    let encrypted = async |url: &str, parameters: String| {
        let database = open(&format!("{url}?{parameters}"), &options()).await.map_err(|error| ErrorKind::of(&error))?;
        let status = database.begin(Mode::Glance).await.unwrap().query(sql!["SHOW STATUS LIKE 'Ssl_cipher'"]).await;
        Ok(!status.unwrap()[0][1].to_text().is_empty())
    };
    assert_eq!(encrypted(&by_address, String::new()).await, Ok(true));
    assert_eq!(encrypted(&by_address, "ssl-mode=disabled".into()).await, Ok(false));
    assert_eq!(encrypted(&by_address, "ssl-mode=REQUIRED".into()).await, Ok(true));
    assert_eq!(encrypted(&by_address, format!("ssl-ca={ca}")).await, Ok(true));
    assert_eq!(encrypted(&by_address, format!("ssl-ca={stranger}")).await, Err(ErrorKind::Unreachable));
    assert_eq!(encrypted(&by_name, format!("ssl-mode=VERIFY_IDENTITY&ssl-ca={ca}")).await, Ok(true));
    assert_eq!(
        encrypted(&by_address, format!("ssl-mode=VERIFY_IDENTITY&ssl-ca={ca}")).await,
        Err(ErrorKind::Unreachable)
    );
    assert_eq!(encrypted(&by_name, "ssl-mode=VERIFY_IDENTITY".into()).await, Err(ErrorKind::Unreachable));
    assert_eq!(encrypted(&by_address, "sslmode=require".into()).await, Err(ErrorKind::Config));
    assert_eq!(encrypted(&by_address, format!("socket={}", ca.replace("ca.pem", "mysql.sock"))).await, Ok(false));
}

#[tokio::test]
async fn a_wrong_password_is_refused_and_not_repeated() {
    let mut url = url::Url::parse(&variable("ROWVAULT_TEST_MYSQL")).unwrap();
    url.set_password(Some("hunter2")).unwrap();
    let error = open(url.as_str(), &options()).await.err().unwrap();
    assert_eq!(ErrorKind::of(&error), ErrorKind::Refused);
    assert!(!format!("{error:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_statement_past_a_limit_is_too_large_and_the_session_goes_on() {
    let f = Fixture::new("CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2)").await;
    let mut session = f.write().await;
    let most = ints(f.run("SELECT @@max_allowed_packet").await)[0] as usize;
    assert_eq!(kind(session.query(sql!["DO 0", " ".repeat(most)]).await), Some(ErrorKind::TooLarge));
    let timeout = if f.is_mariadb().await { "max_statement_time = 0.05" } else { "max_execution_time = 50" };
    session.execute(sql!["SET ", timeout]).await.unwrap();
    assert_eq!(kind(session.query(sql!["SELECT id FROM t WHERE SLEEP(60) = 0"]).await), Some(ErrorKind::TooLarge));
}

#[tokio::test]
async fn an_error_in_a_later_statement_is_not_lost() {
    let f = Fixture::new("DO 0").await;
    for before in ["DO 0", "SELECT 1", "SELECT 1 LIMIT 0"] {
        assert!(f.write().await.query(sql![before, "; SELECT * FROM absent; SELECT 2"]).await.is_err(), "{before}");
    }
}

#[tokio::test]
async fn a_server_that_replicates_nothing_has_no_lag_to_give() {
    let f = Fixture::new("DO 0").await;
    assert_eq!(kind(f.database.replica_lag(&*f.database).await), Some(ErrorKind::Unreachable));
}

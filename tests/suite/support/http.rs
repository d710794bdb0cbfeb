//! Just enough HTTP for the service and for ChromeDriver, with no header that the test did not choose.

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub text: String,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        let headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers.filter(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim()).next()
    }

    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// `request` is a method and a path, on a port of loopback.
pub async fn http(port: u16, request: &str, headers: &[(&str, &str)], body: &str) -> Answer {
    let (host, length) = (format!("127.0.0.1:{port}"), body.len().to_string());
    let defaults = [("Host", &*host), ("Content-Type", "application/json"), ("Content-Length", &length)];
    let defaults = defaults.iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
    let lines: String = defaults.chain(headers).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let mut stream = BufReader::new(TcpStream::connect(&host).await.unwrap());
    stream.write_all(format!("{request} HTTP/1.1\r\n{lines}\r\n{body}").as_bytes()).await.unwrap();

    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut head).await.unwrap(), 0, "{request} got no answer");
    }
    let mut answer = Answer { status: head[9..12].parse().unwrap(), head, text: String::new() };
    let length = answer.header("content-length").unwrap().parse().unwrap();
    stream.take(length).read_to_string(&mut answer.text).await.unwrap();
    answer
}

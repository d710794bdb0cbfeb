//! Telling a backend of one's own from a pooler, which lends a different one to each transaction.
//!
//! The server greets a client with the process id by which to cancel its statements. A pooler has to make one up.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

/// `backend` is what `pg_backend_pid()` gave.
pub async fn is_direct(client: &Client, backend: i32) -> bool {
    // The driver gives the id away only in a request to cancel, which ends with it and a key of four bytes.
    let mut request = Vec::new();
    let written = client.cancel_token().cancel_query_raw(Tap(&mut request), Plain).await;
    written.is_ok() && request.last_chunk::<8>().is_some_and(|end| end.starts_with(&backend.to_be_bytes()))
}

/// Keeps what is written to it, and says yes when it is asked for TLS.
struct Tap<'a>(&'a mut Vec<u8>);

impl AsyncRead for Tap<'_> {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, answer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        answer.put_slice(b"S");
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tap<'_> {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(io::Write::write(self.0, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsStream for Tap<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

/// A handshake that changes nothing.
struct Plain;

impl<'a> TlsConnect<Tap<'a>> for Plain {
    type Stream = Tap<'a>;
    type Error = Infallible;
    type Future = Ready<Result<Tap<'a>, Infallible>>;

    fn connect(self, tap: Tap<'a>) -> Self::Future {
        ready(Ok(tap))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_backend_that_greeted_counts_as_direct() -> anyhow::Result<()> {
        let url = std::env::var("ROWVAULT_TEST_POSTGRES")?;
        let (client, driver) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
        tokio::spawn(driver);
        let backend: i32 = client.query_one("SELECT pg_backend_pid()", &[]).await?.get(0);

        assert!(is_direct(&client, backend).await && !is_direct(&client, backend + 1).await);
        Ok(())
    }
}

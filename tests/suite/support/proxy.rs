//! A loopback relay in front of a site's server, which breaks connections on request.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use url::Url;

use super::{Site, edit_url};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// The server never hears the `COMMIT`.
    Request,
    /// The server commits, and the client never hears of it.
    Reply,
}

pub struct Proxy {
    /// The site's database through the relay, without TLS so that it can be listened to.
    pub url: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    losses: Mutex<Vec<Loss>>,
    cuts: watch::Sender<()>,
    down: AtomicBool,
}

impl Proxy {
    pub async fn start(site: &Site) -> Self {
        let server = Url::parse(&site.url).unwrap().socket_addrs(|| None).unwrap()[0];
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = edit_url(&site.url, |url| {
            url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
            url.set_query(Some(site.database.pick("", "sslmode=disable", "ssl-mode=DISABLED")));
        });
        let proxy = Self { url, shared: Arc::default() };
        let shared = proxy.shared.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(shared.clone().relay(client, TcpStream::connect(server).await.unwrap()));
            }
        });
        proxy
    }

    /// Breaks the next commits, one for each of `losses`.
    pub fn lose_commits(&self, losses: &[Loss]) {
        self.shared.losses.lock().unwrap().extend(losses.iter().rev());
    }

    pub fn losses_left(&self) -> usize {
        self.shared.losses.lock().unwrap().len()
    }

    /// Closes every open connection. New ones are served.
    pub fn cut(&self) {
        self.shared.cuts.send_replace(());
    }

    /// While it is down, new connections are closed too.
    pub fn set_down(&self, down: bool) {
        self.shared.down.store(down, SeqCst);
        self.cut();
    }
}

impl Shared {
    async fn relay(self: Arc<Self>, mut client: TcpStream, mut server: TcpStream) -> std::io::Result<()> {
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let mut cuts = self.cuts.subscribe();
        if self.down.load(SeqCst) {
            return Ok(());
        }
        let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        // Only a transaction that has deleted something is worth losing.
        let mut deleted = false;
        loop {
            tokio::select! {
                _ = cuts.changed() => return Ok(()),
                length = server.read(&mut reply) => match length? {
                    0 => return Ok(()),
                    length => client.write_all(&reply[..length]).await?,
                },
                length = client.read(&mut request) => {
                    let request = &request[..length?];
                    let says = |word: &[u8]| request.windows(word.len()).any(|window| window == word);
                    deleted |= says(b"DELETE ");
                    let commits = request.ends_with(b"COMMIT") || says(b"COMMIT\0");
                    let loss = if commits && deleted { self.losses.lock().unwrap().pop() } else { None };
                    if request.is_empty() || loss == Some(Loss::Request) {
                        return Ok(());
                    }
                    server.write_all(request).await?;
                    if loss == Some(Loss::Reply) {
                        return server.read_u8().await.map(drop);
                    }
                }
            }
        }
    }
}

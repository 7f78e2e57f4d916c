//! A loopback proxy that can lose a reply, or be slow.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::server::Server;

#[derive(Clone)]
pub struct Proxy {
    url: String,
    plan: Arc<Mutex<Plan>>,
}

#[derive(Default)]
struct Plan {
    marker: Option<&'static str>,
    then_stay_down: bool,
    down: bool,
    silent_at_commit: bool,
    replies_dropped: usize,
    bytes_per_second: Option<usize>,
}

impl Proxy {
    pub async fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url =
            server.url().replace(&server.address(), &listener.local_addr().unwrap().to_string());
        let (proxy, upstream) = (Self { url, plan: Arc::default() }, server.port);
        let serving = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serving.clone().relay(client, upstream));
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Cuts the connection once the server has answered the next request that holds `marker`, or
    /// in a transaction, the `COMMIT` that follows it.
    pub fn drop_reply_to(&self, marker: &'static str, then_stay_down: bool) {
        let mut plan = self.plan.lock().unwrap();
        (plan.marker, plan.then_stay_down) = (Some(marker), then_stay_down);
    }

    /// Holds back the next `COMMIT`, and keeps its connection to the server open, as a host that has
    /// vanished would.
    pub fn go_silent_at_commit(&self) {
        self.plan.lock().unwrap().silent_at_commit = true;
    }

    pub fn limit_speed(&self, bytes_per_second: usize) {
        self.plan.lock().unwrap().bytes_per_second = Some(bytes_per_second);
    }

    async fn carry(&self, bytes: usize) {
        let speed = self.plan.lock().unwrap().bytes_per_second;
        if let Some(speed) = speed {
            tokio::time::sleep(crate::secs(1).mul_f64(bytes as f64 / speed as f64)).await;
        }
    }

    /// Each connection ends at its next request or reply, and new ones end at once.
    pub fn cut(&self) {
        self.plan.lock().unwrap().down = true;
    }

    pub fn restore(&self) {
        self.plan.lock().unwrap().down = false;
    }

    pub fn replies_dropped(&self) -> usize {
        self.plan.lock().unwrap().replies_dropped
    }

    async fn relay(self, mut client: TcpStream, upstream: u16) -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", upstream)).await?;
        let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        server.set_nodelay(true).and(client.set_nodelay(true))?;
        let (mut has_marker, mut commits_each_request) = (false, self.url.starts_with("redis"));
        while !self.plan.lock().unwrap().down {
            tokio::select! {
                read = client.read(&mut request) => {
                    let request = &request[..read?];
                    if self.plan.lock().unwrap().silent_at_commit && holds(request, "COMMIT") && !holds(request, "COMMITTED") {
                        self.note_cut();
                        return server.read_to_end(&mut Vec::new()).await.map(drop);
                    }
                    self.carry(request.len()).await;
                    server.write_all(request).await?;
                    if request.is_empty() {
                        break;
                    }
                    has_marker |= self.plan.lock().unwrap().marker.take_if(|it| holds(request, it)).is_some();
                    // A setting of the connections that use no transaction.
                    commits_each_request |= holds(request, "force_generic_plan");
                    if has_marker && (commits_each_request || holds(request, "COMMIT")) {
                        self.note_cut();
                        // The server closes its side once it has dealt with all that was sent.
                        server.shutdown().await?;
                        server.read_to_end(&mut Vec::new()).await?;
                        break;
                    }
                }
                read = server.read(&mut reply) => match read? {
                    0 => break,
                    length => {
                        self.carry(length).await;
                        client.write_all(&reply[..length]).await?;
                    }
                },
            }
        }
        Ok(())
    }

    fn note_cut(&self) {
        let mut plan = self.plan.lock().unwrap();
        plan.replies_dropped += 1;
        plan.down |= plan.then_stay_down;
    }
}

fn holds(request: &[u8], marker: &str) -> bool {
    request.windows(marker.len()).any(|it| it == marker.as_bytes())
}

//! The daemon's end of the control socket. No client can hold much of its time or memory, or hold
//! up another.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Mutex, broadcast, mpsc};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::clients::{Clients, Seat};
use super::{Answer, Call, Question, Reply, Request, ask, to_line};
use crate::node::Node;
use crate::snapshot::Event;

const REQUEST_BYTES: u64 = 1024;
/// How long a client may take to send its request, and to take an answer.
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);

/// Serves until it is dropped.
pub struct Server {
    task: JoinHandle<()>,
    path: PathBuf,
    service: Arc<Service>,
}

impl Server {
    /// Listens anew if the socket has been removed, and tells whether it had.
    pub fn restore(&mut self, node: &Node) -> Result<bool> {
        if self.path.exists() {
            return Ok(false);
        }
        let task = start(node, &self.service)?;
        std::mem::replace(&mut self.task, task).abort();
        Ok(true)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
        // A socket that stays behind is replaced at the next start.
        let _ = fs::remove_file(&self.path);
    }
}

/// Listens on the node's socket, on the current runtime. The caller must be the node's only daemon.
pub fn serve(
    node: &Node,
    calls: mpsc::Sender<Call>,
    events: broadcast::Sender<Event>,
) -> Result<Server> {
    let service = Arc::new(Service {
        calls,
        reading: Mutex::default(),
        events: events.downgrade(),
    });
    Ok(Server {
        task: start(node, &service)?,
        path: node.socket_path(),
        service,
    })
}

fn start(node: &Node, service: &Arc<Service>) -> Result<JoinHandle<()>> {
    let path = node.socket_path();
    let listener = listen(&node.run_dir, &path)
        .with_context(|| format!("cannot listen on {} (see --run-dir)", path.display()))?;
    Ok(tokio::spawn(accept(listener, Arc::clone(service))))
}

fn listen(dir: &Path, path: &Path) -> std::io::Result<UnixListener> {
    // Anyone may read the status, whatever the daemon's umask.
    if !dir.exists() {
        fs::create_dir_all(dir)?;
        fs::set_permissions(dir, Permissions::from_mode(0o755))?;
    }
    if path.exists() {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

async fn accept(listener: UnixListener, service: Arc<Service>) {
    // Root has its own, so that not even many users together can crowd it out.
    let (roots, others) = (Clients::default(), Clients::default());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors or memory: trying again at once would spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let user = stream.peer_cred().map_or(u32::MAX, |client| client.uid());
        let (service, is_root) = (Arc::clone(&service), user == 0);
        let clients = if is_root { &roots } else { &others };
        clients.admit(user, |seat| async move {
            let client = Client {
                stream,
                seat,
                is_root,
            };
            service.serve(client).await
        });
        // Those who have come are served, however fast others come.
        tokio::task::yield_now().await;
    }
}

struct Service {
    calls: mpsc::Sender<Call>,
    /// One snapshot is made at a time. This is never held while waiting for a client.
    reading: Mutex<()>,
    events: broadcast::WeakSender<Event>,
}

struct Client {
    stream: UnixStream,
    seat: Seat<u32>,
    is_root: bool,
}

impl Client {
    async fn send(&mut self, reply: Result<Reply>) -> Result<()> {
        let line = to_line(&Answer::from(reply.map_err(|error| format!("{error:#}"))))?;
        self.seat.hold(line.len());
        timeout(CLIENT_PATIENCE, self.stream.write_all(&line)).await??;
        self.seat.hold(0);
        Ok(())
    }
}

impl Service {
    async fn serve(&self, mut client: Client) -> Result<()> {
        let reply = match timeout(CLIENT_PATIENCE, receive(&mut client.stream)).await? {
            Ok(Question::Follow) => return self.follow(client).await,
            Ok(Question::Once(request)) => self.answer(request, client.is_root).await,
            Err(error) => Err(error),
        };
        client.send(reply).await
    }

    async fn answer(&self, request: Request, is_root: bool) -> Result<Reply> {
        if request.only_reads() {
            let _alone = self.reading.lock().await;
            return ask(&self.calls, request).await;
        }
        ensure!(is_root, "only root may change a running node; try sudo");
        ask(&self.calls, request).await
    }

    async fn follow(&self, mut client: Client) -> Result<()> {
        let mut news = self.events.upgrade().context("stopping")?.subscribe();
        let Reply::Events(mut history) = self.answer(Request::Events, false).await? else {
            bail!("no history");
        };
        // What happened since the subscription may be in the history already.
        while let Ok(event) = news.try_recv() {
            if !history.contains(&event) {
                history.push(event);
            }
        }
        client.send(Ok(Reply::Events(history))).await?;
        loop {
            let event = tokio::select! {
                // A follower has nothing more to say, so this is its hang-up.
                _ = client.stream.read_u8() => return Ok(()),
                next = news.recv() => match next {
                    Ok(event) => event,
                    Err(RecvError::Lagged(count)) => missed(count)?,
                    Err(RecvError::Closed) => return Ok(()),
                },
            };
            client.send(Ok(Reply::Events(vec![event]))).await?;
        }
    }
}

fn missed(count: u64) -> Result<Event> {
    Ok(Event {
        time_ms: SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64,
        cause: format!("{count} events came too fast to be shown"),
        ..Event::default()
    })
}

async fn receive(stream: &mut UnixStream) -> Result<Question> {
    let mut line = Vec::new();
    let mut reader = BufReader::new(stream.take(REQUEST_BYTES));
    reader.read_until(b'\n', &mut line).await?;
    serde_json::from_slice(&line)
        .ok()
        .context("the daemon does not know this request; restart it if Braid was upgraded")
}

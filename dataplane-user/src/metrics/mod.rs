//! Prometheus metrics over HTTP, from the same snapshot as `braid status`.

mod series;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, mpsc};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::control::{self, Call, Reply, Request};

const CLIENTS: usize = 16;
const REQUEST_BYTES: u64 = 8192;
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);

/// Serves until it is dropped.
pub struct Server(JoinHandle<()>);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Listens on the current runtime.
pub fn serve(listen: SocketAddr, calls: mpsc::Sender<Call>) -> Result<Server> {
    let listener = std::net::TcpListener::bind(listen).with_context(|| {
        format!(
            "metrics.listen = \"{listen}\": cannot listen; choose a free port on an address of \
             this node"
        )
    })?;
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    Ok(Server(tokio::spawn(accept(listener, calls))))
}

async fn accept(listener: TcpListener, calls: mpsc::Sender<Call>) {
    // One snapshot at a time, as a large cluster's is megabytes long.
    let calls = Arc::new(Mutex::new(calls));
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            // Failures are not logged, or any client could fill the log.
            Some(_) = clients.join_next() => {}
            accepted = listener.accept(), if clients.len() < CLIENTS => match accepted {
                Ok((stream, _)) => {
                    clients.spawn(timeout(CLIENT_PATIENCE, attend(stream, Arc::clone(&calls))));
                }
                // Out of descriptors or memory: trying again at once would spin.
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn attend(mut stream: TcpStream, calls: Arc<Mutex<mpsc::Sender<Call>>>) -> Result<()> {
    let request = receive(&mut stream).await;
    let (status, body) = match request.as_ref().map(|(method, path)| (&**method, &**path)) {
        Ok(("GET" | "HEAD", "/metrics")) => match scrape(&*calls.lock().await).await {
            Ok(text) => ("200 OK", text),
            Err(error) => ("503 Service Unavailable", format!("{error:#}\n")),
        },
        Ok(_) => ("404 Not Found", "Braid serves GET /metrics\n".to_owned()),
        Err(error) => ("400 Bad Request", format!("{error:#}\n")),
    };
    let mut response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {}; charset=utf-8\r\nContent-Length: \
         {}\r\nConnection: close\r\n\r\n",
        prometheus::TEXT_FORMAT,
        body.len()
    );
    if !request.is_ok_and(|(method, _)| method == "HEAD") {
        response += &body;
    }
    Ok(stream.write_all(response.as_bytes()).await?)
}

/// Reads a request's head, and gives its method and its path without the query.
async fn receive(stream: &mut TcpStream) -> Result<(String, String)> {
    let mut reader = stream.take(REQUEST_BYTES);
    let mut head = Vec::new();
    loop {
        ensure!(
            reader.read_buf(&mut head).await? > 0,
            "the request is cut short or too long"
        );
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&head)?.is_complete()
            && let (Some(method), Some(target)) = (request.method, request.path)
        {
            let path = target.split_once('?').map_or(target, |(path, _)| path);
            return Ok((method.to_owned(), path.to_owned()));
        }
    }
}

async fn scrape(calls: &mpsc::Sender<Call>) -> Result<String> {
    match control::ask(calls, Request::Status { memory: false }).await? {
        Reply::Status(snapshot) => series::encode(&snapshot),
        _ => bail!("the daemon gave no snapshot"),
    }
}

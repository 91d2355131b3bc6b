//! Prometheus metrics over HTTP, from the same snapshot as `braid status`.

mod series;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::control::clients::{Clients, Seat};
use crate::control::{self, Call, Reply, Request};
use crate::health::Demand;

const REQUEST_BYTES: usize = 8192;
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);

/// Serves until it is dropped.
pub struct Server(JoinHandle<()>);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Listens on the current runtime.
pub fn serve(listen: SocketAddr, calls: mpsc::Sender<Call>) -> io::Result<Server> {
    let listener = std::net::TcpListener::bind(listen)?;
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    Ok(Server(tokio::spawn(accept(listener, calls))))
}

async fn accept(listener: TcpListener, calls: mpsc::Sender<Call>) {
    // One snapshot at a time, as a large cluster's is megabytes long.
    let calls = Arc::new(Mutex::new(calls));
    let clients = Clients::default();
    loop {
        let Ok((stream, from)) = listener.accept().await else {
            // Out of descriptors or memory: trying again at once would spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let serve = |seat| serve_client(stream, seat, Arc::clone(&calls));
        clients.admit(from.ip(), |seat| timeout(CLIENT_PATIENCE, serve(seat)));
        // Those who have come are served, however fast others come.
        tokio::task::yield_now().await;
    }
}

/// Answers one request, so that no idle connection holds a place.
async fn serve_client(
    stream: TcpStream,
    seat: Seat<IpAddr>,
    calls: Arc<Mutex<mpsc::Sender<Call>>>,
) -> Result<()> {
    let mut http = http1::Builder::new();
    http.keep_alive(false)
        .half_close(true)
        .max_buf_size(REQUEST_BYTES);
    let service = service_fn(|request| respond(request, &seat, &calls));
    Ok(http.serve_connection(TokioIo::new(stream), service).await?)
}

async fn respond(
    request: hyper::Request<Incoming>,
    seat: &Seat<IpAddr>,
    calls: &Mutex<mpsc::Sender<Call>>,
) -> hyper::http::Result<Response<String>> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => match scrape(&*calls.lock().await).await {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n")),
        },
        _ => (StatusCode::NOT_FOUND, "Braid serves GET /metrics\n".into()),
    };
    seat.hold(body.len());
    let content_type = format!("{}; charset=utf-8", prometheus::TEXT_FORMAT);
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, content_type)
        .body(body)
}

async fn scrape(calls: &mpsc::Sender<Call>) -> Result<String> {
    let (demand, map) = (Demand::Watch, false);
    let status = control::ask(calls, Request::Status { memory: false }).await?;
    match (
        status,
        control::ask(calls, Request::Cluster { demand, map }).await?,
    ) {
        (Reply::Status(snapshot), Reply::Cluster(progress)) => {
            series::encode(&snapshot, progress.findings.as_ref())
        }
        _ => bail!("the daemon gave no snapshot"),
    }
}

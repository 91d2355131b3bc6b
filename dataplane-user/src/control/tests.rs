use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use tokio::sync::broadcast;

use super::*;
use crate::node::Node;
use crate::report::samples::cluster;

fn event(cause: &str) -> Event {
    Event {
        cause: cause.to_owned(),
        ..Event::default()
    }
}

fn node_in(dir: &tempfile::TempDir) -> Node {
    Node {
        interface: "braid0".into(),
        run_dir: dir.path().join("run"),
        pin_dir: dir.path().join("pins"),
        state_dir: dir.path().join("state"),
    }
}

/// Runs `client` against a server whose event loop has 1,000 peers and one past event.
fn with_server(client: impl FnOnce(&Node, &broadcast::Sender<Event>) + Send) {
    let dir = tempfile::tempdir().unwrap();
    let node = node_in(&dir);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let (calls, mut queue) = mpsc::channel::<Call>(4);
    let events = broadcast::Sender::new(4);
    runtime.spawn({
        let events = events.clone();
        async move {
            while let Some(Call { request, reply }) = queue.recv().await {
                let _ = reply.send(match request {
                    Request::Status { .. } => Ok(Reply::Status(Box::new(cluster(1000, 2, 0)))),
                    Request::Events => {
                        // It happens between a follower's subscription and its history.
                        let _ = events.send(event("past"));
                        Ok(Reply::Events(vec![event("past")]))
                    }
                    _ => Err(anyhow::anyhow!("cause").context("refused")),
                });
            }
        }
    });
    let server = runtime.block_on(async { serve(&node, calls, events.clone()).unwrap() });
    let (alive, ended) = oneshot::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(|| {
            let _alive = alive;
            client(&node, &events);
        });
        let _ = runtime.block_on(ended);
    });
    drop(server);
    assert!(!node.socket_path().exists());
}

#[test]
fn a_snapshot_crosses_the_socket_unchanged() {
    with_server(|node, _| assert_eq!(status(node, false).unwrap(), cluster(1000, 2, 0)));
}

#[test]
fn a_change_reaches_the_daemon_only_from_root_and_its_error_comes_back() {
    with_server(|node, _| {
        let error = call(node, Request::Reload).unwrap_err().to_string();
        let is_root = nix::unistd::geteuid().is_root();
        assert!(
            error.starts_with(if is_root {
                "refused: cause"
            } else {
                "only root"
            }),
            "{error}"
        );
    });
}

#[test]
fn a_missing_or_stale_socket_means_no_daemon() {
    let dir = tempfile::tempdir().unwrap();
    let node = node_in(&dir);
    assert!(status(&node, false).unwrap_err().is::<NoDaemon>());
    std::fs::create_dir(&node.run_dir).unwrap();
    std::os::unix::net::UnixDatagram::bind(node.socket_path())
        .map(drop)
        .unwrap();
    assert!(status(&node, false).unwrap_err().is::<NoDaemon>());
}

#[test]
fn a_follower_sees_the_history_and_then_each_event_once() {
    with_server(|node, events| {
        let mut seen = Vec::new();
        let _ = follow(node, |next| {
            seen.push(next.cause.clone());
            anyhow::ensure!(seen.len() < 2, "enough");
            events.send(event("new"))?;
            Ok(())
        });
        assert_eq!(seen, ["past", "new"]);
    });
}

#[test]
fn junk_and_endless_requests_are_refused() {
    with_server(|node, _| {
        for request in [&b"hello\n"[..], &[b' '; 4096]] {
            let mut stream = UnixStream::connect(node.socket_path()).unwrap();
            stream.write_all(request).unwrap();
            let mut answer = String::new();
            BufReader::new(stream).read_line(&mut answer).unwrap();
            assert!(answer.contains("does not know this request"), "{answer}");
        }
    });
}

#[test]
fn clients_that_never_ask_or_never_read_make_way_for_others() {
    with_server(|node, _| {
        let connect = |_| UnixStream::connect(node.socket_path()).unwrap();
        let mut idle: Vec<_> = (0..clients::MOST).map(connect).collect();
        let mut deaf: Vec<_> = (0..3).map(connect).collect();
        for stream in &mut deaf {
            let request = Request::Status { memory: false };
            stream.write_all(&to_line(&request).unwrap()).unwrap();
            // All three are answered at once, though no answer fits into a socket.
            stream.read_exact(&mut [0]).unwrap();
        }
        assert_eq!(events(node).unwrap(), [event("past")]);
        assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
        // Nobody had to wait until the server gave up on the first.
        let mut rest = String::new();
        deaf[0].read_to_string(&mut rest).unwrap();
        assert!(rest.ends_with('\n'));
    });
}

//! Serves /metrics: one request for each connection, bounded in size, time and number.

use std::{
    collections::VecDeque,
    io,
    net::SocketAddr,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use ktrail_formats::openmetrics::CONTENT_TYPE;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::reading::Reading;

const LONGEST_REQUEST: usize = 8 << 10;
const MOST_HEADERS: usize = 64;
const MOST_CONNECTIONS: usize = 16;
const CONNECTION_TIME: Duration = Duration::from_secs(10);

/// Rendered by the first of the scrapers that share it, and never on the draining thread.
type Page = Arc<LazyLock<Vec<String>, Box<dyn FnOnce() -> Vec<String> + Send>>>;

/// How scrapers ask the draining thread for its figures, without ever making it wait.
#[derive(Clone, Default)]
pub struct Scrapes {
    wanted: Arc<AtomicBool>,
    latest: watch::Sender<Option<Page>>,
}

impl Scrapes {
    pub fn take_request(&self) -> bool {
        self.wanted.swap(false, Relaxed)
    }

    pub fn answer(&self, reading: Reading) {
        self.latest.send_replace(Some(Arc::new(LazyLock::new(Box::new(move || reading.text())))));
    }

    async fn ask(&self) -> Option<Page> {
        let mut answers = self.latest.subscribe();
        self.wanted.store(true, Relaxed);
        answers.changed().await.ok()?;
        answers.borrow().clone()
    }
}

/// Returns the address with the port that it got.
pub fn start(address: SocketAddr) -> Result<(SocketAddr, Scrapes)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(TcpListener::bind(address));
    let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
    let (address, scrapes) = (listener.local_addr()?, Scrapes::default());
    let serving = accept(listener, scrapes.clone());
    thread::Builder::new()
        .name("ktrail-metrics".into())
        .spawn(move || runtime.block_on(serving))?;
    Ok((address, scrapes))
}

async fn accept(listener: TcpListener, scrapes: Scrapes) {
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        // The oldest makes way, so that clients which hang cannot keep a scraper out.
        if open.len() >= MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            _ = oldest.await;
        }
        open.push_back(tokio::spawn(timeout(CONNECTION_TIME, serve(stream, scrapes.clone()))));
    }
}

pub enum Verdict {
    Metrics { with_body: bool },
    Refused(&'static str),
}

/// None while the request is incomplete.
pub fn judge(bytes: &[u8]) -> Option<Verdict> {
    const TOO_LARGE: Verdict = Verdict::Refused("431 Request Header Fields Too Large");
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    Some(match request.parse(bytes) {
        Ok(httparse::Status::Partial) => {
            return (bytes.len() >= LONGEST_REQUEST).then_some(TOO_LARGE);
        }
        Err(httparse::Error::TooManyHeaders) => TOO_LARGE,
        Err(_) => Verdict::Refused("400 Bad Request"),
        Ok(_) => match (request.method?, request.path?.split('?').next()?) {
            (method @ ("GET" | "HEAD"), "/metrics") => {
                Verdict::Metrics { with_body: method == "GET" }
            }
            (_, "/metrics") => Verdict::Refused("405 Method Not Allowed"),
            _ => Verdict::Refused("404 Not Found"),
        },
    })
}

async fn serve(mut stream: TcpStream, scrapes: Scrapes) -> io::Result<()> {
    let (mut request, mut len) = (vec![0; LONGEST_REQUEST], 0);
    let verdict = loop {
        match stream.read(&mut request[len..]).await? {
            0 => return Ok(()),
            more => len += more,
        }
        if let Some(verdict) = judge(&request[..len]) {
            break verdict;
        }
    };
    let head = |status, kind, len: usize| {
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len}\r\n\
             Allow: GET, HEAD\r\nConnection: close\r\n\r\n"
        )
    };
    match verdict {
        Verdict::Metrics { with_body } => {
            let Some(page) = scrapes.ask().await else { return Ok(()) };
            let len = page.iter().map(String::len).sum();
            stream.write_all(head("200 OK", CONTENT_TYPE, len).as_bytes()).await?;
            for piece in page.iter().filter(|_| with_body) {
                stream.write_all(piece.as_bytes()).await?;
            }
        }
        Verdict::Refused(status) => {
            let body = format!("{status}. The metrics are at GET /metrics.\n");
            stream.write_all((head(status, "text/plain", body.len()) + &body).as_bytes()).await?;
        }
    }
    stream.shutdown().await?;
    // Closing with unread input would reset the connection, and could take the answer with it.
    tokio::io::copy(&mut stream.take(8 * LONGEST_REQUEST as u64), &mut tokio::io::sink()).await?;
    Ok(())
}

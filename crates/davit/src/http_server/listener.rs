//! Accepts connections for each of davit's servers, on a thread of that server's own.
//!
//! No client can then delay a fence, the Lease or another server. Nor can clients that do nothing keep others out: when
//! the server is full, the connection that has waited longest for its client makes room for the new one.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::{JoinHandle, yield_now},
    time::{Instant, sleep, sleep_until},
};

/// The most connections to one port. With this many, three servers and the calls to the API server fit in 1,024 file
/// descriptors.
const CONNECTIONS_MAX: usize = 256;
/// A client gets this long for its next step, however many others wait. A full server therefore takes 2,560
/// connections a second: a longer time would admit fewer, and a shorter one would cut off slow clients.
const STEP_TIME_MIN: Duration = Duration::from_millis(100);
const BACKLOG: u32 = 4096;
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// Since when a connection has waited for its client. Single bytes do not count, or a trickle would hold it for ever.
#[derive(Clone)]
pub struct Waiting(Arc<Mutex<Instant>>);

impl Waiting {
    /// The client has finished a step, and the server needs up to `own_work` before it waits for the next.
    pub fn restart_after(&self, own_work: Duration) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now() + own_work;
    }

    /// The client has finished a step, and the wait for its next one begins now.
    pub fn restart(&self) {
        self.restart_after(Duration::ZERO);
    }

    fn since(&self) -> Instant {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn outlasts(&self, limit: Duration) {
        while Instant::now() < self.since() + limit {
            sleep_until(self.since() + limit).await;
        }
    }
}

/// Serves until the process ends, and returns the address that it got. A connection that waits for `idle_max` is closed.
pub fn serve<F: Future<Output = ()> + Send + 'static>(
    address: SocketAddr,
    idle_max: Duration,
    converse: impl Fn(TcpStream, Waiting) -> F + Send + 'static,
) -> io::Result<SocketAddr> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let listener = socket.listen(BACKLOG)?.into_std()?;
    let bound = listener.local_addr()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _entered = runtime.enter();
        TcpListener::from_std(listener)?
    };
    let thread = std::thread::Builder::new().name(format!("port {}", bound.port()));
    thread.spawn(move || runtime.block_on(accept(listener, idle_max, converse)))?;
    Ok(bound)
}

async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    idle_max: Duration,
    converse: impl Fn(TcpStream, Waiting) -> F,
) {
    let mut open = Vec::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // The process is most likely out of file descriptors, and that takes a moment to pass.
            sleep(RETRY_PAUSE).await;
            continue;
        };
        make_room(&mut open).await;
        let waiting = Waiting(Arc::new(Mutex::new(Instant::now())));
        let conversation = converse(stream, waiting.clone());
        let watched = waiting.clone();
        let task = tokio::spawn(async move {
            tokio::select! {
                biased;
                () = conversation => {}
                () = watched.outlasts(idle_max) => {}
            }
        });
        open.push((waiting, task));
    }
}

async fn make_room(open: &mut Vec<(Waiting, JoinHandle<()>)>) {
    while open.len() >= CONNECTIONS_MAX {
        // What has arrived meanwhile is read first, so that no client is blamed for this thread's delay.
        let now = Instant::now();
        yield_now().await;
        open.retain(|(_, task)| !task.is_finished());
        if open.len() < CONNECTIONS_MAX {
            break;
        }
        let longest = open.iter().map(|(waiting, _)| waiting.since()).zip(0..).min();
        match longest {
            Some((since, place)) if since + STEP_TIME_MIN <= now => open.swap_remove(place).1.abort(),
            _ => sleep(RETRY_PAUSE).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    fn echo(idle_max: Duration) -> SocketAddr {
        let converse = |mut stream: TcpStream, waiting: Waiting| async move {
            while let Ok(byte) = stream.read_u8().await {
                waiting.restart_after(Duration::from_secs(3600));
                let _ = stream.write_u8(byte).await;
            }
        };
        serve(([127, 0, 0, 1], 0).into(), idle_max, converse).unwrap()
    }

    async fn is_served(stream: &mut TcpStream) -> bool {
        stream.write_u8(7).await.is_ok() && stream.read_u8().await.is_ok()
    }

    #[tokio::test]
    async fn a_full_server_closes_its_idlest_connection_for_a_new_one_and_keeps_one_that_is_at_work() {
        let address = echo(Duration::from_secs(3600));
        let mut working = TcpStream::connect(address).await.unwrap();
        assert!(is_served(&mut working).await);
        let mut idle = Vec::new();
        for _ in 0..CONNECTIONS_MAX {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        assert!(is_served(&mut TcpStream::connect(address).await.unwrap()).await);
        assert!(idle[0].read_u8().await.is_err());
        assert!(is_served(&mut working).await && is_served(&mut idle[2]).await);
    }

    #[tokio::test]
    async fn a_silent_connection_is_closed() {
        let mut silent = TcpStream::connect(echo(Duration::from_millis(50))).await.unwrap();
        assert!(silent.read_u8().await.is_err());
    }
}

//! A loopback proxy in front of a test's server, which cuts, delays and stalls connections.
//!
//! It runs on threads of its own, so it goes on while the runtime of a test is busy or gone.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use tokio::sync::oneshot;

/// What happens to a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Both ends see it close.
    Cut,
    /// Its traffic is discarded, and neither end hears that the other has closed, until
    /// [`Proxy::heal`].
    Stall,
}

/// The connections that a fault strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Every connection.
    All,
    /// Those that have said `LISTEN`.
    Listeners,
}

/// The moment at which a trap springs. A prepared statement's text is sent only once for each
/// connection; `BEGIN` and `COMMIT` are sent every time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// A request holds this text. The server never gets it.
    Before(&'static str),
    /// The server answers a request that held this text. The client never gets the answer.
    After(&'static str),
    /// An answer holds this text. The client never gets it.
    Answer(&'static str),
}

impl Moment {
    /// The transaction does not commit.
    pub const BEFORE_COMMIT: Self = Self::Before("COMMIT\0");
    /// The transaction commits, and the client is not told.
    pub const AFTER_COMMIT: Self = Self::After("COMMIT\0");
}

/// The proxy. Dropping it closes its port and its connections.
#[derive(Debug)]
pub struct Proxy {
    url: String,
    address: SocketAddr,
    shared: Shared,
}

#[derive(Clone, Debug, Default)]
struct Shared(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    links: Vec<Arc<Link>>,
    traps: Vec<Trap>,
    outage: Option<(Target, Fault)>,
    delay: Duration,
    closed: bool,
}

#[derive(Debug)]
struct Trap {
    moment: Moment,
    fault: Fault,
    sprung: oneshot::Sender<()>,
}

#[derive(Debug)]
struct Link {
    client: TcpStream,
    server: TcpStream,
    listens: AtomicBool,
    stalled: AtomicBool,
    /// The trap that the next answer springs.
    doom: Mutex<Option<Trap>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Answer,
}

impl Proxy {
    /// Starts a proxy for the server of `url`, which must name its host and port.
    pub fn start(url: &str) -> Self {
        let options: PgConnectOptions = url.parse().expect("a URL");
        let server = format!("{}:{}", options.get_host(), options.get_port());
        assert!(url.contains(&server), "{url} must name its host and port");
        let listener = TcpListener::bind("127.0.0.1:0").expect("bind a loopback port");
        let address = listener.local_addr().expect("a bound address");
        let url = url.replacen(&server, &address.to_string(), 1);
        let shared = Shared::default();
        let accepting = shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if accepting.lock().closed {
                    break;
                }
                // While the server is down, the client sees its connection close.
                let _ = accepting.link(client, &server);
            }
        });
        Self {
            url,
            address,
            shared,
        }
    }

    /// Where to connect: the URL given to [`Self::start`], with the proxy's port.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Strikes the connections that are open now, and spares later ones.
    pub fn strike(&self, target: Target, fault: Fault) {
        let state = self.shared.lock();
        let struck = state.links.iter().filter(|link| link.is(target));
        struck.for_each(|link| link.suffer(fault));
    }

    /// Strikes the connections that are open now, and later ones too until [`Self::heal`].
    pub fn outage(&self, target: Target, fault: Fault) {
        self.shared.lock().outage = Some((target, fault));
        self.strike(target, fault);
    }

    /// Strikes the first connection that comes to `moment`. The receiver hears when it has.
    pub fn trap(&self, moment: Moment, fault: Fault) -> oneshot::Receiver<()> {
        let (sprung, receiver) = oneshot::channel();
        self.shared.lock().traps.push(Trap {
            moment,
            fault,
            sprung,
        });
        receiver
    }

    /// Holds everything that passes for `delay`, in each direction, until [`Self::heal`].
    pub fn delay(&self, delay: Duration) {
        self.shared.lock().delay = delay;
    }

    /// Ends the outage and the delay, and removes the traps. Stalled connections stay stalled.
    pub fn reopen(&self) {
        let mut state = self.shared.lock();
        (state.outage, state.delay) = (None, Duration::ZERO);
        state.traps.clear();
    }

    /// [`Self::reopen`], and cuts the stalled connections, which have lost bytes.
    pub fn heal(&self) {
        self.reopen();
        self.shared.lock().links.retain(|link| {
            let stalled = link.stalled.load(SeqCst);
            if stalled {
                link.suffer(Fault::Cut);
            }
            !stalled
        });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.lock().closed = true;
        self.outage(Target::All, Fault::Cut);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("the proxy does not panic")
    }

    fn link(&self, client: TcpStream, server: &str) -> io::Result<()> {
        let server = TcpStream::connect(server)?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let link = Arc::new(Link {
            client,
            server,
            listens: AtomicBool::new(false),
            stalled: AtomicBool::new(false),
            doom: Mutex::new(None),
        });
        self.lock().links.push(link.clone());
        for direction in [Direction::Request, Direction::Answer] {
            let (shared, link) = (self.clone(), link.clone());
            thread::spawn(move || shared.relay(&link, direction));
        }
        Ok(())
    }

    fn relay(&self, link: &Arc<Link>, direction: Direction) {
        let (mut from, mut to) = match direction {
            Direction::Request => (&link.client, &link.server),
            Direction::Answer => (&link.server, &link.client),
        };
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let bytes = &buffer[..length];
            let delay = self.lock().inspect(link, direction, bytes);
            thread::sleep(delay);
            // Writing to a connection that was cut fails.
            if !link.stalled.load(SeqCst) && to.write_all(bytes).is_err() {
                break;
            }
        }
        if !link.stalled.load(SeqCst) {
            link.suffer(Fault::Cut);
            self.lock().links.retain(|other| !Arc::ptr_eq(other, link));
        }
    }
}

impl State {
    /// Applies the faults that `bytes` call for, and says how long to hold them.
    fn inspect(&mut self, link: &Link, direction: Direction, bytes: &[u8]) -> Duration {
        let holds = |text: &str| bytes.windows(text.len()).any(|at| at == text.as_bytes());
        let request = direction == Direction::Request;
        if request && !link.listens.load(SeqCst) && holds("LISTEN") {
            link.listens.store(true, SeqCst);
        }
        if let Some((_, fault)) = self.outage.filter(|&(target, _)| link.is(target)) {
            link.suffer(fault);
        }
        if link.stalled.load(SeqCst) {
            return Duration::ZERO;
        }

        let mut doom = link.doom.lock().expect("the proxy does not panic");
        let mut springing = doom.take_if(|_| !request);
        let found = self.traps.iter().position(|trap| match trap.moment {
            Moment::Before(text) | Moment::After(text) => request && holds(text),
            Moment::Answer(text) => !request && holds(text),
        });
        if let Some(found) = found.filter(|_| springing.is_none() && doom.is_none()) {
            let trap = self.traps.remove(found);
            match trap.moment {
                Moment::After(_) => *doom = Some(trap),
                Moment::Before(_) | Moment::Answer(_) => springing = Some(trap),
            }
        }
        if let Some(trap) = springing {
            link.suffer(trap.fault);
            let _ = trap.sprung.send(());
        }
        self.delay
    }
}

impl Link {
    fn is(&self, target: Target) -> bool {
        target == Target::All || self.listens.load(SeqCst)
    }

    fn suffer(&self, fault: Fault) {
        match fault {
            Fault::Stall => self.stalled.store(true, SeqCst),
            Fault::Cut => {
                // Either end may have closed already.
                let _ = self.client.shutdown(Shutdown::Both);
                let _ = self.server.shutdown(Shutdown::Both);
            }
        }
    }
}

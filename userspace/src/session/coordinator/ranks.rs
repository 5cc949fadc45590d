//! The coordinator's connections to its ranks. Each has a task of its own, so a rank that is
//! stopped or slow cannot block the coordinator.

use std::io::stdin;
use std::os::fd::AsFd;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Uid;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

use crate::session::protocol::{self, FromCollector, ToCoordinator};

/// A ticket identifies a rank's connection. Unlike a process id, it is never used again.
pub type Ticket = u64;

pub struct Rank {
    /// The id is 0 if the process is in another PID namespace.
    pub pid: u32,
    outbox: UnboundedSender<FromCollector>,
}

impl Rank {
    pub fn tell(&self, message: FromCollector) {
        let _ = self.outbox.send(message);
    }
}

pub enum RankEvent {
    Came(Rank),
    Said(ToCoordinator),
    Went,
}

pub struct Ranks {
    listener: UnixListener,
    issued: Ticket,
    sender: UnboundedSender<(Ticket, RankEvent)>,
    events: UnboundedReceiver<(Ticket, RankEvent)>,
    tasks: JoinSet<()>,
}

impl Ranks {
    /// Takes the listening socket from standard input. It also raises the limit on open files,
    /// since each rank takes a descriptor.
    pub fn listen() -> Result<Self> {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let listener =
            std::os::unix::net::UnixListener::from(stdin().as_fd().try_clone_to_owned()?);
        listener.set_nonblocking(true)?;
        let (listener, (sender, events)) =
            (UnixListener::from_std(listener)?, mpsc::unbounded_channel());
        Ok(Self { listener, issued: 0, sender, events, tasks: JoinSet::new() })
    }

    /// Waits until a rank connects, sends a message or disconnects.
    pub async fn next(&mut self) -> (Ticket, RankEvent) {
        loop {
            let socket = tokio::select! {
                biased;
                // A failed accept is ignored: with no descriptor left for a new rank, the others
                // must still be served.
                Ok((socket, _)) = self.listener.accept() => socket,
                Some(event) = self.events.recv() => return event,
            };
            // Anyone can connect to an abstract socket, so other users' connections are dropped.
            if let Ok(peer) = socket.peer_cred()
                && peer.uid() == Uid::effective().as_raw()
            {
                let (outbox, messages) = mpsc::unbounded_channel();
                self.issued += 1;
                self.tasks.spawn(converse(self.issued, socket, messages, self.sender.clone()));
                let pid = peer.pid().unwrap_or(0) as u32;
                return (self.issued, RankEvent::Came(Rank { pid, outbox }));
            }
        }
    }

    /// Waits until every queued message has been sent. The caller must have dropped each [`Rank`],
    /// since a task ends only when its outbox or its socket closes.
    pub async fn flush(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}

/// Carries one rank's messages in both directions, until either side closes.
async fn converse(
    ticket: Ticket,
    mut socket: UnixStream,
    mut messages: UnboundedReceiver<FromCollector>,
    events: UnboundedSender<(Ticket, RankEvent)>,
) {
    let (reader, mut writer) = socket.split();
    let listen = async {
        let mut lines = BufReader::new(reader).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await
            && let Ok((message, _)) = protocol::parse(&line)
        {
            let _ = events.send((ticket, RankEvent::Said(message)));
        }
    };
    let speak = async {
        while let Some(message) = messages.recv().await
            && let Ok(line) = protocol::line(&message, 0)
            && writer.write_all(&line).await.is_ok()
        {}
    };
    tokio::select! {
        () = listen => {}
        () = speak => {}
    }
    let _ = events.send((ticket, RankEvent::Went));
}

//! A TCP connection that carries whole messages, authenticated and encrypted by Noise with the shared key.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use snow::{HandshakeState, StatelessTransportState};
use socket2::SockRef;
use wirepace_core::findings::Error;
use wirepace_core::{Context, Failure, Result};
use wirepace_sys::tcp;

use super::key::Key;
use super::load::Ticket;
use crate::source::Source;

const MAGIC: &[u8; 8] = b"WIREPACE";
/// It rises with any change to the messages, since an end follows no other version's.
const VERSION: u8 = 2;
const NOISE: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
const TAG_BYTES: usize = 16;
const PIECE_BYTES: usize = u16::MAX as usize - TAG_BYTES;
/// A hop that silently drops large packets would swallow large segments too, before the path check could find it.
const SEGMENT_BYTES: u32 = 536;
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(8);
/// How often a read returns to let its caller count the silence.
const READ_SLICE: Duration = Duration::from_millis(250);

const FOR_CONTROL: u8 = 0;
const FOR_STREAM: u8 = 1;
const OPEN: u8 = 0;
const KEYED: u8 = 1;

fn greeting(detail: u8) -> Vec<u8> {
    [&MAGIC[..], &[VERSION, detail]].concat()
}

/// What a TCP test's stream starts with.
pub fn stream_greeting(ticket: &Ticket) -> Vec<u8> {
    [&greeting(FOR_STREAM)[..], ticket].concat()
}

/// What has connected to a server.
pub enum Incoming {
    Coordinator(Channel),
    Stream(Ticket, TcpStream),
}

/// Fills `buffer`. `give_up` is asked after each slice of silence, with the silence so far.
fn fill(mut stream: &TcpStream, mut buffer: &mut [u8], give_up: &impl Fn(Duration) -> bool) -> io::Result<()> {
    let mut silence = Duration::ZERO;
    while !buffer.is_empty() {
        match stream.read(buffer) {
            Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
            Ok(bytes) => (buffer, silence) = (&mut buffer[bytes..], Duration::ZERO),
            // Counted in slices, so that time in which this process was stopped isn't held against the peer.
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                silence += READ_SLICE
            }
            Err(error) => return Err(error),
        }
        if !buffer.is_empty() && give_up(silence) {
            return Err(io::Error::new(ErrorKind::TimedOut, format!("nothing was heard for {} s", silence.as_secs())));
        }
    }
    Ok(())
}

fn read_piece(stream: &TcpStream, give_up: &impl Fn(Duration) -> bool) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    fill(stream, &mut length, give_up)?;
    let mut piece = vec![0; u16::from_be_bytes(length).into()];
    fill(stream, &mut piece, give_up).map(|()| piece)
}

/// `seal` writes into the buffer that it is given, and says how much.
fn write_piece(
    mut stream: &TcpStream,
    room: usize,
    seal: impl FnOnce(&mut [u8]) -> std::result::Result<usize, snow::Error>,
) -> io::Result<()> {
    let mut piece = vec![0; 2 + room];
    let length = seal(&mut piece[2..]).map_err(noise_error)?;
    piece[..2].copy_from_slice(&(length as u16).to_be_bytes());
    stream.write_all(&piece[..2 + length])
}

fn noise_error(error: snow::Error) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, error.to_string())
}

struct Handshake<'a> {
    stream: TcpStream,
    deadline: Instant,
    cancelled: &'a dyn Fn() -> bool,
}

impl<'a> Handshake<'a> {
    fn new(stream: TcpStream, cancelled: &'a dyn Fn() -> bool) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(READ_SLICE))?;
        Ok(Self { stream, deadline: Instant::now() + HANDSHAKE_TIME, cancelled })
    }

    fn is_over(&self) -> bool {
        Instant::now() > self.deadline || (self.cancelled)()
    }

    /// The peer's version, and the byte after it.
    fn read_greeting(&self) -> io::Result<(u8, u8)> {
        let mut bytes = [0; MAGIC.len() + 2];
        fill(&self.stream, &mut bytes, &|_| self.is_over())?;
        match bytes {
            [magic @ .., version, detail] if magic == *MAGIC => Ok((version, detail)),
            _ => Err(io::Error::new(ErrorKind::InvalidData, "it is some other program")),
        }
    }

    fn run(self, key: &Key, greetings: &[u8], initiate: bool) -> io::Result<Channel> {
        let build = || -> std::result::Result<HandshakeState, snow::Error> {
            let builder = snow::Builder::new(NOISE.parse()?).prologue(greetings)?.psk(0, key.bytes())?;
            if initiate { builder.build_initiator() } else { builder.build_responder() }
        };
        let mut noise = build().map_err(noise_error)?;
        while !noise.is_handshake_finished() {
            if noise.is_my_turn() {
                write_piece(&self.stream, 128, |piece| noise.write_message(&[], piece))?;
            } else {
                noise.read_message(&read_piece(&self.stream, &|_| self.is_over())?, &mut []).map_err(noise_error)?;
            }
        }
        let cipher = Arc::new(noise.into_stateless_transport_mode().map_err(noise_error)?);
        let mut channel = Channel { stream: Arc::new(self.stream.try_clone()?), cipher, sent: 0, received: 0 };
        // The client's first message could be a recording. Its second can't, since it depends on the server's.
        if initiate {
            channel.send(&[])?;
        } else {
            channel.receive(0, |_| self.is_over())?;
        }
        Ok(channel)
    }
}

/// Clone it once, to read on one thread and write on another.
#[derive(Clone)]
pub struct Channel {
    stream: Arc<TcpStream>,
    cipher: Arc<StatelessTransportState>,
    sent: u64,
    received: u64,
}

/// Opens a TCP connection whose segments are small.
pub fn dial(server: SocketAddr) -> io::Result<TcpStream> {
    dial_from(&Source::any(server), HANDSHAKE_TIME)
}

pub(crate) fn dial_from(source: &Source, time: Duration) -> io::Result<TcpStream> {
    let socket = source.tcp()?;
    socket.set_tcp_mss(SEGMENT_BYTES)?;
    socket.connect_timeout(&source.peer.into(), time).map(|()| socket.into())
}

impl Channel {
    /// Also tells whether the server proved that it has the key.
    pub fn to_server(mut stream: TcpStream, key: Option<&Key>, cancelled: &dyn Fn() -> bool) -> Result<(Self, bool)> {
        let ours = greeting(FOR_CONTROL);
        let greet = || {
            stream.write_all(&ours)?;
            let handshake = Handshake::new(stream, cancelled)?;
            handshake.read_greeting().map(|theirs| (handshake, theirs))
        };
        let (handshake, (version, access)) =
            greet().map_err(|error| Failure::of(Error::NoGreeting { error: error.to_string() }))?;
        if version != VERSION {
            return Err(Failure::of(Error::ServerProtocol { theirs: version.into(), ours: VERSION.into() }));
        }
        let key = if access == OPEN { &Key::OPEN } else { key.ok_or_else(|| Failure::of(Error::KeyNeeded {}))? };
        let channel =
            handshake.run(key, &[ours, greeting(access)].concat(), true).map_err(|error| match error.kind() {
                ErrorKind::TimedOut => Failure::of(Error::HandshakeFailed { error: error.to_string() }),
                _ => Failure::of(Error::WrongKey {}),
            })?;
        Ok((channel, access != OPEN))
    }

    pub fn from_client(stream: TcpStream, key: Option<&Key>) -> Result<Incoming> {
        let ours = greeting(if key.is_some() { KEYED } else { OPEN });
        let handshake = Handshake::new(stream, &|| false).cannot("set up the connection")?;
        let (version, purpose) = handshake.read_greeting().cannot("read a greeting")?;
        if (version, purpose) == (VERSION, FOR_STREAM) {
            let mut ticket = Ticket::default();
            fill(&handshake.stream, &mut ticket, &|_| handshake.is_over()).cannot("read a stream's ticket")?;
            return Ok(Incoming::Stream(ticket, handshake.stream));
        }
        (&handshake.stream).write_all(&ours).cannot("send a greeting")?;
        if version != VERSION {
            return Err(Failure::of(Error::ClientProtocol { theirs: version.into(), ours: VERSION.into() }));
        }
        let greetings = [&MAGIC[..], &[version, purpose], &ours].concat();
        handshake.run(key.unwrap_or(&Key::OPEN), &greetings, false).cannot("authenticate").map(Incoming::Coordinator)
    }

    /// The time since the peer's kernel last acknowledged anything. It does that even while its process is frozen.
    pub(super) fn unacknowledged(&self) -> Duration {
        let info = tcp::info(&SockRef::from(&*self.stream));
        Duration::from_millis(info.map_or(0, |info| info.unacknowledged_ms.into()))
    }

    /// Every piece but a message's last is full. An empty message is a heartbeat.
    pub fn send(&mut self, message: &[u8]) -> io::Result<()> {
        let terminator = message.len().is_multiple_of(PIECE_BYTES).then_some(&[][..]);
        for plain in message.chunks(PIECE_BYTES).chain(terminator) {
            write_piece(&self.stream, plain.len() + TAG_BYTES, |piece| {
                self.cipher.write_message(self.sent, plain, piece)
            })?;
            self.sent += 1;
        }
        Ok(())
    }

    pub fn receive(&mut self, most_bytes: usize, give_up: impl Fn(Duration) -> bool) -> io::Result<Vec<u8>> {
        let mut message = Vec::new();
        loop {
            let piece = read_piece(&self.stream, &give_up)?;
            let start = message.len();
            message.resize(start + piece.len(), 0);
            let length = self.cipher.read_message(self.received, &piece, &mut message[start..]).map_err(noise_error)?;
            self.received += 1;
            message.truncate(start + length);
            if message.len() > most_bytes {
                return Err(io::Error::new(
                    ErrorKind::InvalidData,
                    format!("a message is over {most_bytes} bytes long"),
                ));
            }
            if length < PIECE_BYTES {
                return Ok(message);
            }
        }
    }

    pub fn limit_writes(&self, time: Duration) -> io::Result<()> {
        self.stream.set_write_timeout(Some(time))
    }

    pub fn shut_down(&self, how: Shutdown) {
        // It fails only if the connection has already gone.
        let _ = self.stream.shutdown(how);
    }
}

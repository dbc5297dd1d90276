//! Copies a message that a command wants to send out of its memory.

use rustix::io::Errno;

use super::caller::Caller;
use super::port_table::field;

/// More than any socket takes in one datagram by default.
const MAX_BYTES: u64 = 4 << 20;
const MAX_CONTROL_BYTES: u64 = 1 << 16;
const MAX_PIECES: u64 = 1024;
const CONTROL_HEADER_BYTES: usize = size_of::<libc::cmsghdr>();

#[derive(Default)]
pub struct Message {
    /// `None` means the socket's peer.
    pub address: Option<Vec<u8>>,
    pub data: Vec<u8>,
    pub control: Vec<Control>,
    pub flags: i32,
}

pub struct Control {
    pub level: i32,
    pub kind: i32,
    pub data: Vec<u8>,
}

impl Control {
    /// A `cmsghdr`, its data and its padding.
    pub fn encode(&self) -> Vec<u8> {
        let length = CONTROL_HEADER_BYTES + self.data.len();
        let mut bytes =
            [&length.to_ne_bytes()[..], &self.level.to_ne_bytes(), &self.kind.to_ne_bytes(), &self.data]
                .concat();
        bytes.resize(length.next_multiple_of(8), 0);
        bytes
    }

    fn parse(mut bytes: &[u8]) -> Result<Vec<Self>, Errno> {
        let mut all = Vec::new();
        while bytes.len() >= CONTROL_HEADER_BYTES {
            let length = usize::from_ne_bytes(field(bytes, 0)?);
            let data = bytes.get(CONTROL_HEADER_BYTES..length).ok_or(Errno::INVAL)?.to_vec();
            let (level, kind) = (i32::from_ne_bytes(field(bytes, 8)?), i32::from_ne_bytes(field(bytes, 12)?));
            all.push(Self { level, kind, data });
            bytes = bytes.get(length.next_multiple_of(8)..).unwrap_or_default();
        }
        Ok(all)
    }
}

impl Caller {
    /// The arguments of `write`.
    pub fn written(&self) -> Result<Message, Errno> {
        Ok(Message {
            data: self.bytes(self.arguments[1], self.arguments[2], MAX_BYTES)?,
            ..Message::default()
        })
    }

    /// The arguments of `writev`.
    pub fn written_in_pieces(&self) -> Result<Message, Errno> {
        Ok(Message { data: self.pieces(self.arguments[1], self.arguments[2])?, ..Message::default() })
    }

    /// The arguments of `sendto`.
    pub fn sent_to(&self) -> Result<Message, Errno> {
        Ok(Message {
            address: self.destination(self.arguments[4], self.int(5))?,
            flags: self.int(3),
            ..self.written()?
        })
    }

    /// A `msghdr`.
    pub fn message_at(&self, header: u64, flags: i32) -> Result<Message, Errno> {
        let header = self.read(header, size_of::<libc::msghdr>())?;
        let word = |position: usize| field(&header, 8 * position).map(u64::from_ne_bytes);
        Ok(Message {
            address: self.destination(word(0)?, i32::from_ne_bytes(field(&header, 8)?))?,
            data: self.pieces(word(2)?, word(3)?)?,
            control: Control::parse(&self.bytes(word(4)?, word(5)?, MAX_CONTROL_BYTES)?)?,
            flags,
        })
    }

    fn destination(&self, at: u64, length: i32) -> Result<Option<Vec<u8>>, Errno> {
        (at != 0 && length != 0).then(|| self.socket_address(at, length)).transpose()
    }

    /// What a list of `iovec`s holds.
    fn pieces(&self, list: u64, count: u64) -> Result<Vec<u8>, Errno> {
        let mut data = Vec::new();
        for piece in self.bytes(list, count.saturating_mul(16), 16 * MAX_PIECES)?.chunks(16) {
            let (start, length) =
                (u64::from_ne_bytes(field(piece, 0)?), u64::from_ne_bytes(field(piece, 8)?));
            data.extend(self.bytes(start, length, MAX_BYTES - data.len() as u64)?);
        }
        Ok(data)
    }

    fn bytes(&self, at: u64, length: u64, limit: u64) -> Result<Vec<u8>, Errno> {
        if length > limit { Err(Errno::MSGSIZE) } else { self.read(at, length as usize) }
    }
}
